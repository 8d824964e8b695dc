"""Finds how large the images must be for a shader that fetches texels beyond the edges of the usual small ones.

A shader may keep a colour at texel (191, 0), or read a buffer of twice the resolution. No value of any input makes such
a read defined. So the same input is run again with a larger image, and the least size that does as well is found by
bisection. An image that would have to be very large stays as it is.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.inputs.recovery import RatedRun
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import ResourceBlock, view
from gpuval.instrument.definedness import DefinednessCheck
from gpuval.instrument.outside_reads import TEXEL_READS
from gpuval.runtime.job import Image

Size = tuple[int, int]  # width and height
_LARGEST_SIZES: tuple[Size, ...] = ((288, 288), (4096, 16), (16, 4096))  # each has about a megabyte
_SIDE_STEP = 16
_MAX_TOTAL_BYTES = 2 << 20  # of all resources, as every run copies them


def find_larger_sizes(definedness: DefinednessCheck, builder: JobBuilder, run: RatedRun) -> dict[str, Size]:
    """Return, by name, a larger size for each image that this run mostly read outside of, where one helps."""
    needed = {}
    for image, reads in _list_reads_outside(builder, run).items():
        if size := _SizeSearch(definedness, builder, run, image, reads).find_size():
            needed[image] = size
    sizes, total_bytes = {}, builder.total_bytes
    for image in sorted(needed, key=lambda each: _count_added_bytes(each, needed[each])):
        total_bytes += _count_added_bytes(image, needed[image])
        if total_bytes <= _MAX_TOTAL_BYTES:
            sizes[image.name] = needed[image]
    return sizes


def _list_reads_outside(builder: JobBuilder, run: RatedRun) -> dict[ResourceBlock, list[int]]:
    """Return the images that can grow, each with the causes that are reads outside it in most lanes."""
    causes, found = run.trace.tracer.undefined_values.causes, defaultdict(list)
    for cause in run.causes:
        read = causes[cause].at
        if not read or read.opcode not in TEXEL_READS or run.count_lanes_past(cause) > run.causes[cause].sum():
            continue
        places = builder.flow.places_of(read.operand_ids()[0])
        for block in builder.blocks:
            if block.place in places and _can_grow(builder, block):
                found[block].append(cause)
    return found


def _can_grow(builder: JobBuilder, block: ResourceBlock) -> bool:
    """Tell whether a block is an image with rows, which the shader only reads and whose size the user left open."""
    template = builder.resources.templates.get(block.name)
    is_pinned = block.name in builder.pins.sizes or block.name in builder.pins.values
    has_rows = isinstance(template, Image) and template.view in ("2d", "2d_array", "3d")
    return has_rows and block.role == "image" and not block.output and not is_pinned


def _size_of(image: ResourceBlock) -> Size:
    *_, height, width, _channels = image.fields[0].shape
    return width, height


def _count_added_bytes(image: ResourceBlock, size: Size) -> int:
    (old_width, old_height), (width, height) = _size_of(image), size
    return image.size * width * height // (old_width * old_height) - image.size


class _SizeSearch:
    """The search for the size of one image."""

    def __init__(
        self,
        definedness: DefinednessCheck,
        builder: JobBuilder,
        run: RatedRun,
        image: ResourceBlock,
        reads: Sequence[int],
    ) -> None:
        """`reads` are the causes that read outside the image."""
        self._definedness, self._builder, self._run, self._image, self._reads = definedness, builder, run, image, reads

    def find_size(self) -> Size | None:
        """Return the least size that brings most reads inside, or None if no affordable one does."""
        outside_at_first = sum(int(self._run.causes[read].sum()) for read in self._reads)
        for widest, highest in _LARGEST_SIZES:
            outside = self._count_reads_outside((widest, highest))
            if outside <= outside_at_first / 2:
                return self._shrink((widest, highest), outside)
        return None

    def _shrink(self, largest: Size, outside: float) -> Size:
        """Return the least width, and then the least height, at which no more reads are outside than at the largest."""
        (old_width, old_height), (widest, highest) = _size_of(self._image), largest
        widths = [*range(old_width, widest, _SIDE_STEP), max(widest, old_width)]
        heights = [*range(old_height, highest, _SIDE_STEP), max(highest, old_height)]
        index = bisect_left(widths[:-1], True, key=lambda side: self._count_reads_outside((side, highest)) <= outside)
        width = widths[index]
        index = bisect_left(heights[:-1], True, key=lambda side: self._count_reads_outside((width, side)) <= outside)
        return width, heights[index]

    def _count_reads_outside(self, size: Size) -> float:
        """Run the input with the image repeated up to a size, and count the lanes of each read that are outside."""
        old, name = self._builder, self._image.name
        try:
            builder = JobBuilder(
                old.flow, replace(old.pins, least_sizes={**old.pins.least_sizes, name: size}), old.options
            )
            inputs = self._run.screening.inputs
            (larger,) = (block for block in builder.blocks if block.name == name)
            texels = view(self._image.fields[0], inputs[name])
            padding = [(0, new - side) for new, side in zip(larger.fields[0].shape, texels.shape, strict=True)]
            check = DefinednessCheck(self._definedness.tracer.on(builder), self._definedness.run)
            trace = check.trace(inputs | {name: np.pad(texels, padding, mode="wrap").tobytes()})
        except UnsupportedError:  # too large for the device
            return np.inf
        if not trace:
            return np.inf
        lanes_by_cause = trace.tracer.undefined_values.find_causes_met(trace.records)
        return sum(int(lanes_by_cause[read].sum()) for read in self._reads if read in lanes_by_cause)
