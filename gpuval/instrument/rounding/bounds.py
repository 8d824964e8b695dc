"""Keeps the values that the rounding copy gave for one output, and classes a device's values by them.

The rounding copy is a shader that is run many times, with a random error in each float result. A *trial* is one run
that only rounds, perhaps repeated with a *liberty*: replacing denormals and flipping zeros (a *denormal run*), or
replacing NaN and infinity. `Spread` adds trials with `add_trial`, and the engine then asks `between` or `of` for the
Leeway of each element. `explanations.py` has the rules by which that is decided.
"""

from collections.abc import Iterable
from copy import copy
from enum import IntEnum
from typing import NamedTuple, Protocol

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask, mismatches
from gpuval.instrument.rounding.explanations import WIDE, Evidence, explain, to_doubles
from gpuval.instrument.rounding.outcomes import Outcomes
from gpuval.instrument.rounding.poles import may_be_poles
from gpuval.instrument.rounding.precision import FloatRules, channel_bits, is_normalised
from gpuval.instrument.rounding.texels import Texels
from gpuval.spirv.reflect.layout import Field

TypedOutput = tuple[str, Field]  # the label that a Job reads it back under, and its place in those bytes

# An element's scale is its own magnitude, or that of its output's typical element if that is more. The typical
# magnitude is held within these limits, so that neither tiny nor huge neighbours decide what is wide.
_FLOAT_SCALE_LIMITS, _INTEGER_SCALE_LIMITS = (2.0**-10, 1.0), (1.0, 16.0)
_NO_IMAGE = Texels()
_MAX_KEPT = 1 << 23  # values of one output; beyond this, only the least and greatest of each element are kept
_CHUNK = 1 << 16  # elements that are judged at once
_LEAST_RUNS_TO_SPLIT = 64  # for `_count_late_outcomes`
_EARLY_ONE_IN = 3  # runs, which it compares the later ones with
_MAX_COMPONENTS = 4  # a longer last axis is an array, and no vector or texel


class Leeway(IntEnum):
    """What it takes to explain a value or a difference, from the least to the most."""

    EQUAL = 0
    ROUNDING = 1
    LIBERTY = 2  # with a denormal, the sign of zero, NaN or infinity
    BEYOND = 3


class Undecided(IntEnum):
    """Why a value that misses its bound may be right all the same. Saved results store these numbers."""

    RARE_OUTCOME = 1
    SUBGROUP_SIZE = 2
    ANISOTROPY = 3


class Classed(NamedTuple):
    """The verdict on each element of one output, in that output's shape."""

    leeway: Array  # of Leeway
    wide: Mask  # excused, but by a bound that nearly any value would meet
    own_bounds: Array | None = None  # for each that is BEYOND, the OwnBound flags of what it depends on, if known
    undecided: Array | None = None  # an Undecided for each that is excused for want of proof, and 0 for the others

    @property
    def beyond(self) -> Mask:
        return np.asarray(self.leeway == Leeway.BEYOND)


