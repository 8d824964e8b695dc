"""Arithmetic on the numbers of a dry run.

Integers obey the laws of algebra, and so do floats where Vulkan's rounding is accepted. The one hard part is that an
optimiser folds constants and rounds the result: `x * 0.1 * 3.0` becomes `x * 0.3`. So a number remembers the last
constant that was applied to it, and folded constants that differ only by rounding share a fingerprint.
"""

import math
from bisect import bisect_left
from collections.abc import Iterable
from typing import NamedTuple

from gpuval.pairs.dry_run.lanes import PRIME, Fingerprint, invert, mix, symbol
from gpuval.spirv.ir.constants import bits_float, float_bits

_FOLDING_ERROR = 2.0**-21  # relative; about what Vulkan allows a division and a product


class Number:
    """A number in each lane. A constant also has its `value`, and an integer's is read as signed."""

    __slots__ = ("as_bits", "as_product", "as_sum", "clamped_to", "fingerprint", "value")

    def __init__(self, fingerprint: Fingerprint, value: float | None = None) -> None:
        self.fingerprint, self.value = fingerprint, value
        # It may be known to be the sum or the product of two numbers, of which the second is a constant.
        self.as_sum: tuple[Number, Number] | None = None
        self.as_product: tuple[Number, Number] | None = None
        self.as_bits: tuple[int, Number, Number] | None = None  # the same for a shift or a mask, after its opcode
        self.clamped_to: tuple[float, float] | None = None

    def is_same_as(self, other: "Number") -> bool:
        return self is other or (self.value is not None and self.value == other.value)


def hashed(name: int, *operands: Number) -> Number:
    """Return the result of an operation of which nothing is known but its name."""
    return Number(mix(name, *(each.fingerprint for each in operands)))


def integer(value: int, width: int) -> Number:
    """Return an integer constant, wrapped to its width."""
    half = 1 << width - 1
    value = (value + half) % (2 * half) - half
    # Two large constants must not meet modulo the prime.
    return Number(value % PRIME if abs(value) < 1 << 24 else symbol("integer", value), value)


def exact_float(value: float) -> Number:
    """Return a finite float constant."""
    numerator, denominator = value.as_integer_ratio()
    return Number(numerator * invert(denominator % PRIME) % PRIME, value)


class Kind(NamedTuple):
    """The sort of number that an instruction computes, and how freely it may be rearranged."""

    width: int
    is_float: bool
    is_exact: bool  # true for a float that must keep its bits


