"""Compares two sets of outputs by their reflected types, so padding never counts."""

from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import islice
from math import prod

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask, Tolerance, max_ulp, mismatches, own_or_usual, show
from gpuval.engine.picturing import picture_of
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import view
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.results.result import DifferenceClass, Picture, Row, Witness, WrongOutput
from gpuval.spirv.reflect.layout import Field

Data = Mapping[str, bytes]
_ROWS = 32
# How far apart two values are, as a share of the larger or of 1.
SLIGHT = 1e-3  # below this it may be rounding; a NaN or an infinity counts as this much
FAR_OFF = Tolerance(atol=SLIGHT, rtol=SLIGHT)  # what this does not allow is more than slight
GROSS = 0.5  # no worse witness is worth a search
_ULP_SAMPLE = 1 << 18
_CLASS_OF = {
    Leeway.ROUNDING: DifferenceClass.ROUNDING,
    Leeway.LIBERTY: DifferenceClass.LIBERTY,
    Leeway.BEYOND: DifferenceClass.BEYOND,
}


class Output(Struct, frozen=True):
    """One typed part of what a Job reads back."""

    label: str
    field: Field
    tolerance: Tolerance = Tolerance()

    def of(self, data: Mapping[str, bytes | bytearray]) -> Array:
        return view(self.field, data[self.label])

    def any_byte(self, byte_masks: Mapping[str, Array]) -> Mask:
        """The elements that have a byte set."""
        if self.label not in byte_masks:
            return np.zeros(self.field.shape, np.bool_)
        field = self.field
        return np.asarray(
            np.ndarray(field.shape, f"u{field.itemsize}", byte_masks[self.label], field.offset, field.strides) != 0
        )

    def mark(self, byte_masks: dict[str, Array], elements: Mask, size: int) -> None:
        """Sets the bytes of these elements. `size` is that of all the data with this label."""
        marks, field = byte_masks.setdefault(self.label, np.zeros(size, np.uint8)), self.field
        ones = np.array(int.from_bytes(b"\1" * field.itemsize), f"u{field.itemsize}")
        np.ndarray(field.shape, ones.dtype, marks, field.offset, field.strides)[...] |= elements * ones


def outputs_of(builder: JobBuilder, tolerance: Tolerance, by_name: Mapping[str, Tolerance]) -> list[Output]:
    return [
        Output(memory.name, field, own_or_usual(by_name.get(field.name) or by_name.get(memory.name), tolerance))
        for memory in builder.outputs
        for field in memory.fields
        if field.kind != "pointer"
    ]


class Difference(Struct, frozen=True, eq=False, dict=True):
    """Some elements of one output, with the values that the two modules and perhaps an oracle gave."""

    output: Output
    where: Mask
    original: Array
    rewrite: Array
    expected: Array | None = None
    leeway: Array | None = None  # what it takes to explain each element, once that has been worked out

    @property
    def wanted(self) -> Array:
        """What the rewrite's values are held to."""
        return self.original if self.expected is None else self.expected

    @cached_property
    def most_leeway(self) -> Leeway:
        """What is not classed is not explained."""
        return Leeway.BEYOND if self.leeway is None else Leeway(self.leeway[self.where].max(initial=Leeway.ROUNDING))

    @property
    def telling(self) -> Mask:
        """The elements that are beyond what Vulkan allows, or all if none is."""
        if self.leeway is None or self.most_leeway is not Leeway.BEYOND:
            return self.where
        return np.asarray(self.where & (self.leeway == Leeway.BEYOND))

    def within(self, mask: Mask) -> "Difference":
        return replace(self, where=self.where & mask)

    def __bool__(self) -> bool:
        return bool(self.where.any())

    @property
    def between_numbers(self) -> Mask:
        return np.asarray(self.telling & np.isfinite(self.original) & np.isfinite(self.rewrite))

    @cached_property
    def max_ulp(self) -> int | None:
        """From the expected value to whichever module is further, if there is one. Of a sample, among millions."""
        at = np.append(np.flatnonzero(self.where)[:_ULP_SAMPLE], self.worst[1])
        first, others = (
            (self.original, [self.rewrite]) if self.expected is None else (self.expected, [self.original, self.rewrite])
        )
        distances = (max_ulp(first.flat[at], other.flat[at], np.ones(len(at), np.bool_)) for other in others)
        return max(filter(None, distances), default=None)

    @cached_property
    def worst(self) -> tuple[float, int]:
        """How far apart the values of the worst element are, and its flat index."""
        at = np.flatnonzero(self.telling)
        sides = [side.flat[at] for side in (self.original, self.rewrite, self.expected) if side is not None]
        texel, integer = self.output.field.kind == "texel", self.original.dtype.kind != "f"
        unit = 255 if texel and self.original.dtype == "u1" else 1
        with np.errstate(all="ignore"):
            low, high = (pick.reduce(sides).astype(np.float64) for pick in (np.minimum, np.maximum))
            gaps = (high - low) / np.maximum(np.maximum(-low, high), unit)
        gaps = np.where(np.isfinite(gaps), np.maximum(gaps, 2 * SLIGHT * integer), SLIGHT)
        return float(gaps.max()), int(at[gaps.argmax()])

    def rows(self) -> Iterator[Row]:
        """The worst element, then those between numbers, then the rest."""
        numbers = self.between_numbers
        first = (flat for mask in (numbers, self.telling & ~numbers) for flat in np.flatnonzero(mask)[:_ROWS].tolist())
        sides = [side for side in (self.original, self.rewrite, self.expected) if side is not None]
        for flat in dict.fromkeys([self.worst[1], *first]):
            index = list(map(int, np.unravel_index(flat, self.where.shape)))
            yield Row(self.output.field.element(index), *(show(side[tuple(index)]) for side in sides))


