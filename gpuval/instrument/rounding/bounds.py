"""Says of each element of one output whether rounding explains its value, by what the rounding copy's runs gave."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask, bits, mismatches
from gpuval.instrument.rounding.outcomes import Outcomes
from gpuval.instrument.rounding.precision import FloatRules, channel_bits, is_normalised
from gpuval.spirv.reflect.layout import Field

TypedOutput = tuple[str, Field]  # the label that a Job reads it back under, and its place in those bytes

_WIDE = 1 / 8  # of an element's scale: a bound this wide, with its margins, would let a quarter of that scale pass
# A small element has the scale of its output's typical one, within these limits.
_FLOAT_SCALES, _INTEGER_SCALES = (2.0**-10, 1.0), (1.0, 16.0)
_MAX_KEPT = 1 << 23  # values of one output; beyond this, only the least and greatest of each element are kept
_CHUNK = 1 << 16  # elements that are judged at once
_LATEST_RUNS = 32  # that `may_yet_excuse` compares with the earlier ones
# For `_find_crowded_margin`:
_NOISY_SPREAD = 2.0**-12  # of an element's scale
_NARROW_MARGIN = 1 / 16  # of the spread
_LEAST_CROWD = 64  # elements
_RASTER_ERROR = 1e-5  # Vulkan asks fixed-function arithmetic for about 1 part in 10^5


class Leeway(IntEnum):
    """What it takes to explain a value or a difference, from the least to the most."""

    EQUAL = 0
    ROUNDING = 1
    LIBERTY = 2  # with a denormal, the sign of zero, NaN or infinity
    BEYOND = 3


class Classed(NamedTuple):
    """The verdict on each element of one output, in that output's shape."""

    leeway: Array  # of Leeway
    wide: Mask  # excused, but by a bound that nearly any value would meet

    @property
    def beyond(self) -> Mask:
        return np.asarray(self.leeway == Leeway.BEYOND)


class _Runs(Struct):
    """The values that some runs gave for one output, each flattened."""

    values: list[Array]
    complete: bool = True  # False once runs have been merged to save memory

    def add(self, values: Array) -> None:
        self.values.append(values)
        if len(self.values) > 3 and len(self.values) * values.size > _MAX_KEPT:
            kept = np.stack(self.values)
            # Unlike fmax, max keeps a NaN.
            self.values, self.complete = [np.fmin.reduce(kept), np.fmax.reduce(kept), kept.max(axis=0)], False


