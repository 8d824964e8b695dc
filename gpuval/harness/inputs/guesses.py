"""Guesses input values for steering, where no logged operand shows the way.

Steering tries these one at a time, once the Solver has failed to turn a branch or cannot see its compare.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.launch import Inputs
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_MAX_FIELDS = 6  # to guess at, for one condition
_MAX_CONSTANTS = 3

Guess = tuple[InputField, float]  # an input, and the value to give all of it


def specialisations(values: InputGenerator, flow: Flow, ids: Sequence[int], inputs: Inputs) -> Iterator[Guess]:
    """Yield other values for the specialisation constants behind `ids`.

    The driver folds compares on these before the shader runs, so their operands are never logged.
    """
    for constant in values.feeding(flow, ids)[::-1][:_MAX_FIELDS]:  # `feeding` puts them last
        if constant.role != "spec":
            continue
        current = constant.get(inputs).item()
        if constant.is_bool:
            yield constant, 1 - current
            continue
        near = [number + step for number in _combined_with(flow, constant)[:_MAX_CONSTANTS] for step in (0, 1, -1)]
        larger = current * 2 + 1  # also where it is 0
        for value in dict.fromkeys([larger, *near]):
            if value != current:
                yield constant, value


def _combined_with(flow: Flow, constant: InputField) -> list[int]:
    """Return the integers in the constant expressions that use a specialisation constant: 0 only if no other."""
    declarations = [flow.ctx.definition(id) for id, place in flow.places.items() if place == constant.block.place]
    expressions = flow.graph.forward_slice(declarations, by_control=False, only=[Op.SpecConstantOp])
    in_order = sorted(expressions, key=lambda expression: expression.origin or 0)
    numbers = [number for expression in in_order for number in _integer_operands(flow, expression)]
    return [number for number in dict.fromkeys(numbers) if number] or numbers[:1]


def _integer_operands(flow: Flow, instruction: Instruction) -> list[int]:
    constants = filter(None, flow.ctx.constants.operands(instruction))
    return [constant.value for constant in constants if constant.type.opcode == Op.TypeInt]


def for_branch(
    values: InputGenerator, flow: Flow, condition: int, compares: Sequence[Instruction], inputs: Inputs
) -> Iterator[Guess]:
    """Yield guesses that may turn a condition which the solver could not. `compares` are those behind it."""
    yield from specialisations(values, flow, [condition], inputs)
    if not compares:  # the condition is isnan or isinf
        floats = [each for each in values.feeding(flow, [condition]) if each.is_float]
        for input_field in floats[:_MAX_FIELDS]:
            yield input_field, np.nan
            yield input_field, np.inf
    # A compare on a loop's counter is met by letting the loop run that far.
    limits = [number for compare in compares for number in _integer_operands(flow, compare) if number > 0]
    if limits:
        for loop_bound in values.feeding(flow, flow.loop_conditions)[:_MAX_FIELDS]:
            for limit in limits[:_MAX_CONSTANTS]:
                yield loop_bound, limit + 2  # so that the counter gets to limit + 1, and `counter > limit` holds


def equalities(values: InputGenerator, flow: Flow, compares: Sequence[Instruction]) -> Iterator[Guess]:
    """Yield, for each compare of a single input with an integer constant, that input with that constant."""
    for compare in compares:
        input_fields = values.feeding(flow, compare.args)
        if len(input_fields) == 1:
            for number in _integer_operands(flow, compare):
                yield input_fields[0], number
