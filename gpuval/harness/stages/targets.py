"""Makes the render targets that take a fragment shader's outputs."""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.options import Variation
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.harness.resources.formats import DEPTH, SHORT_DEPTH, texel, texel_field, widest_format
from gpuval.harness.resources.pins import format_of
from gpuval.instrument.launch import SAMPLES
from gpuval.runtime.job import Image, Target
from gpuval.spirv.analysis.flow import ENDS_INVOCATION, Flow
from gpuval.spirv.enums import BuiltIn, Decoration
from gpuval.spirv.reflect.layout import Layout

DEPTH_TARGET, STENCIL_TARGET = "gl_FragDepth", "gl_FragStencilRefARB"
_MAX_OUTPUT_ARRAY = 64
_DEPTH_LOCATION, _STENCIL_LOCATION = -1, -2  # for their places among the outputs
_WITH_STENCIL = "D32_SFLOAT_S8_UINT"
# No shader is likely to write this, so a discarded pixel shows. Goldens hold these values: do not change them.
FLOAT_BACKGROUND = -1234.0
_BACKGROUND = {"f": FLOAT_BACKGROUND, "i": -123, "u": 123}  # by numpy's kind: float, signed, unsigned
_DEPTH_BACKGROUND = {DEPTH: 0.8125, SHORT_DEPTH: 53247}  # the same depth, as a float and in 16 bits


class _OutputPart(NamedTuple):
    """A scalar or a vector that the shader outputs, and the channels of a target that it takes."""

    name: str
    first_channel: int
    channels: int


def add_targets(
    bindings: Bindings, flow: Flow, size: tuple[int, int], variation: Variation
) -> tuple[list[Target], str | None]:
    """Add the targets of a draw. Return the colour targets, and the name of the depth target if there is one."""
    layers, samples = variation.layer_count, SAMPLES if variation.multisampled else 1
    image = Image(DEPTH, (*size, 1), view="2d_array" if layers > 1 else "2d", layers=layers, samples=samples)
    targets = _add_colour_targets(bindings, flow, image)
    # In a depth-only pass, the depth that it leaves is all that shows which pixels were discarded.
    only_discards = not targets and not flow.opcodes.isdisjoint(ENDS_INVOCATION)
    if not (BuiltIn.FragDepth in flow.interface.builtins or only_discards or variation.depth_test):
        return targets, None
    _add_depth_target(bindings, image, variation.stencil)
    return targets, DEPTH_TARGET


def _add_colour_targets(bindings: Bindings, flow: Flow, image: Image) -> list[Target]:
    """Add a target like this image for each location. Several outputs may share one, each in its own channels."""
    ctx = flow.ctx
    parts_at: dict[int, list[_OutputPart]] = defaultdict(list)
    usual_formats: dict[int, str] = {}
    for variable in flow.interface.outputs:
        if ctx.decoration(variable.variable, Decoration.Index) not in (None, (0,)):
            raise UnsupportedError(f"gpuval cannot capture the dual-source output {variable.name}")
        leaves = _split_by_location(flow.layout, variable.name, variable.type)
        for location, (name, type_id) in enumerate(leaves, start=variable.location):
            parts_at[location].append(_OutputPart(name, variable.component, ctx.types[type_id].count or 1))
            usual_formats.setdefault(location, widest_format(ctx.types.scalar(type_id)))
    targets = []
    for location, parts in parts_at.items():
        name = bindings.unique(parts[0].name)
        format = format_of(bindings.pins, name, usual_formats[location])
        _add_target(bindings, name, replace(image, format=format), location, parts, read_as=format)
        targets.append(Target(location, name))
    return targets


def _add_depth_target(bindings: Bindings, image: Image, with_stencil: bool) -> None:
    """Add the depth target, in 16 bits if a device needs that, and perhaps with a stencil."""
    depth_format = SHORT_DEPTH if bindings.pins.fit.short_depth and not with_stencil else DEPTH
    image = replace(image, format=_WITH_STENCIL if with_stencil else depth_format)
    _add_target(bindings, DEPTH_TARGET, image, _DEPTH_LOCATION, [_OutputPart(DEPTH_TARGET, 0, 1)], read_as=depth_format)
    if with_stencil:  # it is read as a block of its own, though it is a part of the depth image
        field = texel_field(STENCIL_TARGET, "R8_UINT", _grid_of(image))
        place = ("output", _STENCIL_LOCATION, 0)
        stencil = ResourceBlock(STENCIL_TARGET, "target", place, (field,), field.end, output=True, default=b"\0")
        bindings.remember(stencil, None)


def _split_by_location(layout: Layout, name: str, type_id: int) -> list[tuple[str, int]]:
    """Return the name and the type of each scalar or vector in an output, which takes a location each."""
    ctx, type_ = layout.ctx, layout.ctx.types[type_id]
    if type_.length:
        length = min(layout.length(type_id), _MAX_OUTPUT_ARRAY)
        parts = [(f"{name}[{index}]", type_.element) for index in range(length)]
    elif type_.members:
        parts = [(f"{name}.{ctx.member_name(type_id, n) or n}", member) for n, member in enumerate(type_.members)]
    else:
        return [(name, type_id)]
    return [leaf for part in parts for leaf in _split_by_location(layout, *part)]


def _grid_of(image: Image) -> tuple[int, ...]:
    """Return a target's shape as it is read: its samples and layers where it has several, its height and its width."""
    width, height, _ = image.size
    return (*(count for count in (image.samples, image.layers) if count > 1), height, width)


def _add_target(
    bindings: Bindings, name: str, image: Image, location: int, parts: list[_OutputPart], read_as: str
) -> None:
    """Add one target, with a field for each part. Channels that the shader does not declare hold anything."""
    whole = texel_field(name, read_as, _grid_of(image))
    *grid, channels = whole.shape
    fields = tuple(
        replace(
            whole,
            path=part.name,
            offset=part.first_channel * whole.itemsize,
            shape=(*grid, min(part.channels, channels - part.first_channel)),
        )
        for part in parts
        if part.first_channel < channels
    )
    block = ResourceBlock(name, "target", ("output", location, 0), fields, whole.end, output=True, format=read_as)
    bindings.remember(block, image)


def background(block: ResourceBlock) -> bytes:
    """Return the bytes that a target holds before the draw."""
    if block.default:
        return block.default * block.size
    channel_type, _ = texel(block.format)
    dtype = np.dtype(channel_type)
    return np.full(block.size // dtype.itemsize, _choose_background(block), dtype).tobytes()


def _choose_background(block: ResourceBlock) -> float:
    channel_type, _ = texel(block.format)
    return _DEPTH_BACKGROUND.get(block.format, _BACKGROUND[np.dtype(channel_type).kind])


def find_mark_of_discard(block: ResourceBlock, flow: Flow) -> float | None:
    """Return what each channel of a discarded pixel holds. Return None if the shader discards none from this block."""
    can_discard = not flow.opcodes.isdisjoint(ENDS_INVOCATION)
    return _choose_background(block) if can_discard and block.role == "target" and not block.default else None
