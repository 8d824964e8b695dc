"""Decides compares from their operands' ranges, and narrows those ranges where a branch shows a compare's outcome."""

from collections.abc import Sequence
from math import inf
from typing import NamedTuple

from gpuval.spirv.analysis.ranges.floats import SMALLEST_NORMAL
from gpuval.spirv.analysis.ranges.intervals import Interval, integer_bounds, range_of_truth, truth_of
from gpuval.spirv.analysis.ranges.scalars import UNDEFINED, Facts, Symbol
from gpuval.spirv.analysis.relations import Relation

_MAX_DEPTH = 8  # of the conditions within a condition that are followed

# The ways in which two numbers can stand to each other, as bits. They are unordered if either is NaN.
_LESS, _EQUAL, _GREATER, _UNORDERED = 1, 2, 4, 8
_TRUE_WHEN = {
    "Equal": _EQUAL,
    "NotEqual": _LESS | _GREATER,
    "LessThan": _LESS,
    "LessThanEqual": _LESS | _EQUAL,
    "GreaterThan": _GREATER,
    "GreaterThanEqual": _GREATER | _EQUAL,
}


def range_at(facts: Facts, symbol: Symbol) -> Interval:
    """Return the range that a number has where these facts hold."""
    return facts.get(symbol, symbol.range)


def narrow(facts: Facts, symbol: Symbol, values: Interval) -> None:
    """Note that a number lies in this range. An empty range says nothing useful, and is left out."""
    is_constant = symbol.range.low == symbol.range.high and not symbol.range.may_be_nan
    if symbol is not UNDEFINED.symbol and not is_constant and values.low <= values.high:
        facts[symbol] = values


def assume(facts: Facts, boolean: Symbol, truth: bool, depth: int = _MAX_DEPTH) -> None:
    """Add to the facts that a boolean has this value, and what follows from that."""
    narrow(facts, boolean, range_of_truth(truth))
    if boolean.condition and depth:
        boolean.condition.imply(facts, truth, depth - 1)


class NumberCompare(NamedTuple):
    """A compare of two numbers."""

    relation: Relation
    left: Symbol
    right: Symbol
    width: int

    def _orderings_for(self, truth: bool) -> int:
        """Return the ways in which the operands can stand to each other if the compare has this outcome."""
        when_true = _TRUE_WHEN[self.relation.test]
        if self.relation.family == "FUnord":
            when_true |= _UNORDERED
        return when_true if truth else ~when_true

    def _read_operands(self, facts: Facts) -> tuple[Interval, Interval]:
        """Return the ranges of the operands, with integers read as signed or unsigned as the compare does."""
        left, right = range_at(facts, self.left), range_at(facts, self.right)
        if self.relation.floating:
            return left, right
        signed = self.relation.family == "S"
        if self.relation.family == "I":  # either reading will do, so take one in which neither range wraps round
            signed = min(left.low, right.low) < 0
        return Interval(*integer_bounds(left, self.width, signed)), Interval(*integer_bounds(right, self.width, signed))

    def _possible_orderings(self, facts: Facts) -> int:
        left, right = self._read_operands(facts)
        orderings = _UNORDERED if left.may_be_nan or right.may_be_nan else 0
        if self.left is self.right and self.left is not UNDEFINED.symbol:
            return orderings | _EQUAL
        if left.low < right.high:
            orderings |= _LESS
        if left.high > right.low:
            orderings |= _GREATER
        if left.low <= right.high and right.low <= left.high:
            orderings |= _EQUAL
        return orderings

    def decide(self, facts: Facts, ignoring_nan: bool = False) -> bool | None:
        """Return the outcome, or None if the ranges allow both."""
        possible = self._possible_orderings(facts)
        if ignoring_nan:
            possible &= ~_UNORDERED
        for truth in (True, False):
            if not possible & self._orderings_for(not truth):
                return truth
        return None

    def imply(self, facts: Facts, truth: bool, _depth: int) -> None:
        """Narrow the operands' ranges, given the outcome."""
        left, right = self._read_operands(facts)
        orderings = self._orderings_for(truth)
        mirrored = orderings & (_EQUAL | _UNORDERED)
        if orderings & _LESS:
            mirrored |= _GREATER
        if orderings & _GREATER:
            mirrored |= _LESS
        narrowed = _narrow_float if self.relation.floating else _narrow_integer
        for symbol, own, other, ways in ((self.left, left, right, orderings), (self.right, right, left, mirrored)):
            if (values := narrowed(own, other, ways)) != own:
                narrow(facts, symbol, values)


def _narrow_integer(own: Interval, other: Interval, orderings: int) -> Interval:
    """Return what is left of a range, given the ways in which its number may stand to another."""
    low, high = own.low, own.high
    gap = 0 if orderings & _EQUAL else 1
    if not orderings & _GREATER:
        high = min(high, other.high - gap)
    if not orderings & _LESS:
        low = max(low, other.low + gap)
    if gap and other.low == other.high:
        if low == other.low:
            low += 1
        if high == other.low:
            high -= 1
    return Interval(low, high)


def _narrow_float(own: Interval, other: Interval, orderings: int) -> Interval:
    """Return what is left of a range, given the ways in which its number may stand to another."""
    may_be_unordered = bool(orderings & _UNORDERED)
    if may_be_unordered and other.may_be_nan:
        return own
    # A compare may flush a denormal, so a number that equals zero may be one.
    slack = SMALLEST_NORMAL if orderings & _EQUAL else 0.0
    least = -inf if orderings & _LESS else other.low - slack
    most = inf if orderings & _GREATER else other.high + slack
    return Interval(max(own.low, least), min(own.high, most), own.may_be_nan and may_be_unordered)


class Negation(NamedTuple):
    """The logical negation of a boolean."""

    operand: Symbol

    def imply(self, facts: Facts, truth: bool, depth: int) -> None:
        """Note the operand's value, given the result."""
        assume(facts, self.operand, not truth, depth)


class Junction(NamedTuple):
    """A logical AND or OR of some booleans."""

    operands: Sequence[Symbol]
    deciding: bool  # the value that one operand is enough to give the result: False for AND, and True for OR

    def imply(self, facts: Facts, truth: bool, depth: int) -> None:
        """Note the operands' values as far as the result tells them."""
        open_operands = [each for each in self.operands if truth_of(range_at(facts, each)) is None]
        is_settled = any(truth_of(range_at(facts, each)) == self.deciding for each in self.operands)
        if truth != self.deciding or (len(open_operands) == 1 and not is_settled):
            for operand in open_operands:
                assume(facts, operand, truth, depth)


class Arrivals(NamedTuple):
    """A boolean that depends on the way by which a block was entered, as the result of `a && b` does."""

    ways: Sequence[tuple[Symbol, Facts]]  # for each way in: the boolean that it brings, and the facts along it

    def imply(self, facts: Facts, truth: bool, depth: int) -> None:
        """Take over the facts of the way in, if only one can bring this value."""
        possible = [(each, known) for each, known in self.ways if truth_of(range_at(known, each)) != (not truth)]
        if len(possible) == 1:
            boolean, known = possible[0]
            for symbol, values in known.items():
                current = range_at(facts, symbol)
                if not values.high - values.low > current.high - current.low:  # both hold, so keep the narrower
                    facts[symbol] = values
            assume(facts, boolean, truth, depth)
