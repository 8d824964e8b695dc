"""The range of each float instruction's result, from the ranges of its operands.

A range must hold on every driver, so each bound is moved outward by more than Vulkan lets a driver round, and a
denormal may be flushed to zero. Only sums and products of small round numbers, such as 0.5 + 1, are taken as exact.
Doubles get the slack of 32-bit floats. A result that SPIR-V leaves undefined, such as sqrt(-1), may be anything.
"""

import math
from collections.abc import Callable
from math import inf

from gpuval.spirv.analysis.ranges.intervals import ANY, Interval, is_exactly, union
from gpuval.spirv.enums import Glsl, Op

SMALLEST_NORMAL = 2.0**-126
_LARGEST = 2.0**126  # beyond this, a result may overflow and a divisor has no promised precision
_ROUNDING = 2.0**-18  # relative, of arithmetic
_APPROXIMATION = 2.0**-8  # relative, of functions such as exp, and of 16-bit floats
_SMALLEST_NORMAL_HALF = 2.0**-14
_LARGEST_HALF = 2.0**14  # the range that RelaxedPrecision promises


def _is_round(bound: float) -> bool:
    """Tell whether the bound is infinite, or so small and round that a 16-bit float holds it exactly."""
    if abs(bound) <= 8:
        return (bound * 256.0).is_integer()
    return math.isinf(bound) or (abs(bound) <= 2048 and float(bound).is_integer())


def _lower(bound: float, error: float) -> float:
    """Return a lower bound that allows for a relative error, for overflow and for a flushed denormal."""
    if bound > 0:
        return min(bound * (1 - error), _LARGEST) if bound > 2 * SMALLEST_NORMAL else 0.0
    if bound < 0:
        return min(bound * (1 + error), -SMALLEST_NORMAL) if bound > -_LARGEST else -inf
    return 0.0


def _outward(low: float, high: float, may_be_nan: bool, error: float = _ROUNDING) -> Interval:
    """Return the range with both bounds moved outward by a relative error."""
    return Interval(_lower(low, error), -_lower(-high, error), may_be_nan)


def _rounded(low: float, high: float, may_be_nan: bool) -> Interval:
    """Return the range of a correctly rounded result, which cannot cross a bound that is itself a float."""
    return Interval(
        low if _is_round(low) and low != inf else _lower(low, _ROUNDING),
        high if _is_round(high) and high != -inf else -_lower(-high, _ROUNDING),
        may_be_nan,
    )


def range_of_constant(number: float) -> Interval:
    """Return the range of a float constant."""
    if math.isnan(number):
        return ANY
    if 0 < abs(number) < SMALLEST_NORMAL:
        return _outward(number, number, may_be_nan=False)
    return Interval(number, number)


def at_half_precision(a: Interval) -> Interval:
    """Return the range that a value has if a driver may keep it in a 16-bit float."""

    def lower(bound: float) -> float:
        if _is_round(bound):
            return bound
        if bound > 0:
            return min(_lower(bound, _APPROXIMATION), _LARGEST_HALF) if bound > 2 * _SMALLEST_NORMAL_HALF else 0.0
        return min(_lower(bound, _APPROXIMATION), -_SMALLEST_NORMAL_HALF) if bound > -_LARGEST_HALF else -inf

    return a if a is ANY else Interval(lower(a.low), -lower(-a.high), a.may_be_nan)


def is_zero(a: Interval) -> bool:
    """Tell whether the value is zero wherever it is not NaN."""
    return a.low == a.high == 0


def _may_be_infinite(a: Interval) -> bool:
    return a.low == -inf or a.high == inf


def _may_be_zero(a: Interval) -> bool:
    return a.low <= 0 <= a.high


def _negate(a: Interval) -> Interval:
    return Interval(-a.high, -a.low, a.may_be_nan)


def _lower_sum(a: float, b: float) -> float:
    """Return a lower bound of a sum. The slack follows the larger term, as a driver may add in another order."""
    if -inf in (a, b):
        return -inf
    if inf in (a, b):
        return _LARGEST
    if not (a and b) or (_is_round(a) and _is_round(b)):
        return a + b
    return _lower(a + b - max(abs(a), abs(b)) * _ROUNDING, 0.0)


