"""Values worth trying where no logged operand shows the way."""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.launch import Inputs
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_COLUMNS = 6
_CONSTANTS = 3

Guess = tuple[InputField, float]


def specialisations(values: InputGenerator, flow: Flow, ids: Sequence[int], inputs: Inputs) -> Iterator[Guess]:
    """Other values for the specialisation constants behind `ids`. Compares on these are folded before any probe."""
    for column in values.feeding(flow, ids)[::-1][:_COLUMNS]:
        if column.memory.role == "spec":
            now = column.get(inputs).item()
            if column.field.kind == "bool":
                yield column, 1 - now
                continue
            near = [constant + step for constant in _compared_with(flow, column)[:_CONSTANTS] for step in (0, 1, -1)]
            yield from ((column, value) for value in dict.fromkeys([now * 2 + 1, *near]) if value != now)


def _compared_with(flow: Flow, column: InputField) -> list[int]:
    tainted = {id for id, place in flow.places.items() if place == column.memory.place}
    found = []
    for i in flow.ctx.module.declarations:
        if i.opcode == Op.SpecConstantOp and not tainted.isdisjoint(i.operand_ids()):
            tainted.add(i.id)
            found += _integers(flow, i)
    return [value for value in dict.fromkeys(found) if value] or found[:1]


def _integers(flow: Flow, instruction: Instruction) -> list[int]:
    constants = filter(None, flow.ctx.constants.operands(instruction))
    return [constant.value for constant in constants if constant.type.opcode == Op.TypeInt]


def for_branch(
    values: InputGenerator, flow: Flow, condition: int, deciders: Sequence[Instruction], inputs: Inputs
) -> Iterator[Guess]:
    yield from specialisations(values, flow, [condition], inputs)
    if not deciders:  # isnan or isinf
        floats = [column for column in values.feeding(flow, [condition]) if column.field.dtype[1] == "f"]
        yield from ((column, value) for column in floats[:_COLUMNS] for value in (np.nan, np.inf))
    # A compare on a loop's counter is met by letting the loop run that far.
    counts = [value + 2 for compare in deciders for value in _integers(flow, compare) if value > 0][:_CONSTANTS]
    for column in values.feeding(flow, flow.loop_conditions)[:_COLUMNS] if counts else ():
        yield from ((column, count) for count in counts)


def equalities(values: InputGenerator, flow: Flow, compares: Sequence[Instruction]) -> Iterator[Guess]:
    """For each compare of one integer input with a constant: that constant."""
    for compare in compares:
        columns = values.feeding(flow, compare.args)
        yield from ((columns[0], value) for value in _integers(flow, compare) if len(columns) == 1)
