"""Emits the error that a product gains if a compiler multiplies its factors out.

Vulkan lets a compiler turn `(n - 1000) * 0.1` into `n * 0.1 - 100` ("Evaluation of Expressions"). The first is exact
for n = 1000, but the second rounds two large products before it subtracts them. So the error is a few ULP of the
product that the factors would give if nothing in them cancelled. The rounding copy adds it in the runs that take rare
freedoms, and leaves a product alone whose partial products are all exact.
"""

from collections.abc import Sequence
from functools import reduce
from operator import add, or_
from typing import NamedTuple

from gpuval.instrument.rounding.floats import float32_bits
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.sums import FRACTION_BITS, LEADING_BIT, RoundedArithmetic
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op

_BITS_THAT_HALF_LACKS = 13
_HALF_FRACTION_BITS = FRACTION_BITS >> _BITS_THAT_HALF_LACKS


class Factor(NamedTuple):
    """One factor of a product, as the terms that it is the sum of. Most factors are their own only term."""

    terms: Sequence[Value]

    def add_magnitudes(self) -> Value:
        """Emit the sum of the terms' magnitudes."""
        return reduce(add, map(abs, self.terms))

    def merge_significands(self) -> Value:
        """Emit a significand of 24 bits whose lowest set bit is as low as that of any term."""
        return (reduce(or_, map(float32_bits, self.terms)) & FRACTION_BITS) | LEADING_BIT


def bound_multiplying_out(rounded: RoundedArithmetic, opcode: int, left: Factor, right: Factor) -> Value:
    """Emit the error of multiplying out a product, a dot product or a quotient, whose divisor stays whole."""
    emit, rules = rounded.emit, rounded.rules
    error_per_unit = len(left.terms) * len(right.terms) * rules.ulp  # one ULP for each partial product
    if opcode == Op.FDiv:
        magnitude = left.add_magnitudes() / right.add_magnitudes()
        is_inexact = right.merge_significands().differs(LEADING_BIT)  # only a power of two divides exactly
    else:
        magnitude = left.add_magnitudes() * right.add_magnitudes()
        is_inexact = _has_inexact_partial_product(left, right, rules.is_16_bit)
    # A magnitude that overflows is left to the liberty with infinities.
    bound = emit.select(is_inexact & (magnitude <= rules.largest), magnitude * error_per_unit, 0.0)
    return reduce(add, emit.components(bound)) if opcode == Op.Dot else bound


def _has_inexact_partial_product(left: Factor, right: Factor, is_16_bit: bool) -> Value:
    """Emit the test of whether a term of one factor times a term of the other may need more bits than a float has."""
    left_bits, right_bits = left.merge_significands(), right.merge_significands()
    if is_16_bit:
        product = (left_bits >> _BITS_THAT_HALF_LACKS) * (right_bits >> _BITS_THAT_HALF_LACKS)
        return (product & _HALF_FRACTION_BITS).differs(0)
    return ((left_bits * right_bits) & FRACTION_BITS).differs(0)


def move_as_multiplied_out(rounded: RoundedArithmetic, result: Value, bounds: Sequence[Value]) -> Value:
    """Move a result by the errors of the products in it, in the runs that take rare freedoms."""
    if not bounds:
        return result
    mover = rounded.mover
    return mover.move(result, mover.emit.select(mover.is_on(Setting.RARE_FREEDOMS), reduce(add, bounds), 0.0))
