"""Finds the loads that an edit may have turned into loads of another variable, and makes a copy that tries each.

Such an edit leaves an optimised rewrite with an instruction that is ours but for one operand, whose value we hold in
another variable. It has no counterpart in the sense of `counterparts.py`, which asks for the same operands.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.departure.counterparts import PairedSteps
from gpuval.instrument.departure.grafts import CHOSEN
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction

_MOST_SWAPS = 192  # in one copy; each costs a run
_PLAIN_STORAGE = (StorageClass.Function, StorageClass.Private, StorageClass.Input)


class VariableSwap(NamedTuple):
    """A load, and the variable that it might read in place of its own."""

    load: Instruction
    variable: Instruction


def _find_variable(ctx: Context, access: Instruction) -> Instruction | None:
    """Return the variable or the parameter that a load or a store names, whole or by constant indices."""
    pointer = ctx.definition(access.args[0])
    if pointer.opcode == Op.AccessChain and all(map(ctx.constants.get, pointer.args[1:])):
        pointer = ctx.definition(pointer.args[0])
    is_named = pointer.opcode in (Op.Variable, Op.FunctionParameter)
    return pointer if is_named and ctx.types[pointer.type].storage in _PLAIN_STORAGE else None


def list_swaps(ctx: Context, steps: PairedSteps) -> list[VariableSwap]:
    """List the swaps in the first module that could give it an operand which the second takes, the likeliest first."""
    holders: dict[int, dict[Instruction, None]] = defaultdict(dict)  # by the number of a scalar, in the order of use
    readers: dict[int, dict[Instruction, None]] = defaultdict(dict)
    for step in steps.ours:
        access = step.instruction
        if access.opcode in (Op.Load, Op.Store) and (variable := _find_variable(ctx, access)):
            for number in step.result:
                holders[number][variable] = None
                if access.opcode == Op.Load and ctx.types[access.type].opcode != Op.TypeMatrix:
                    readers[number][access] = None

    def find_common(by_number: dict[int, dict[Instruction, None]], numbers: Sequence[int]) -> list[Instruction]:
        return [each for each in by_number[numbers[0]] if all(each in by_number[number] for number in numbers)]

    def can_read(load: Instruction, variable: Instruction) -> bool:
        own = _find_variable(ctx, load)
        assert own
        is_in_scope = ctx.function_of(variable) in (None, ctx.function_of(load))
        return is_in_scope and variable is not own and ctx.types[variable.type].element == ctx.types[own.type].element

    swaps: dict[VariableSwap, None] = {}
    for ours, theirs in steps.list_exchanged_operands():
        pairs = product(find_common(readers, ours), find_common(holders, theirs))
        swaps.update((VariableSwap(*pair), None) for pair in pairs if can_read(*pair))
        if len(swaps) >= _MOST_SWAPS:
            break
    return list(swaps)[:_MOST_SWAPS]


class VariableSwaps(Instrument):
    """The instrument that makes one load, which the host chooses, read another variable."""

    def __init__(self, copy: InstrumentedCopy, swaps: Sequence[VariableSwap]) -> None:
        super().__init__(copy)
        self._chosen = self.control.parameter(CHOSEN)
        self._variables: dict[Instruction, list[tuple[int, Instruction]]] = defaultdict(list)
        for number, swap in enumerate(swaps, start=1):
            self._variables[swap.load].append((number, swap.variable))

    def after(self, visit: Visit) -> None:
        if visit.original not in self._variables:
            return
        emit, value = self.emit, visit.result
        indices = list(_list_indices(self.flow.ctx, visit.original))
        for number, variable in self._variables[visit.original]:
            other = emit.load(emit.value(variable.id))
            for index in indices:
                other = emit.extract(other, index)
            value = emit.select(self._chosen.load().equals(number), other, value)
        visit.replace_result(value)


def _list_indices(ctx: Context, load: Instruction) -> Iterator[int]:
    pointer = ctx.definition(load.args[0])
    for id in pointer.args[1:] if pointer.opcode == Op.AccessChain else ():
        constant = ctx.constants.get(id)
        assert constant
        yield int(constant.value)
