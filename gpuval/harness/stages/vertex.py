"""The generated vertex stage. It draws one primitive for each pixel, so that each pixel has inputs of its own."""

from collections.abc import Iterator, Sequence
from functools import cache
from itertools import count, repeat

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.resources.blocks import ResourceBlock, view
from gpuval.instrument.emit import Emitter, WordBuffer
from gpuval.instrument.launch import Inputs
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionModel, Glsl, Op, StorageClass
from gpuval.spirv.ir import Instruction, Module, encode_string
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.reflect.interface import Interface
from gpuval.spirv.reflect.layout import Layout

POSITION_WORDS = 4
# Around the pixel's centre. The area is a power of two, so that equal corners interpolate exactly.
_CORNERS = np.array([[0.25, 0.25], [0.5, 0.75], [0.75, 0.25]])
_SLOPE = 0.125
_CAPABILITIES = (
    Capability.Float16,
    Capability.Float64,
    Capability.Int16,
    Capability.Int64,
    Capability.StorageInputOutput16,
)


def vertex_module(layout: Layout, interface: Interface, record_words: int, binding: int) -> bytes:
    """Copies the record of each vertex, from a buffer at `binding`, to its position and to the fragment's inputs."""
    source = layout.ctx
    ctx = Context(Module(memory_model=[Instruction(Op.MemoryModel, 0, 0, [0, 1])]))
    ctx.add_capability(Capability.Shader)
    for capability in filter(source.has_capability, _CAPABILITIES):
        ctx.add_capability(capability)
    if source.has_capability(Capability.StorageInputOutput16):
        ctx.add_extension("SPV_KHR_16bit_storage")
    emit = Emitter(ctx)
    records, main = WordBuffer(emit, binding, writable=False), ctx.fresh_id()
    emit.globals.clear()  # SPIR-V 1.0 lists only inputs and outputs
    emit.begin_function(main)

    def builtin(storage: int, type_id: int, which: int) -> int:
        variable = emit.variable(storage, type_id)
        ctx.decorate(variable, Decoration.BuiltIn, which)
        return variable

    index = emit(Op.Load, emit.uint, builtin(StorageClass.Input, emit.uint, BuiltIn.VertexIndex))
    base = emit(Op.IMul, emit.uint, index, emit.word(record_words))
    words = (records.load(offset, base) for offset in count())
    vec4 = emit.vector(emit.float, 4)
    position = emit(Op.CompositeConstruct, vec4, *[emit(Op.Bitcast, emit.float, next(words)) for _ in range(4)])
    emit(Op.Store, 0, builtin(StorageClass.Output, vec4, BuiltIn.Position), position)
    emit(Op.Store, 0, builtin(StorageClass.Output, emit.float, BuiltIn.PointSize), emit.constant(emit.float, 1.0))
    for wanted in (*interface.inputs, *interface.idle_inputs):
        type_id = _clone_type(layout, emit, wanted.type)
        output = emit.variable(StorageClass.Output, type_id)
        _copy_decorations(source, wanted.variable, ctx, output)
        _fill(emit, output, type_id, words if wanted in interface.inputs else repeat(emit.word(0)))
    emit.end_function()
    operands = [ExecutionModel.Vertex, main, *encode_string("main"), *emit.globals]
    ctx.module.entry_points.append(Instruction(Op.EntryPoint, 0, 0, operands))
    return write_module(ctx.module)


def _copy_decorations(source: Context, source_id: int, ctx: Context, id: int, member: int | None = None) -> None:
    for kind in (Decoration.Location, Decoration.Component, Decoration.Block):
        if (operands := source.decoration(source_id, kind, member)) is not None:
            ctx.decorate(id, kind, *operands, member=member)


def _clone_type(layout: Layout, emit: Emitter, type_id: int) -> int:
    ctx, type_ = emit.ctx, layout.ctx.types[type_id]
    if type_.opcode == Op.TypeStruct:
        clone = ctx.declare(Op.TypeStruct, 0, *[_clone_type(layout, emit, member) for member in type_.members])
        for member in (None, *range(len(type_.members))):
            _copy_decorations(layout.ctx, type_id, ctx, clone, member)
        return clone
    if not type_.element:
        return ctx.types.get(type_.opcode, *type_.args)
    length = type_.count or emit.word(layout.length(type_id))
    return ctx.types.get(type_.opcode, _clone_type(layout, emit, type_.element), length)


def _fill(emit: Emitter, pointer: int, type_id: int, words: Iterator[int]) -> None:
    """Stores scalar by scalar, in the order of Layout's packing."""
    type_ = emit.ctx.types[type_id]
    if type_.members or type_.element:
        for at, part in enumerate(type_.members or [type_.element] * Layout(emit.ctx).length(type_id)):
            inner = emit(Op.AccessChain, emit.pointer(StorageClass.Output, part), pointer, emit.word(at))
            _fill(emit, inner, part, words)
        return
    value = next(words)
    if type_.width == 64:
        value = emit(Op.Bitcast, type_id, emit(Op.CompositeConstruct, emit.vector(emit.uint, 2), value, next(words)))
    elif type_.width == 32:
        value = value if type_id == emit.uint else emit(Op.Bitcast, type_id, value)
    elif type_.opcode == Op.TypeFloat:
        pair = emit.glsl(Glsl.UnpackHalf2x16, emit.vector(emit.float, 2), value)
        value = emit(Op.FConvert, type_id, emit(Op.CompositeExtract, emit.float, pair, 0))
    else:
        value = emit(Op.SConvert if type_.signed else Op.UConvert, type_id, value)
    emit(Op.Store, 0, pointer, value)


def vertex_records(
    varyings: Sequence[ResourceBlock], inputs: Inputs, size: tuple[int, int], points: bool, slope: bool
) -> bytes:
    """With `slope`, two corners lean towards the next pixels' values, so that derivatives are not all zero."""
    width, height = size
    parts = [_positions(size, points)]
    for memory in varyings:
        corners = [inputs[memory.name]] * (1 if points else 3)
        if slope and not points:
            corners[1:] = (_leaning(memory, corners[0], axis) for axis in (0, 1))
        parts.append(np.stack([np.frombuffer(data, "<u4").reshape(height, width, -1) for data in corners], axis=2))
    return np.concatenate(parts, axis=3).tobytes()


def _leaning(memory: ResourceBlock, data: bytes, axis: int) -> bytes:
    leaning = bytearray(data)
    for field in memory.fields:
        if field.dtype[1] == "f":
            values = view(field, leaning)
            with np.errstate(all="ignore"):
                step = (np.roll(values, -1, axis) - values) * _SLOPE
                np.add(values, step, out=values, where=np.isfinite(step) & (step != 0))
    return bytes(leaning)


@cache
def _positions(size: tuple[int, int], points: bool) -> Array:
    """Depth varies by pixel, and every fourth triangle faces away. Users' goldens depend on these positions."""
    width, height = size
    y, x = np.mgrid[:height, :width]
    if points:
        corners = np.stack([0.125 + (x * 3 + y) % 7 / 8, 0.125 + (x + y * 3) % 7 / 8], axis=-1)[:, :, None]
    else:
        corners = np.where(((x + y) % 4 == 3)[..., None, None], _CORNERS[[0, 2, 1]], _CORNERS)
    position = np.ones((*corners.shape[:3], POSITION_WORDS), "<f4")
    position[..., :2] = (np.stack([x, y], axis=-1)[:, :, None] + corners) / size * 2 - 1
    position[..., 2] = (((x * 7 + y * 11) % 31 + 1) / 32)[..., None]
    return position.view("<u4")