def add(a: Interval, b: Interval) -> Interval:
    """Return the range of a + b."""
    if a is ANY or b is ANY:
        return ANY
    infinities_cancel = (a.high == inf and b.low == -inf) or (a.low == -inf and b.high == inf)
    may_be_nan = a.may_be_nan or b.may_be_nan or infinities_cancel
    return _rounded(_lower_sum(a.low, b.low), -_lower_sum(-a.high, -b.high), may_be_nan)


def subtract(a: Interval, b: Interval) -> Interval:
    """Return the range of a - b."""
    return add(a, _negate(b))


def multiply(a: Interval, b: Interval) -> Interval:
    """Return the range of a * b."""
    if (a is ANY and not is_zero(b)) or (b is ANY and not is_zero(a)):
        return ANY
    zero_times_infinity = (_may_be_zero(a) and _may_be_infinite(b)) or (_may_be_zero(b) and _may_be_infinite(a))
    corners = [x * y if x and y else 0.0 for x in (a.low, a.high) for y in (b.low, b.high)]
    return _rounded(min(corners), max(corners), a.may_be_nan or b.may_be_nan or zero_times_infinity)


def square(a: Interval) -> Interval:
    """Return the range of a * a."""
    size = _absolute(a)
    return _rounded(size.low * size.low, size.high * size.high, a.may_be_nan)


def _divide(a: Interval, b: Interval) -> Interval:
    if is_zero(a):
        return Interval(0.0, 0.0, a.may_be_nan or b.may_be_nan or _may_be_zero(b))
    if _may_be_zero(b):
        return ANY
    quotient = multiply(a, _outward(1 / b.high, 1 / b.low, b.may_be_nan))
    return _outward(*quotient)


def _absolute(a: Interval) -> Interval:
    return Interval(max(a.low, -a.high, 0.0), max(a.high, -a.low), a.may_be_nan)


def _sign(a: Interval) -> Interval:
    if a.may_be_nan:
        return Interval(-1.0, 1.0, True)
    low, high = (math.copysign(1.0, bound) if bound else 0.0 for bound in (a.low, a.high))
    return Interval(low, high)


def _to_whole_number(down: Callable[[float], int], up: Callable[[float], int]) -> Callable[[Interval], Interval]:
    """Return the rule of an instruction that rounds no lower than `down` does, and no higher than `up` does."""

    def compute(a: Interval) -> Interval:
        low = a.low if math.isinf(a.low) else float(down(a.low))
        high = a.high if math.isinf(a.high) else float(up(a.high))
        return Interval(low, high, a.may_be_nan)

    return compute


def _fraction(a: Interval) -> Interval:
    return Interval(0.0, 1.0, a.may_be_nan or _may_be_infinite(a))


def _minimum(a: Interval, b: Interval) -> Interval:
    """Return the range of min(a, b). If one operand is NaN, the result is either operand."""
    high = min(a.high, b.high)
    if a.may_be_nan:
        high = max(high, b.high)
    if b.may_be_nan:
        high = max(high, a.high)
    return Interval(min(a.low, b.low), high, a.may_be_nan or b.may_be_nan)


def _maximum(a: Interval, b: Interval) -> Interval:
    return _negate(_minimum(_negate(a), _negate(b)))


def _clamp(a: Interval, least: Interval, most: Interval) -> Interval:
    return _minimum(_maximum(a, least), most) if least.high <= most.low else ANY


def _multiply_add(a: Interval, b: Interval, c: Interval) -> Interval:
    return add(multiply(a, b), c)


def _mix(a: Interval, b: Interval, weight: Interval) -> Interval:
    """Return the range of mix(a, b, weight), which drivers work out in either of two ways."""
    if weight is ANY and not (is_zero(a) and is_zero(b)):
        return ANY
    weighted = add(multiply(a, subtract(Interval(1.0, 1.0), weight)), multiply(b, weight))
    if is_exactly(weight, 0):
        return weighted
    stepped = add(a, multiply(subtract(b, a), weight))
    both = union(weighted, stepped)
    if weight.low < 0 or weight.high > 1:
        return both
    ends = union(a, b)
    slack = max(-ends.low, ends.high) * _ROUNDING
    if slack == inf:
        return both
    return Interval(max(both.low, ends.low - slack), min(both.high, ends.high + slack), both.may_be_nan)