def differing(output: Output, first: Array, second: Array, ignored: Mask, tolerance: Tolerance | None = None) -> Mask:
    """Ignored elements are made equal first, since an image's tolerance looks at the whole of it."""
    return mismatches(
        first, np.where(ignored, first, second) if ignored.any() else second, tolerance or output.tolerance
    )


def differences(outputs: Sequence[Output], first: Data, second: Data, ignored: Mapping[str, Array]) -> list[Difference]:
    unequal = {label for label, data in first.items() if data != second[label]}
    found = []
    for output in outputs:
        if output.label in unequal:
            a, b = output.of(first), output.of(second)
            found.append(Difference(output, differing(output, a, b, output.any_byte(ignored)), a, b))
    return [difference for difference in found if difference]


def worst_first(found: Sequence[Difference]) -> list[Difference]:
    return sorted(found, key=lambda each: (each.most_leeway is Leeway.BEYOND, each.worst[0]), reverse=True)


def unexplained(found: Sequence[Difference]) -> bool:
    return any(each.most_leeway is Leeway.BEYOND for each in found)


def class_of(found: Sequence[Difference]) -> DifferenceClass | None:
    if any(each.leeway is None for each in found):
        return None
    return _CLASS_OF[max(each.most_leeway for each in found)]


def severity(found: Sequence[Difference]) -> float:
    return worst_first(found)[0].worst[0] if found else 0.0


def rows(found: Sequence[Difference]) -> tuple[Row, ...]:
    return tuple(islice((row for difference in worst_first(found) for row in difference.rows()), _ROWS))


def wrong_outputs(found: Sequence[Difference]) -> dict[str, WrongOutput]:
    by_name: dict[str, WrongOutput] = {}
    for each in filter(None, found):
        sides = [side[each.where] for side in (each.original, each.rewrite, each.expected) if side is not None]
        if each.original.dtype.kind == "f":
            distance, not_finite = each.max_ulp, int((~np.isfinite(sides)).any(axis=0).sum())
        else:
            # Unsigned arithmetic wraps to the true distance, which a signed type may not hold.
            high, low = (pick.reduce(sides).astype(np.uint64) for pick in (np.maximum, np.minimum))
            distance, not_finite = int((high - low).max()), 0
        name = each.output.field.name or each.output.label
        before = by_name.get(name, WrongOutput(differing=0))
        by_name[name] = WrongOutput(
            differing=before.differing + len(sides[0]),
            distance=max(filter(None, [before.distance, distance]), default=None),
            not_finite=before.not_finite + not_finite,
        )
    return by_name


def witness_of(found: Sequence[Difference], outputs: Sequence[Output]) -> Witness:
    first = next(worst_first(found)[0].rows())
    distances = (each.max_ulp for each in found)
    return Witness(
        element=first.element,
        original=first.original,
        rewrite=first.rewrite,
        expected=first.expected,
        differing=sum(int(difference.where.sum()) for difference in found),
        compared=sum(output.field.size for output in outputs),
        max_ulp=max(filter(None, distances), default=None),
        outputs=wrong_outputs(found),
        difference=class_of(found),
    )


def pictures(found: Sequence[Difference]) -> tuple[Picture, ...]:
    """Of each image, the layer that holds the worst element."""
    made = []
    for each in worst_first(found):
        field = each.output.field
        if field.kind == "texel" and field.grid > 1:
            *layer, y, x, _ = map(int, np.unravel_index(each.worst[1], each.where.shape))
            sides = [side[tuple(layer)] for side in (each.original, each.rewrite, each.expected) if side is not None]
            name = field.name + f", layer {', '.join(map(str, layer))}" * (prod(each.where.shape[:-3]) > 1)
            made.append(picture_of(name, sides, each.where[tuple(layer)], (x, y)))
    return tuple(made)
