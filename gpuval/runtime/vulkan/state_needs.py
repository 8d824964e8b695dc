"""Lists the features, and checks the limits, that the fixed-function state of a draw or a sampler asks of a device."""

import math
from collections.abc import Iterator

from gpuval.runtime.job import Draw, Sampler
from gpuval.runtime.vulkan.fixed_state import fixed_state_of
from gpuval.runtime.vulkan.physical import Physical


def list_draw_features(draw: Draw, is_subset: bool) -> Iterator[tuple[str, str]]:
    """Yield each feature that a draw's state needs, with the reason. A portability subset lacks some of Vulkan 1.0."""
    state, indices = draw.rasteriser, draw.indices
    restarts_a_list = indices and indices.restart and draw.topology.endswith("list")
    needs: list[tuple[object, str, str]] = [
        (indices and indices.type == "UINT8", "indexTypeUint8", "a draw with 8-bit indices"),
        (restarts_a_list, "primitiveTopologyListRestart", "primitive restart in a list"),
        (draw.indirect and draw.first_instance, "drawIndirectFirstInstance", "an indirect draw's first instance"),
        (state.depth_clamp, "depthClamp", "a draw that clamps depth"),
        (state.depth_bias and state.depth_bias.clamp, "depthBiasClamp", "a depth bias with a clamp"),
        (state.depth_from_minus_one, "depthClipControl", "a clip space with depths from -1"),
        (state.last_vertex_provokes, "provokingVertexLast", "a draw whose last vertex provokes"),
        (state.line_width != 1, "wideLines", f"a line width of {state.line_width:g}"),
        (len(set(fixed_state_of(draw).colours)) > 1, "independentBlend", "a draw whose targets blend differently"),
        (_has_second_source(draw), "dualSrcBlend", "a blend with a second source"),
    ]
    if is_subset:
        colours = [target.blend.color for target in draw.targets if target.blend]
        constant_alpha = any("CONSTANT_ALPHA" in each.source + each.destination for each in colours)
        two_references = len({face.reference for face in draw.stencil_faces or ()}) > 1 and state.cull == "NONE"
        needs += [
            (draw.topology == "triangle_fan", "triangleFans", "a triangle fan"),
            (constant_alpha, "constantAlphaColorBlendFactors", "a blend of colour by the constant alpha"),
            (two_references, "separateStencilMaskRef", "a stencil test with a reference for each face"),
        ]
    yield from ((feature, reason) for is_needed, feature, reason in needs if is_needed)


def check_draw_limits(draw: Draw, physical: Physical) -> None:
    """Refuse a viewport, a line width or a blend that is beyond the device's limits."""
    if view := draw.rasteriser.viewport:
        for axis, (start, length) in enumerate(((view.x, view.width), (view.y, view.height))):
            physical.within("maxViewportDimensions", math.ceil(abs(length)), "the viewport's size", axis)
            physical.check_float("viewportBoundsRange", start, "the viewport's edge")
            physical.check_float("viewportBoundsRange", start + length, "the viewport's edge")
    if draw.rasteriser.line_width != 1 and draw.topology.startswith("line"):
        physical.check_float("lineWidthRange", draw.rasteriser.line_width, "the line width")
    if _has_second_source(draw):
        outputs = max(target.location for target in draw.targets) + 1
        physical.within("maxFragmentDualSrcAttachments", outputs, "colour outputs of a blend with a second source")


def list_sampler_features(sampler: Sampler, is_subset: bool) -> Iterator[str]:
    """Yield each feature that a sampler's anisotropy and bias need."""
    if sampler.anisotropy:
        yield "samplerAnisotropy"
    if sampler.lod_bias and is_subset:
        yield "samplerMipLodBias"


def check_sampler_limits(name: str, sampler: Sampler, physical: Physical) -> None:
    """Refuse an anisotropy or a bias that is beyond the device's limits."""
    if sampler.anisotropy:
        physical.check_float("maxSamplerAnisotropy", sampler.anisotropy, f"sampler {name!r}")
    if sampler.lod_bias:
        physical.check_float("maxSamplerLodBias", abs(sampler.lod_bias), f"sampler {name!r}")


def _has_second_source(draw: Draw) -> bool:
    return any(target.blend and target.blend.has_second_source for target in draw.targets)
