"""Lists the goals that push the operands of changed code to extremes, where a wrong rewrite may alone show.

None is left out for their being many. A search that cannot afford them all leaves a doubt.
"""

from collections.abc import Collection, Hashable, Iterator, Set

from gpuval.harness.inputs import goals
from gpuval.harness.inputs.goals import Goal
from gpuval.harness.inputs.values import InputGenerator
from gpuval.instrument.probes import REMAINDERS, sides_of
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.module import Instruction

# These give the same bits however they are rearranged, so the other instructions are the likelier to be wrong.
_OBEYING_ALGEBRA = (Op.IAdd, Op.ISub, Op.IMul)


def list_extremes(
    aimed_at: Collection[Instruction], values: InputGenerator, flow: Flow, site_origins: Set[int]
) -> dict[Hashable, Goal]:
    """Return the goals that some free input bears on, the most telling first, each by a key that names it."""
    switches = [each for each in flow.code if each.opcode == Op.Switch and each.origin in site_origins]
    found: dict[Hashable, Goal] = {}
    for instruction in (*switches, *sorted(aimed_at, key=lambda each: each.opcode in _OBEYING_ALGEBRA)):
        for number, goal in enumerate(_make_goals(flow, instruction)):
            operands = tuple(goal.operands.values())
            if not values.feeding(flow, operands):
                continue
            # One input serves all the instructions of a block that want the same number in the same operand.
            key = (instruction, number) if goal.literal is None else (flow.ctx.block_of(instruction), goal.literal)
            found.setdefault(("extreme", key, operands), goal)
    return found


def _make_goals(flow: Flow, instruction: Instruction) -> Iterator[Goal]:
    ctx, sides = flow.ctx, sides_of(instruction)
    scalar = ctx.types.scalar(ctx.type_of(sides[0]).id)
    if instruction.opcode == Op.Switch:
        yield from goals.each_case(instruction)
    elif instruction.opcode in COMPARES:
        yield from goals.integers_apart(instruction, scalar.width)
    elif ctx.extended(instruction) == (GLSL, Glsl.SAbs):
        yield from goals.integer_ends(instruction, goals.LEFT, scalar.width)
    elif instruction.opcode == Op.ExtInst:
        yield from goals.each_order(instruction)
    else:
        if instruction.opcode in REMAINDERS:
            yield from goals.each_order(instruction)
        if scalar.opcode == Op.TypeInt:
            for side in range(len(sides)):
                yield from goals.integer_ends(instruction, side, scalar.width)
