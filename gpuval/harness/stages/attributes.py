"""Feeds the inputs of a user's vertex shader.

Each input variable is a ResourceBlock, in which every scalar takes one word, or two if it has 64 bits. A draw needs a
vertex buffer for each location, and several variables may share one, so the buffers are made from the blocks.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.harness.resources.formats import numeric_kind
from gpuval.instrument.launch import Inputs
from gpuval.runtime.job import Attribute, Buffer, Resource
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.reflect.interface import StageVariable
from gpuval.spirv.reflect.vertex_io import StageScalar, scalars_at


class _FedScalar(NamedTuple):
    """One scalar of a vertex input, and where its value comes from."""

    scalar: StageScalar
    block_name: str  # empty for an input that the shader never reads, which gets zeros
    offset: int  # within one vertex of that block


class VertexAttributes:
    """The attributes of one draw, in formats that convert nothing."""

    def __init__(self, resources: Bindings, flow: Flow, vertices: int, first: int = 0, steered: bool = True) -> None:
        """Add a block to the resources for each input. `first` is the draw's first vertex.

        `steered` is false where this shader only feeds the fragment shader under test. The blocks then get places of
        their own, so that steering does not take them for that shader's inputs at the same locations. Such a shader
        runs as it is, and any other reads its 64-bit attributes as words.
        """
        self._wide_as_words = steered
        self._flow, self._vertices, self._first = flow, vertices, first
        self._by_location: dict[int, list[_FedScalar]] = defaultdict(list)
        for variable in flow.interface.inputs:
            name = resources.unique(variable.name)
            stride = self._add_scalars(variable, name)
            fields = tuple(
                replace(
                    field,
                    path=f"{name}[]{field.path}",
                    shape=(vertices, *field.shape),
                    strides=(stride, *field.strides),
                )
                for field in flow.layout.fields(variable.type, "")
            )
            place = flow.places[variable.variable] if steered else ("attribute", variable.location, 0)
            resources.remember(ResourceBlock(name, "attribute", place, fields, vertices * stride), None)
        for variable in flow.interface.idle_inputs:
            self._add_scalars(variable, block_name="")
        self.has_64_bits = any(fed.scalar.words == 2 for row in self._by_location.values() for fed in row)
        self.attributes = tuple(map(self._attribute_at, self._by_location))

    def _add_scalars(self, variable: StageVariable, block_name: str) -> int:
        """Note the location of each of a variable's scalars, and return the bytes that they take for one vertex."""
        offset = 0
        for scalar in scalars_at(self._flow.layout, variable.type, variable.location, variable.component):
            # A dvec3 or dvec4 takes two locations, but is one attribute, at the first.
            if scalar.is_tail and not self._wide_as_words:
                scalar = scalar._replace(location=scalar.location - 1, component=scalar.component + 4)
            self._by_location[scalar.location].append(_FedScalar(scalar, block_name, offset))
            offset += 4 * scalar.words
        return offset

    def _attribute_at(self, location: int) -> Attribute:
        """Return the attribute for a location. It has four channels, as every device takes, unless they are 64-bit."""
        last = max((fed.scalar for fed in self._by_location[location]), key=lambda scalar: scalar.component)
        is_64_bit = last.words == 2
        if is_64_bit and self._wide_as_words:
            return Attribute(location, f"gpuval.location{location}", "R32G32B32A32_UINT", 16)
        channels = last.component // 2 + 1 if is_64_bit else 4  # a component number counts words
        format = "".join(f"{channel}{last.type.width}" for channel in "RGBA"[:channels]) + f"_{numeric_kind(last.type)}"
        return Attribute(location, f"gpuval.location{location}", format, channels * last.type.width // 8)

    def buffers(self, inputs: Inputs) -> dict[str, Resource]:
        """Return the vertex buffers for these inputs, by name."""
        buffers: dict[str, Resource] = {}
        for attribute in self.attributes:
            data = np.zeros((self._first + self._vertices, attribute.stride), np.uint8)
            for scalar, block_name, offset in self._by_location[attribute.location]:
                if block_name:
                    size, channel = scalar.type.width // 8, scalar.component // scalar.words
                    by_vertex = np.frombuffer(inputs[block_name], np.uint8).reshape(self._vertices, -1)
                    data[self._first :, channel * size : (channel + 1) * size] = by_vertex[:, offset : offset + size]
            buffers[attribute.buffer] = Buffer(data.tobytes())
        return buffers
