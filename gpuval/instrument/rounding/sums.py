"""Emits sums and products with the error that Vulkan allows: correctly rounded, or fused and reordered.

This is code for the rounding copy, a shader that is run many times to see which values each output can take. To *move*
a result is to add a random error to it, of at most its *bound*. A result that is exact in any order is not moved.
The rules are in "Evaluation of Expressions" and "Correctly Rounded", in Vulkan's appendix on SPIR-V.

- A `zero_indicator` is any value that is zero only where the true result is zero. It tells a result that underflowed,
  which a device may flush or keep, from a true zero.
- Under 16-bit rules (`rules.is_16_bit`) the copy computes in 32 bits, so it has to imitate a half's rounding and range.
- A `Setting` is a parameter of the run. Only some runs replace denormals, and others NaN and infinity.
"""

from collections.abc import Sequence
from functools import reduce
from math import inf
from operator import add, or_
from typing import NamedTuple

from gpuval.instrument.rounding.floats import constant_like, float32_bits, is_finer_than_half
from gpuval.instrument.rounding.modes import Setting
from gpuval.instrument.rounding.mover import Mover
from gpuval.instrument.rounding.precision import FORMATS, ONE_STEP, FloatRules
from gpuval.spirv.edit.values import Value

LEADING_BIT = 1 << 23  # of a 32-bit float's significand, which its bits leave out
FRACTION_BITS = LEADING_BIT - 1
# A result within 8 binades of the end of its range is taken to leave that range in some order of its steps.
_NEAR_OVERFLOW = 2.0**-8  # as a fraction of the largest number
_NEAR_UNDERFLOW = 2.0**8  # as a multiple of the smallest normal number
_VELTKAMP_FACTORS = {32: 2.0**12 + 1, 64: 2.0**27 + 1}  # by the width of the float that they split


class Product(NamedTuple):
    """An addend whose multiplication a device may fuse with the addition."""

    left: Value
    right: Value


Addend = Value | Product


