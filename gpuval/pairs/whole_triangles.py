"""Makes a vertex shader and its rewrite drop the generated triangles that do not lie wholly in view.

Most random triangles are clipped, often behind the eye, and devices interpolate those with little precision or give
NaN. A vertex outside the view is moved so far in front of the near plane that nothing is left of its triangle.
"""

from msgspec.structs import replace

from gpuval.pairs.adapting import Adapted, move_rewrite, write_adapted
from gpuval.pairs.modules import ModulePair
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.stage_variables import emitting_before
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.vertex_io import vertex_outputs

_FAR_OUTSIDE = (0.0, 0.0, -(2.0**40), 1.0)
_LEAST_W, _MOST_W = 2.0**-10, 2.0**20


def keep_whole_triangles(vertex: ModulePair) -> ModulePair:
    """Return the pair with the same test added to both modules. The outputs of single passes are left out."""
    old = _add_test(vertex.original, b"")
    new = _add_test(vertex.rewrite.binary, old.binary)
    return replace(
        vertex, original=old.binary, rewrite=move_rewrite(replace(vertex.rewrite, stages=()), old, new, Adapted)
    )


def _add_test(binary: bytes, original: bytes) -> Adapted:
    module = read_module(binary)
    ctx, origins = Context(module), [instruction.origin or 0 for instruction in module.instructions()]
    entry = next(each for each in entry_points(ctx) if each.stage == "vertex")
    returns = ctx.function(entry.function).returns
    for output in vertex_outputs(Layout(ctx), entry):
        for anchor in returns if output.builtin == BuiltIn.Position else ():
            with emitting_before(ctx, anchor) as emit:
                path = () if output.member is None else (output.member,)
                pointer = emit.access(emit.value(output.variable), *path)
                position = emit.load(pointer)
                far_outside = emit.constant(position.type, _FAR_OUTSIDE)
                emit.store(pointer, emit.select(_is_in_view(emit, position), position, far_outside))
    return write_adapted(module, origins, original)


def _is_in_view(emit: Emitter, position: Value) -> Value:
    x, y, z, w = emit.components(position)
    return (abs(x) <= w) & (abs(y) <= w) & (z >= 0.0) & (z <= w) & (w >= _LEAST_W) & (w <= _MOST_W)
