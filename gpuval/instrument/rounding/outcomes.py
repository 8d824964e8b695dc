"""From the values that runs gave for each element to the values that it may have."""

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask

MARGIN = 0.5  # of the spread, on each side: a few runs do not find the worst combination of moves
_TIGHT = 1 / 32  # of the jump between two groups, for their spreads together
_LEAST_JUMP = 1 / 64  # of the values' size; smaller gaps come from steps that all round the same way


class Outcomes(Struct, frozen=True):
    """For each element, the interval that its values fall in, or two where rounding tips one decision.

    Where it tips several, some combination may never have come up, so all that lies between counts.
    """

    low: Array  # by group and element
    high: Array
    whole: bool  # the values are integers

    @classmethod
    def of(cls, values: Array, whole: bool, may_group: bool = True) -> "Outcomes":
        """`values` are doubles, by run and element. Those that are not finite do not count."""
        values = np.where(np.isfinite(values), values, np.nan)
        least, most = np.fmin.reduce(values), np.fmax.reduce(values)
        middle = least / 2 + most / 2
        below, above = values <= middle, values > middle
        start, end = np.fmax.reduce(np.where(below, values, np.nan)), np.fmin.reduce(np.where(above, values, np.nan))
        jump = end - start
        apart = (jump > np.fmax(np.fmax(-least, most) * _LEAST_JUMP, whole)) & (most - least - jump <= jump * _TIGHT)
        # A value that came up only once suggests others that never did.
        apart &= may_group & (below.sum(axis=0) > 1) & (above.sum(axis=0) > 1)
        return cls(
            np.stack([least, np.where(apart, end, least)]), np.stack([np.where(apart, start, most), most]), whole
        )

    @property
    def spread(self) -> Array:
        """That of the wider group. The other may have had too few runs to show its own."""
        return np.asarray(np.fmax.reduce(self.high - self.low))

    def hold(self, values: Array, slack: Array | float = 0.0, share: float = MARGIN) -> Mask:
        margin = (np.floor(self.spread * share) if self.whole else self.spread * share) + slack
        return np.asarray(((self.low - margin <= values) & (values <= self.high + margin)).any(axis=0))
