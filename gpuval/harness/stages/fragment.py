"""Runs a fragment shader, behind the generated vertex stage or the user's."""

from collections.abc import Iterator, Sequence
from math import prod

from msgspec import structs
from msgspec.structs import replace

from gpuval.compare.arrays import Mask
from gpuval.harness.options import PLAIN, DispatchOptions, Variation
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.harness.resources.pins import Pins
from gpuval.harness.stages.attributes import VertexAttributes
from gpuval.harness.stages.base import SAMPLINGS, StageAdapter, StageSteps, reads_textures, uses_builtin
from gpuval.harness.stages.extent import FRAMEBUFFER, LAYERS_DRAWN, VIEWS
from gpuval.harness.stages.geometry import TILE, Geometry, vertex_records
from gpuval.harness.stages.primitives import POSITION_WORDS, add_varyings, vertex_module
from gpuval.harness.stages.targets import DEPTH_TARGET, STENCIL_TARGET, add_targets
from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.launch import SAMPLES, Header, Inputs
from gpuval.instrument.numbering import shades_by_sample
from gpuval.runtime.job import Binding, Buffer, Descriptor, Draw, Read, Resource, Shader
from gpuval.spirv.analysis.flow import ENDS_INVOCATION, Flow
from gpuval.spirv.enums import BuiltIn, Decoration, ExecutionMode, Glsl
from gpuval.spirv.ir.grammar import OP_CLASSES

VERTEX = "vertex"  # the Job's name for the vertex module
_RECORDS = "gpuval.vertices"
USUAL_VERTICES = 3
_INTERPOLATING = {("GLSL.std.450", Glsl.InterpolateAtCentroid), ("GLSL.std.450", Glsl.InterpolateAtSample)}
_DEPTH_MODES = (
    *(ExecutionMode.EarlyFragmentTests, ExecutionMode.EarlyAndLateFragmentTestsAMD, ExecutionMode.PostDepthCoverage),
    *(ExecutionMode.DepthLess, ExecutionMode.DepthGreater, ExecutionMode.DepthUnchanged),
)