class OutputBounds:
    """The values that Vulkan allows for each element of one output. They widen as trials are added."""

    def __init__(self, unmoved: Array, rules: FloatRules | None, format: str = "", rasterised: bool = False) -> None:
        """Start from the run that moves nothing.

        `rules` is None for integers, `format` is that of an image, and `rasterised` is for a depth that the shader does
        not write.
        """
        self._rules, self._format, self._rasterised = rules, format, rasterised
        flat = self._flatten(unmoved)
        self._rounded_runs, self._small_runs = _Runs([flat]), _Runs([flat])
        self._size, self._channels = flat.size, flat.size // max(1, unmoved.size)
        # Whether a liberty with denormals and zeros, or one with NaN and infinity, has changed each element.
        self._changed_by_small = np.zeros(flat.size, np.bool_)
        self._changed_by_special = np.zeros(flat.size, np.bool_)
        self._most_beyond = 0  # the most elements that one question found BEYOND, since the last trial
        self._scale = self._find_scale(flat)

    def _find_scale(self, values: Array) -> float:
        """Return the magnitude against which the bound of a small element counts as wide."""
        if not self._rules and is_normalised(self._format):
            return float(2 ** max(channel_bits(self._format)))
        magnitudes = np.abs(values[:_CHUNK].astype(np.float64))
        usable = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        typical = np.median(usable) if usable.size else 1.0
        return float(np.clip(typical, *(_FLOAT_SCALES if self._rules else _INTEGER_SCALES)))

    def _flatten(self, values: Array) -> Array:
        """Return the values in one dimension. A packed texel becomes one element for each channel."""
        if not self._format.endswith("PACK32"):
            return values.flatten()
        widths = np.array(channel_bits(self._format)[::-1], np.uint32)  # from the lowest bits up
        shifts, masks = widths.cumsum(dtype=np.uint32) - widths, (1 << widths) - 1
        return np.asarray((values.reshape(-1, 1) >> shifts) & masks).ravel()

    def add_trial(self, rounded: Array, small: Array | None, special: Array | None) -> None:
        """Add the values that the runs of one MovedTrial gave."""
        previous = self._flatten(rounded)
        self._rounded_runs.add(previous)
        self._most_beyond = 0
        if small is not None:
            small = self._flatten(small)
            self._small_runs.add(small)
            self._changed_by_small |= mismatches(previous, small)
            previous = small
        if special is not None:
            self._changed_by_special |= mismatches(previous, self._flatten(special))

    def may_yet_excuse(self) -> bool:
        """Tell whether more runs may explain the elements that have been found BEYOND.

        They may if the latest runs left the bounds of the earlier ones at least as often. That is so where an outcome
        is rare, as when a hash passes a high threshold.
        """
        runs = self._rounded_runs.values
        if not (self._most_beyond and self._rounded_runs.complete and len(runs) > 2 * _LATEST_RUNS):
            return False
        with np.errstate(all="ignore"):
            values = _to_doubles(np.stack(runs), runs[0])
            earlier = Outcomes.from_runs(values[:-_LATEST_RUNS], not self._rules)
            surprises = sum(int((~earlier.contain(run) & np.isfinite(run)).sum()) for run in values[-_LATEST_RUNS:])
        return self._most_beyond <= surprises

    def between(self, first: Array, second: Array) -> Classed:
        """Say what explains the difference in each element of two arrays."""
        return self._classify(first, second, np.flatnonzero(mismatches(self._flatten(first), self._flatten(second))))

    def of(self, values: Array) -> Classed:
        """Say what explains the value of each element of one array. No element is EQUAL."""
        return self._classify(values, values, np.arange(self._size))

    def _classify(self, first: Array, second: Array, chosen: Array) -> Classed:
        """Judge the flattened elements whose indices are `chosen`, and call the others EQUAL."""
        leeway, wide = np.zeros(self._size, np.uint8), np.zeros(self._size, np.bool_)
        flat_first, flat_second = self._flatten(first), self._flatten(second)
        with np.errstate(all="ignore"):
            for start in range(0, len(chosen), _CHUNK):
                indices = chosen[start : start + _CHUNK]
                leeway[indices], wide[indices] = self._judge(flat_first[indices], flat_second[indices], indices)
        self._most_beyond = max(self._most_beyond, int((leeway == Leeway.BEYOND).sum()))
        # A packed texel is as bad as its worst channel.
        leeway = leeway.reshape(*first.shape, self._channels).max(axis=-1)
        wide = np.asarray(wide.reshape(*first.shape, self._channels).any(axis=-1))
        return Classed(leeway, wide & (leeway != Leeway.BEYOND))

    def _judge(self, first: Array, second: Array, indices: Array) -> tuple[Array, Mask]:
        """Return the Leeway of each pair of values at these flattened indices, and whether its bound is wide."""
        rules, may_group = self._rules, self._rounded_runs.complete
        rounded_runs = np.stack([run[indices] for run in self._rounded_runs.values])
        all_runs = np.vstack([rounded_runs, *(run[indices] for run in self._small_runs.values)])
        origin = rounded_runs[0]
        rounded = Outcomes.from_runs(_to_doubles(rounded_runs, origin), not rules, may_group)
        with_small = Outcomes.from_runs(_to_doubles(all_runs, origin), not rules, may_group)
        x, y = _to_doubles(first, origin), _to_doubles(second, origin)
        slack = self._find_slack(origin)
        scale = np.fmax(np.abs(np.nan_to_num(origin.astype(np.float64), posinf=0, neginf=0)), self._scale)
        changed_by_small, unbounded = self._changed_by_small[indices], self._changed_by_special[indices]

        # Rounding explains two values that are both in its bounds. Both may also be off the copy's values, as on a
        # device with a fault of its own, and yet only rounding apart.
        x_is_rounded, y_is_rounded = rounded.contain(x, slack), rounded.contain(y, slack)
        by_rounding = (x_is_rounded & y_is_rounded) | ((np.abs(x - y) <= rounded.spread) & (x != y))
        x_is_allowed = x_is_rounded | (with_small.contain(x, slack) & changed_by_small)
        y_is_allowed = y_is_rounded | (with_small.contain(y, slack) & changed_by_small)

        if rules:
            believable = ~_find_crowded_margin(rounded, x, y, slack, scale) | changed_by_small
            x_is_allowed = _apply_special_rules(first, all_runs, x_is_allowed & believable, rules)
            y_is_allowed = _apply_special_rules(second, all_runs, y_is_allowed & believable, rules)
            differ_in_sign_of_zero = (x == 0) & (y == 0) & (bits(first) != bits(second))
            by_rounding &= believable & ~differ_in_sign_of_zero
            if rules.keeps_specials:
                by_rounding &= (x_is_allowed & y_is_allowed) | ((x != 0) & (y != 0))
                by_rounding |= _was_seen(first, rounded_runs) & _was_seen(second, rounded_runs)
            else:
                unbounded = unbounded | ~np.isfinite(all_runs).all(axis=0)
            if not rules.keeps_denormals:  # two different denormals take a liberty
                by_rounding &= ~((np.abs(x) < rules.tiny) & (np.abs(y) < rules.tiny) & (x != y))

        by_liberty = x_is_allowed & y_is_allowed
        # The runs tried only the ends of what a denormal may become, so what lies between is allowed too.
        hull = with_small.hull
        in_hull = changed_by_small & hull.contain(x, slack) & hull.contain(y, slack) & (x != y)
        by_any_liberty = by_liberty | in_hull | unbounded
        leeway = np.select([by_rounding, by_any_liberty], [Leeway.ROUNDING, Leeway.LIBERTY], Leeway.BEYOND)
        spread = np.select([by_rounding, by_liberty, in_hull], [rounded.spread, with_small.spread, hull.spread], np.inf)
        # Where a decision tipped, each outcome is tight, but the wrong decision would pass too.
        return leeway, np.fmax(spread, np.abs(x - y)) > scale * _WIDE

    def _find_slack(self, origin: Array) -> Array | float:
        """Return the error that a value may gain outside the shader: in sRGB encoding, or in the rasteriser."""
        if not self._rules:
            is_srgb_or_depth = "SRGB" in self._format or self._format.startswith("D")
            return 1.0 if is_srgb_or_depth else 0.0
        return np.abs(origin.astype(np.float64)) * _RASTER_ERROR if self._rasterised else 0.0


