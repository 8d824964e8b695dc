"""Finds the operands that cannot change an instruction's result, given the ranges of the others.

Each rule takes the operands' ranges, and returns the positions of the operands that still matter. Integers come
read with the instruction's sign.
"""

from collections.abc import Callable

from gpuval.spirv.analysis.ranges.floats import is_zero
from gpuval.spirv.analysis.ranges.intervals import Interval, is_exactly
from gpuval.spirv.enums import Glsl, Op

Positions = tuple[int, ...]
ChoiceRule = Callable[..., Positions]


def choose_factors(a: Interval, b: Interval) -> Positions:
    """Return the factors of a product that matter: only a zero, if there is one."""
    if is_zero(a) and is_zero(b):  # neither can change the product alone
        return ()
    if is_zero(a):
        return (0,)
    return (1,) if is_zero(b) else (0, 1)


def _choose_first_if_zero(a: Interval, _b: Interval) -> Positions:
    return (0,) if is_zero(a) else (0, 1)


def _choose_multiply_add(a: Interval, b: Interval, _addend: Interval) -> Positions:
    return (*choose_factors(a, b), 2)


def _choose_minimum(a: Interval, b: Interval) -> Positions:
    if a.high <= b.low and not a.may_be_nan:
        return (0,)
    return (1,) if b.high <= a.low and not b.may_be_nan else (0, 1)


def _choose_maximum(a: Interval, b: Interval) -> Positions:
    if a.low >= b.high and not a.may_be_nan:
        return (0,)
    return (1,) if b.low >= a.high and not b.may_be_nan else (0, 1)


def _choose_clamp(a: Interval, least: Interval, most: Interval) -> Positions:
    if least.high > most.low:
        return (0, 1, 2)
    if a.high < least.low:
        return (1,)
    if a.low > most.high:
        return (2,)
    positions = [0]
    if a.low < least.high or a.may_be_nan:
        positions.append(1)
    if a.high > most.low:
        positions.append(2)
    return tuple(positions)


def _but_for_nan(choose: ChoiceRule) -> ChoiceRule:
    """Return the rule for a function whose result is undefined for a NaN, so that no bound can matter to one."""
    return lambda *operands: choose(*(each._replace(may_be_nan=False) for each in operands))


def _choose_mix(a: Interval, b: Interval, weight: Interval) -> Positions:
    if is_zero(weight):
        return (0, 2)
    if is_exactly(weight, 1):
        return (1, 2)
    return (0, 1) if is_zero(a) and is_zero(b) else (0, 1, 2)


def _choose_step(edge: Interval, a: Interval) -> Positions:
    is_decided = not (edge.may_be_nan or a.may_be_nan) and (a.high < edge.low or a.low >= edge.high)
    return () if is_decided else (0, 1)


CORE_RULES: dict[int, ChoiceRule] = {
    **dict.fromkeys((Op.IMul, Op.BitwiseAnd), choose_factors),
    **dict.fromkeys((Op.FDiv, Op.ShiftLeftLogical, Op.ShiftRightLogical), _choose_first_if_zero),
}
GLSL_RULES: dict[int, ChoiceRule] = {
    **dict.fromkeys((Glsl.NMin, Glsl.UMin, Glsl.SMin), _choose_minimum),
    **dict.fromkeys((Glsl.NMax, Glsl.UMax, Glsl.SMax), _choose_maximum),
    **dict.fromkeys((Glsl.NClamp, Glsl.UClamp, Glsl.SClamp), _choose_clamp),
    Glsl.FMin: _but_for_nan(_choose_minimum),
    Glsl.FMax: _but_for_nan(_choose_maximum),
    Glsl.FClamp: _but_for_nan(_choose_clamp),
    Glsl.Fma: _choose_multiply_add,
    Glsl.FMix: _choose_mix,
    Glsl.Step: _choose_step,
}
