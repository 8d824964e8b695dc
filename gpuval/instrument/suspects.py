"""Spoils what one site computes or stores, to see whether that site can reach an output element."""

from collections.abc import Mapping

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.undefined_values import UndefinedValues
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

# The place of the value among the operands.
_STORED: dict[int, int] = {Op.Store: 1, Op.ImageWrite: 2, Op.ReturnValue: 0}


class Suspects:
    """The instrument that blame rests on."""

    def __init__(
        self, emit: IdEmitter, flow: Flow, undefined_values: UndefinedValues, numbers: Mapping[int, int]
    ) -> None:
        """`numbers` gives, by origin, the number from 1 on of the site that an instruction belongs to."""
        self.emit, self.flow, self._stand_in, self._numbers = emit, flow, undefined_values.stand_in, numbers
        self._can_replace = undefined_values.can_replace
        self.chosen = emit.counter()
        self.spoiled: set[int | None] = set()  # the origins that could be dealt with

    def before(self, original: Instruction, copy: Instruction) -> None:
        if original.origin in self._numbers and (at := _STORED.get(original.opcode)) is not None:
            type_id = self.flow.ctx.type_of(original.args[at]).id
            copy.args[at] = self._spoil(original, copy.args[at], type_id) or copy.args[at]

    def after(self, original: Instruction, value: int) -> int:
        return self._spoil(original, value, original.type) if original.origin in self._numbers and original.type else 0

    def _spoil(self, original: Instruction, value: int, type_id: int) -> int:
        emit = self.emit
        if emit.ctx.types.scalar(type_id).opcode == Op.TypeBool:
            other = emit.splat(self._stand_in(emit.bool), type_id)
        elif self._can_replace(type_id):
            other = self._stand_in(type_id)
        else:
            return 0
        self.spoiled.add(original.origin)
        number = emit.word(self._numbers[original.origin or 0])
        chosen = emit(Op.IEqual, emit.bool, emit(Op.Load, emit.uint, self.chosen), number)
        return emit(Op.Select, type_id, emit.splat(chosen, emit.like(emit.bool, type_id)), other, value)