def _step(edge: Interval, a: Interval) -> Interval:
    if not (edge.may_be_nan or a.may_be_nan):
        if a.high < edge.low:
            return Interval(0.0, 0.0)
        if a.low >= edge.high:
            return Interval(1.0, 1.0)
    return Interval(0.0, 1.0)


def _smoothstep(start: Interval, end: Interval, a: Interval) -> Interval:
    if start.high >= end.low:
        return ANY
    width = subtract(end, start)
    may_be_nan = a.may_be_nan or width.may_be_nan or _may_be_infinite(width) or _may_be_zero(width)
    return _outward(0.0, 1.0, may_be_nan)


def _sine(a: Interval) -> Interval:
    return _outward(-1.0, 1.0, a.may_be_nan or _may_be_infinite(a), _APPROXIMATION)


def _square_root(a: Interval) -> Interval:
    if a.low < 0:
        return ANY
    return _outward(math.sqrt(a.low), math.sqrt(a.high), a.may_be_nan, _APPROXIMATION)


def _inverse_square_root(a: Interval) -> Interval:
    return Interval(0.0, inf, a.may_be_nan) if a.low > 0 else ANY


def _exponential(a: Interval) -> Interval:
    return Interval(0.0, 1 + _APPROXIMATION if a.high <= 0 else inf, a.may_be_nan)


def _power(base: Interval, exponent: Interval) -> Interval:
    if base.low > 0 or (base.low == 0 and exponent.low > 0):
        return Interval(0.0, inf, True)
    return ANY


def from_integer(low: int, high: int) -> Interval:
    """Return the range of an integer with these bounds, once it is converted to a float."""
    return _rounded(float(low), float(high), may_be_nan=False)


def to_integer(a: Interval, width: int, signed: bool) -> Interval:
    """Return the range of a float once it is converted to an integer. One that does not fit may give anything."""
    least, limit = (-(1 << width - 1), 1 << width - 1) if signed else (0, 1 << width)
    if a.may_be_nan or a.low < least or a.high >= limit:
        return ANY
    return Interval(math.trunc(a.low), math.trunc(a.high))


CORE_RULES: dict[int, Callable[..., Interval]] = {
    Op.FAdd: add,
    Op.FSub: subtract,
    Op.FDiv: _divide,
    Op.FNegate: _negate,
    Op.FConvert: lambda a: _rounded(*a),
    Op.QuantizeToF16: at_half_precision,
}
GLSL_RULES: dict[int, Callable[..., Interval]] = {
    Glsl.FAbs: _absolute,
    Glsl.FSign: _sign,
    Glsl.Floor: _to_whole_number(math.floor, math.floor),
    Glsl.Ceil: _to_whole_number(math.ceil, math.ceil),
    Glsl.Trunc: _to_whole_number(math.trunc, math.trunc),
    Glsl.Round: _to_whole_number(math.floor, math.ceil),
    Glsl.RoundEven: _to_whole_number(round, round),
    Glsl.Fract: _fraction,
    Glsl.FMin: _minimum,
    Glsl.NMin: _minimum,
    Glsl.FMax: _maximum,
    Glsl.NMax: _maximum,
    Glsl.FClamp: _clamp,
    Glsl.NClamp: _clamp,
    Glsl.Fma: _multiply_add,
    Glsl.FMix: _mix,
    Glsl.Step: _step,
    Glsl.SmoothStep: _smoothstep,
    Glsl.Sin: _sine,
    Glsl.Cos: _sine,
    Glsl.Sqrt: _square_root,
    Glsl.InverseSqrt: _inverse_square_root,
    Glsl.Exp: _exponential,
    Glsl.Exp2: _exponential,
    Glsl.Pow: _power,
}