class Classifier(Protocol):
    """The bounds of one output, or of some of its elements."""

    def between(self, first: Array, second: Array) -> Classed:
        """Say what explains the difference in each element of two arrays."""

    def of(self, values: Array) -> Classed:
        """Say what explains the value of each element of one array."""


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

    def __init__(self, unmoved: Array, rules: FloatRules | None, texels: Texels = _NO_IMAGE) -> None:
        """Start from the run that moves nothing. `rules` is None for integers."""
        self._rules, self._format, self._texels, self._flatten = rules, texels.format, texels, texels.flatten
        self._untouched: Array | None = None
        self._layers: Array | None = None
        flat = self._flatten(unmoved)
        self._rounded_runs, self._denormal_runs = _Runs([flat]), _Runs([flat])
        self._size = flat.size
        self._channels = flat.size // max(1, unmoved.size)  # of a packed texel, and otherwise 1
        is_vector = unmoved.ndim > 1 and unmoved.shape[-1] <= _MAX_COMPONENTS
        self._components = self._channels * (unmoved.shape[-1] if is_vector else 1)
        # Whether a liberty with denormals and zeros, or one with NaN and infinity, has changed each element.
        self._changed_by_denormals = np.zeros(flat.size, np.bool_)
        self._changed_by_non_finite = np.zeros(flat.size, np.bool_)
        self._found_beyond = np.zeros(flat.size, np.bool_)  # by the latest call of `between` or `of` that found any
        self._limits: tuple[Array, Array] | None = None  # that `outside` has worked out since the last trial
        self._typical_scale = self._find_typical_scale(flat)

    def _find_typical_scale(self, values: Array) -> float:
        """Return the magnitude against which the bound of a small element counts as wide."""
        if not self._rules and is_normalised(self._format):
            return float(2 ** max(channel_bits(self._format).values()))  # the integer that stands for 1
        with np.errstate(invalid="ignore"):  # a shader that takes words for floats may write a signalling NaN
            magnitudes = np.abs(values[:_CHUNK].astype(np.float64))
        usable = magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)]
        typical = np.median(usable) if usable.size else 1.0
        lowest, highest = _FLOAT_SCALE_LIMITS if self._rules else _INTEGER_SCALE_LIMITS
        return float(np.clip(typical, lowest, highest))

    def add_trial(self, rounded: Array, denormal: Array | None, non_finite: Array | None) -> None:
        """Add the values that the runs of one trial gave. Each run takes one more liberty than the one before it."""
        previous = self._flatten(rounded)
        self._rounded_runs.add(previous)
        self._found_beyond[:], self._limits = False, None
        if denormal is not None:
            denormal = self._flatten(denormal)
            self._denormal_runs.add(denormal)
            self._changed_by_denormals |= mismatches(previous, denormal)
            previous = denormal
        if non_finite is not None:  # its values are arbitrary, so it only matters which elements it changed
            self._changed_by_non_finite |= mismatches(previous, self._flatten(non_finite))

    def set_untouched(self, values: Array) -> None:
        """Say what the target of a real draw held before it. A run in which a pixel is not drawn gives that."""
        self._untouched = self._flatten(values)

    def set_layers(self, layers: Array) -> None:
        """Say how many fragments were blended into each element. At an edge, any run may have one more."""
        self._layers, self._limits = np.repeat(layers.ravel() + 1.0, self._channels), None

    def spanning(self, runs: Iterable[Array]) -> "OutputBounds":
        """Return other bounds, which also hold the values of these runs, and all that lies between any two."""
        wider = copy(self)
        least, greatest = np.fmin.reduce(self._rounded_runs.values), np.fmax.reduce(self._rounded_runs.values)
        for values in map(self._flatten, runs):
            least, greatest = np.fmin(least, values), np.fmax(greatest, values)
        wider._rounded_runs, wider._limits = _Runs([self._rounded_runs.values[0], least, greatest], False), None
        return wider

    def keep(self, rows: Mask) -> None:
        """Forget all elements but those at some places along the output's first axis, such as a window's pixels."""
        kept = np.flatnonzero(np.repeat(rows, self._size // len(rows)))
        for runs in self._rounded_runs, self._denormal_runs:
            runs.values = [run[kept] for run in runs.values]
        self._changed_by_denormals = self._changed_by_denormals[kept]
        self._changed_by_non_finite = self._changed_by_non_finite[kept]
        self._found_beyond, self._size, self._limits = self._found_beyond[kept], len(kept), None
        self._untouched = None if self._untouched is None else self._untouched[kept]
        self._layers = None if self._layers is None else self._layers[kept]

    def find_plainly_rounded(self, first: Array, second: Array) -> Mask:
        """Return elements in which two values are equal or only rounding apart. It is quick, but misses some.

        Each value must be next to that of some run, or among runs that lie close together.
        """
        runs = self._rounded_runs.values
        flat_first, flat_second = self._flatten(first), self._flatten(second)
        is_rounded = ~mismatches(flat_first, flat_second)
        if self._size and (self._rules or runs[0].itemsize <= 4):  # a double cannot hold a longer integer
            for start in range(0, self._size, _CHUNK):
                part = slice(start, start + _CHUNK)
                is_rounded[part] |= self._are_plainly_rounded(flat_first[part], flat_second[part], part)
        return np.asarray(is_rounded.reshape(*first.shape, self._channels).all(axis=-1))

    def _are_plainly_rounded(self, first: Array, second: Array, part: slice) -> Mask:
        number_type = np.float32 if first.itemsize <= 2 else np.float64
        runs: Array = np.array([run[part] for run in self._rounded_runs.values], number_type)
        with np.errstate(all="ignore"):
            slack = self._find_slack(self._rounded_runs.values[0][part], part)
            least, most = runs.min(axis=0), runs.max(axis=0)
            are_close = most - least <= np.fmax(np.abs(runs[0]), self._typical_scale) * WIDE
            is_rounded = np.isfinite(most - least)
            for values in first.astype(number_type), second.astype(number_type):
                is_among = are_close & (least - slack <= values) & (values <= most + slack)
                is_rounded &= is_among | (np.abs(runs - values) <= slack).any(axis=0)
            if self._rules:  # two zeros or denormals take a liberty
                is_rounded &= np.fmax(np.abs(first), np.abs(second)) >= self._rules.smallest_normal
        return np.asarray(is_rounded)

    def may_yet_excuse(self) -> bool:
        """Tell whether more runs may explain the elements that have been found BEYOND."""
        if not self._found_beyond.any():
            return False
        with np.errstate(all="ignore"):
            evidence = self._gather_evidence(np.flatnonzero(self._found_beyond)[:_CHUNK])
            if self._rules and evidence.may_group and may_be_poles(evidence.rounded_runs, self._typical_scale).all():
                return True
        return self.may_be_chance()

    def may_be_chance(self) -> bool:
        """Tell whether a sound device might miss these bounds in as many elements as have been found BEYOND.

        That is so where runs keep finding new outcomes, as they do when a hash rarely passes a threshold. Each later
        run is a sound device too, and the bounds of the early runs are no wider than the final ones. So if a later run
        missed those in as many elements, for each component, then a miss proves nothing.
        """
        runs = self._rounded_runs
        if not (self._found_beyond.any() and runs.complete and len(runs.values) >= _LEAST_RUNS_TO_SPLIT):
            return False
        missed = self._found_beyond.reshape(-1, self._components).sum(axis=0)
        return bool((missed <= self._count_late_outcomes()).all())

    def _count_late_outcomes(self) -> Array:
        """Return, for each component, the most elements in which one later run fell outside the early runs' bounds."""
        runs = self._rounded_runs.values
        early_runs = len(runs) // _EARLY_ONE_IN
        with np.errstate(all="ignore"):
            values = to_doubles(np.stack(runs), unmoved=runs[0])
            early = Outcomes.from_runs(values[:early_runs], are_integers=self._rules is None)
            has_bound = np.isfinite(values).all(axis=0) & ~self._changed_by_non_finite
            misses = [has_bound & ~early.contain(run) for run in values[early_runs:]]
        return np.asarray(np.reshape(misses, (len(misses), -1, self._components)).sum(axis=1).max(axis=0))

    def outside(self, values: Array) -> Mask:
        """Return elements that the runs so far put BEYOND the unmoved run's. It is quick, but misses some."""
        with np.errstate(all="ignore"):
            if self._limits is None:
                self._limits = self._find_outer_limits()
            lowest, highest = self._limits
            numbers = to_doubles(self._flatten(values), unmoved=self._rounded_runs.values[0])
            is_outside = np.isfinite(lowest) & ~((lowest <= numbers) & (numbers <= highest))
        return np.asarray(is_outside.reshape(*values.shape, self._channels).any(axis=-1))

    def _find_outer_limits(self) -> tuple[Array, Array]:
        """Return for each element two values beyond which no explanation reaches, or NaN where a liberty frees it."""
        unmoved = self._rounded_runs.values[0]
        runs = to_doubles(np.stack(self._rounded_runs.values + self._denormal_runs.values), unmoved)
        least, most = runs.min(axis=0), runs.max(axis=0)
        is_free = self._changed_by_non_finite | ~np.isfinite(most - least)
        margin = np.where(is_free, np.nan, most - least) + self._find_slack(unmoved)
        if self._rules:
            margin += self._rules.smallest_normal
        return least - margin, most + margin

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
        if (beyond := leeway == Leeway.BEYOND).any():
            self._found_beyond = beyond
        # A packed texel is as bad as its worst channel.
        leeway = leeway.reshape(*first.shape, self._channels).max(axis=-1)
        wide = np.asarray(wide.reshape(*first.shape, self._channels).any(axis=-1))
        return Classed(leeway, wide & (leeway != Leeway.BEYOND))

    def _judge(self, first: Array, second: Array, indices: Array) -> tuple[Array, Mask]:
        """Return the Leeway of each pair of values at these flattened indices, and whether its bound is wide."""
        evidence = self._gather_evidence(indices)
        by_rounding, by_liberty, width = explain(first, second, evidence)
        leeway = np.select([by_rounding, by_liberty], [Leeway.ROUNDING, Leeway.LIBERTY], default=Leeway.BEYOND)
        is_wide = width > evidence.scale * WIDE
        if self._untouched is not None:  # most of a real picture's minified texels have such a bound, and yet agree
            distance = np.abs(first.astype(np.float64) - second)
            is_wide &= ~(distance <= evidence.scale * WIDE)
        return leeway, is_wide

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
            slack=self._find_slack(unmoved, indices),
            scale=np.fmax(magnitude, self._typical_scale),
            typical_scale=self._typical_scale,
            rules=self._rules,
            untouched=None if self._untouched is None else self._untouched[indices],
        )

    def _find_slack(self, unmoved: Array, indices: Array | slice = slice(None)) -> Array | float:
        """Return the error that the elements at these flattened indices may gain outside the shader."""
        return self._texels.find_slack(unmoved, 1 if self._layers is None else self._layers[indices])
