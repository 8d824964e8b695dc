"""Finds the uniforms that plainly give the size of an image, or of one of its texels."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import InputField, ResourceBlock
from gpuval.spirv.analysis.flow import Flow, Source
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

_PAIR = re.compile(r"size|resolution|dim(s|ensions?)?$|extent", re.IGNORECASE)
_SIDE = re.compile(r"(width|height)$", re.IGNORECASE)
_INVERSE = re.compile(r"inv|rcp|recip|(texel|pixel)_?(size|width|height)", re.IGNORECASE)


def image_sizes(
    flow: Flow, memories: Sequence[ResourceBlock], free: Sequence[InputField]
) -> Iterator[tuple[InputField, Array]]:
    """Each with the value that agrees. Its name tells, or else that it scales a coordinate as only a size does."""
    images = {memory.place: memory for memory in memories if memory.role == "image" and memory.fields[0].grid > 1}
    readers: dict[Source, tuple[ResourceBlock, bool]] = {}  # with whether it scales the coordinate
    for i in flow.code:
        if OP_CLASSES[i.opcode] == "Image" and len(i.args) > 1 and i.opcode != Op.SampledImage:
            for image in filter(None, map(images.get, sorted(flow.places_of(i.args[0])))):
                scaling = set(_scaling(flow, i))
                readers = {each: (image, each in scaling) for each in flow.sources(i.args[1:2])} | readers
    for column in (each for each in free if each.memory.role == "uniform" and not each.field.array_axes):
        name, shape = column.field.name.rpartition(".")[2], column.field.shape
        read, scales = readers.get((column.memory.place, column.field.members), (None, False))
        described = next((each for each in images.values() if name.lower().startswith(each.name.lower())), read)
        if not described:
            continue
        size = np.array(described.fields[0].shape[-2:-4:-1], np.float64)
        size = 1 / size if _INVERSE.search(name) and column.field.dtype[1] == "f" else size
        if shape == (2,) and (scales or _PAIR.search(name)):
            yield column, size
        elif shape == (4,) and _PAIR.search(name):
            yield column, np.concatenate([size, 1 / size])
        elif not shape and (side := _SIDE.search(name)):
            yield column, size[int(side[1].lower() == "height")]


def _scaling(flow: Flow, read: Instruction) -> Iterator[Source]:
    """The inputs that by themselves divide a sample's coordinate, or multiply a fetch's."""
    by_texel = read.opcode in (Op.ImageFetch, Op.ImageRead, Op.ImageWrite)
    for i in flow.behind([flow.ctx.definition(read.args[1])], by_control=False):
        for operand in i.args[not by_texel :] if i.opcode == (Op.FMul if by_texel else Op.FDiv) else ():
            if len(sources := flow.sources([operand])) == 1:
                yield sources[0]
