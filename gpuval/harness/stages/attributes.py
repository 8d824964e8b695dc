"""Feeds the inputs of a user's vertex shader. Each is a block, and each location gets a buffer made from those."""

from collections import defaultdict

import numpy as np
from msgspec.structs import replace

from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.instrument.launch import Inputs
from gpuval.runtime.job import Attribute, Buffer, Resource
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.reflect.vertex_io import StageScalar, scalars_at


class VertexAttributes:
    """The attributes of one draw, in formats that convert nothing."""

    def __init__(self, resources: Bindings, flow: Flow, vertices: int, first: int = 0, steered: bool = True) -> None:
        """Unless `steered`, the blocks get places that no input of the shader under test has."""
        self._vertices, self._first = vertices, first
        # By location: each scalar there, with its block and its byte in one vertex of that. An idle input has no block.
        self._scalars: dict[int, list[tuple[StageScalar, str, int]]] = defaultdict(list)
        interface = flow.interface
        for variable in (*interface.inputs, *interface.idle_inputs):
            name, offset = resources.unique(variable.name) if variable in interface.inputs else "", 0
            for scalar in scalars_at(flow.layout, variable.type, variable.location, variable.component):
                if scalar.is_tail:  # it belongs to the attribute at the location before
                    scalar = scalar._replace(location=scalar.location - 1, component=scalar.component + 4)
                self._scalars[scalar.location].append((scalar, name, offset))
                offset += 4 * scalar.words
            if name:
                fields = tuple(
                    replace(f, path=f"{name}[]{f.path}", shape=(vertices, *f.shape), strides=(offset, *f.strides))
                    for f in flow.layout.fields(variable.type, "")
                )
                place = flow.places[variable.variable] if steered else ("attribute", variable.location, 0)
                resources.remember(ResourceBlock(name, "attribute", place, fields, vertices * offset), None)
        self.attributes = tuple(map(self._attribute, self._scalars))

    def _attribute(self, location: int) -> Attribute:
        """Every device takes four channels of 16 or 32 bits."""
        last = max((scalar for scalar, _, _ in self._scalars[location]), key=lambda scalar: scalar.component)
        type_, channels = last.type, last.component // 2 + 1 if last.words == 2 else 4
        numeric = "SFLOAT" if type_.opcode == Op.TypeFloat else "SINT" if type_.signed else "UINT"
        format = "".join(f"{channel}{type_.width}" for channel in "RGBA"[:channels]) + f"_{numeric}"
        return Attribute(location, f"gpuval.location{location}", format, channels * type_.width // 8)

    def buffers(self, inputs: Inputs) -> dict[str, Resource]:
        made: dict[str, Resource] = {}
        for attribute in self.attributes:
            data = np.zeros((self._first + self._vertices, attribute.stride), np.uint8)
            for scalar, name, offset in self._scalars[attribute.location]:
                size, start = scalar.type.width // 8, scalar.component // scalar.words
                if name:
                    block = np.frombuffer(inputs[name], np.uint8).reshape(self._vertices, -1)
                    data[self._first :, start * size : (start + 1) * size] = block[:, offset : offset + size]
            made[attribute.buffer] = Buffer(data.tobytes())
        return made
