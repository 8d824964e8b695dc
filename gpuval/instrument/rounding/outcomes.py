"""Turns the values that runs gave for each element into the intervals that its values may lie in.

Each run of the rounding copy rounds differently, so an output element takes many values. Mostly they fill one interval,
whose width is their *spread*. Where rounding tips a branch or a `floor`, they fall into two tight *groups* with a *gap*
between them, and a value in that gap is wrong. `Outcomes.contain` tells whether a device's value fits.
"""

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask

MARGIN = 0.5  # of the spread, on each side: a few runs do not find the worst combination of moves
_MAX_SPREAD_TO_GAP = 1 / 32  # values form two groups if their two spreads add up to at most this much of the gap
_LEAST_GAP = 1 / 64  # of the values' magnitude; smaller gaps come from steps that all round the same way


class Outcomes(Struct, frozen=True):
    """For each element, the interval that its values fall in, or two intervals where rounding tips one decision.

    Where it tips several, some combination may never have come up, so all that lies between counts.
    """

    # Both have a row for the lower group, a row for the upper one, and a column for each element. An element with one
    # interval has it in both rows.
    low: Array
    high: Array
    are_integers: bool

    @classmethod
    def from_runs(cls, values: Array, are_integers: bool, may_group: bool = True) -> "Outcomes":
        """Find the intervals of `values`, which are doubles by run and element. Those not finite do not count."""
        least, most = _find_finite_range(values)
        lower_group_end, upper_group_start = most.copy(), least.copy()
        magnitude = np.fmax(-least, most)
        least_gap = np.fmax(magnitude * _LEAST_GAP, 1.0 if are_integers else 0.0)  # neighbouring integers have no gap
        # Few elements have room for a gap, and only those are searched for one.
        searched = np.flatnonzero(most - least > least_gap)
        if may_group and len(searched):
            gap_start, gap_end = _find_middle_gap(values[:, searched], least[searched], most[searched])
            gap = gap_end - gap_start
            both_spreads = most[searched] - least[searched] - gap
            is_split = (gap > least_gap[searched]) & (both_spreads <= gap * _MAX_SPREAD_TO_GAP)
            lower_group_end[searched[is_split]] = gap_start[is_split]
            upper_group_start[searched[is_split]] = gap_end[is_split]
        return cls(np.stack([least, upper_group_start]), np.stack([lower_group_end, most]), are_integers)

    def set_apart(self, values: Array, untouched: Array) -> tuple["Outcomes", Mask]:
        """Make a group of its own of the value that a pixel had before a draw, if only some runs drew over it.

        Return the new outcomes, and the elements in which that was done.
        """
        is_drawn = values != untouched
        times_drawn = is_drawn.sum(axis=0)
        least, most = _find_finite_range(values * is_drawn / is_drawn)  # see `_find_middle_gap`
        gap = np.fmax(least - untouched, untouched - most)
        tips = (times_drawn > 1) & (times_drawn < len(values)) & (gap > most - least + 2 * self.are_integers)
        low = np.where(tips, np.sort([least, untouched], axis=0), self.low)
        high = np.where(tips, np.sort([most, untouched], axis=0), self.high)
        return Outcomes(low, high, self.are_integers), tips

    @property
    def hull(self) -> "Outcomes":
        """The outcomes as one interval, from the start of the lower group to the end of the upper one."""
        return Outcomes(self.low[:1], self.high[1:], self.are_integers)

    @property
    def spread(self) -> Array:
        """The width of each element's wider group. The other may have had too few runs to show its own."""
        return np.asarray(np.fmax.reduce(self.high - self.low))

    def contain(self, values: Array, slack: Array | float = 0.0, margin: float = MARGIN) -> Mask:
        """Tell whether each value is in an interval, widened by `margin` times the spread and `slack`."""
        widening = self.spread * margin
        if self.are_integers:
            widening = np.floor(widening)
        widening = widening + slack
        return np.asarray(((self.low - widening <= values) & (values <= self.high + widening)).any(axis=0))


def _find_finite_range(values: Array) -> tuple[Array, Array]:
    """Return the least and the greatest finite value of each element, or NaN if it has none."""
    least, most = np.fmin.reduce(values), np.fmax.reduce(values)  # these pass over NaN
    has_infinity = np.isinf(least) | np.isinf(most)
    if has_infinity.any():
        affected = values[:, has_infinity]
        finite = np.where(np.isfinite(affected), affected, np.nan)
        least[has_infinity], most[has_infinity] = np.fmin.reduce(finite), np.fmax.reduce(finite)
    return least, most


def _find_middle_gap(values: Array, least: Array, most: Array) -> tuple[Array, Array]:
    """Return, for each element, the finite values just below and just above the middle of its range.

    The first is NaN where a side had only one run, as that suggests further values that never came up.
    """
    middle = least / 2 + most / 2
    below, above = (values <= middle) & (values >= least), (values > middle) & (values <= most)
    has_enough_runs = (below.sum(axis=0) > 1) & (above.sum(axis=0) > 1)
    # `values * mask / mask` keeps a value where the mask is true. Elsewhere it is 0 / 0, a NaN that fmax and fmin pass
    # over. It is several times as fast as np.where.
    start, end = np.fmax.reduce(values * below / below), np.fmin.reduce(values * above / above)
    return np.where(has_enough_runs, start, np.nan), end
