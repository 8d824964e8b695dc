"""Turns the fixed-function state of a draw into the structs that a graphics pipeline is created from.

Only the viewport and the scissor are dynamic. Most other commands that set state take floats, which a port cannot pass.
"""

from typing import NamedTuple

from msgspec.structs import astuple, replace

from gpuval.runtime.job import Blend, Draw, Rasteriser, StencilFace, Viewport
from gpuval.runtime.vulkan.marshal import Fields, Next

_MARKING_STENCIL = StencilFace(on_pass="REPLACE", on_depth_fail="INVERT", reference=1)  # what `Draw.stencil` asks for


class FixedState(NamedTuple):
    """All of a draw's state that its pipeline holds, apart from the attachments."""

    topology: str
    restart: bool
    attributes: tuple[tuple[int, str, int, bool], ...]  # location, format, stride, and whether it is per instance
    rasteriser: Rasteriser
    depth: tuple[str, bool] | None  # the test, and whether depth is written
    stencil: tuple[StencilFace, StencilFace] | None
    colours: tuple[tuple[Blend | None, str], ...]  # by location: the blend and the write mask
    blend_constants: tuple[float, ...]


def fixed_state_of(draw: Draw) -> FixedState:
    """Return the state that a draw's pipeline is compiled with."""
    by_location = {target.location: (target.blend, "".join(sorted(target.write_mask))) for target in draw.targets}
    # A location with no target repeats another's state, since states that differ need independentBlend.
    colours = [by_location.get(at, by_location[max(by_location)]) for at in range(max(by_location, default=-1) + 1)]
    return FixedState(
        topology=draw.topology,
        restart=bool(draw.indices and draw.indices.restart),
        attributes=tuple((each.location, each.format, each.stride, each.per_instance) for each in draw.attributes),
        rasteriser=replace(draw.rasteriser, viewport=None, scissor=None),
        depth=(draw.depth_test, draw.depth_write) if draw.depth else None,
        stencil=draw.stencil_faces or ((_MARKING_STENCIL, _MARKING_STENCIL) if draw.stencil else None),
        colours=tuple(colours),
        blend_constants=draw.blend_constants,
    )


def viewport_info(draw: Draw) -> tuple[float, ...]:
    """Return the VkViewport of a draw."""
    return astuple(draw.rasteriser.viewport or Viewport(0, 0, *draw.size))


def scissor_info(draw: Draw) -> Fields:
    """Return the VkRect2D of a draw's scissor. It is cut to the render area, outside which nothing may be drawn."""
    x, y, width, height = draw.rasteriser.scissor or (0, 0, *draw.size)
    left, top = min(x, draw.size[0]), min(y, draw.size[1])
    return {"offset": (left, top), "extent": (min(width, draw.size[0] - left), min(height, draw.size[1] - top))}


def pipeline_info(state: FixedState, samples: int) -> Fields:
    """Return the members of a VkGraphicsPipelineCreateInfo that hold this state."""
    from_minus_one = Next("VkPipelineViewportDepthClipControlCreateInfoEXT", {"negativeOneToOne": True})
    return {
        "pVertexInputState": _vertex_input(state),
        "pInputAssemblyState": {
            "topology": f"PRIMITIVE_TOPOLOGY_{state.topology.upper()}",
            "primitiveRestartEnable": state.restart,
        },
        "pViewportState": {
            "pNext": from_minus_one if state.rasteriser.depth_from_minus_one else 0,
            "viewportCount": 1,
            "scissorCount": 1,
        },
        "pRasterizationState": _rasterisation(state.rasteriser),
        "pMultisampleState": {"rasterizationSamples": samples},
        "pDepthStencilState": _depth_and_stencil(state),
        "pColorBlendState": {
            "attachmentCount": len(state.colours),
            "pAttachments": [_colour(blend, mask) for blend, mask in state.colours],
            "blendConstants": state.blend_constants,
        },
        "pDynamicState": {
            "dynamicStateCount": 2,
            "pDynamicStates": ["DYNAMIC_STATE_VIEWPORT", "DYNAMIC_STATE_SCISSOR"],
        },
    }


def _vertex_input(state: FixedState) -> Fields:
    """Each attribute has a binding of its own."""
    bindings, attributes = [], []
    for number, (location, format, stride, per_instance) in enumerate(state.attributes):
        bindings.append((number, stride, f"VERTEX_INPUT_RATE_{'INSTANCE' if per_instance else 'VERTEX'}"))
        attributes.append((location, number, f"FORMAT_{format}", 0))
    return {
        "vertexBindingDescriptionCount": len(bindings),
        "pVertexBindingDescriptions": bindings,
        "vertexAttributeDescriptionCount": len(attributes),
        "pVertexAttributeDescriptions": attributes,
    }


def _rasterisation(state: Rasteriser) -> Fields:
    info: Fields = {
        "depthClampEnable": state.depth_clamp,
        "cullMode": f"CULL_MODE_{state.cull}{'_BIT' if state.cull in ('FRONT', 'BACK') else ''}",
        "frontFace": "FRONT_FACE_CLOCKWISE" if state.front_is_clockwise else "FRONT_FACE_COUNTER_CLOCKWISE",
        "lineWidth": state.line_width,
    }
    if state.last_vertex_provokes:
        mode = {"provokingVertexMode": "PROVOKING_VERTEX_MODE_LAST_VERTEX_EXT"}
        info["pNext"] = Next("VkPipelineRasterizationProvokingVertexStateCreateInfoEXT", mode)
    if bias := state.depth_bias:
        info["depthBiasEnable"] = True
        info |= {"depthBiasConstantFactor": bias.constant, "depthBiasSlopeFactor": bias.slope}
        info["depthBiasClamp"] = bias.clamp
    return info


def _depth_and_stencil(state: FixedState) -> Fields:
    info: Fields = {}
    if state.depth:
        test, writes = state.depth
        info |= {"depthTestEnable": True, "depthWriteEnable": writes, "depthCompareOp": f"COMPARE_OP_{test.upper()}"}
    if state.stencil:
        info |= {"stencilTestEnable": True, "front": _stencil(state.stencil[0]), "back": _stencil(state.stencil[1])}
    return info


def _stencil(face: StencilFace) -> Fields:
    return {
        "failOp": f"STENCIL_OP_{face.on_fail}",
        "passOp": f"STENCIL_OP_{face.on_pass}",
        "depthFailOp": f"STENCIL_OP_{face.on_depth_fail}",
        "compareOp": f"COMPARE_OP_{face.compare}",
        "compareMask": face.compare_mask,
        "writeMask": face.write_mask,
        "reference": face.reference,
    }


def _colour(blend: Blend | None, mask: str) -> Fields:
    info: Fields = {"colorWriteMask": "|".join(f"COLOR_COMPONENT_{each}_BIT" for each in "RGBA" if each in mask) or 0}
    for part, equation in (("Color", blend.color), ("Alpha", blend.alpha)) if blend else ():
        info["blendEnable"] = True
        info[f"src{part}BlendFactor"] = f"BLEND_FACTOR_{equation.source}"
        info[f"dst{part}BlendFactor"] = f"BLEND_FACTOR_{equation.destination}"
        info[f"{part.lower()}BlendOp"] = f"BLEND_OP_{equation.operation}"
    return info
