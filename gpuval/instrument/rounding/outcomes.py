"""From the values that runs gave for each element to the values that it may have."""

from dataclasses import dataclass

import numpy as np

from gpuval.compare.arrays import Array, Mask

MARGIN = 0.5  # of the spread, on each side: a few runs do not find the worst combination of moves
_MAX_GROUPS = 4
_GAP = 1 / 8  # of the spread, between two groups
_TIGHT = 1 / 32  # of the spread, for all groups together


@dataclass(frozen=True)
class Outcomes:
    """For each element, the intervals that its values fall in: one, or a few where rounding tips a decision."""

    low: Array  # by group and element; NaN where there is no such group
    high: Array
    whole: bool  # the values are integers

    @classmethod
    def of(cls, values: Array, whole: bool, may_group: bool = True) -> "Outcomes":
        """`values` are doubles, by run and element. Those that are not finite do not count."""
        values = np.sort(np.where(np.isfinite(values), values, np.nan), axis=0)
        low, high = np.full((2, _MAX_GROUPS if may_group else 1, values.shape[1]), np.nan)
        low[0], high[0] = values[0], np.fmax.reduce(values)
        if may_group:
            spread, gaps = high[0] - low[0], np.diff(values, axis=0)
            parts = gaps > np.maximum(spread * _GAP, whole)
            tight = np.nansum(np.where(parts, 0, gaps), axis=0) <= spread * _TIGHT
            ends = np.ones((1, values.shape[1]), np.bool_)
            # A value that came up only once suggests others that never did.
            lone = (np.vstack([ends, parts]) & np.vstack([parts | np.isnan(gaps), ends])).any(axis=0)
            at = np.flatnonzero(tight & ~lone & parts.any(axis=0) & (parts.sum(axis=0) < _MAX_GROUPS))
            group = np.vstack([~ends, parts])[:, at].cumsum(axis=0)
            for number in range(_MAX_GROUPS):
                own = np.where(group == number, values[:, at], np.nan)
                low[number, at], high[number, at] = np.fmin.reduce(own), np.fmax.reduce(own)
        return cls(low, high, whole)

    @property
    def spread(self) -> Array:
        """That of the widest group. The others may have had too few runs to show theirs."""
        return np.asarray(np.fmax.reduce(self.high - self.low))

    def hold(self, values: Array, slack: Array | float = 0.0) -> Mask:
        margin = (np.floor(self.spread * MARGIN) if self.whole else self.spread * MARGIN) + slack
        return np.asarray(((self.low - margin <= values) & (values <= self.high + margin)).any(axis=0))
