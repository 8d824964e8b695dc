"""The range of each integer instruction's result, from the ranges of its operands.

A result that SPIR-V leaves undefined, such as that of a division by zero, may be anything.
"""

from collections.abc import Callable
from typing import NamedTuple

from gpuval.spirv.analysis.ranges.intervals import ANY, Interval, integer_bounds
from gpuval.spirv.enums import Glsl, Op


class Integer(NamedTuple):
    """The least and the greatest value of an operand, read with the sign that its instruction asks for."""

    low: int
    high: int
    width: int


class IntegerRule(NamedTuple):
    """How to work out one instruction's result."""

    compute: Callable[..., Interval]  # takes an Integer for each operand
    signed: bool | None  # how to read the operands; None where either way gives the same bits

    def read(self, values: Interval, width: int) -> Integer:
        """Return an operand as the instruction reads it."""
        if self.signed is not None:
            return Integer(*integer_bounds(values, width, self.signed), width)
        low, high = integer_bounds(values, width, signed=True)
        if high - low + 1 == 1 << width:  # it may be narrower as an unsigned number
            low, high = integer_bounds(values, width, signed=False)
        return Integer(low, high, width)


def _keep(a: Integer) -> Interval:
    return Interval(a.low, a.high)


def _add(a: Integer, b: Integer) -> Interval:
    return Interval(a.low + b.low, a.high + b.high)


def _subtract(a: Integer, b: Integer) -> Interval:
    return Interval(a.low - b.high, a.high - b.low)


def _negate(a: Integer) -> Interval:
    return Interval(-a.high, -a.low)


def _multiply(a: Integer, b: Integer) -> Interval:
    corners = (a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high)
    return Interval(min(corners), max(corners))


def _may_divide_badly(a: Integer, b: Integer) -> bool:
    """Tell whether the divisor may be zero, or the quotient may overflow."""
    most_negative = -(1 << a.width - 1)
    return b.low <= 0 <= b.high or (a.low == most_negative and b.low <= -1 <= b.high)


def _divide(a: Integer, b: Integer) -> Interval:
    if _may_divide_badly(a, b):
        return ANY
    corners = []
    for dividend in (a.low, a.high):
        for divisor in (b.low, b.high):
            size = abs(dividend) // abs(divisor)  # SPIR-V rounds toward zero
            corners.append(size if (dividend < 0) == (divisor < 0) else -size)
    return Interval(min(corners), max(corners))


def _remainder(a: Integer, b: Integer) -> Interval:
    if _may_divide_badly(a, b):
        return ANY
    largest = max(-b.low, b.high) - 1
    if a.low < 0 or b.low < 0:  # drivers do not agree on the sign
        return Interval(-largest, largest)
    if b.low == b.high and a.low // b.low == a.high // b.low:
        return Interval(a.low % b.low, a.high % b.low)
    return Interval(0, min(a.high, largest))


def _shift_left(a: Integer, count: Integer) -> Interval:
    if count.low < 0 or count.high >= a.width:
        return ANY
    return _multiply(a, Integer(1 << count.low, 1 << count.high, a.width))


def _shift_right(a: Integer, count: Integer) -> Interval:
    if count.low < 0 or count.high >= a.width:
        return ANY
    return Interval(min(a.low >> count.low, a.low >> count.high), max(a.high >> count.low, a.high >> count.high))


def _possible_bits(a: Integer) -> int:
    """Return a mask of the bits that an unsigned integer may have set."""
    return a.high | (1 << (a.low ^ a.high).bit_length()) - 1


def _certain_bits(a: Integer) -> int:
    """Return a mask of the bits that an unsigned integer is sure to have set."""
    varying = (a.low ^ a.high).bit_length()
    return a.low >> varying << varying


def _and(a: Integer, b: Integer) -> Interval:
    return Interval(_certain_bits(a) & _certain_bits(b), min(a.high, b.high, _possible_bits(a) & _possible_bits(b)))


def _or(a: Integer, b: Integer) -> Interval:
    return Interval(max(a.low, b.low, _certain_bits(a) | _certain_bits(b)), _possible_bits(a) | _possible_bits(b))


