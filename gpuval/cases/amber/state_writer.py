"""Writes the fixed-function state of a draw as AmberScript, and refuses whatever of a Job a script cannot say."""

from collections.abc import Iterator

import numpy as np
from msgspec import NODEFAULT, Struct
from msgspec.structs import fields

from gpuval.base.errors import UnsupportedError
from gpuval.cases.amber.state import BLEND_OPS
from gpuval.runtime.job import Draw

# The optional fields that the writer looks at. Any other must have its default, so a new one is never dropped silently.
_WRITTEN = {
    "Job": "features extensions",
    "Buffer": "addresses",
    "Image": "data view layers mips samples",
    "Sampler": "mag_filter min_filter mip_filter wrap border compare min_lod max_lod normalized",
    "Descriptor": "sampler format offset size base_mip",
    "Binding": "attachment",
    "Shader": "entry spec",
    "Dispatch": "push",
    "Draw": "topology attributes depth push layer layers depth_test depth_write first_vertex instances "
    "first_instance indices rasteriser blend_constants",
    "Attribute": "offset per_instance",
    "Indices": "first",
    "Target": "mip blend",
    "Blend": "color alpha",
    "Equation": "source destination operation",
    "Rasteriser": "viewport scissor depth_bias depth_clamp",
    "Viewport": "min_depth max_depth",
    "DepthBias": "clamp",
}


def require(condition: object, lack: str) -> None:
    """Refuse to write a script unless the condition holds. `lack` names what Amber does not have."""
    if not condition:
        raise UnsupportedError(f"Amber has no {lack}")


def require_written(value: object) -> None:
    """Refuse a Job, or a part of one, that has any state which the writer would leave out."""
    if isinstance(value, Struct):
        kind = type(value).__name__
        for field in fields(value):
            held = getattr(value, field.name)
            is_written = field.required or field.name in _WRITTEN.get(kind, "").split()
            is_default = field.default is not NODEFAULT and held == field.default
            require(is_written or is_default, f"way to set a {kind}'s {field.name}")
            if not is_default:
                require_written(held)
    elif isinstance(value, tuple | dict):
        for each in value.values() if isinstance(value, dict) else value:
            require_written(each)


def write_state(draw: Draw) -> Iterator[str]:
    """Yield the lines of a PIPELINE that set a draw's viewport, depth test and blending."""
    state = draw.rasteriser
    x, y, width, height = state.scissor or (0, 0, *draw.size)
    require(x == y == 0 and width >= draw.size[0] and height >= draw.size[1], "scissor")
    if view := state.viewport:
        place = f"{_real(view.x)} {_real(view.y)} SIZE {_real(view.width)} {_real(view.height)}"
        yield f"VIEWPORT {place} MIN_DEPTH {_real(view.min_depth)} MAX_DEPTH {_real(view.max_depth)}"
    if settings := list(_list_depth_settings(draw)):
        yield from _block("DEPTH", settings)
    if settings := list(_list_blend_settings(draw)):
        yield from _block("BLEND", settings)


def _list_depth_settings(draw: Draw) -> Iterator[str]:
    if draw.depth:
        yield from ("TEST on", f"WRITE {'on' if draw.depth_write else 'off'}", f"COMPARE_OP {draw.depth_test}")
    if draw.rasteriser.depth_clamp:
        yield "CLAMP on"
    if bias := draw.rasteriser.depth_bias:
        yield f"BIAS constant {_real(bias.constant)} clamp {_real(bias.clamp)} slope {_real(bias.slope)}"


def _list_blend_settings(draw: Draw) -> Iterator[str]:
    blends = {target.blend for target in draw.targets}
    require(len(blends) <= 1, "way to blend each target differently")
    operations = {name: word for word, name in BLEND_OPS.items()}
    for blend in filter(None, blends):
        for part, equation in (("COLOR", blend.color), ("ALPHA", blend.alpha)):
            require("CONSTANT" not in equation.source + equation.destination, "blend constants")
            yield f"SRC_{part}_FACTOR {equation.source.lower()}"
            yield f"DST_{part}_FACTOR {equation.destination.lower()}"
            yield f"{part}_OP {operations[equation.operation]}"


def _block(head: str, settings: list[str]) -> list[str]:
    return [head, *(f"  {setting}" for setting in settings), "END"]


def _real(value: float) -> str:
    """Spell a float exactly, with the point by which Amber knows one."""
    return np.format_float_positional(np.float32(value), trim="0")