def _apply_special_rules(values: Array, runs: Array, is_allowed: Mask, rules: FloatRules) -> Mask:
    """Return `is_allowed`, corrected by the rules for denormals, zeros, NaN and infinity."""
    if not rules.keeps_denormals:  # where a run gave a denormal or zero, any other will do
        is_allowed = is_allowed | ((np.abs(values) < rules.tiny) & (np.abs(runs) < rules.tiny).any(axis=0))
    if rules.keeps_specials:  # some run must have given this very zero or infinity, or a NaN
        always_zero = (values == 0) & (runs == 0).all(axis=0)
        is_allowed = np.where(always_zero | ~np.isfinite(values), _was_seen(values, runs), is_allowed)
    return is_allowed


def _find_crowded_margin(outcomes: Outcomes, x: Array, y: Array, slack: Array | float, scale: Array) -> Mask:
    """Return the elements that only the margin excuses, if they are far more than an honest device's few.

    Where a hash gives each run another value, the runs find the whole range, and noise of twice that would fit.
    """
    is_noisy = (outcomes.spread > scale * _NOISY_SPREAD) & (x != y)
    in_margin = is_noisy & (outcomes.contain(x, slack, _NARROW_MARGIN) != outcomes.contain(y, slack, _NARROW_MARGIN))
    is_crowded = in_margin.sum() >= max(_LEAST_CROWD, is_noisy.sum() / 5)
    return np.asarray(in_margin & is_crowded)


def _to_doubles(values: Array, origin: Array) -> Array:
    """Convert values to doubles. Integers count from `origin`, as a double cannot hold every one of 64 bits."""
    if values.dtype.kind == "f":
        return values.astype(np.float64)
    ahead, behind = bits(values - origin).astype(np.float64), bits(origin - values).astype(np.float64)
    return np.where(values >= origin, ahead, -behind)


def _was_seen(values: Array, runs: Array) -> Mask:
    """Tell for each element whether some run gave its very bits. Any NaN matches any other."""
    return np.asarray(((bits(runs) == bits(values)) | (np.isnan(runs) & np.isnan(values))).any(axis=0))
