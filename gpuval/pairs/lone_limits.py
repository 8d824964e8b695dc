"""Finds each `min`, `max` or `clamp` of floats that a rewrite only adds, or only removes.

Such a *lone limit* hands its operand on, so its value is observed even if its bound never matters. Had the bound
mattered to an output, the modules would have differed. So where they agree, what the limit is for was not tested.
"""

from collections.abc import Iterator

from gpuval.instrument.probes import LIMITS, SMOOTH_STEP, STEP
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction


def find_lone_limits(pair: EntryPointPair) -> Iterator[tuple[Flow, Instruction]]:
    """Yield each lone limit that can matter, with its entry point, unless the ranges prove which operand it gives."""
    old, new = pair.changed_code()
    for (flow, code), (_, other_code) in (old, new), (new, old):
        # A compare in the other module may be the same limit in other words, and a function may have it inside.
        if not any(each.opcode in COMPARES or each.opcode == Op.ExtInst for each in other_code):
            yield from ((flow, each) for each in code if _is_open_limit(flow, each))


def _is_open_limit(flow: Flow, instruction: Instruction) -> bool:
    if flow.ctx.extended(instruction) not in LIMITS - {STEP, SMOOTH_STEP} or instruction not in flow.components_used:
        return False
    # An outcome has the positions of the operands that matter.
    is_proved = any(outcome in ((0,), (1,), (2,)) for outcome in flow.proofs.outcomes.get(instruction, ()))
    return flow.ctx.types.scalar(instruction.type).opcode == Op.TypeFloat and not is_proved