def _xor(a: Integer, b: Integer) -> Interval:
    sure_to_differ = _certain_bits(a) & ~_possible_bits(b) | _certain_bits(b) & ~_possible_bits(a)
    return Interval(sure_to_differ, (_possible_bits(a) | _possible_bits(b)) & ~(_certain_bits(a) & _certain_bits(b)))


def _not(a: Integer) -> Interval:
    return Interval(~a.high, ~a.low)


def _count_bits(a: Integer) -> Interval:
    return Interval(_certain_bits(a).bit_count(), _possible_bits(a).bit_count())


def _find_bit(a: Integer) -> Interval:
    return Interval(-1, a.width - 1)


def _extract_bits(a: Integer, offset: Integer, count: Integer) -> Interval:
    return Interval(0, (1 << count.high) - 1) if offset.high + count.high <= a.width else ANY


def _absolute(a: Integer) -> Interval:
    return Interval(max(a.low, -a.high, 0), max(a.high, -a.low))


def _sign(a: Integer) -> Interval:
    return Interval(max(-1, min(a.low, 1)), max(-1, min(a.high, 1)))


def _minimum(a: Integer, b: Integer) -> Interval:
    return Interval(min(a.low, b.low), min(a.high, b.high))


def _maximum(a: Integer, b: Integer) -> Interval:
    return Interval(max(a.low, b.low), max(a.high, b.high))


def _clamp(a: Integer, least: Integer, most: Integer) -> Interval:
    if least.high > most.low:
        return ANY
    return Interval(min(max(a.low, least.low), most.low), min(max(a.high, least.high), most.high))


CORE_RULES: dict[int, IntegerRule] = {
    Op.IAdd: IntegerRule(_add, signed=None),
    Op.ISub: IntegerRule(_subtract, signed=None),
    Op.IMul: IntegerRule(_multiply, signed=None),
    Op.SNegate: IntegerRule(_negate, signed=None),
    Op.Not: IntegerRule(_not, signed=None),
    Op.UDiv: IntegerRule(_divide, signed=False),
    Op.SDiv: IntegerRule(_divide, signed=True),
    Op.UMod: IntegerRule(_remainder, signed=False),
    Op.SMod: IntegerRule(_remainder, signed=True),
    Op.SRem: IntegerRule(_remainder, signed=True),
    Op.ShiftLeftLogical: IntegerRule(_shift_left, signed=None),
    Op.ShiftRightLogical: IntegerRule(_shift_right, signed=False),
    Op.ShiftRightArithmetic: IntegerRule(_shift_right, signed=True),
    Op.BitwiseAnd: IntegerRule(_and, signed=False),
    Op.BitwiseOr: IntegerRule(_or, signed=False),
    Op.BitwiseXor: IntegerRule(_xor, signed=False),
    Op.BitCount: IntegerRule(_count_bits, signed=False),
    Op.BitFieldUExtract: IntegerRule(_extract_bits, signed=False),
    Op.UConvert: IntegerRule(_keep, signed=False),
    Op.SConvert: IntegerRule(_keep, signed=True),
}
GLSL_RULES: dict[int, IntegerRule] = {
    Glsl.SAbs: IntegerRule(_absolute, signed=True),
    Glsl.SSign: IntegerRule(_sign, signed=True),
    Glsl.UMin: IntegerRule(_minimum, signed=False),
    Glsl.SMin: IntegerRule(_minimum, signed=True),
    Glsl.UMax: IntegerRule(_maximum, signed=False),
    Glsl.SMax: IntegerRule(_maximum, signed=True),
    Glsl.UClamp: IntegerRule(_clamp, signed=False),
    Glsl.SClamp: IntegerRule(_clamp, signed=True),
    Glsl.FindILsb: IntegerRule(_find_bit, signed=False),
    Glsl.FindSMsb: IntegerRule(_find_bit, signed=False),
    Glsl.FindUMsb: IntegerRule(_find_bit, signed=False),
}
