"""Lists the ways that a module's compares, switches and limits can go, each with its coverage bit and its Goal."""

from collections.abc import Iterator
from enum import StrEnum
from typing import NamedTuple

import numpy as np

from gpuval.harness.inputs import goals
from gpuval.harness.inputs.goals import Goal
from gpuval.instrument.probes import SMOOTH_STEP, LimitBits
from gpuval.instrument.tracer import Tracer
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction


class OutcomeKind(StrEnum):
    """What makes an outcome. Each value is how a message names it."""

    COMPARE = "an outcome of the compare"
    CASE = "a case of the switch"
    LIMIT = "a side of the min, max, clamp or step"
    TIE = "equal sides of the compare"


class Outcome(NamedTuple):
    """One way that an instruction can go."""

    kind: OutcomeKind
    bit: int  # is set in the invocations in which it went this way
    ran_bit: int  # is set in those that ran the instruction at all
    goal: Goal

    @property
    def is_decision(self) -> bool:
        """Whether it may decide which code runs."""
        return self.kind in (OutcomeKind.COMPARE, OutcomeKind.CASE)


def list_outcomes(tracer: Tracer) -> list[Outcome]:
    """Return the outcomes in code that can run: first the decisions, then the sides of limits, and last the ties."""
    live = tracer.flow.live_code
    found = _generate_outcomes(tracer)
    return [
        Outcome(kind, bit, tracer.bit_at[goal.at.origin], goal) for kind, bit, goal in found if goal.at.origin in live
    ]


def _generate_outcomes(tracer: Tracer) -> Iterator[tuple[OutcomeKind, int, Goal]]:
    flow, probes = tracer.flow, tracer.probes
    for compare, bits in probes.outcome_bits.items():
        for wanted, bit in zip((False, True), bits, strict=True):
            yield OutcomeKind.COMPARE, bit, goals.outcome(compare, wanted)
    for switch in flow.code:
        if switch.opcode == Op.Switch and not flow.ctx.constants.get(switch.operand_ids()[0]):
            for label in dict.fromkeys(switch.operand_ids()[1:]):
                yield OutcomeKind.CASE, tracer.bit_at[flow.ctx.definition(label).origin], goals.case(switch, label)
    for limit, limit_bits in probes.limit_bits.items():
        for bit, goal in _pair_sides_with_goals(flow, limit, limit_bits):
            yield OutcomeKind.LIMIT, bit, goal
    for compare, bit in probes.tie_bits.items():
        yield OutcomeKind.TIE, bit, goals.equal(compare)


def _pair_sides_with_goals(flow: Flow, limit: Instruction, bits: LimitBits) -> Iterator[tuple[int, Goal]]:
    width = _measure_bounds(flow, limit) if bits.below_both is not None else None
    yield bits.below, goals.between(limit, width) if width else Goal(limit, np.less)
    yield bits.above, Goal(limit, np.greater)
    if width and bits.below_both is not None:
        yield bits.below_both, goals.far_below(limit, width)


def _measure_bounds(flow: Flow, limit: Instruction) -> float | None:
    """Return how far apart the bounds of a `clamp` or `smoothstep` are, if they are constants."""
    _set, _number, *operands = limit.args
    bound_ids = operands[:2] if flow.ctx.extended(limit) == SMOOTH_STEP else operands[1:]
    lower, upper = map(flow.ctx.constants.get, bound_ids)
    if not (lower and upper):
        return None
    width = float(np.min(np.array(upper.value, np.float64) - np.array(lower.value, np.float64)))
    return width if 0 < width < np.inf else None
