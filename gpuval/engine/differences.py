"""Compares two sets of outputs element by element. It goes by their reflected types, so padding never counts.

A Job reads back bytes under *labels*. An Output is a typed view of some of them, and a Difference picks elements of one
Output. There are two kinds of mask: a `Mask` has a boolean for each element of an output, and *byte masks* have, by
label, a 0 or 1 for each byte. `Output.any_byte` and `Output.mark` convert between the two. An element's *leeway* says
what it takes to explain it: rounding, a special value such as a denormal, or more than Vulkan allows (BEYOND).
"""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property, reduce
from operator import or_
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import EXACT, Array, Mask, Tolerance, max_ulp, mismatches, own_or_usual
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import ResourceBlock, view
from gpuval.harness.resources.formats import count_depth_levels
from gpuval.harness.stages.targets import FLOAT_BACKGROUND, find_mark_of_discard
from gpuval.instrument.rounding.bounds import Leeway, TypedOutput
from gpuval.instrument.rounding.own_bounds import OwnBound, describe_own_bounds
from gpuval.spirv.reflect.layout import Field

Data = Mapping[str, bytes]  # what a Job reads back, by label

# A *gap* is how far apart two values are, as a share of the larger of them, or of 1 if both are smaller.
SLIGHT = 1e-3  # a smaller gap may be rounding; a NaN or an infinity counts as this much
PLAIN_TO_SEE = 1 / 16  # a legal difference of this size is worth showing
GROSS = 0.5  # no worse witness is worth a search
FAR_OFF = Tolerance(atol=SLIGHT, rtol=SLIGHT)  # what this does not allow is more than slight
_LEAST_INTEGER_GAP = 2 * SLIGHT  # integers do not round, so no difference between them is slight
_UNORM8_ONE = 255  # what stands for 1 in a texel of bytes
_ULP_SAMPLE = 1 << 18  # the most elements that are looked at for the largest distance in ULP


class Output(Struct, frozen=True):
    """One typed part of what a Job reads back, such as a member of a buffer or a colour target."""

    label: str
    field: Field
    tolerance: Tolerance = Tolerance()
    discard_mark: float | None = None  # what each channel of a discarded pixel holds, where that is known
    depth_levels: int = 0  # of a depth image: the stored value that stands for a depth of 1
    format: str = ""  # of an image in a frame, whose pictures show the channels of a packed word

    @property
    def key(self) -> TypedOutput:
        """Return what identifies the output, whatever its tolerance."""
        return self.label, self.field

    def of(self, data: Mapping[str, bytes | bytearray]) -> Array:
        """Return this output's values in some data, as a view of its bytes."""
        return view(self.field, data[self.label])

    @property
    def value_if_discarded(self) -> float | None:
        """Return what each channel of a discarded pixel holds, or None if no value tells that a pixel was discarded.

        A stored record has no mark, but a shader is unlikely to write that of floats. It may well write a single byte.
        """
        field = self.field
        if field.kind != "texel" or field.itemsize * field.shape[-1] == 1:
            return None
        if self.discard_mark is None and field.dtype[1] == "f":
            return FLOAT_BACKGROUND
        return self.discard_mark

    def find_discarded(self, values: Array) -> Mask:
        """Return which of these values belong to a discarded pixel. Their last axis is the channels."""
        if self.value_if_discarded is None:
            return np.zeros(values.shape, np.bool_)
        return np.broadcast_to((values == self.value_if_discarded).all(axis=-1, keepdims=True), values.shape)

    def any_byte(self, byte_masks: Mapping[str, Array]) -> Mask:
        """Return the elements that have at least one marked byte."""
        if self.label not in byte_masks:
            return np.zeros(self.field.shape, np.bool_)
        return np.asarray(self._view_as_integers(byte_masks[self.label]) != 0)

    def mark(self, byte_masks: dict[str, Array], elements: Mask, size: int) -> None:
        """Mark every byte of these elements. `size` is that of all the data with this output's label."""
        marks = self._view_as_integers(byte_masks.setdefault(self.label, np.zeros(size, np.uint8)))
        one_in_each_byte = np.array(int.from_bytes(b"\1" * self.field.itemsize), marks.dtype)
        marks[...] |= elements * one_in_each_byte

    def _view_as_integers(self, marks: Array) -> Array:
        """View a byte mask as one unsigned integer for each element, made of the marks of that element's bytes."""
        field = self.field
        return np.ndarray(field.shape, f"u{field.itemsize}", marks, field.offset, field.strides)


