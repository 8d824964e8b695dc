"""Sums and products: correctly rounded, or fused and reordered. A result that is exact in any order is not moved."""

from collections.abc import Iterable, Sequence
from functools import reduce
from math import inf
from operator import add, or_

from gpuval.instrument.rounding.mover import ONE_STEP, Mover, exceeds_half
from gpuval.instrument.rounding.precision import FORMATS, FloatRules
from gpuval.instrument.rounding.terms import Operand, Term
from gpuval.spirv.enums import Glsl, Op

Addend = tuple[Term] | tuple[Term, Term]  # a value, or the factors of a product
_LEADING_BIT = 1 << 23
_NEAR_OVERFLOW = 2.0**-8  # of the largest number


class RoundedArithmetic:
    """Adds and multiplies under one set of rules."""

    def __init__(self, mover: Mover, rules: FloatRules) -> None:
        self.mover, self.rules = mover, rules

    def within(self, result: Term, bound: Term, anywhere: bool = False) -> Term:
        moved = self.mover.move(result, bound, anywhere)
        # Worked out in 32 bits, it would not overflow where a device's result does.
        return self.mover.without_specials(moved, self.rules) if self.rules.narrow else moved

    def size(self, value: Term) -> Term:
        """Its magnitude, for a bound in ULP. Denormals are as far apart as the smallest normal numbers."""
        if self.rules.narrow or self.rules.keeps_denormals:
            return abs(value).at_least(self.rules.tiny).where(value.differs(0.0), 0.0)
        return abs(value)

    def rounded(self, result: Term, inexact: Term, source: Term | None = None) -> Term:
        """To either neighbour. `source` is zero only where the true result is."""
        rules = self.rules
        if rules.narrow:
            inexact |= exceeds_half(result)
        either_way = not (rules.fixed_rounding and rules.precise)
        bound = (self.size(result) * (ONE_STEP * rules.ulp * either_way)).where(inexact, 0.0)
        if source:
            faint = self.near_underflow(result, source)
            bound += faint.where(inexact, self.mover.underflow(result, source, rules))
        # Where nothing is fused, a device rounds the same result the same way wherever it comes up.
        return self.within(result, (-bound).where(result < 0.0, bound) if rules.precise else bound, rules.precise)

    def near_underflow(self, result: Term, source: Term) -> Term:
        """Where an ULP is a denormal, the copy's device may flush a move, so it is that of an underflow."""
        return self.mover.underflow(result if self.rules.narrow else result * self.rules.ulp, source, self.rules)

    def rearranged(self, result: Term, size: Term) -> Term:
        """Another order may overflow on the way to a result that is nearly too large."""
        if self.rules.precise or self.rules.narrow:
            return result
        near = (size > self.rules.largest * _NEAR_OVERFLOW) & (self.mover.setting("special") > 0.0)
        return result.like(inf).where(near, result)

    def add(self, a: Term, b: Term) -> Term:
        result = a + b
        return self.rounded(result, (result - a).differs(b) | (result - b).differs(a))

    def multiply(self, a: Term, b: Operand) -> Term:
        b = b if isinstance(b, Term) else a.like(b)
        result = a * b
        return self.rounded(result, _product_is_inexact(a, b, result), abs(a).at_most(abs(b)))

    def total(self, addends: Sequence[Addend], may_be_exact: bool = True, hidden: int = 0) -> Term:
        """In any order, with any product fused: each step may be off by an ULP of the sum of the magnitudes.

        Where an inexact operation follows, `may_be_exact=False` spares the tests. `hidden` counts the steps that made
        the addends, where those may be reordered with these.
        """
        values = [each[0] * each[1] if len(each) == 2 else each[0] for each in addends]
        products = [(*each, value) for each, value in zip(addends, values, strict=True) if len(each) == 2]
        sizes = [abs(value) for value in values]
        whole = reduce(add, sizes)
        bound = self.size(whole) * ((len(values) - 1 + bool(products) + hidden) * self.rules.ulp)
        if may_be_exact:
            tests = [*(_product_is_inexact(*each) for each in products), *self.finer_than(whole, sizes)]
            bound = bound.where(reduce(or_, tests), 0.0)
        if products and self.rules.narrow:
            bound = reduce(add, (self._underflow(*each) for each in products), bound)
        elif products:  # one that underflows matters only if the whole sum is within rounding's reach of doing so
            bound += self.near_underflow(whole, reduce(add, (abs(a).at_most(abs(b)) for a, b, _ in products)))
        return self.rearranged(self.within(reduce(add, values), bound), whole)

    def _underflow(self, a: Term, b: Term, product: Term) -> Term:
        return self.mover.underflow(product, abs(a).at_most(abs(b)), self.rules)

    def finer_than(self, whole: Term, sizes: Iterable[Term]) -> list[Term]:
        """For each size, whether it has bits that a sum as large as `whole` would lose."""
        if self.rules.narrow:
            whole *= self.rules.ulp / FORMATS[32].ulp
        return [((whole + size) - whole).differs(size) for size in sizes]

    def dot(self, a: Term, b: Term, may_be_exact: bool = True) -> Term:
        return self.total(list(zip(a.parts, b.parts, strict=True)), may_be_exact)


def _product_is_inexact(a: Term, b: Term, result: Term) -> Term:
    if result.width == 64:
        (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
        return (a_high * b_high - result + a_high * b_low + a_low * b_high + a_low * b_low).differs(0.0)
    # Of the significands' product, rounding drops the low 23 bits, or 24 if it carried.
    x, y = a.bits, b.bits
    carried = (result.bits & _LEADING_BIT - 1) < (x & _LEADING_BIT - 1).glsl(Glsl.UMin, y & _LEADING_BIT - 1)
    dropped = x.like(2 * _LEADING_BIT - 1).where(carried, _LEADING_BIT - 1)
    return ((x | _LEADING_BIT) * (y | _LEADING_BIT) & dropped).test(Op.INotEqual, 0)


def _halves(value: Term) -> tuple[Term, Term]:
    """Veltkamp's split of a double into two whose products are exact."""
    scaled = value * (2.0**27 + 1)
    high = scaled - (scaled - value)
    return high, value - high
