"""The targets that take a fragment shader's outputs."""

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
_WITH_STENCIL = "D32_SFLOAT_S8_UINT"
# No shader is likely to write this, so a discarded pixel shows. Goldens hold these values: do not change them.
_BACKGROUND = {"f": -1234.0, "i": -123, "u": 123}
_DEPTH_BACKGROUND = {DEPTH: 0.8125, SHORT_DEPTH: 53247}


def add_targets(
    bindings: Bindings, flow: Flow, size: tuple[int, int], variation: Variation
) -> tuple[list[Target], str | None]:
    """The colour targets, and the name of the depth target if there is one."""
    ctx, layers = flow.ctx, variation.views or variation.layers or 1
    samples = SAMPLES if variation.multisampled else 1
    image = Image(DEPTH, (*size, 1), view="2d_array" if layers > 1 else "2d", layers=layers, samples=samples)
    by_location: dict[int, list[tuple[str, int, int]]] = {}
    for variable in flow.interface.outputs:
        if ctx.decoration(variable.variable, Decoration.Index) not in (None, (0,)):
            raise UnsupportedError(f"gpuval cannot capture the dual-source output {variable.name}")
        for at, (name, type_id) in enumerate(_output_parts(flow.layout, variable.name, variable.type)):
            by_location.setdefault(variable.location + at, []).append((name, type_id, variable.component))
    targets = []
    for location, parts in by_location.items():
        name = bindings.unique(parts[0][0])
        format = format_of(bindings.pins, name, widest_format(ctx.types.scalar(parts[0][1])))
        # Channels that the shader does not declare hold anything.
        channels = [(part, first, ctx.types[type_id].count or 1) for part, type_id, first in parts]
        _add_target(bindings, name, replace(image, format=format), location, channels)
        targets.append(Target(location, name))
    # In a depth-only pass, the depth that it leaves is all that shows which pixels were discarded.
    only_discards = not targets and not flow.opcodes.isdisjoint(ENDS_INVOCATION)
    if BuiltIn.FragDepth not in flow.interface.builtins and not (only_discards or variation.depth_test):
        return targets, None
    format = SHORT_DEPTH if bindings.pins.fit.short_depth and not variation.stencil else DEPTH
    depth = replace(image, format=_WITH_STENCIL if variation.stencil else format)
    _add_target(bindings, DEPTH_TARGET, depth, -1, [(DEPTH_TARGET, 0, 1)], format)
    if variation.stencil:
        field = texel_field(STENCIL_TARGET, "R8_UINT", bindings.memories[-1].fields[0].shape[:-1])
        stencil = ResourceBlock(STENCIL_TARGET, "target", ("output", -2, 0), (field,), field.end, True, default=b"\0")
        bindings.remember(stencil, None)
    return targets, DEPTH_TARGET


def _output_parts(layout: Layout, name: str, type_id: int) -> list[tuple[str, int]]:
    """One scalar or vector for each location."""
    ctx, type_ = layout.ctx, layout.ctx.types[type_id]
    if type_.length:
        parts = [(f"{name}[{at}]", type_.element) for at in range(min(layout.length(type_id), 64))]
    else:
        parts = [(f"{name}.{ctx.member_name(type_id, at) or at}", member) for at, member in enumerate(type_.members)]
    return [leaf for part in parts for leaf in _output_parts(layout, *part)] or [(name, type_id)]


def _add_target(
    bindings: Bindings, name: str, image: Image, location: int, parts: list[tuple[str, int, int]], format: str = ""
) -> None:
    """A place in it is x and y, then the layer and the sample where there are several. `format` is how it is read."""
    grid = (*(n for n in (image.samples, image.layers) if n > 1), *image.size[1::-1])
    whole = texel_field(name, format or image.format, grid)
    fields = tuple(
        replace(whole, path=part, offset=first * whole.itemsize, shape=(*grid, min(count, whole.shape[-1] - first)))
        for part, first, count in parts
        if first < whole.shape[-1]
    )
    memory = ResourceBlock(name, "target", ("output", location, 0), fields, whole.end, True, format or image.format)
    bindings.remember(memory, image)


def background(memory: ResourceBlock) -> bytes:
    if memory.default:
        return memory.default * memory.size
    dtype = np.dtype(texel(memory.format)[0])
    value = _DEPTH_BACKGROUND.get(memory.format, _BACKGROUND[dtype.kind])
    return np.full(memory.size // dtype.itemsize, value, dtype).tobytes()
