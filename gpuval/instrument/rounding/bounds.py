"""Keeps the values that the rounding copy gave for one output, and classes a device's values by them.

The rounding copy is a shader that is run many times, with a random error in each float result. A *trial* is one run
that only rounds, perhaps repeated with a *liberty*: replacing denormals and flipping zeros (a *denormal run*), or
replacing NaN and infinity. `Spread` adds trials with `add_trial`, and the engine then asks `between` or `of` for the
Leeway of each element. `explanations.py` has the rules by which that is decided.
"""

from enum import IntEnum
from typing import NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask, mismatches
from gpuval.instrument.rounding.explanations import Evidence, explain, to_doubles
from gpuval.instrument.rounding.outcomes import Outcomes
from gpuval.instrument.rounding.precision import FloatRules, channel_bits, is_normalised
from gpuval.spirv.reflect.layout import Field

TypedOutput = tuple[str, Field]  # the label that a Job reads it back under, and its place in those bytes

# An element's scale is its own magnitude, or that of its output's typical element if that is more. The typical
# magnitude is held within these limits, so that neither tiny nor huge neighbours decide what is wide.
_FLOAT_SCALE_LIMITS, _INTEGER_SCALE_LIMITS = (2.0**-10, 1.0), (1.0, 16.0)
_WIDE = 1 / 8  # of an element's scale: a bound this wide, with its margins, would let a quarter of that scale pass
_MAX_KEPT = 1 << 23  # values of one output; beyond this, only the least and greatest of each element are kept
_CHUNK = 1 << 16  # elements that are judged at once
_LATEST_RUNS = 32  # that `may_yet_excuse` compares with the earlier ones
_RASTER_ERROR = 1e-5  # "Floating-Point Computation" asks fixed-function arithmetic for about 1 part in 10^5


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
        """Add one run. If the runs take too much memory, replace them with three that have the same extremes."""
        self.values.append(values)
        if len(self.values) > 3 and len(self.values) * values.size > _MAX_KEPT:
            kept = np.stack(self.values)
            least, greatest = np.fmin.reduce(kept), np.fmax.reduce(kept)
            nan_or_greatest = kept.max(axis=0)  # unlike fmax, max keeps a NaN
            self.values, self.complete = [least, greatest, nan_or_greatest], False


