"""The generated vertex stage, which hands a fragment shader its inputs from a buffer."""

from collections.abc import Iterator
from itertools import count, repeat

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.instrument.emit import IdEmitter, WordBuffer
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionModel, Glsl, Op, StorageClass
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.module import Instruction, Module, encode_string
from gpuval.spirv.reflect.interface import Interface, StageVariable
from gpuval.spirv.reflect.layout import Field, Layout

POSITION_WORDS = 4
_CAPABILITIES = (
    Capability.Float16,
    Capability.Float64,
    Capability.Int16,
    Capability.Int64,
    Capability.StorageInputOutput16,
)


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


def vertex_module(layout: Layout, interface: Interface, record_words: int, binding: int, layers: int = 0) -> bytes:
    """Copies the record of each vertex, from a buffer at `binding`, to its position and to the fragment's inputs.

    With `layers`, the triangles go to each layer in turn.
    """
    source = layout.ctx
    ctx = Context(Module(memory_model=[Instruction(Op.MemoryModel, 0, 0, [0, 1])]))
    ctx.add_capability(Capability.Shader)
    for capability in filter(source.has_capability, _CAPABILITIES):
        ctx.add_capability(capability)
    if source.has_capability(Capability.StorageInputOutput16):
        ctx.add_extension("SPV_KHR_16bit_storage")
    emit = IdEmitter(ctx)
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
    if layers:
        ctx.add_capability(Capability.ShaderViewportIndexLayerEXT)
        ctx.add_extension("SPV_EXT_shader_viewport_index_layer")
        layer = emit(Op.UMod, emit.uint, emit(Op.UDiv, emit.uint, index, emit.word(3)), emit.word(layers))
        emit(Op.Store, 0, builtin(StorageClass.Output, emit.uint, BuiltIn.Layer), layer)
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


def _clone_type(layout: Layout, emit: IdEmitter, type_id: int) -> int:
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


def _fill(emit: IdEmitter, pointer: int, type_id: int, words: Iterator[int]) -> None:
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
