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
        least, most = np.fmin.reduce(values), np.fmax.reduce(values)
        if (endless := np.isinf(least) | np.isinf(most)).any():
            finite = np.where(np.isfinite(some := values[:, endless]), some, np.nan)
            least[endless], most[endless] = np.fmin.reduce(finite), np.fmax.reduce(finite)
        low, high = np.stack([least, least]), np.stack([most, most])
        least_jump = np.fmax(np.fmax(-least, most) * _LEAST_JUMP, whole)
        # Few elements have room for a jump, and only those are searched for one.
        if may_group and len(at := np.flatnonzero(most - least > least_jump)):
            start, end = _middle_gap(values[:, at], least[at], most[at])
            jump = end - start
            apart = (jump > least_jump[at]) & (most[at] - least[at] - jump <= jump * _TIGHT)
            high[0, at[apart]], low[1, at[apart]] = start[apart], end[apart]
        return cls(low, high, whole)

    @property
    def hull(self) -> "Outcomes":
        """With all that lies between the two groups."""
        return Outcomes(self.low[:1], self.high[1:], self.whole)

    @property
    def spread(self) -> Array:
        """That of the wider group. The other may have had too few runs to show its own."""
        return np.asarray(np.fmax.reduce(self.high - self.low))

    def hold(self, values: Array, slack: Array | float = 0.0, share: float = MARGIN) -> Mask:
        margin = (np.floor(self.spread * share) if self.whole else self.spread * share) + slack
        return np.asarray(((self.low - margin <= values) & (values <= self.high + margin)).any(axis=0))


def _middle_gap(values: Array, least: Array, most: Array) -> tuple[Array, Array]:
    """The finite values next to the middle. NaN where a side had only one run: that suggests values that never came."""
    middle = least / 2 + most / 2
    below, above = (values <= middle) & (values >= least), (values > middle) & (values <= most)
    enough = (below.sum(axis=0) > 1) & (above.sum(axis=0) > 1)
    # Where the mask is false this is 0 / 0, which is NaN. It is several times as fast as np.where.
    start, end = np.fmax.reduce(values * below / below), np.fmin.reduce(values * above / above)
    return np.where(enough, start, np.nan), end
