"""Tells from the runs of the rounding copy which elements have no bound, because a divisor cancels within its error.

Such an element is at a *pole*: the quotient can be as large as any number, though no run shows that. What the runs do
show is a *tail*, a few values that lie far beyond the rest. `runs` has a row for each run, and a column for each
element. `typical_scale` is the magnitude of the output's usual element.
"""

import numpy as np

from gpuval.compare.arrays import Array, Mask

_LEAST_RUNS = 64
_BULK = 0.1, 0.9  # the quantiles between which the bulk of the values lies
_LEAST_WHOLE_TO_BULK = 3.0  # how many times wider than the bulk all the values range
_NEAR = 0.8  # a quantile of the distance from the median. The tail starts at twice that distance.
_LEAST_OCTAVES = 3


def find_poles(runs: Array, typical_scale: float) -> Mask:
    """Return the elements that are at a pole."""
    if len(runs) < _LEAST_RUNS:
        return np.zeros(runs.shape[1], np.bool_)
    runs = runs.astype(np.float64)
    return np.asarray(_has_lost_its_digits(runs, typical_scale) | (_count_octaves_of_tail(runs) >= _LEAST_OCTAVES))


def may_be_poles(runs: Array, typical_scale: float) -> Mask:
    """Return the elements that more runs may show to be at a pole."""
    runs = runs.astype(np.float64)
    return np.asarray((np.ptp(runs, axis=0) > typical_scale) | (_count_octaves_of_tail(runs) > 0))


def _has_lost_its_digits(runs: Array, typical_scale: float) -> Mask:
    """Tell where the bulk of the values is wider than they are large, and a tail goes beyond even that."""
    low, high = np.quantile(runs, _BULK, axis=0)
    is_wide = high - low > np.fmax(np.abs(np.median(runs, axis=0)), typical_scale)
    return np.asarray(is_wide & (np.ptp(runs, axis=0) > (high - low) * _LEAST_WHOLE_TO_BULK))


def _count_octaves_of_tail(runs: Array) -> Array:
    """Return how many powers of two the values of the tail are spread over, by their distance from the median.

    Plain rounding has no tail, and a decision that tips has one far group. A pole has values at every distance, even
    if it is scaled down or added to.
    """
    distances = np.abs(runs - np.median(runs, axis=0))
    tail_start = np.quantile(distances, _NEAR, axis=0) * 2
    with np.errstate(all="ignore"):
        octaves = np.floor(np.log2(distances / tail_start))
    in_order = np.sort(np.where(np.isfinite(octaves) & (octaves >= 0), octaves, -1), axis=0)
    return np.asarray(np.count_nonzero(np.diff(in_order, axis=0), axis=0))
