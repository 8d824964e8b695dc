"""Runs a vertex shader by itself, and lists each of its outputs for each vertex.

`capture` wraps the shader so that it hands its outputs on as varyings, and the *collector*, a fragment shader, stores
them in a buffer. That has one *record* for each vertex. A *page* is as much of a record as one draw can carry.
"""

from collections.abc import Iterator, Sequence
from math import prod

import numpy as np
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
from gpuval.harness.stages.wide_attributes import reading_words
from gpuval.instrument.launch import Header, Inputs
from gpuval.runtime.job import Binding, Buffer, Descriptor, Draw, Shader
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn
from gpuval.spirv.reflect.vertex_io import VertexOutput, vertex_outputs

_RECORDS, _COLLECTOR = "gpuval.outputs", "gpuval.collector"
_BACKGROUND = b"\xc4"  # shows a vertex that never came out
_FAR_INDEX = 70_001  # an index that 16 bits cannot hold
_BY_VERTEX, _BY_INSTANCE = (BuiltIn.VertexIndex, BuiltIn.BaseVertex), (BuiltIn.InstanceIndex, BuiltIn.BaseInstance)


class VertexStage(StageAdapter):
    """The adapter for a vertex shader, which draws points whose outputs a fragment shader of gpuval's collects.

    `groups` holds the numbers of vertices and instances. The outputs may need several draws, one for each page of them.
    """

    def __init__(self, flow: Flow, pins: Pins, options: DispatchOptions) -> None:
        super().__init__(flow, pins, options)
        variation = self.variation
        if not options.lone:
            self.groups = pins.groups or self._choose_counts()
        vertices, instances, _ = self.groups
        self.grid = vertices, instances, variation.views or 1
        self.header = Header(
            first_column=variation.first_vertex,
            first_row=variation.first_instance,
            row_stride=vertices,
            view_stride=vertices * instances,
        )

    def _choose_counts(self) -> tuple[int, int, int]:
        """Return how many vertices and instances to draw."""
        vertices, instances = (WIDE_VERTICES, WIDE_INSTANCES) if self.options.wide else (VERTICES, INSTANCES)
        if self.options.groups:
            vertices, instances, _ = self.options.groups
        elif not uses_builtin([self.flow], BuiltIn.InstanceIndex):
            instances = 1
        return self.pins.vertices or vertices, self.pins.instances or instances, 1

    def connect(self, resources: Bindings, spare: Iterator[int]) -> None:
        """Add the vertex attributes as inputs, and the buffer of records as the output."""
        flow, variation = self.flow, self.variation
        self._push = resources.push
        self._attributes = VertexAttributes(resources, flow, self.grid[0], variation.first_vertex)
        outputs = vertex_outputs(flow.layout, flow.interface.entry)
        if self.pins.position_only:
            outputs = [output for output in outputs if output.builtin in (BuiltIn.Position, BuiltIn.PointSize)]
        scalars = tuple((place, scalar.words) for output in outputs for place, scalar in output.scalars.items())
        spec = tuple(sorted(flow.layout.spec.items()))
        self._capture = Capture(
            entry=flow.interface.entry.name,
            spec=spec,
            scalars=scalars,
            header_binding=next(spare),
            records_binding=next(spare),
            multiview=variation.views > 0,
            original_is_variant=not has_invariant(flow.ctx),
        )
        resources.remember(self._records_block(outputs), Buffer(b""))

    def _records_block(self, outputs: Sequence[VertexOutput]) -> ResourceBlock:
        """Return the block that has a record of all outputs for each vertex: by view and instance, if several."""
        _, instances, _ = self.grid
        if self.variation.views:
            axes = 3  # the fields are indexed by [view][instance][vertex]
        elif instances > 1:
            axes = 2  # by [instance][vertex]
        else:
            axes = 1
        record_bytes = 4 * self._capture.record_words
        shape = self.grid[:axes][::-1]
        strides = tuple(record_bytes * prod(self.grid[:axis]) for axis in reversed(range(axes)))
        fields, offset = [], 0
        for output in outputs:
            for field in self.flow.layout.fields(output.type, output.name):
                in_each_record = replace(field, shape=shape + field.shape, strides=strides + field.strides, grid=axes)
                fields.append(replace(in_each_record, offset=offset + field.offset))
            offset += 4 * sum(scalar.words for scalar in output.scalars.values())
        size = record_bytes * prod(self.grid)
        return ResourceBlock(
            _RECORDS, "target", ("output", 0, 0), tuple(fields), size, output=True, default=_BACKGROUND
        )

    def steps(self, shader: Shader, module: bytes, bindings: tuple[Binding, ...], inputs: Inputs) -> StageSteps:
        """Return a draw of points for each page. The `turn` of its header tells the wrapper which page to hand on."""
        capture, variation = self._capture, self.variation
        vertices, instances, views = self.grid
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
                vertices=vertices,
                topology="point_list",
                attributes=self._attributes.attributes,
                push=self._push,
                layers=views,
                multiview=capture.multiview,
                first_vertex=variation.first_vertex,
                instances=instances,
                first_instance=variation.first_instance,
            )
            for page in pages
        ]
        if self._attributes.has_64_bits:
            module = reading_words(module, capture.entry)
        modules = {
            shader.module: capturing(module, capture),
            _COLLECTOR: collector(capture.vectors, capture.records_binding),
        }
        return StageSteps(draws, modules, {**self._attributes.buffers(inputs), **pages})

    def smaller(self, out_of_bounds: Mask) -> list[DispatchOptions]:
        """Return a draw that ends before the first vertex, and the first instance, that was out of bounds."""
        vertices, instances, _ = self.grid
        by_instance = np.resize(out_of_bounds, (instances, vertices))
        vertices = _count_before_first(by_instance[0])
        instances = _count_before_first(np.asarray(by_instance[:, :vertices].any(axis=1)))
        return [replace(self.options, groups=(vertices, instances, 1))]

    def elements_of(self, lanes: Mask, output: ResourceBlock) -> Mask | None:
        """Return which records these invocations write. Of any other output they may write anything."""
        if output.name != _RECORDS:
            return None
        field = output.fields[0]  # all have the same leading axes, of which there are `grid`
        return lanes.reshape(field.shape[: field.grid])

    def choices(self) -> dict[str, str]:
        firsts = {"first vertex": self.variation.first_vertex, "first instance": self.variation.first_instance}
        return super().choices() | {name: str(number) for name, number in firsts.items() if number}

    def variations(self, flows: Sequence[Flow]) -> list[Variation]:
        """Return draws with several views, and with other first indices, for a shader that reads those."""
        found = []
        if uses_builtin(flows, BuiltIn.ViewIndex):
            found += [Variation(views=views) for views in VIEWS]
        by_vertex = uses_builtin(flows, *_BY_VERTEX) and not self.pins.vertices
        by_instance = uses_builtin(flows, *_BY_INSTANCE) and not self.pins.instances
        if by_vertex or by_instance:
            # Each is odd once, as a shader that uses only an index's low bits may not notice an even one.
            for vertex, instance in ((2, 1), (_FAR_INDEX, _FAR_INDEX)):
                first_vertex = vertex if by_vertex else 0
                first_instance = instance if by_instance else 0
                found.append(Variation(first_vertex=first_vertex, first_instance=first_instance))
        return found + super().variations(flows)


def _count_before_first(flags: Mask) -> int:
    """Return how many flags come before the first that is set, but at least 1."""
    count = int(np.argmax(flags)) if flags.any() else len(flags)
    return max(count, 1)
