"""Makes a vertex shader read its 64-bit attributes as pairs of words, since few devices have formats for them."""

from functools import lru_cache

from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.stage_variables import emitting_before, find_first_statement, list_beside, make_private
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Decoration, Op, StorageClass
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.reflect.interface import entry_points, reflect
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.vertex_io import scalars_at


@lru_cache(maxsize=16)
def reading_words(binary: bytes, entry_name: str) -> bytes:
    """Return the module with a uvec4 input at each location that held 64-bit numbers."""
    ctx = Context(read_module(binary))
    entry = next(each for each in entry_points(ctx) if (each.name, each.stage) == (entry_name, "vertex"))
    interface, words = reflect(ctx, entry), dict[int, Value]()
    with emitting_before(ctx, find_first_statement(ctx, entry.function)) as emit:
        for variable in (*interface.inputs, *interface.idle_inputs):
            scalars = scalars_at(Layout(ctx), variable.type, variable.location, variable.component)
            if scalars[0].type.width != 64:
                continue
            for location in sorted({scalar.location for scalar in scalars} - words.keys()):
                attribute = emit.global_variable(StorageClass.Input, emit.vector(emit.uint, 4))
                ctx.decorate(attribute.id, Decoration.Location, location)
                list_beside(ctx, attribute.id, variable.variable)
                words[location] = emit.load(attribute)
            make_private(ctx, variable.variable)
            for scalar in scalars:
                pair = emit.join([emit.extract(words[scalar.location], scalar.component + half) for half in (0, 1)])
                pointer = emit.access(emit.value(variable.variable), *scalar.indices)
                emit.store(pointer, emit(Op.Bitcast, pair, type=scalar.type))
    return write_module(ctx.module, big_endian=False)