class FragmentStage(StageAdapter):
    """One draw. `size` is that of the grid of inputs, which has a cell for each pixel or for each triangle."""

    def __init__(self, flow: Flow, pins: Pins, options: DispatchOptions, vertex: Flow | None = None) -> None:
        super().__init__(flow, pins, options)
        variation, self._vertex = self.variation, vertex
        self.flows += [vertex] if vertex else []
        width, height = self.framebuffer = self.size[0] * (variation.zoom or 1), self.size[1] * (variation.zoom or 1)
        samples = SAMPLES if variation.multisampled else 1
        self.grid = width, height, samples * (variation.views or 1)
        self.header = Header(0, 0, 0, width, width * height, width * height * samples)
        self._points = BuiltIn.PointCoord in flow.interface.builtins
        self._leaning = any(OP_CLASSES[opcode] == "Derivative" for opcode in flow.opcodes)

    @property
    def image_extent(self) -> tuple[int, int]:
        return self.framebuffer if self.variation.zoom > 1 else FRAMEBUFFER

    def connect(self, resources: Bindings, spare: Iterator[int]) -> None:
        flow, variation, binding = self.flow, self.variation, next(spare)
        targets, depth = add_targets(resources, flow, self.framebuffer, variation)
        draw = Draw(
            *(Shader(VERTEX), Shader(""), (), tuple(targets), self.framebuffer, 0),
            depth=depth,
            push=resources.push,
            layers=variation.views or variation.layers or 1,
            multiview=variation.views > 0,
            depth_test="less" if variation.depth_test else "always",
            stencil=variation.stencil,
        )
        if self._vertex and self.pins.vertex:
            self._module, vertices = self.pins.vertex, self.pins.vertices or USUAL_VERTICES
            self._attributes = VertexAttributes(resources, self._vertex, vertices, steered=False)
            shader = Shader(VERTEX, self._vertex.interface.entry.name)
            self._draw = structs.replace(draw, vertex=shader, vertices=vertices, attributes=self._attributes.attributes)
            return
        self._varyings = add_varyings(resources, flow, self.size)
        words = POSITION_WORDS + sum(memory.size // prod(self.size) // 4 for memory in self._varyings)
        self._module = vertex_module(flow.layout, flow.interface, words, binding, variation.layers)
        self._geometry = Geometry(self.size, variation, self._points, self._leaning)
        self._draw = structs.replace(
            draw,
            bindings=(Binding(0, binding, "storage_buffer", (Descriptor(_RECORDS),)),),
            vertices=self._geometry.vertices,
            topology="point_list" if self._points else "triangle_list",
        )

    def steps(self, shader: Shader, module: bytes, bindings: tuple[Binding, ...], inputs: Inputs) -> StageSteps:
        draw = structs.replace(self._draw, fragment=shader, bindings=(*bindings, *self._draw.bindings))
        own: dict[str, Resource]
        if self._vertex:
            own = self._attributes.buffers(inputs)
        else:
            own = {_RECORDS: Buffer(vertex_records(self._geometry, self._varyings, inputs, self.pins.values.keys()))}
        return StageSteps([draw], {shader.module: module, VERTEX: self._module}, own)

    def read(self, output: ResourceBlock) -> Read:
        is_stencil = self.variation.stencil and output.name == STENCIL_TARGET
        return Read(DEPTH_TARGET, output.name, stencil=True) if is_stencil else super().read(output)

    def smaller(self, out_of_bounds: Mask) -> list[DispatchOptions]:
        return [replace(self.options, small=True), replace(self.options, lone=True)]

    def elements_of(self, lanes: Mask, output: ResourceBlock) -> Mask | None:
        if output.role != "target" or self._leaning or self._vertex or self.variation != PLAIN:
            return None
        return lanes.reshape(self.size[::-1])

    def choices(self) -> dict[str, str]:
        cells = f"each cell of the inputs is a triangle of {TILE}x{TILE} pixels"
        return super().choices() | ({"draw": cells} if self.variation.zoom else {})

    def variations(self, flows: Sequence[Flow]) -> list[Variation]:
        flows, pins = [*flows, *self.flows[1:]], self.pins
        fixed = pins.size or pins.sizes or self.options.lone or any(value.ndim > 2 for value in pins.values.values())
        base = Variation(zoom=0 if self._vertex or self._points else 1 if fixed else TILE)
        states = list(_states(flows, generated=base.zoom > 0))
        together = {key: value for state in reversed(states) for key, value in state.items()}
        if together.get("views"):  # a view is a layer already
            together.pop("layers", None)
        if together.get("multisampled"):  # a multisampled stencil cannot be read
            together.pop("stencil", None)
        found = [structs.replace(base, **state) for state in (*states, together) if state]
        if not base.zoom:
            return list(dict.fromkeys(found + super().variations(flows)))
        textured = any(map(reads_textures, flows))
        steep = textured or any(takes_derivative(i) for flow in flows for i in flow.code)
        found += [structs.replace(base, slopes=n, sampling=n * textured) for n in SAMPLINGS[: 3 if steep else 1]]
        found += [structs.replace(base, slopes=1, sampling=int(textured), **together)] * bool(together)
        return list(dict.fromkeys(found))


def _states(flows: Sequence[Flow], generated: bool) -> Iterator[dict[str, int]]:
    """The fields of a Variation for each state that some version of the shader can tell from the plain one."""
    if any(map(_tells_samples_apart, flows)):
        yield {"multisampled": True}
    if uses_builtin(flows, BuiltIn.ViewIndex):
        yield from ({"views": views} for views in VIEWS)
    if generated and uses_builtin(flows, BuiltIn.Layer):
        yield {"layers": LAYERS_DRAWN}
    if uses_builtin(flows, BuiltIn.FragStencilRefEXT):
        yield {"depth_test": True, "stencil": True}
    elif any(map(_meets_depth_test, flows)):
        yield {"depth_test": True}


def _tells_samples_apart(flow: Flow) -> bool:
    ctx, interface = flow.ctx, flow.interface
    centroid = any(ctx.decoration(each.variable, Decoration.Centroid) is not None for each in interface.inputs)
    asks = BuiltIn.SampleMask in interface.builtins or any(ctx.extended(i) in _INTERPOLATING for i in flow.code)
    return interface.entry.stage == "fragment" and (centroid or asks or shades_by_sample(flow))


def _meets_depth_test(flow: Flow) -> bool:
    """In a pass with no colour, only depth shows a discard."""
    entry = flow.interface.entry
    only_discards = not flow.interface.outputs and not flow.opcodes.isdisjoint(ENDS_INVOCATION)
    return only_discards or any(
        i.args[0] == entry.function and i.args[1] in _DEPTH_MODES for i in flow.ctx.module.modes
    )