class RoundedArithmetic:
    """An emitter of additions and multiplications whose results are moved as far as one set of rules allows."""

    def __init__(self, mover: Mover, rules: FloatRules) -> None:
        self.mover, self.emit, self.rules = mover, mover.emit, rules

    def move_result(self, result: Value, bound: Value, same_everywhere: bool = False) -> Value:
        """Move a result by up to `bound`. Unlike `Mover.move`, this also lets a 16-bit result overflow."""
        moved = self.mover.move(result, bound, same_everywhere)
        if self.rules.is_16_bit:  # computed in 32 bits, it has not overflowed where a device's result does
            return self.mover.replace_non_finite(moved, self.rules)
        return moved

    def find_ulp_magnitude(self, value: Value) -> Value:
        """Emit the magnitude that, times `rules.ulp`, gives the value's ULP or up to twice that.

        Denormals are spaced as the smallest normal numbers are, so where they are kept, they count as that large.
        """
        if self.rules.is_16_bit or self.rules.keeps_denormals:
            return self.emit.select(value.differs(0.0), abs(value).at_least(self.rules.smallest_normal), 0.0)
        return abs(value)

    def round_either_way(self, result: Value, inexact: Value, zero_indicator: Value | None = None) -> Value:
        """Move a correctly rounded result to either neighbour where it is `inexact`.

        Give a `zero_indicator` if the result can underflow.
        """
        emit, rules = self.emit, self.rules
        if rules.is_16_bit:
            inexact |= is_finer_than_half(result)
        relative_step = 0.0 if rules.fixed_rounding and rules.precise else ONE_STEP * rules.ulp
        bound = emit.select(inexact, self.find_ulp_magnitude(result) * relative_step, 0.0)
        if zero_indicator:
            if_inexact = self.bound_near_underflow(result, zero_indicator)
            bound += emit.select(inexact, if_inexact, self.mover.bound_underflow(result, zero_indicator, rules))
        if rules.precise:
            # Where nothing is fused, a device rounds the same result the same way wherever it comes up. The bound
            # takes the result's sign, so that x and -x are moved to opposite values.
            return self.move_result(result, emit.select(result < 0.0, -bound, bound), same_everywhere=True)
        return self.move_result(result, bound)

    def bound_near_underflow(self, result: Value, zero_indicator: Value) -> Value:
        """Emit the error of an underflow, also for a normal result that is so small that its ULP is a denormal.

        A move by that ULP would be lost, as the device that runs the copy may flush it.
        """
        smallest_move = result if self.rules.is_16_bit else result * self.rules.ulp
        return self.mover.bound_underflow(smallest_move, zero_indicator, self.rules)

    def allow_early_overflow(self, result: Value, magnitude: Value) -> Value:
        """Give infinity in some runs where `magnitude` is nearly too large, as another order of steps may overflow."""
        if self.rules.keeps_order or self.rules.is_16_bit:
            return result
        overflows = (magnitude > self.rules.largest * _NEAR_OVERFLOW) & self.mover.is_on(Setting.REPLACE_NON_FINITE)
        return self.emit.select(overflows, inf, result)

    def _bound_early_underflow(self, magnitude: Value) -> Value:
        """Emit a bound that reaches zero where `magnitude` is nearly too small, as another order may flush a step."""
        if self.rules.precise or self.rules.keeps_denormals:
            return constant_like(magnitude, 0.0)
        underflows = (magnitude < self.rules.smallest_normal * _NEAR_UNDERFLOW) & self.mover.is_on(
            Setting.REPLACE_DENORMALS
        )
        return self.emit.select(underflows, magnitude, 0.0)

    def add(self, left: Value, right: Value) -> Value:
        """Emit one correctly rounded addition."""
        result = left + right
        return self.round_either_way(result, _is_inexact_sum(left, right, result))

    def multiply(self, left: Value, right: Value) -> Value:
        """Emit one correctly rounded multiplication."""
        factors, result = Product(left, right), left * right
        return self.round_either_way(result, _is_inexact(factors, result), _smaller_factor(factors))

    def fuse(self, left: Value, right: Value, addend: Value) -> Value:
        """Emit OpFmaKHR, which rounds `left * right + addend` only once.

        The copy's device need not have that instruction, so this adds back what the two plain operations round away.
        """
        factors, product = Product(left, right), left * right
        plain_sum = product + addend
        lost = _find_product_error(factors, product) + _find_sum_error(product, addend, plain_sum)
        has_lost_bits = (abs(lost) > 0.0) & (abs(lost) < inf)
        result = self.emit.select(has_lost_bits, plain_sum + lost, plain_sum)
        inexact = has_lost_bits & _is_inexact_sum(plain_sum, lost, result)
        return self.round_either_way(result, inexact, zero_indicator=_smaller_factor(factors))

    def add_up(self, addends: Sequence[Addend], may_be_exact: bool = True, earlier_steps: int = 0) -> Value:
        """Emit a sum in any order, with any product fused. Each step may be off by an ULP of the sum of magnitudes.

        Where an inexact operation follows, `may_be_exact=False` spares the tests of exactness. `earlier_steps` counts
        the additions that made the addends, if those may be reordered with these.
        """
        values = [evaluate(each) for each in addends]
        products = [(each, value) for each, value in zip(addends, values, strict=True) if isinstance(each, Product)]
        magnitudes = [abs(value) for value in values]
        total_magnitude = reduce(add, magnitudes)
        steps = len(values) - 1 + earlier_steps
        if products:
            steps += 1  # the products' own errors add up to one ULP of the total
        bound = self.find_ulp_magnitude(total_magnitude) * (steps * self.rules.ulp)
        if may_be_exact:
            inexact = [_is_inexact(factors, result) for factors, result in products]
            inexact += self.find_lost_bits(total_magnitude, magnitudes)
            bound = self.emit.select(reduce(or_, inexact), bound, 0.0)
        if products:
            bound = self._widen_for_underflow(bound, products, total_magnitude)
        plain_sum = reduce(add, values)
        moved_sum = self._allow_exact_zero(self.move_result(plain_sum, bound), may_be_zero=abs(plain_sum) < bound)
        return self.allow_early_overflow(moved_sum, total_magnitude)

    def _allow_exact_zero(self, moved_sum: Value, may_be_zero: Value) -> Value:
        """Give zero in a few runs where the addends may cancel. Devices often do, and a random move never would.

        The runs that move by the whole bound, with a fraction of 1 or -1, are never among them.
        """
        fraction = self.mover.draw_fraction(same_everywhere=True)
        zero_in_this_run = (fraction > 0.5) & (fraction < 1.0)
        return self.emit.select(may_be_zero & zero_in_this_run, 0.0, moved_sum)

    def _widen_for_underflow(
        self, bound: Value, products: list[tuple[Product, Value]], total_magnitude: Value
    ) -> Value:
        """Emit a sum's bound plus the error of each product that may underflow. A product comes with its result."""
        if self.rules.is_16_bit:
            for factors, result in products:
                bound += self.mover.bound_underflow(result, _smaller_factor(factors), self.rules)
            return bound
        # The rounding of a larger sum covers a flushed product already, so only the total needs a test.
        zero_indicator = reduce(add, (_smaller_factor(factors) for factors, _ in products))
        bound += self.bound_near_underflow(total_magnitude, zero_indicator) * float(len(products))
        return bound + self._bound_early_underflow(total_magnitude)

    def find_lost_bits(self, total: Value, magnitudes: Sequence[Value]) -> list[Value]:
        """Emit, for each magnitude, the test of whether it has bits that a sum as large as `total` would lose."""
        if self.rules.is_16_bit:
            total *= self.rules.ulp / FORMATS[32].ulp  # its 32-bit ULP is then the 16-bit ULP of the true total
        return [((total + magnitude) - total).differs(magnitude) for magnitude in magnitudes]

    def dot(self, left: Value, right: Value, may_be_exact: bool = True) -> Value:
        """Emit a dot product, as a sum in any order."""
        return self.add_up(list(map(Product, self.emit.components(left), self.emit.components(right))), may_be_exact)