class OutputBounds:
    """The values that Vulkan allows for each element of one output. They widen as trials are added."""

    def __init__(self, unmoved: Array, rules: FloatRules | None, format: str = "", rasterised: bool = False) -> None:
        """Start from the run that moves nothing.

        `rules` is None for integers, `format` is that of an image, and `rasterised` is for a depth that the shader does
        not write.
        """
        self._rules, self._format, self._rasterised = rules, format, rasterised
        flat = self._flatten(unmoved)
        self._rounded_runs, self._denormal_runs = _Runs([flat]), _Runs([flat])
        self._size = flat.size
        self._channels = flat.size // max(1, unmoved.size)  # of a packed texel, and otherwise 1
        # Whether a liberty with denormals and zeros, or one with NaN and infinity, has changed each element.
        self._changed_by_denormals = np.zeros(flat.size, np.bool_)
        self._changed_by_non_finite = np.zeros(flat.size, np.bool_)
        self._most_beyond = 0  # the most elements that a call of `between` or `of` found BEYOND since the last trial
        self._typical_scale = self._find_typical_scale(flat)

    def _find_typical_scale(self, values: Array) -> float:
        """Return the magnitude against which the bound of a small element counts as wide."""
        if not self._rules and is_normalised(self._format):
            return float(2 ** max(channel_bits(self._format)))  # the integer that stands for 1
        magnitudes = np.abs(values[:_CHUNK].astype(np.float64))
        usable = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        typical = np.median(usable) if usable.size else 1.0
        lowest, highest = _FLOAT_SCALE_LIMITS if self._rules else _INTEGER_SCALE_LIMITS
        return float(np.clip(typical, lowest, highest))

    def _flatten(self, values: Array) -> Array:
        """Return the values in one dimension. A packed texel becomes one element for each channel."""
        if not self._format.endswith("PACK32"):
            return values.flatten()
        widths = np.array(channel_bits(self._format)[::-1], np.uint32)  # from the lowest bits up
        shifts, masks = widths.cumsum(dtype=np.uint32) - widths, (1 << widths) - 1
        return np.asarray((values.reshape(-1, 1) >> shifts) & masks).ravel()

    def add_trial(self, rounded: Array, denormal: Array | None, non_finite: Array | None) -> None:
        """Add the values that the runs of one trial gave. Each run takes one more liberty than the one before it."""
        previous = self._flatten(rounded)
        self._rounded_runs.add(previous)
        self._most_beyond = 0
        if denormal is not None:
            denormal = self._flatten(denormal)
            self._denormal_runs.add(denormal)
            self._changed_by_denormals |= mismatches(previous, denormal)
            previous = denormal
        if non_finite is not None:  # its values are arbitrary, so it only matters which elements it changed
            self._changed_by_non_finite |= mismatches(previous, self._flatten(non_finite))

    def may_yet_excuse(self) -> bool:
        """Tell whether more runs may explain the elements that have been found BEYOND.

        Count how often the latest runs fell outside the intervals of the earlier ones. If that is at least the number
        of such elements, the runs are still finding new outcomes, as they do when a hash rarely passes a threshold.
        """
        runs = self._rounded_runs.values
        has_enough_runs = self._rounded_runs.complete and len(runs) > 2 * _LATEST_RUNS
        if self._most_beyond == 0 or not has_enough_runs:
            return False
        with np.errstate(all="ignore"):
            values = to_doubles(np.stack(runs), unmoved=runs[0])
            earlier = Outcomes.from_runs(values[:-_LATEST_RUNS], are_integers=self._rules is None)
            new_outcomes = sum(int((~earlier.contain(run) & np.isfinite(run)).sum()) for run in values[-_LATEST_RUNS:])
        return self._most_beyond <= new_outcomes

    def between(self, first: Array, second: Array) -> Classed:
        """Say what explains the difference in each element of two arrays."""
        differing = np.flatnonzero(mismatches(self._flatten(first), self._flatten(second)))
        return self._classify(first, second, differing)

    def of(self, values: Array) -> Classed:
        """Say what explains the value of each element of one array. No element is EQUAL."""
        return self._classify(first=values, second=values, chosen=np.arange(self._size))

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
        evidence = self._gather_evidence(indices)
        by_rounding, by_liberty, width = explain(first, second, evidence)
        leeway = np.select([by_rounding, by_liberty], [Leeway.ROUNDING, Leeway.LIBERTY], default=Leeway.BEYOND)
        return leeway, width > evidence.scale * _WIDE

    def _gather_evidence(self, indices: Array) -> Evidence:
        """Return what the runs showed of the elements at these flattened indices."""
        rounded_runs = np.stack([run[indices] for run in self._rounded_runs.values])
        unmoved = rounded_runs[0]
        magnitude = np.abs(np.nan_to_num(unmoved.astype(np.float64), posinf=0, neginf=0))
        return Evidence(
            rounded_runs=rounded_runs,
            all_runs=np.vstack([rounded_runs, *(run[indices] for run in self._denormal_runs.values)]),
            may_group=self._rounded_runs.complete,
            changed_by_denormals=self._changed_by_denormals[indices],
            changed_by_non_finite=self._changed_by_non_finite[indices],
            slack=self._find_slack(unmoved),
            scale=np.fmax(magnitude, self._typical_scale),
            rules=self._rules,
        )

    def _find_slack(self, unmoved: Array) -> Array | float:
        """Return the error that a value may gain outside the shader: in sRGB encoding, or in the rasteriser."""
        if not self._rules:
            is_srgb_or_depth = "SRGB" in self._format or self._format.startswith("D")
            return 1.0 if is_srgb_or_depth else 0.0  # one step of the format
        return np.abs(unmoved.astype(np.float64)) * _RASTER_ERROR if self._rasterised else 0.0
