"""Classes the values of one output by what the runs of the copy gave."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask, bits, mismatches
from gpuval.instrument.rounding.outcomes import Outcomes
from gpuval.instrument.rounding.precision import FloatRules, channel_bits
from gpuval.spirv.reflect.layout import Field

TypedOutput = tuple[str, Field]  # the label that a Job reads it back under, and its place in those bytes

_WIDE = 1 / 8  # of an element's scale: with the margins, a quarter of that would pass
# A small element has the scale of its output's typical one, within these limits.
_FLOAT_SCALES, _WHOLE_SCALES = (2.0**-10, 1.0), (1.0, 16.0)
_MAX_KEPT = 1 << 23  # values of one output; beyond this, only the least and greatest of each element are
_CHUNK = 1 << 16
_LATEST = 32  # runs
_LOOSE, _NARROW_MARGIN, _LEAST_CROWD = 2.0**-12, 1 / 16, 64
_RASTER_ERROR = 1e-5  # Vulkan asks fixed-function arithmetic for about 1 part in 10^5


class Leeway(IntEnum):
    """What it takes to explain a value or a difference, from the least to the most."""

    EQUAL = 0
    ROUNDING = 1
    LIBERTY = 2  # with a denormal, the sign of zero, NaN or infinity
    BEYOND = 3


class Classed(NamedTuple):
    """The elements of one output, in its shape."""

    leeway: Array  # of Leeway
    wide: Mask  # excused, but by a bound that nearly any value would meet

    @property
    def beyond(self) -> Mask:
        return np.asarray(self.leeway == Leeway.BEYOND)


class _Runs(Struct):
    """The values that some runs gave, flattened."""

    values: list[Array]
    complete: bool = True

    def add(self, values: Array) -> None:
        self.values.append(values)
        if len(self.values) > 3 and len(self.values) * values.size > _MAX_KEPT:
            kept = np.stack(self.values)
            # Unlike fmax, max keeps a NaN.
            self.values, self.complete = [np.fmin.reduce(kept), np.fmax.reduce(kept), kept.max(axis=0)], False


class OutputBounds:
    """What Vulkan allows for each element of one output."""

    def __init__(self, plain: Array, rules: FloatRules | None, format: str = "", rasterised: bool = False) -> None:
        """`plain` is from the run that moves nothing. `rasterised` is for a depth that the shader does not write."""
        self._rules, self._format, self._rasterised = rules, format, rasterised
        self._rounded, self._with_liberties = _Runs([self._flat(plain)]), _Runs([self._flat(plain)])
        self._channels = self._flat(plain).size // max(1, plain.size)
        # Whether a liberty with small values, or one with NaN or infinity, changed the element.
        self._small, self._free = np.zeros((2, self._flat(plain).size), np.bool_)
        self._beyond = 0  # the most elements that were called so at once, since the last runs
        sizes = np.abs(self._flat(plain)[:_CHUNK].astype(np.float64))
        typical = np.median(sizes[usable]) if (usable := np.isfinite(sizes) & (sizes > 0)).any() else 1.0
        self._scale = float(np.clip(typical, *(_FLOAT_SCALES if rules else _WHOLE_SCALES)))
        if not rules and ("NORM" in format or "SRGB" in format):
            self._scale = 2.0 ** max(channel_bits(format))

    def _flat(self, values: Array) -> Array:
        """A packed texel becomes one element for each channel."""
        if not self._format.endswith("PACK32"):
            return values.flatten()
        widths = np.array(channel_bits(self._format)[::-1], np.uint32)
        return np.asarray(
            values.reshape(-1, 1) >> (widths.cumsum(dtype=np.uint32) - widths) & (1 << widths) - 1
        ).ravel()

    def add(self, rounded: Array, small: Array | None, special: Array | None) -> None:
        """The values of one MovedTrial's runs."""
        rounded = self._flat(rounded)
        self._rounded.add(rounded)
        self._beyond = 0
        if small is not None:
            self._with_liberties.add(small := self._flat(small))
            self._small |= mismatches(rounded, small)
        if special is not None:
            self._free |= mismatches(rounded if small is None else small, self._flat(special))

    def may_yet_excuse(self) -> bool:
        """Whether the latest runs were beyond the earlier ones in about as many elements as a value has been.

        That is so where an outcome is rare, as when a hash passes a high threshold.
        """
        runs = self._rounded.values
        if not (self._beyond and self._rounded.complete and len(runs) > 2 * _LATEST):
            return False
        with np.errstate(all="ignore"):
            values = _numbers(np.stack(runs), runs[0])
            earlier = Outcomes.of(values[:-_LATEST], not self._rules)
            surprises = sum(int((~earlier.hold(each) & np.isfinite(each)).sum()) for each in values[-_LATEST:])
        return self._beyond <= surprises

    def between(self, first: Array, second: Array) -> Classed:
        """Classes each element in which two arrays differ."""
        return self._classed(first, second, np.flatnonzero(mismatches(self._flat(first), self._flat(second))))

    def of(self, values: Array) -> Classed:
        """Classes each element of one array. None is EQUAL."""
        return self._classed(values, values, np.arange(self._free.size))

    def _classed(self, first: Array, second: Array, chosen: Array) -> Classed:
        leeway, wide = np.zeros(self._free.size, np.uint8), np.zeros(self._free.size, np.bool_)
        a, b = self._flat(first), self._flat(second)
        with np.errstate(all="ignore"):
            for at in (chosen[start : start + _CHUNK] for start in range(0, len(chosen), _CHUNK)):
                leeway[at], wide[at] = self._judge(a[at], b[at], at)
        self._beyond = max(self._beyond, int((leeway == Leeway.BEYOND).sum()))
        leeway = leeway.reshape(*first.shape, self._channels).max(axis=-1)
        return Classed(leeway, wide.reshape(*first.shape, self._channels).any(axis=-1) & (leeway != Leeway.BEYOND))

    def _judge(self, a: Array, b: Array, at: Array) -> tuple[Array, Mask]:
        rules, may_group = self._rules, self._rounded.complete
        runs = np.stack([each[at] for each in self._rounded.values])
        all_runs = np.vstack([runs, *(each[at] for each in self._with_liberties.values)])
        # Integers count from the first run's, as a double cannot hold every one of 64 bits.
        origin = runs[0]
        rounded, loose = (Outcomes.of(_numbers(each, origin), not rules, may_group) for each in (runs, all_runs))
        x, y = _numbers(a, origin), _numbers(b, origin)
        slack = self._slack(origin)
        by_rounding = rounded.hold(x, slack) & rounded.hold(y, slack)
        # Both may be off the copy's values, as on a device with a fault of its own, and yet only rounding apart.
        by_rounding |= (np.abs(x - y) <= rounded.spread) & (x != y)
        sides = [loose.hold(each, slack) & self._small[at] | rounded.hold(each, slack) for each in (x, y)]
        size = np.fmax(np.abs(np.nan_to_num(origin.astype(np.float64), posinf=0, neginf=0)), self._scale)
        if rules and (crowd := _crowding(rounded, x, y, slack, size) & ~self._small[at]).any():
            by_rounding, sides = by_rounding & ~crowd, [each & ~crowd for each in sides]
        free = self._free[at]
        if rules:
            by_rounding &= ~((x == 0) & (y == 0) & (bits(a) != bits(b)))
            sides = [self._as_special(each, all_runs, held) for each, held in zip((a, b), sides, strict=True)]
            if rules.keeps_specials:
                by_rounding &= sides[0] & sides[1] | (x != 0) & (y != 0)
                by_rounding |= _seen(a, runs) & _seen(b, runs)
            else:
                free = free | ~np.isfinite(all_runs).all(axis=0)
            if not rules.keeps_denormals:
                by_rounding &= ~((np.abs(x) < rules.tiny) & (np.abs(y) < rules.tiny) & (x != y))
        by_liberty = sides[0] & sides[1]
        # The runs tried only the ends of what a denormal may become, so what lies between is allowed too.
        hull = loose.hull
        between = self._small[at] & hull.hold(x, slack) & hull.hold(y, slack) & (x != y)
        liberty = by_liberty | between | free
        leeway = np.select([by_rounding, liberty], [Leeway.ROUNDING, Leeway.LIBERTY], Leeway.BEYOND)
        spreads = np.select([by_rounding, by_liberty, between], [rounded.spread, loose.spread, hull.spread], np.inf)
        # Where a decision tipped, each outcome is tight, but the wrong decision would pass too.
        return leeway, np.fmax(spreads, np.abs(x - y)) > size * _WIDE

    def _slack(self, origin: Array) -> Array | float:
        """For what happens to a value outside the shader."""
        if not self._rules:
            return float("SRGB" in self._format or self._format.startswith("D"))
        return np.abs(origin.astype(np.float64)) * _RASTER_ERROR if self._rasterised else 0.0

    def _as_special(self, values: Array, runs: Array, held: Mask) -> Mask:
        """`held`, with the rules for denormals, zeros, NaN and infinity."""
        assert self._rules
        rules = self._rules
        if not rules.keeps_denormals:
            held = held | (np.abs(values) < rules.tiny) & (np.abs(runs) < rules.tiny).any(axis=0)
        if rules.keeps_specials:
            only_zeros = (values == 0) & (runs == 0).all(axis=0)
            held = np.where(only_zeros | ~np.isfinite(values), _seen(values, runs), held)
        return held


def _crowding(outcomes: Outcomes, x: Array, y: Array, slack: Array | float, size: Array) -> Mask:
    """The elements that only the margin excuses, if they are far more than an honest device's few.

    Where a hash gives each run another value, the runs find the whole range, and noise of twice that would fit.
    """
    loose = (outcomes.spread > size * _LOOSE) & (x != y)
    crowd = loose & (outcomes.hold(x, slack, _NARROW_MARGIN) != outcomes.hold(y, slack, _NARROW_MARGIN))
    return np.asarray(crowd & (crowd.sum() >= max(_LEAST_CROWD, loose.sum() / 5)))


def _numbers(values: Array, origin: Array) -> Array:
    if values.dtype.kind == "f":
        return values.astype(np.float64)
    ahead, behind = (bits(a - b).astype(np.float64) for a, b in ((values, origin), (origin, values)))
    return np.where(values >= origin, ahead, -behind)


def _seen(values: Array, runs: Array) -> Mask:
    return np.asarray(((bits(runs) == bits(values)) | np.isnan(runs) & np.isnan(values)).any(axis=0))
