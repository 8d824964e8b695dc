"""Makes the Draw of an exported step. State that a Draw cannot hold raises an UnsupportedError."""

from typing import Any

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.frames.capture.export import Export, ExportedStep, Record
from gpuval.frames.capture.pipelines import PipelineFacts
from gpuval.frames.capture.resources import StepResources
from gpuval.frames.capture.shaders import ShaderUse
from gpuval.frames.capture.vertices import with_vertices
from gpuval.runtime.job import (
    Blend,
    DepthBias,
    Draw,
    Equation,
    Image,
    Rasteriser,
    Shader,
    StencilFace,
    Target,
    Viewport,
)
from gpuval.spirv.enums import BuiltIn


def _pair_names(text: str) -> dict[str, Any]:
    """Return Vulkan's name for each of RenderDoc's, from pairs such as "Never=NEVER"."""
    return dict(pair.split("=") for pair in text.split())


_TOPOLOGIES = _pair_names(
    "PointList=point_list LineList=line_list LineStrip=line_strip"
    " TriangleList=triangle_list TriangleStrip=triangle_strip TriangleFan=triangle_fan"
)
_CULL_MODES = _pair_names("NoCull=NONE Front=FRONT Back=BACK FrontAndBack=FRONT_AND_BACK")
_COMPARES = _pair_names(
    "Never=NEVER AlwaysTrue=ALWAYS Less=LESS LessEqual=LESS_OR_EQUAL"
    " Greater=GREATER GreaterEqual=GREATER_OR_EQUAL Equal=EQUAL NotEqual=NOT_EQUAL"
)
_STENCIL_OPERATIONS = _pair_names(
    "Keep=KEEP Zero=ZERO Replace=REPLACE Invert=INVERT IncSat=INCREMENT_AND_CLAMP DecSat=DECREMENT_AND_CLAMP"
    " IncWrap=INCREMENT_AND_WRAP DecWrap=DECREMENT_AND_WRAP"
)
_BLEND_OPERATIONS = _pair_names("Add=ADD Subtract=SUBTRACT ReversedSubtract=REVERSE_SUBTRACT Minimum=MIN Maximum=MAX")
_BLEND_FACTORS = _pair_names(
    "Zero=ZERO One=ONE SrcAlphaSat=SRC_ALPHA_SATURATE SrcCol=SRC_COLOR DstCol=DST_COLOR SrcAlpha=SRC_ALPHA"
    " DstAlpha=DST_ALPHA FactorRGB=CONSTANT_COLOR FactorAlpha=CONSTANT_ALPHA Src1Col=SRC1_COLOR Src1Alpha=SRC1_ALPHA"
)
_BLEND_FACTORS |= {f"Inv{theirs}": f"ONE_MINUS_{ours}" for theirs, ours in _BLEND_FACTORS.items()}


def make_draw(
    export: Export,
    step: ExportedStep,
    pipeline: PipelineFacts,
    shaders: dict[str, Shader],
    uses: dict[str, ShaderUse],
    resources: StepResources,
) -> Draw:
    """Return the Draw without its bindings, and add its attachments and its vertices to `resources`."""
    state, vertex = step.state, uses["vert"]
    topology = state["inputAssembly"]["topology"]
    if topology not in _TOPOLOGIES:
        raise UnsupportedError(f"the topology {topology}")
    if BuiltIn.DrawIndex in vertex.interface.builtins and step.action["drawIndex"]:
        raise UnsupportedError("the DrawIndex of a draw among several")
    if BuiltIn.ViewportIndex in vertex.interface.builtins:
        raise UnsupportedError("several viewports")
    # RenderDoc calls a buffer active only if it has a counter too.
    if vertex.has_transform_feedback and state["transformFeedback"]["buffers"]:
        raise UnsupportedError("transform feedback")
    targets = tuple(_add_targets(step, uses["frag"], resources))
    draw = Draw(shaders["vert"], shaders["frag"], (), targets, (0, 0), 0, _TOPOLOGIES[topology])
    draw = _with_depth(draw, step, resources)
    attachments = [each for each in resources.resources.values() if isinstance(each, Image)]
    _check_samples(state["multisample"])
    draw = _with_extent(draw, state, attachments)
    constants = state["colorBlend"]["blendFactor"] if "CONSTANT" in repr(targets) else draw.blend_constants
    draw = replace(draw, rasteriser=_make_rasteriser(draw, state, pipeline), blend_constants=tuple(constants))
    return with_vertices(draw, export, step, vertex, resources)


def _add_targets(step: ExportedStep, fragment: ShaderUse, resources: StepResources) -> list[Target]:
    """Add the colour attachments that the draw may write."""
    blends, targets = step.state["colorBlend"]["blends"], []
    for location, index in enumerate(step.state["currentPass"]["renderpass"]["colorAttachments"]):
        if index in step.attachments and location in fragment.outputs and (blend := blends[location])["writeMask"]:
            resources.add_attachment(f"color{location}", step.attachments[index], writes=True)
            mask = "".join(channel for bit, channel in enumerate("RGBA") if blend["writeMask"] >> bit & 1)
            targets.append(Target(location, f"color{location}", blend=_make_blend(blend), write_mask=mask))
    return targets


def _make_blend(blend: Record) -> Blend | None:
    if not blend["enabled"]:
        return None
    color, alpha = (
        Equation(
            _BLEND_FACTORS[each["source"]], _BLEND_FACTORS[each["destination"]], _BLEND_OPERATIONS[each["operation"]]
        )
        for each in (blend["colorBlend"], blend["alphaBlend"])
    )
    return Blend(color, alpha)


