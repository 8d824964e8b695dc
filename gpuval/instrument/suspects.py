"""Spoils what one site computes or stores, to see whether that site can reach an output element."""

from collections.abc import Mapping

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import UndefinedValues, can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import operand_position, write_by


class Suspects(Instrument):
    """The instrument that blame rests on. The site whose number is the parameter "suspect" gives stand-ins."""

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues, numbers: Mapping[int, int]) -> None:
        """`numbers` gives, by origin, the number of the site that an instruction belongs to. They start at 1."""
        super().__init__(copy)
        self._values, self._numbers = undefined_values, numbers
        self.opcodes = {each.opcode for each in self.flow.code if each.origin in numbers} if numbers else ()
        self.spoiled: set[int | None] = set()  # the origins that could be dealt with

    def before(self, visit: Visit) -> None:
        if visit.original.origin not in self._numbers:
            return
        position = self._find_value_handed_on(visit.original)
        if position is not None and (spoiled := self._spoil(visit.original, visit.operand(position))):
            visit.set_operand(position, spoiled)

    def after(self, visit: Visit) -> None:
        has_value = visit.original.origin in self._numbers and visit.original.type
        if has_value and (spoiled := self._spoil(visit.original, visit.result)):
            visit.replace_result(spoiled)

    def _find_value_handed_on(self, instruction: Instruction) -> int | None:
        """Return the position in `args` of the value that an instruction stores or returns, if it does."""
        if instruction.opcode == Op.ReturnValue:
            return 0
        write = write_by(self.flow.ctx, instruction)
        return operand_position(instruction, "value") if write and not write.atomic else None

    def _spoil(self, at: Instruction, value: Value) -> Value | None:
        """Emit the value, or a stand-in if its site is the suspect. Return None for a type that cannot be replaced."""
        if value.scalar.opcode == Op.TypeBool:
            stand_in = self._values.make_stand_in(value.scalar)
        elif can_replace(self.flow.ctx, value.type.id):
            stand_in = self._values.make_stand_in(value.type)
        else:
            return None
        self.spoiled.add(at.origin)
        is_suspect = self.control.parameter("suspect").load().equals(self._numbers[at.origin or 0])
        return self.emit.select(is_suspect, stand_in, value)