def make_output(builder: JobBuilder, block: ResourceBlock, field: Field, tolerance: Tolerance = EXACT) -> Output:
    """Return one field of a generated Job as an output, with what its values stand for."""
    discard_mark = find_mark_of_discard(block, builder.flow)
    return Output(block.name, field, tolerance, discard_mark, count_depth_levels(block.format))


def outputs_of(builder: JobBuilder, tolerance: Tolerance, by_name: Mapping[str, Tolerance]) -> list[Output]:
    """Return the outputs of a generated Job. `by_name` gives a member or a whole buffer a tolerance of its own."""
    return [
        make_output(builder, block, field, own_or_usual(by_name.get(field.name) or by_name.get(block.name), tolerance))
        for block in builder.outputs
        for field in block.fields
        if field.kind != "pointer"
    ]


class _WorstElement(NamedTuple):
    """The element of a Difference whose values are the furthest apart."""

    gap: float
    flat_index: int


class Difference(Struct, frozen=True, eq=False, dict=True):
    """Some elements of one output, with the values that the two modules and perhaps an oracle gave.

    It is false if it has no elements.
    """

    output: Output
    where: Mask  # picks the elements; it and the arrays below have the shape of the whole output
    original: Array
    rewrite: Array
    expected: Array | None = None
    leeway: Array | None = None  # what it takes to explain each element, once that has been worked out
    own_bounds: Array | None = None  # for each that is BEYOND, the OwnBound flags of the operations behind it

    def __bool__(self) -> bool:
        return bool(self.where.any())

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.where))

    @property
    def wanted(self) -> Array:
        """Return the values that the rewrite is held to: the oracle's, or else the original's."""
        return self.original if self.expected is None else self.expected

    @property
    def sides(self) -> list[Array]:
        """Return the original's values, the rewrite's, and the expected ones if there are any."""
        return [side for side in (self.original, self.rewrite, self.expected) if side is not None]

    def within(self, mask: Mask) -> "Difference":
        """Return the part that a mask picks."""
        return replace(self, where=self.where & mask)

    @cached_property
    def most_leeway(self) -> Leeway:
        """Return what it takes to explain the worst element. What has not been classed counts as beyond Vulkan."""
        if self.leeway is None:
            return Leeway.BEYOND
        return Leeway(self.leeway[self.where].max(initial=Leeway.ROUNDING))

    @property
    def worth_showing(self) -> Mask:
        """Return the elements that are beyond Vulkan's bounds, or else beyond gpuval's own, or else all of them."""
        if self.leeway is None or self.most_leeway is not Leeway.BEYOND:
            return self.where
        beyond = self.where & (self.leeway == Leeway.BEYOND)
        if self.own_bounds is not None and (beyond_vulkan := beyond & (self.own_bounds == 0)).any():
            return np.asarray(beyond_vulkan)
        return np.asarray(beyond)

    @property
    def missed_own_bounds(self) -> OwnBound:
        """Return the bounds of gpuval's own that it misses. There are none if any element misses one of Vulkan's."""
        if self.own_bounds is None or self.most_leeway is not Leeway.BEYOND:
            return OwnBound(0)
        return OwnBound(int(np.bitwise_or.reduce(self.own_bounds[self.worth_showing])))

    @property
    def between_numbers(self) -> Mask:
        """Return the elements worth showing for which neither module gave a NaN or an infinity."""
        return np.asarray(self.worth_showing & np.isfinite(self.original) & np.isfinite(self.rewrite))

    @cached_property
    def max_ulp(self) -> int | None:
        """Return the largest distance in ULP from the wanted value. Among millions of elements, it takes a sample."""
        sample = np.append(np.flatnonzero(self.where)[:_ULP_SAMPLE], self.worst_index)
        all_of_sample = np.ones(len(sample), np.bool_)
        judged_sides = [self.rewrite] if self.expected is None else [self.original, self.rewrite]
        distances = (max_ulp(self.wanted.flat[sample], side.flat[sample], all_of_sample) for side in judged_sides)
        return max((distance for distance in distances if distance), default=None)

    @cached_property
    def discarded(self) -> Mask:
        """Return the elements of pixels that some side discarded."""
        return np.asarray(self.where & np.logical_or.reduce([self.output.find_discarded(side) for side in self.sides]))

    @property
    def max_difference(self) -> float | None:
        """Return how far apart the sides are at most. A discarded pixel, a NaN and an infinity have no distance."""
        sample = np.flatnonzero(self.where & ~self.discarded)[:_ULP_SAMPLE]
        if not self.discarded.flat[self.worst_index]:
            sample = np.append(sample, self.worst_index)
        with np.errstate(all="ignore"):
            gaps = np.ptp([side.flat[sample].astype(np.float64) for side in self.sides], axis=0)
        return float(gaps[np.isfinite(gaps)].max(initial=0.0)) / (self.output.depth_levels or 1) or None

    @property
    def worst_gap(self) -> float:
        """Return the largest gap among the elements worth showing."""
        return self._worst.gap

    @property
    def worst_index(self) -> int:
        """Return the flat index of the element with the largest gap."""
        return self._worst.flat_index

    @property
    def worst_position(self) -> tuple[int, ...]:
        """Return the index of that element along each axis."""
        return tuple(map(int, np.unravel_index(self.worst_index, self.where.shape)))

    @cached_property
    def _worst(self) -> _WorstElement:
        indices = np.flatnonzero(self.worth_showing)
        gaps = _measure_gaps(self.output, [side.flat[indices] for side in self.sides])
        if self.original.dtype.kind != "f":
            gaps = np.maximum(gaps, _LEAST_INTEGER_GAP)
        gaps = np.where(np.isfinite(gaps), gaps, SLIGHT)
        return _WorstElement(gap=float(gaps.max()), flat_index=int(indices[gaps.argmax()]))


