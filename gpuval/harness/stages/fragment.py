"""Runs a fragment shader, behind the generated vertex stage or the user's.

The shader's inputs are a grid of *cells*, each with a value for every varying. In the plain draw a cell is one pixel.
With a Variation's *zoom* it is a triangle of several pixels, across which the values may have *slopes*. The generated
vertex stage (`primitives`) reads a *record* for each vertex from a buffer, which `geometry` fills from the cells.
"""

from collections.abc import Iterator, Sequence
from copy import copy
from math import prod

from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask
from gpuval.harness.module_names import VERTEX
from gpuval.harness.options import PLAIN, DispatchOptions, Variation
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.harness.resources.pins import Pins
from gpuval.harness.stages.attributes import VertexAttributes
from gpuval.harness.stages.base import SAMPLINGS, StageAdapter, StageSteps, reads_textures, uses_builtin
from gpuval.harness.stages.extent import FRAMEBUFFER, LAYERS_DRAWN, VIEWS
from gpuval.harness.stages.geometry import TILE, Geometry, VertexRecords
from gpuval.harness.stages.primitives import POSITION_WORDS, add_varyings, vertex_module
from gpuval.harness.stages.targets import DEPTH_TARGET, STENCIL_TARGET, add_targets
from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.launch import SAMPLES, Header, Inputs
from gpuval.instrument.numbering import shades_by_sample
from gpuval.runtime.job import Binding, Buffer, Descriptor, Draw, Read, Shader
from gpuval.spirv.analysis.flow import ENDS_INVOCATION, Flow
from gpuval.spirv.enums import BuiltIn, Decoration, ExecutionMode, Glsl
from gpuval.spirv.ir.grammar import OP_CLASSES

_RECORDS = "gpuval.vertices"
USUAL_VERTICES = 3
_INTERPOLATING_AT_SAMPLES = {("GLSL.std.450", Glsl.InterpolateAtCentroid), ("GLSL.std.450", Glsl.InterpolateAtSample)}
_DEPTH_MODES = (
    *(ExecutionMode.EarlyFragmentTests, ExecutionMode.EarlyAndLateFragmentTestsAMD, ExecutionMode.PostDepthCoverage),
    *(ExecutionMode.DepthLess, ExecutionMode.DepthGreater, ExecutionMode.DepthUnchanged),
)


