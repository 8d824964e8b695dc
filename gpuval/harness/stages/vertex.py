"""Runs a vertex shader by itself, and lists each of its outputs for each vertex."""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
from msgspec import structs
from msgspec.structs import replace

from gpuval.compare.arrays import Mask
from gpuval.harness.options import DispatchOptions, Variation
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.harness.resources.pins import Pins
from gpuval.harness.stages.attributes import VertexAttributes
from gpuval.harness.stages.base import StageAdapter, StageSteps, uses_builtin
from gpuval.harness.stages.capture import Capture, capturing, collector, has_invariant
from gpuval.harness.stages.extent import INSTANCES, VERTICES, VIEWS, WIDE_INSTANCES, WIDE_VERTICES
from gpuval.instrument.launch import Header, Inputs
from gpuval.runtime.job import Binding, Buffer, Descriptor, Draw, Shader
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn
from gpuval.spirv.reflect.vertex_io import vertex_outputs

_RECORDS, _COLLECTOR = "gpuval.outputs", "gpuval.collector"
_BACKGROUND = b"\xc4"  # shows a vertex that never came out
_FAR = 70_001  # an index that 16 bits cannot hold
_BY_VERTEX, _BY_INSTANCE = (BuiltIn.VertexIndex, BuiltIn.BaseVertex), (BuiltIn.InstanceIndex, BuiltIn.BaseInstance)


class VertexStage(StageAdapter):
    """Draws of points. `groups` holds the numbers of vertices and instances."""

    def __init__(self, flow: Flow, pins: Pins, options: DispatchOptions) -> None:
        super().__init__(flow, pins, options)
        instanced, variation = uses_builtin([flow], BuiltIn.InstanceIndex), self.variation
        usual = (WIDE_VERTICES, WIDE_INSTANCES) if options.wide else (VERTICES, INSTANCES)
        vertices, instances, _ = options.groups or (usual[0], usual[1] if instanced else 1, 1)
        self.groups = (1, 1, 1) if options.lone else (pins.vertices or vertices, pins.instances or instances, 1)
        self.groups = self.groups if options.lone else pins.groups or self.groups
        self.grid = vertices, instances, _ = (*self.groups[:2], variation.views or 1)
        self.header = Header(0, variation.first_vertex, variation.first_instance, vertices, 0, vertices * instances)

    def connect(self, resources: Bindings, spare: Iterator[int]) -> None:
        flow, variation = self.flow, self.variation
        self._push = resources.push
        self._attributes = VertexAttributes(resources, flow, self.grid[0], variation.first_vertex)
        outputs = vertex_outputs(flow.layout, flow.interface.entry)
        scalars = tuple((place, scalar.words) for output in outputs for place, scalar in output.scalars.items())
        spec = tuple(sorted(flow.layout.spec.items()))
        bindings, variant = (next(spare), next(spare)), not has_invariant(flow.ctx)
        self._capture = Capture(flow.interface.entry.name, spec, scalars, *bindings, variation.views > 0, variant)
        # A place is the vertex, then the instance and the view where there are several.
        axes = 3 if variation.views else 1 + (self.grid[1] > 1)
        record, fields, offset = 4 * self._capture.record_words, [], 0
        shape, strides = self.grid[:axes][::-1], tuple(record * prod(self.grid[:at]) for at in range(axes))[::-1]
        for output in outputs:
            fields += [
                structs.replace(
                    f, offset=offset + f.offset, shape=shape + f.shape, strides=strides + f.strides, grid=axes
                )
                for f in flow.layout.fields(output.type, output.name)
            ]
            offset += 4 * sum(scalar.words for scalar in output.scalars.values())
        size = record * prod(self.grid)
        block = ResourceBlock(_RECORDS, "target", ("output", 0, 0), tuple(fields), size, True, default=_BACKGROUND)
        resources.remember(block, Buffer(b""))

    def steps(self, shader: Shader, module: bytes, bindings: tuple[Binding, ...], inputs: Inputs) -> StageSteps:
        capture, variation = self._capture, self.variation
        pages = {f"gpuval.page{n}": Buffer(self.header._replace(turn=n).packed()) for n in range(capture.pages)}
        records = Binding(0, capture.records_binding, "storage_buffer", (Descriptor(_RECORDS),))
        draws = [
            Draw(
                vertex=shader,
                fragment=Shader(_COLLECTOR),
                bindings=(
                    *bindings,
                    records,
                    Binding(0, capture.header_binding, "uniform_buffer", (Descriptor(page),)),
                ),
                targets=(),
                size=(1, 1),
                vertices=self.grid[0],
                topology="point_list",
                attributes=self._attributes.attributes,
                push=self._push,
                layers=self.grid[2],
                multiview=capture.multiview,
                first_vertex=variation.first_vertex,
                instances=self.grid[1],
                first_instance=variation.first_instance,
            )
            for page in pages
        ]
        modules = {
            shader.module: capturing(module, capture),
            _COLLECTOR: collector(capture.vectors, capture.records_binding),
        }
        return StageSteps(draws, modules, {**self._attributes.buffers(inputs), **pages})

    def smaller(self, out_of_bounds: Mask) -> list[DispatchOptions]:
        wrong = np.resize(out_of_bounds, self.grid[1::-1])
        vertices = max(int(np.argmax(np.append(wrong[0], True))), 1)
        instances = max(int(np.argmax(np.append(wrong[:, :vertices].any(axis=1), True))), 1)
        return [replace(self.options, groups=(vertices, instances, 1))]

    def elements_of(self, lanes: Mask, output: ResourceBlock) -> Mask | None:
        first = output.fields[0]
        return lanes.reshape(first.shape[: first.grid]) if output.name == _RECORDS else None

    def choices(self) -> dict[str, str]:
        firsts = {"first vertex": self.variation.first_vertex, "first instance": self.variation.first_instance}
        return super().choices() | {name: str(number) for name, number in firsts.items() if number}

    def variations(self, flows: Sequence[Flow]) -> list[Variation]:
        found = [Variation(views=views) for views in VIEWS] * uses_builtin(flows, BuiltIn.ViewIndex)
        by_vertex = uses_builtin(flows, *_BY_VERTEX) and not self.pins.vertices
        by_instance = uses_builtin(flows, *_BY_INSTANCE) and not self.pins.instances
        # Each is odd once, as a shader that uses only an index's low bits may not notice an even one.
        for vertex, instance in ((2, 1), (_FAR, _FAR)) * (by_vertex or by_instance):
            found.append(Variation(first_vertex=vertex * by_vertex, first_instance=instance * by_instance))
        return found + super().variations(flows)