def _measure_gaps(output: Output, sides: Sequence[Array]) -> Array:
    """Return the gap between the least and the greatest side, for each element. It is NaN beside a NaN or infinity."""
    is_in_picture = output.field.kind == "texel" or output.field.grid > 1  # as the alpha of a BGRA target is
    one = _UNORM8_ONE if is_in_picture and sides[0].dtype == "u1" else 1
    with np.errstate(all="ignore"):
        low = np.minimum.reduce(sides).astype(np.float64)
        high = np.maximum.reduce(sides).astype(np.float64)
        largest_magnitude = np.maximum(-low, high)
        return np.asarray((high - low) / np.maximum(largest_magnitude, one))


def find_far_apart(output: Output, first: Array, second: Array) -> Mask:
    """Return the elements whose two values are numbers, and so far apart that anyone would see it."""
    return np.asarray(_measure_gaps(output, [first, second]) >= PLAIN_TO_SEE)


def not_empty(found: Iterable[Difference]) -> list[Difference]:
    """Return the differences that have any element."""
    return [difference for difference in found if difference]


def differing(output: Output, first: Array, second: Array, ignored: Mask, tolerance: Tolerance | None = None) -> Mask:
    """Return the elements that differ by more than the output's tolerance, or than the one given.

    Only the tolerance's numbers count here. `Bounds.find_misses` also applies what Vulkan allows.
    """
    if ignored.any():  # make these equal first, since an image's tolerance looks at the whole image
        second = np.where(ignored, first, second)
    return mismatches(first, second, tolerance or output.tolerance)


def differences(outputs: Sequence[Output], first: Data, second: Data, ignored: Mapping[str, Array]) -> list[Difference]:
    """Compare two sets of data, and return a Difference for each output in which they differ."""
    unequal_labels = {label for label, data in first.items() if data != second[label]}
    found = []
    for output in outputs:
        if output.label in unequal_labels:
            old, new = output.of(first), output.of(second)
            found.append(Difference(output, differing(output, old, new, output.any_byte(ignored)), old, new))
    return not_empty(found)


def worst_first(found: Sequence[Difference]) -> list[Difference]:
    """Sort differences: those beyond Vulkan's bounds first, then those beyond gpuval's own, each by largest gap."""

    def rank(each: Difference) -> tuple[bool, bool, float]:
        return each.most_leeway is Leeway.BEYOND, not each.missed_own_bounds, each.worst_gap

    return sorted(found, key=rank, reverse=True)


def list_own_bounds(found: Iterable[Difference]) -> tuple[str, ...]:
    """Name the operations for which these differences miss gpuval's own bound, unless some element misses Vulkan's."""
    missed = [each.missed_own_bounds for each in found if each.most_leeway is Leeway.BEYOND]
    return describe_own_bounds(reduce(or_, missed)) if missed and all(missed) else ()


def unexplained(found: Sequence[Difference]) -> bool:
    """Tell whether any element is beyond what Vulkan allows, or has not been classed."""
    return any(each.most_leeway is Leeway.BEYOND for each in found)


def severity(found: Sequence[Difference]) -> float:
    """Return the gap of the element that a report would show first."""
    return worst_first(found)[0].worst_gap if found else 0.0