class Algebra:
    """Sums, products and quotients. Both modules of a pair share one."""

    def __init__(self, float_literals: Iterable[float]) -> None:
        self._literals = {0.0, 1.0, *(abs(each) for each in float_literals if math.isfinite(each))}
        # The sizes that stand for all those near them, in order, and the fingerprint of each. Short literals go first.
        self._sizes: list[float] = []
        self._fingerprints: dict[float, int] = {}
        for size in sorted(self._literals, key=lambda each: (each.as_integer_ratio()[0].bit_length(), each)):
            self._settle(exact_float(size))

    def constant(self, value: float, kind: Kind, fingerprint: int | None = None) -> Number | None:
        """Return a folded constant, or None if it is not finite. `fingerprint` is that of the unrounded result."""
        if not kind.is_float:
            return integer(int(value), kind.width)
        value = bits_float(float_bits(value, kind.width), kind.width)
        if not math.isfinite(value) or (kind.is_exact and value == 0 and math.copysign(1, value) < 0):
            return None
        if kind.is_exact or kind.width != 32 or abs(value) in self._literals:
            return exact_float(value)
        return self._settle(exact_float(value) if fingerprint is None else Number(fingerprint, value))

    def _settle(self, constant: Number) -> Number:
        """Return a 32-bit float with the fingerprint of the first one that was within a rounding or two of it."""
        assert constant.value is not None
        size, sign = abs(constant.value), -1 if constant.value < 0 else 1
        position = bisect_left(self._sizes, size)
        for near in self._sizes[max(position - 1, 0) : position + 1]:
            if abs(near - size) <= size * _FOLDING_ERROR:
                return Number(sign * self._fingerprints[near] % PRIME, constant.value)
        self._sizes.insert(position, size)
        self._fingerprints[size] = sign * constant.fingerprint % PRIME
        return constant

    def add(self, a: Number, b: Number, kind: Kind) -> Number:
        if a.value is not None and b.value is not None:
            total = self.constant(a.value + b.value, kind, (a.fingerprint + b.fingerprint) % PRIME)
            return total or commuted(symbol("overflowing sum"), a, b)
        if kind.is_exact:
            return commuted(symbol("sum"), a, b)
        if a.value is not None:
            a, b = b, a
        if a.as_sum and b.as_sum:
            rest, addend = (self.add(x, y, kind) for x, y in zip(a.as_sum, b.as_sum, strict=True))
            return self.add(rest, addend, kind)
        if a.as_sum and b.value is not None:
            a, addend = a.as_sum
            b = self.add(addend, b, kind)
        if b.value == 0:
            return a
        result = Number((a.fingerprint + b.fingerprint) % PRIME)
        result.as_sum = (a, b) if b.value else None
        return result

    def multiply(self, a: Number, b: Number, kind: Kind) -> Number:
        if a.value is not None and b.value is not None:
            product = self.constant(a.value * b.value, kind, a.fingerprint * b.fingerprint % PRIME)
            return product or commuted(symbol("overflowing product"), a, b)
        if a.value is not None:
            a, b = b, a
        if b.value == 1:
            return a
        if kind.is_exact:
            return commuted(symbol("product"), a, b)
        if a.as_product and b.as_product:
            rest, factor = (self.multiply(x, y, kind) for x, y in zip(a.as_product, b.as_product, strict=True))
            return self.multiply(rest, factor, kind)
        if a.as_sum and b.value == -1:
            rest, addend = (self.negate(each, kind) for each in a.as_sum)
            return self.add(rest, addend, kind)
        if a.as_product and b.value is not None:
            a, factor = a.as_product
            b = self.multiply(factor, b, kind)
        if b.value == 0:
            return b
        if b.value == 1:
            return a
        if b.value and kind.is_float and kind.width == 32:
            b = self._settle(b)
        result = Number(a.fingerprint * b.fingerprint % PRIME)
        result.as_product = (a, b) if b.value else None
        return result

    def negate(self, a: Number, kind: Kind) -> Number:
        if not kind.is_exact:
            return self.multiply(a, Number(PRIME - 1, -1), kind)
        return exact_float(-a.value) if a.value else hashed(symbol("negation"), a)

    def subtract(self, a: Number, b: Number, kind: Kind) -> Number:
        return self.add(a, self.negate(b, kind), kind)

    def divide(self, a: Number, b: Number, kind: Kind) -> Number:
        """Divide two floats."""
        if kind.is_exact or b.value == 0:
            return hashed(symbol("quotient"), a, b)
        if b.as_product:
            rest, factor = b.as_product
            return self.divide(self.divide(a, factor, kind), rest, kind)
        if b.value is None and a.as_product:
            rest, factor = a.as_product
            return self.multiply(self.divide(rest, b, kind), factor, kind)
        if b.value is None:
            return self.multiply(a, Number(invert(b.fingerprint)), kind)
        reciprocal = invert(b.fingerprint)
        if a.value is not None:
            quotient = self.constant(a.value / b.value, kind, a.fingerprint * reciprocal % PRIME)
            return quotient or hashed(symbol("quotient"), a, b)
        folded = self.constant(1 / b.value, kind, reciprocal)
        return self.multiply(a, folded, kind) if folded else hashed(symbol("quotient"), a, b)


def commuted(name: int, a: Number, b: Number) -> Number:
    """Return a hash that does not depend on the order of its two operands."""
    return Number(mix(name, (mix(name, a.fingerprint) + mix(name, b.fingerprint)) % PRIME))
