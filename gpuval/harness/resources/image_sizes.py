"""Finds the uniforms that plainly give the size of an image or of its texels, so that they can be made to agree."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import InputField, ResourceBlock
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.reachability import BitNumbering
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.memory import Footprint, accesses_of
from gpuval.spirv.reflect.places import Place

NAMES_BOTH_SIDES = re.compile(r"size|resolution|dim(s|ensions?)?$|extent", re.IGNORECASE)
_NAMES_ONE_SIDE = re.compile(r"(width|height)$", re.IGNORECASE)
NAMES_RECIPROCAL = re.compile(r"inv|rcp|recip|(texel|pixel)_?(size|width|height)", re.IGNORECASE)


class _CoordinateUse(NamedTuple):
    """The first image whose coordinate an input goes into, and whether it scales that as only a size does."""

    image: ResourceBlock | None = None
    scales: bool = False


def image_sizes(
    flow: Flow, blocks: Sequence[ResourceBlock], free: Sequence[InputField]
) -> Iterator[tuple[InputField, Array]]:
    """Yield each such uniform with the value that agrees. Its name gives it away, or how it scales a coordinate."""
    # A field's `grid` is its number of axes before the channels, so these are the images that have rows.
    images = {block.place: block for block in blocks if block.role == "image" and block.fields[0].grid > 1}
    if not images:
        return
    uses = _coordinate_uses(flow, images)
    for uniform in free:
        if uniform.role != "uniform" or uniform.in_array:
            continue
        name, shape = uniform.field.name.rpartition(".")[2], uniform.field.shape
        use = uses.get(uniform.source, _CoordinateUse())
        namesakes = (image for image in images.values() if name.lower().startswith(image.name.lower()))
        if not (image := next(namesakes, use.image)):
            continue
        *_, height, width, _channels = image.fields[0].shape
        size = np.array([width, height], np.float64)
        if uniform.is_float and NAMES_RECIPROCAL.search(name):
            size = 1 / size
        if shape == (2,) and (use.scales or NAMES_BOTH_SIDES.search(name)):
            yield uniform, size
        elif shape == (4,) and NAMES_BOTH_SIDES.search(name):  # engines pack a size with its reciprocal
            yield uniform, np.concatenate([size, 1 / size])
        elif not shape and (side := _NAMES_ONE_SIDE.search(name)):
            yield uniform, size[1 if side[1].lower() == "height" else 0]


def _coordinate_uses(flow: Flow, images: Mapping[Place, ResourceBlock]) -> dict[Source, _CoordinateUse]:
    """Return the use of each input that goes into a coordinate, or into the level that a query asks about."""
    # A size multiplies the coordinate of a fetch, which is in texels, and divides that of a sample.
    multipliers, divisors = _Scalers(flow, Op.FMul), _Scalers(flow, Op.FDiv)
    uses: dict[Source, _CoordinateUse] = {}
    for instruction in flow.code:
        if OP_CLASSES[instruction.opcode] != "Image" or instruction.opcode == Op.SampledImage:
            continue
        if len(instruction.args) < 2:
            continue
        handle, coordinate, *_ = instruction.args
        if place := min(flow.places_of(handle) & images.keys(), default=None):
            in_texels = any(each.footprint is Footprint.TEXEL for each in accesses_of(flow.ctx, instruction))
            scalers = (multipliers if in_texels else divisors).behind(coordinate)
            for source in flow.graph.source_set([coordinate]):
                uses.setdefault(source, _CoordinateUse(images[place], source in scalers))
    return uses


class _Scalers:
    """A table of the inputs that, with no other input beside them, are a factor or a divisor on the way to a value."""

    def __init__(self, flow: Flow, opcode: int) -> None:
        """`opcode` is that of multiplication or of division."""
        self._ctx, self._numbers = flow.ctx, BitNumbering[Source]()
        marks = {instruction: 0 for instruction in flow.code if instruction.opcode == opcode}
        for instruction in marks:
            left, right = instruction.args
            for operand in (left, right) if opcode == Op.FMul else (right,):
                if source := flow.graph.only_source(operand):
                    marks[instruction] |= self._numbers.bit_of(source)
        self._bits = flow.graph.marks_behind(marks)

    def behind(self, value: int) -> set[Source]:
        """Return the inputs that scale something from which this value is computed."""
        return set(self._numbers.items_in(self._bits[self._ctx.definition(value)]))