class FragmentStage(StageAdapter):
    """The adapter for a fragment shader, which runs as a draw.

    `size` is that of the grid of inputs, which has a cell for each pixel, or with a zoom for each triangle.
    """

    def __init__(self, flow: Flow, pins: Pins, options: DispatchOptions, vertex: Flow | None = None) -> None:
        super().__init__(flow, pins, options)
        variation, self._vertex = self.variation, vertex
        if vertex:
            self.flows.append(vertex)
        width, height = (cells * (variation.zoom or 1) for cells in self.size)
        self.framebuffer = width, height
        samples = SAMPLES if variation.multisampled else 1
        self.grid = width, height, samples * (variation.views or 1)
        self.header = Header(row_stride=width, sample_stride=width * height, view_stride=width * height * samples)
        self._points = BuiltIn.PointCoord in flow.interface.builtins
        self._has_derivatives = any(OP_CLASSES[opcode] == "Derivative" for opcode in flow.opcodes)

    @property
    def image_extent(self) -> tuple[int, int]:
        """The usual size, or that of a zoomed framebuffer, so that an image covers every pixel."""
        return self.framebuffer if self.variation.zoom > 1 else FRAMEBUFFER

    def connect(self, resources: Bindings, spare: Iterator[int]) -> None:
        """Add the render targets and the inputs, and prepare all of the draw that is the same in every Job."""
        flow, variation, binding = self.flow, self.variation, next(spare)
        targets, depth = add_targets(resources, flow, self.framebuffer, variation)
        draw = Draw(
            vertex=Shader(VERTEX),
            fragment=Shader(""),  # `steps` fills this in, and the bindings
            bindings=(),
            targets=tuple(targets),
            size=self.framebuffer,
            vertices=0,
            depth=depth,
            push=resources.push,
            layers=variation.layer_count,
            multiview=variation.views > 0,
            depth_test="less" if variation.depth_test else "always",
            stencil=variation.stencil,
        )
        if self._vertex and self.pins.vertex:
            self._module = self.pins.vertex
            self._connect_users_vertex_stage(resources, draw, self._vertex)
        else:
            self._connect_generated_vertex_stage(resources, draw, binding)

    def _connect_users_vertex_stage(self, resources: Bindings, draw: Draw, vertex: Flow) -> None:
        """Add the attributes of the user's vertex shader as inputs, and complete the draw with them."""
        vertices = self.pins.vertices or USUAL_VERTICES
        self._attributes = VertexAttributes(resources, vertex, vertices, steered=False)
        shader = Shader(VERTEX, vertex.interface.entry.name)
        self._draw = replace(draw, vertex=shader, vertices=vertices, attributes=self._attributes.attributes)

    def _connect_generated_vertex_stage(self, resources: Bindings, draw: Draw, binding: int) -> None:
        """Add the varyings as inputs, and complete the draw with a vertex stage that reads them at `binding`."""
        flow, variation = self.flow, self.variation
        varyings = add_varyings(resources, flow, self.size)
        bytes_in_a_cell = sum(block.size for block in varyings) // prod(self.size)
        record_words = POSITION_WORDS + bytes_in_a_cell // 4
        self._module = vertex_module(flow.layout, flow.interface, record_words, binding, variation.layers)
        geometry = Geometry(self.size, variation, self._points, self._has_derivatives)
        self._records = VertexRecords(geometry, varyings, self.pins.values.keys())
        self._records_binding, self._record_bytes = binding, 4 * record_words
        self._draw = replace(draw, topology="point_list" if self._points else "triangle_list")

    def steps(self, shader: Shader, module: bytes, bindings: tuple[Binding, ...], inputs: Inputs) -> StageSteps:
        """Return the draw, with the vertex data that these inputs make. Many records take several draws."""
        draw = replace(self._draw, fragment=shader, bindings=bindings)
        modules = {shader.module: module, VERTEX: self._module}
        if self._vertex:
            return StageSteps([draw], modules, self._attributes.buffers(inputs))
        draws, buffers = [], {}
        for number, records in enumerate(self._records.pack(inputs)):
            name = f"{_RECORDS}.{number}" if number else _RECORDS
            own = Binding(0, self._records_binding, "storage_buffer", (Descriptor(name),))
            draws.append(replace(draw, bindings=(*bindings, own), vertices=len(records) // self._record_bytes))
            buffers[name] = Buffer(records)
        return StageSteps(draws, modules, buffers)

    def drawing_only(self, rows: Array, columns: Array) -> "FragmentStage | None":
        flow = self.flow
        counts_primitives = self.variation.layers or BuiltIn.PrimitiveId in flow.interface.builtins
        if self._vertex or counts_primitives or flow.writes_resources or flow.shares_values:
            return None
        stage = copy(self)
        stage._records = self._records.covering(rows, columns)
        return stage

    def drawn_with(self, vertex: bytes) -> "FragmentStage":
        """Return the same draw with another version of the user's vertex shader."""
        stage = copy(self)
        stage._module = vertex
        return stage

    def read(self, output: ResourceBlock) -> Read:
        """Return the step that reads an output back. The stencil is read from the depth image."""
        if self.variation.stencil and output.name == STENCIL_TARGET:
            return Read(DEPTH_TARGET, output.name, stencil=True)
        return super().read(output)

    def smaller(self, out_of_bounds: Mask) -> list[DispatchOptions]:
        """Return a small framebuffer, and then a single pixel."""
        return [replace(self.options, small=True), replace(self.options, lone=True)]

    def elements_of(self, lanes: Mask, output: ResourceBlock) -> Mask | None:
        """Return which pixels of a target these invocations write, if each pixel is one independent invocation."""
        if output.role != "target" or self._has_derivatives or self._vertex or self.variation != PLAIN:
            return None
        return lanes.reshape(self.size[::-1])

    def choices(self) -> dict[str, str]:
        choices = super().choices()
        if self.variation.zoom:
            choices["draw"] = f"each cell of the inputs is a triangle of {TILE}x{TILE} pixels"
        return choices

    def variations(self, flows: Sequence[Flow]) -> list[Variation]:
        """Return a draw for each state that the shaders can tell, one with all those states, and draws with slopes."""
        if self._vertex:
            flows = [*flows, self._vertex]
        base = Variation(zoom=self._zoom_for_triangles())
        states = list(_states_told_apart(flows, generated=base.zoom > 0))
        all_states = _combined(states)
        found = [replace(base, **state) for state in (*states, all_states) if state]
        if not base.zoom:  # gpuval does not place the triangles, so it cannot give them slopes
            return list(dict.fromkeys(found + super().variations(flows)))
        is_textured = any(map(reads_textures, flows))
        feels_slopes = is_textured or any(takes_derivative(i) for flow in flows for i in flow.code)
        # The same numbers pick the slopes. One draw is enough for a shader that takes no derivative.
        for number in SAMPLINGS if feels_slopes else SAMPLINGS[:1]:
            found.append(replace(base, slopes=number, sampling=number if is_textured else 0))
        if all_states:
            found.append(replace(base, slopes=1, sampling=1 if is_textured else 0, **all_states))
        return list(dict.fromkeys(found))

    def _zoom_for_triangles(self) -> int:
        """Return 0 if gpuval does not place the triangles, 1 if the framebuffer must keep its size, and else TILE."""
        if self._vertex or self._points:
            return 0
        pins = self.pins
        has_pictures = any(value.ndim > 2 for value in pins.values.values())  # by row, column and channel
        return 1 if pins.size or pins.sizes or has_pictures or self.options.lone else TILE


def _states_told_apart(flows: Sequence[Flow], generated: bool) -> Iterator[dict[str, int]]:
    """Yield the fields of a Variation for each state that some version of the shader can tell from the plain one.

    `generated` says that gpuval's own vertex stage draws triangles, and so can choose their layers.
    """
    if any(map(_tells_samples_apart, flows)):
        yield {"multisampled": True}
    if uses_builtin(flows, BuiltIn.ViewIndex):
        yield from ({"views": views} for views in VIEWS)
    if generated and uses_builtin(flows, BuiltIn.Layer):
        yield {"layers": LAYERS_DRAWN}
    if uses_builtin(flows, BuiltIn.FragStencilRefEXT):
        yield {"depth_test": True, "stencil": True}
    elif any(map(_needs_depth_test, flows)):
        yield {"depth_test": True}


def _combined(states: Sequence[dict[str, int]]) -> dict[str, int]:
    """Return the fields of all these states that can go together. Of two values for one field, the first counts."""
    combined = {field: value for state in reversed(states) for field, value in state.items()}
    if combined.get("views"):  # a view is a layer already
        combined.pop("layers", None)
    if combined.get("multisampled"):  # a multisampled stencil cannot be read
        combined.pop("stencil", None)
    return combined


def _tells_samples_apart(flow: Flow) -> bool:
    """Tell whether a shader can act otherwise on a multisampled target."""
    ctx, interface = flow.ctx, flow.interface
    if interface.entry.stage != "fragment":
        return False
    return (
        shades_by_sample(flow)
        or BuiltIn.SampleMask in interface.builtins
        or any(ctx.decoration(each.variable, Decoration.Centroid) is not None for each in interface.inputs)
        or any(ctx.extended(instruction) in _INTERPOLATING_AT_SAMPLES for instruction in flow.code)
    )


def _needs_depth_test(flow: Flow) -> bool:
    """Tell whether the shader has a mode about depth, or discards in a pass with no colour, which only depth shows."""
    if not flow.interface.outputs and not flow.opcodes.isdisjoint(ENDS_INVOCATION):
        return True
    modes = (instruction.args for instruction in flow.ctx.module.modes)
    return any(function == flow.interface.entry.function and mode in _DEPTH_MODES for function, mode, *_ in modes)