def _with_depth(draw: Draw, step: ExportedStep, resources: StepResources) -> Draw:
    """Add the depth and stencil attachment if there is one. A driver may rasterise in another way without it."""
    state = step.state["depthStencil"]
    bound = step.attachments.get(step.state["currentPass"]["renderpass"]["depthstencilAttachment"])
    if not bound:
        return draw
    faces = None
    if state["stencilTestEnable"] and resources.has_stencil(bound):
        faces = _make_stencil_face(state["frontFace"]), _make_stencil_face(state["backFace"])
    writes = state["depthTestEnable"] and state["depthWriteEnable"]
    resources.add_attachment("depth", bound, writes, bool(faces), any(map(_writes_stencil, faces or ())))
    test = _COMPARES[state["depthFunction"] if state["depthTestEnable"] else "AlwaysTrue"].lower()
    return replace(draw, depth="depth", depth_test=test, depth_write=writes, stencil_faces=faces)


def _make_stencil_face(face: Record) -> StencilFace:
    return StencilFace(
        _COMPARES[face["function"]],
        on_pass=_STENCIL_OPERATIONS[face["passOperation"]],
        on_fail=_STENCIL_OPERATIONS[face["failOperation"]],
        on_depth_fail=_STENCIL_OPERATIONS[face["depthFailOperation"]],
        reference=face["reference"] & 0xFF,
        compare_mask=face["compareMask"] & 0xFF,
        write_mask=face["writeMask"] & 0xFF,
    )


def _writes_stencil(face: StencilFace) -> bool:
    return bool(face.write_mask) and {face.on_pass, face.on_fail, face.on_depth_fail} != {"KEEP"}


def _check_samples(multisample: Record) -> None:
    samples = multisample["rasterSamples"]
    if ~multisample["sampleMask"] & ((1 << min(samples, 32)) - 1):
        raise UnsupportedError("a sample mask")
    if samples > 1 and multisample["sampleShadingEnable"] and multisample["minSampleShading"] * samples > 1:
        raise UnsupportedError("sample shading that the pipeline asks for")


def _with_extent(draw: Draw, state: Record, attachments: list[Image]) -> Draw:
    """Give a draw the size and the layers of its framebuffer. Dynamic rendering has none, and takes its images'."""
    framebuffer, views = state["currentPass"]["framebuffer"], state["currentPass"]["renderpass"]["multiviews"]
    if views != list(range(len(views))):
        raise UnsupportedError("a view mask with gaps")
    if state["multisample"]["rasterSamples"] > min((image.samples for image in attachments), default=1):
        raise UnsupportedError("more samples than its attachments have")
    sizes = [image.size[:2] for image in attachments]
    if framebuffer["width"]:
        sizes.append((framebuffer["width"], framebuffer["height"]))
    if not sizes:
        view = state["viewportScissor"]["viewportScissors"][0]["vp"]
        sizes.append((int(view["x"] + view["width"] + 1), int(max(view["y"], view["y"] + view["height"]) + 1)))
    size = min(width for width, _ in sizes), min(height for _, height in sizes)
    return replace(draw, size=size, layers=len(views) or max(1, framebuffer["layers"]), multiview=bool(views))


def _make_rasteriser(draw: Draw, state: Record, pipeline: PipelineFacts) -> Rasteriser:
    raster, views = state["rasterizer"], state["viewportScissor"]
    if raster["depthClipEnable"] == raster["depthClampEnable"]:
        raise UnsupportedError("depth clipping that is set apart from depth clamping")
    is_line = draw.topology.startswith("line")
    if is_line and raster["lineStippleFactor"]:
        raise UnsupportedError("stippled lines")
    if is_line and (pipeline.sets_line_mode or raster["lineRasterMode"] not in ("Default", "Rectangular")):
        raise UnsupportedError(f"{raster['lineRasterMode']} lines")
    bias = DepthBias(raster["depthBias"], raster["slopeScaledDepthBias"], raster["depthBiasClamp"])
    view = views["viewportScissors"][0]["vp"]
    return Rasteriser(
        Viewport(view["x"], view["y"], view["width"], view["height"], view["minDepth"], view["maxDepth"]),
        _intersect(draw.size, views["viewportScissors"][0]["scissor"], state["currentPass"]["renderArea"]),
        cull=_CULL_MODES[raster["cullMode"]],
        front_is_clockwise=not raster["frontCCW"],
        depth_bias=bias if raster["depthBiasEnable"] and (bias.constant or bias.slope) else None,
        depth_clamp=raster["depthClampEnable"],
        depth_from_minus_one=views["depthNegativeOneToOne"],
        last_vertex_provokes=not raster.get("provokingVertexFirst", not pipeline.last_vertex_provokes),
        line_width=raster["lineWidth"] if is_line else 1.0,
    )


def _intersect(size: tuple[int, int], scissor: Record, render_area: Record) -> tuple[int, int, int, int]:
    left, top, (right, bottom) = 0, 0, size
    for box in (scissor, render_area) if render_area["width"] else (scissor,):
        left, top = max(left, box["x"]), max(top, box["y"])
        # RenderDoc gives a size as a signed number, so the largest ones come back negative.
        right = min(right, box["x"] + box["width"] % (1 << 32))
        bottom = min(bottom, box["y"] + box["height"] % (1 << 32))
    return left, top, max(0, right - left), max(0, bottom - top)
