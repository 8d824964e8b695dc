"""Generates the vertex stage that hands a fragment shader its inputs from a buffer.

The buffer has a *record* for each vertex: its clip position, and then each input of the fragment shader, scalar by
scalar. `geometry` fills it. An input that is declared but never read is *idle*: it takes no room, and gets zeros.
"""

from collections.abc import Iterator
from itertools import count, repeat

from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.harness.resources.bindings import Bindings
from gpuval.harness.resources.blocks import ResourceBlock
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.buffers import ArrayBuffer
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.importing import TypeImporter
from gpuval.spirv.edit.new_shader import NewShader
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionModel, Glsl, Op, StorageClass
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.types import Type
from gpuval.spirv.reflect.interface import Interface, StageVariable
from gpuval.spirv.reflect.layout import Field, Layout

POSITION_WORDS = 4
_CORNERS = 3  # of a triangle
_MATCHED_BY = (Decoration.Location, Decoration.Component, Decoration.Block)  # an output is, to an input
# What the types of the inputs may need. The vertex stage declares those that the fragment shader does.
_CAPABILITIES = (
    Capability.Float16,
    Capability.Float64,
    Capability.Int16,
    Capability.Int64,
    Capability.StorageInputOutput16,
)


def _pack_fields(layout: Layout, variable: StageVariable, name: str) -> tuple[tuple[Field, ...], int]:
    """Return the fields of an input as they lie in a vertex's record, and the bytes that they take."""
    anonymous = not layout.ctx.name(variable.variable) and layout.ctx.member_name(variable.type, 0)
    fields = layout.fields(variable.type, "" if anonymous else name)
    return fields, sum(field.size * max(4, field.itemsize) for field in fields)


def add_varyings(bindings: Bindings, flow: Flow, size: tuple[int, int]) -> list[ResourceBlock]:
    """Add a block of values for each input of a fragment shader, with one value for each pixel, and return them."""
    width, height = size
    blocks = []
    for variable in flow.interface.inputs:
        if flow.ctx.decoration(variable.variable, Decoration.PerVertexKHR) is not None:
            raise UnsupportedError(f"gpuval cannot feed the per-vertex input {variable.name}")
        name = bindings.unique(variable.name)
        fields, step = _pack_fields(flow.layout, variable, name)
        grid = tuple(
            replace(field, shape=(height, width, *field.shape), strides=(width * step, step, *field.strides), grid=2)
            for field in fields
        )
        blocks.append(ResourceBlock(name, "varying", flow.places[variable.variable], grid, height * width * step))
        bindings.remember(blocks[-1], None)
    return blocks


def vertex_module(layout: Layout, interface: Interface, record_words: int, binding: int, layers: int = 0) -> bytes:
    """Return a shader that copies each vertex's record, from a buffer, to its position and to the fragment's inputs.

    With `layers`, the triangles go to each layer in turn.
    """
    source, emit = layout.ctx, NewShader()
    for capability in filter(source.has_capability, _CAPABILITIES):
        emit.ctx.add_capability(capability)
    if source.has_capability(Capability.StorageInputOutput16):
        emit.ctx.add_extension("SPV_KHR_16bit_storage")
    records = ArrayBuffer(emit, binding, writable=False)
    importer = TypeImporter(layout, emit.ctx, _MATCHED_BY)

    def write_builtin(which: int, value: Value) -> None:
        emit.store(emit.stage_variable(StorageClass.Output, value.type, Decoration.BuiltIn, which), value)

    with emit.define_main(ExecutionModel.Vertex):
        vertex = emit.load(emit.stage_variable(StorageClass.Input, emit.uint, Decoration.BuiltIn, BuiltIn.VertexIndex))
        start = vertex * record_words
        words = (records.load(start + offset) for offset in count())  # taking one emits the load of the next word
        position = [emit.bitcast(next(words), emit.float32) for _ in range(POSITION_WORDS)]
        write_builtin(BuiltIn.Position, emit.join(position))
        write_builtin(BuiltIn.PointSize, emit.constant(emit.float32, 1.0))
        if layers:
            emit.ctx.add_capability(Capability.ShaderViewportIndexLayerEXT)
            emit.ctx.add_extension("SPV_EXT_shader_viewport_index_layer")
            write_builtin(BuiltIn.Layer, vertex // _CORNERS % layers)
        for wanted in (*interface.inputs, *interface.idle_inputs):
            output = emit.stage_variable(StorageClass.Output, emit.type_by_id(importer.copy_type(wanted.type)))
            importer.copy_decorations(wanted.variable, output.id)
            _fill(emit, output, words if wanted in interface.inputs else repeat(emit.word(0)))
    return write_module(emit.ctx.module)


def _fill(emit: Emitter, pointer: Value, words: Iterator[Value]) -> None:
    """Emit stores of the next words, scalar by scalar, in the order of Layout's packing."""
    pointee = emit.element_of(pointer.type)
    if pointee.members or pointee.element:
        for index in range(len(pointee.members) or Layout(emit.ctx).length(pointee.id)):
            _fill(emit, emit.access(pointer, index), words)
    else:
        emit.store(pointer, _unpack_scalar(emit, pointee, words))


def _unpack_scalar(emit: Emitter, scalar: Type, words: Iterator[Value]) -> Value:
    """Emit a scalar from the next one or two words. One of less than 32 bits has a word to itself."""
    word = next(words)
    if scalar.width == 64:
        return emit(Op.Bitcast, emit.join([word, next(words)]), type=scalar)
    if scalar.width == 32:
        return emit.bitcast(word, scalar)
    if scalar.opcode == Op.TypeFloat:
        halves = emit.glsl(Glsl.UnpackHalf2x16, word, type=emit.vector(emit.float32, 2))
        return emit.convert(Op.FConvert, emit.extract(halves, 0), scalar)
    return emit.convert(Op.SConvert if scalar.signed else Op.UConvert, word, scalar)
