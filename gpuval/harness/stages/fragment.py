"""The two ends of a draw: what feeds a fragment shader's inputs, and the targets that take its outputs."""

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.harness.resources.formats import DEPTH, texel, texel_field, widest_format
from gpuval.harness.resources.pins import format_of
from gpuval.instrument.flow import ENDS_INVOCATION, Flow
from gpuval.runtime.job import Attribute, Buffer, Image, Target
from gpuval.spirv.enums import BuiltIn, Decoration
from gpuval.spirv.reflect.interface import StageVariable
from gpuval.spirv.reflect.layout import Field, Layout

# No shader is likely to write this, so a discarded pixel shows. Goldens hold these values: do not change them.
_BACKGROUND = {"f": -1234.0, "i": -123, "u": 123}


def _packed(layout: Layout, variable: StageVariable, name: str) -> tuple[tuple[Field, ...], int]:
    """An input's fields, and the size of one value."""
    anonymous = not layout.ctx.name(variable.variable) and layout.ctx.member_name(variable.type, 0)
    fields = layout.fields(variable.type, "" if anonymous else name)
    return fields, sum(field.size * max(4, field.itemsize) for field in fields)


def add_varyings(bindings: Bindings, flow: Flow, size: tuple[int, int]) -> list[ResourceBlock]:
    width, height = size
    memories = []
    for variable in flow.interface.inputs:
        if flow.ctx.decoration(variable.variable, Decoration.PerVertexKHR) is not None:
            raise UnsupportedError(f"gpuval cannot feed the per-vertex input {variable.name}")
        name = bindings.unique(variable.name)
        fields, step = _packed(flow.layout, variable, name)
        grid = tuple(
            replace(field, shape=(height, width, *field.shape), strides=(width * step, step, *field.strides), grid=2)
            for field in fields
        )
        memories.append(ResourceBlock(name, "varying", flow.places[variable.variable], grid, height * width * step))
        bindings.remember(memories[-1], None)
    return memories


def add_attributes(bindings: Bindings, vertex: Flow, vertices: int) -> list[Attribute]:
    """For a user's vertex shader: a buffer for each of its inputs."""
    attributes = []
    for variable in vertex.interface.inputs:
        name = bindings.unique(variable.name)
        (field, *more), step = _packed(vertex.layout, variable, name)
        if more or len(field.shape) > 1 or field.array_axes or field.itemsize != 4:
            raise UnsupportedError(f"the vertex input {name} is not a 32-bit scalar or vector")
        field = replace(field, path=f"{name}[]", shape=(vertices, *field.shape), strides=(step, *field.strides))
        bindings.remember(
            ResourceBlock(name, "attribute", ("attribute", variable.location, 0), (field,), field.end), Buffer(b"")
        )
        channels = "".join(f"{channel}32" for channel in "RGBA"[: step // 4])
        numeric = widest_format(vertex.ctx.types.scalar(variable.type)).partition("_")[2]
        attributes.append(Attribute(variable.location, name, f"{channels}_{numeric}", step))
    return attributes


def add_targets(bindings: Bindings, flow: Flow, size: tuple[int, int]) -> tuple[list[Target], str | None]:
    """The colour targets, and the name of the depth target if there is one."""
    ctx = flow.ctx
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
        _add_target(bindings, name, format, size, location, channels)
        targets.append(Target(location, name))
    # In a depth-only pass, the depth that it leaves is all that shows which pixels were discarded.
    only_discards = not targets and not flow.opcodes.isdisjoint(ENDS_INVOCATION)
    if BuiltIn.FragDepth not in flow.interface.builtins and not only_discards:
        return targets, None
    _add_target(bindings, "gl_FragDepth", DEPTH, size, -1, [("gl_FragDepth", 0, 1)])
    return targets, "gl_FragDepth"


def _output_parts(layout: Layout, name: str, type_id: int) -> list[tuple[str, int]]:
    """One scalar or vector for each location."""
    ctx, type_ = layout.ctx, layout.ctx.types[type_id]
    if type_.length:
        parts = [(f"{name}[{at}]", type_.element) for at in range(min(layout.length(type_id), 64))]
    else:
        parts = [(f"{name}.{ctx.member_name(type_id, at) or at}", member) for at, member in enumerate(type_.members)]
    return [leaf for part in parts for leaf in _output_parts(layout, *part)] or [(name, type_id)]


def _add_target(
    bindings: Bindings, name: str, format: str, size: tuple[int, int], location: int, parts: list[tuple[str, int, int]]
) -> None:
    whole = texel_field(name, format, size[::-1])
    fields = tuple(
        replace(
            whole, path=part, offset=first * whole.itemsize, shape=(*size[::-1], min(count, whole.shape[2] - first))
        )
        for part, first, count in parts
        if first < whole.shape[2]
    )
    memory = ResourceBlock(name, "target", ("output", location, 0), fields, whole.end, True, format)
    bindings.remember(memory, Image(format, (*size, 1)))


def background(memory: ResourceBlock) -> bytes:
    dtype = np.dtype(texel(memory.format)[0])
    value = 0.8125 if memory.format == DEPTH else _BACKGROUND[dtype.kind]
    return np.full(memory.size // dtype.itemsize, value, dtype).tobytes()