def evaluate(addend: Addend) -> Value:
    """Emit the value of an addend, with no move."""
    return addend.left * addend.right if isinstance(addend, Product) else addend


def _smaller_factor(product: Product) -> Value:
    """Emit the smaller magnitude of the two factors, which is zero only where the true product is."""
    return abs(product.left).at_most(abs(product.right))


def _is_inexact_sum(left: Value, right: Value, result: Value) -> Value:
    """Emit the test of whether `result`, the rounded sum, differs from the true one."""
    return (result - left).differs(right) | (result - right).differs(left)


def _is_inexact(product: Product, result: Value) -> Value:
    """Emit the test of whether `result`, the rounded product, differs from the true one."""
    if result.scalar.width == 64:
        return _find_product_error(product, result).differs(0.0)
    # Of the significands' product, rounding drops the low 23 bits, or 24 if it carried into the exponent. It
    # carried if the result's fraction is below both factors'. An integer multiplication gives those low bits exactly.
    left, right = float32_bits(product.left), float32_bits(product.right)
    carried = (float32_bits(result) & FRACTION_BITS) < (left & FRACTION_BITS).at_most(right & FRACTION_BITS)
    dropped_bits = result.emitter.select(carried, constant_like(left, 2 * LEADING_BIT - 1), FRACTION_BITS)
    return (((left | LEADING_BIT) * (right | LEADING_BIT)) & dropped_bits).differs(0)


def _find_sum_error(left: Value, right: Value, result: Value) -> Value:
    """Emit the true sum less `result`, the rounded one. This is Knuth's TwoSum."""
    right_part = result - left
    left_part = result - right_part
    return (left - left_part) + (right - right_part)


def _find_product_error(product: Product, result: Value) -> Value:
    """Emit the true product less `result`, the rounded one. This is Dekker's method: the partial products are exact."""
    (left_high, left_low), (right_high, right_low) = _split(product.left), _split(product.right)
    return left_high * right_high - result + left_high * right_low + left_low * right_high + left_low * right_low


def _split(value: Value) -> tuple[Value, Value]:
    """Emit Veltkamp's split of a float into a high and a low part, each with half of its significand's bits."""
    scaled = value * _VELTKAMP_FACTORS[value.scalar.width]
    high = scaled - (scaled - value)
    return high, value - high
