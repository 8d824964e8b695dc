"""The range of values that one scalar may have.

A float's range has float bounds. An integer's has int bounds and is read modulo the integer's width, so -1 and
0xffffffff are the same 32-bit value. A boolean is the integer 0 or 1.
"""

from math import inf
from typing import NamedTuple


class Interval(NamedTuple):
    """The values from `low` to `high`, both included, and NaN as well if `may_be_nan`."""

    low: float
    high: float
    may_be_nan: bool = False


ANY = Interval(-inf, inf, True)  # of every type
FALSE, TRUE = Interval(0, 0), Interval(1, 1)

# The bounds that a range jumps to when it grows round a loop. There are few, so that it soon stops growing.
_INTEGER_STOPS = (-(1 << 31), 0, (1 << 31) - 1)
_FLOAT_STOPS = (-inf, 0.0, inf)


def truth_of(boolean: Interval) -> bool | None:
    """Return the value of a boolean, or None if it may have either."""
    return bool(boolean.low) if boolean.low == boolean.high else None


def range_of_truth(truth: bool | None) -> Interval:
    """Return the range of a boolean that has this value, or either value for None."""
    if truth is None:
        return ANY
    return TRUE if truth else FALSE


def is_exactly(values: Interval, number: float) -> bool:
    """Tell whether the range holds this number and nothing else."""
    return values.low == values.high == number and not values.may_be_nan


def union(first: Interval, second: Interval) -> Interval:
    """Return the smallest range that holds both."""
    if first is second:
        return first
    if first is ANY or second is ANY:
        return ANY
    return Interval(min(first.low, second.low), max(first.high, second.high), first.may_be_nan or second.may_be_nan)


def contains(outer: Interval, inner: Interval) -> bool:
    """Tell whether every value of `inner` is in `outer`."""
    return outer.low <= inner.low and inner.high <= outer.high and (outer.may_be_nan or not inner.may_be_nan)


def widen(before: Interval, after: Interval) -> Interval:
    """Return a range that holds both, with each bound that grew moved out as far as the next stop."""
    both = union(before, after)
    stops = _INTEGER_STOPS if isinstance(before.low, int) else _FLOAT_STOPS
    low, high = both.low, both.high
    if low < stops[0] or high > stops[-1]:
        return ANY
    if low < before.low:
        low = max(stop for stop in stops if stop <= low)
    if high > before.high:
        high = min(stop for stop in stops if stop >= high)
    return Interval(low, high, both.may_be_nan)


def integer_bounds(values: Interval, width: int, signed: bool) -> tuple[int, int]:
    """Return the least and the greatest value of an integer when it is read as signed, or as unsigned."""
    count = 1 << width
    least = -(count >> 1) if signed else 0
    if values.high - values.low < count:
        low, high = int(values.low), int(values.high)
        wraps = (low - least) // count * count
        if high - wraps < least + count:
            return low - wraps, high - wraps
    return least, least + count - 1
