"""Gets a vertex shader's outputs back with nothing that a phone may lack.

A wrapper calls the shader, whose outputs are now private variables, and hands their bits on as flat varyings of a
point that is never clipped. A fragment shader of ours stores them. What does not fit takes further draws, or pages.
"""

from functools import lru_cache
from typing import NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.instrument.emit import IdEmitter, WordBuffer
from gpuval.instrument.launch import HEADER_WORDS
from gpuval.instrument.numbering import DrawNumbering
from gpuval.instrument.wrapper import entry_alone, with_entry_function
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.module import Instruction, Module, encode_string
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.places import Place
from gpuval.spirv.reflect.vertex_io import StageScalar, vertex_outputs
from gpuval.spirv.tools.validation import validate

_PAGE_VECTORS = 12  # with the address, the position and the point's size, this is within every device's 64 components
_UNWRITTEN = 123  # what an output holds until the shader writes it
_KIND_AT: dict[int, int] = {Op.Decorate: 1, Op.MemberDecorate: 2}
# What may stand only on an input or an output.
_OF_INTERFACE = {
    *(Decoration.BuiltIn, Decoration.Location, Decoration.Component, Decoration.Invariant, Decoration.Block),
    *(Decoration.Flat, Decoration.NoPerspective, Decoration.Centroid, Decoration.Sample, Decoration.Index),
    *(Decoration.XfbBuffer, Decoration.XfbStride, Decoration.Stream, Decoration.Offset, Decoration.Patch),
}


class Capture(NamedTuple):
    """What to copy out of each vertex. Any version of the shader gets the same."""

    entry: str
    spec: tuple[tuple[int, int], ...]  # the constants that size arrays
    scalars: tuple[tuple[Place, int], ...]  # each with its number of words
    header_binding: int  # of a uniform buffer that holds a Header, whose `turn` is the page
    records_binding: int
    multiview: bool
    # Then a version that has Invariant outputs gets Invariant varyings, so that the driver sees the change.
    original_is_variant: bool = False

    @property
    def words(self) -> int:
        return sum(words for _, words in self.scalars)

    @property
    def vectors(self) -> int:
        """In a page."""
        return min(max(-(-self.words // 4), 1), _PAGE_VECTORS)

    @property
    def pages(self) -> int:
        return max(-(-self.words // (4 * self.vectors)), 1)

    @property
    def record_words(self) -> int:
        return 4 * self.vectors * self.pages


@lru_cache(maxsize=16)
def capturing(binary: bytes, capture: Capture) -> bytes:
    source = Context(read_module(binary))
    entry = next(each for each in entry_points(source) if (each.name, each.stage) == (capture.entry, "vertex"))
    outputs = vertex_outputs(Layout(source, dict(capture.spec)), entry)
    held = {place: (output.variable, scalar) for output in outputs for place, scalar in output.scalars.items()}
    emit = IdEmitter(ctx := Context(_with_private_outputs(source, entry_alone(source, entry))))
    for _, scalar in held.values():
        if scalar.type.width == 16:
            ctx.add_capability(Capability.Float16 if scalar.type.opcode == Op.TypeFloat else Capability.Int16)
    numbering, header = DrawNumbering(emit, "vertex", capture.multiview), _header(emit, capture.header_binding)

    def load_word(at: int) -> int:
        pointer = emit(Op.AccessChain, emit.pointer(StorageClass.Uniform, emit.uint), header, emit.word(at))
        return emit(Op.Load, emit.uint, pointer)

    emit.begin_function(main := ctx.fresh_id())
    for variable, scalar in (held[place] for place, _ in capture.scalars if place in held):
        if not source.definition(variable).args[1:]:
            emit(Op.Store, 0, _pointer(emit, variable, scalar), emit.constant(scalar.type.id, _UNWRITTEN))
    emit(Op.FunctionCall, emit.void, entry.function)
    words = []
    for place, count in capture.scalars:
        words += _bits(emit, *held[place]) if place in held else [emit.word(_UNWRITTEN)] * count
    outputs_made = _hand_on(emit, capture, words, numbering.lane(load_word), load_word(0))
    for variable in outputs_made if capture.original_is_variant and has_invariant(source) else ():
        ctx.decorate(variable, Decoration.Invariant)
    emit.end_function()
    if complaint := validate(wrapped := with_entry_function(emit, entry, main), like=source.module):
        raise UnsupportedError(f"gpuval cannot copy out this module's outputs ({complaint})")
    return wrapped


def has_invariant(ctx: Context) -> bool:
    return any(
        i.args[_KIND_AT[i.opcode]] == Decoration.Invariant for i in ctx.module.annotations if i.opcode in _KIND_AT
    )


def _with_private_outputs(source: Context, module: Module) -> Module:
    bare = set()
    for i in module.declarations:
        if i.opcode in (Op.TypePointer, Op.Variable) and i.args[0] == StorageClass.Output:
            i.args[0] = StorageClass.Private
            if i.opcode == Op.Variable:
                type_ = source.types[source.types[i.type].element]
                while type_.opcode == Op.TypeArray:
                    type_ = source.types[type_.element]
                of_stage = any(
                    source.decoration(type_.id, kind, 0) for kind in (Decoration.BuiltIn, Decoration.Location)
                )
                is_block = source.decoration(type_.id, Decoration.Block) is not None
                bare |= {i.id, type_.id} if of_stage or is_block else {i.id}
    module.annotations[:] = [
        i
        for i in module.annotations
        if not (i.opcode in _KIND_AT and i.args[0] in bare and i.args[_KIND_AT[i.opcode]] in _OF_INTERFACE)
    ]
    module.modes[:] = [mode for mode in module.modes if mode.args[1] != ExecutionMode.Xfb]
    return module


def _header(emit: IdEmitter, binding: int) -> int:
    ctx = emit.ctx
    block = ctx.declare(Op.TypeStruct, 0, *[emit.uint] * HEADER_WORDS)
    ctx.decorate(block, Decoration.Block)
    for member in range(HEADER_WORDS):
        ctx.decorate(block, Decoration.Offset, 4 * member, member=member)
    variable = emit.variable(StorageClass.Uniform, block)
    ctx.decorate(variable, Decoration.DescriptorSet, 0)
    ctx.decorate(variable, Decoration.Binding, binding)
    return variable


def _pointer(emit: IdEmitter, variable: int, scalar: StageScalar) -> int:
    pointer = emit.pointer(StorageClass.Private, scalar.type.id)
    return emit(Op.AccessChain, pointer, variable, *map(emit.word, scalar.indices)) if scalar.indices else variable


def _bits(emit: IdEmitter, variable: int, scalar: StageScalar) -> list[int]:
    return emit.bits(emit(Op.Load, scalar.type.id, _pointer(emit, variable, scalar)), scalar.type.id)


def _hand_on(emit: IdEmitter, capture: Capture, words: list[int], lane: int, page: int) -> list[int]:
    """Gives the output variables."""
    made: list[int] = []

    def output(type_id: int, decoration: int, number: int, value: int) -> None:
        made.append(variable := emit.variable(StorageClass.Output, type_id))
        emit.ctx.decorate(variable, decoration, number)
        emit(Op.Store, 0, variable, value)

    size, uvec4, vec4 = 4 * capture.vectors, emit.vector(emit.uint, 4), emit.vector(emit.float, 4)
    output(vec4, Decoration.BuiltIn, BuiltIn.Position, emit.ctx.constants.id_of(vec4, (0.0, 0.0, 0.5, 1.0)))
    output(emit.float, Decoration.BuiltIn, BuiltIn.PointSize, emit.constant(emit.float, 1.0))
    pages_before = emit(Op.IAdd, emit.uint, emit(Op.IMul, emit.uint, lane, emit.word(capture.pages)), page)
    output(emit.uint, Decoration.Location, 0, emit(Op.IMul, emit.uint, pages_before, emit.word(size)))
    words = words + [emit.word(0)] * (capture.record_words - len(words))
    chosen = words[:size]
    for number in range(1, capture.pages):
        here = emit(Op.IEqual, emit.bool, page, emit.word(number))
        chosen = [emit(Op.Select, emit.uint, here, words[number * size + at], old) for at, old in enumerate(chosen)]
    for at in range(capture.vectors):
        output(uvec4, Decoration.Location, 1 + at, emit(Op.CompositeConstruct, uvec4, *chosen[4 * at : 4 * at + 4]))
    return made


@lru_cache(maxsize=64)
def collector(vectors: int, binding: int) -> bytes:
    """The fragment shader that stores a page where its first input says."""
    ctx = Context(Module(memory_model=[Instruction(Op.MemoryModel, 0, 0, [0, 1])]))
    ctx.add_capability(Capability.Shader)
    emit = IdEmitter(ctx)
    records, uvec4 = WordBuffer(emit, binding), emit.vector(emit.uint, 4)
    emit.begin_function(main := ctx.fresh_id())
    inputs, words = [], []
    for location, type_id in enumerate([emit.uint, *[uvec4] * vectors]):
        inputs.append(emit.variable(StorageClass.Input, type_id))
        ctx.decorate(inputs[-1], Decoration.Location, location)
        ctx.decorate(inputs[-1], Decoration.Flat)
        words += emit.components(emit(Op.Load, type_id, inputs[-1]), type_id)
    for at, word in enumerate(words[1:]):
        emit(Op.Store, 0, records.at(at, words[0]), word)
    emit.end_function()
    operands = [ExecutionModel.Fragment, main, *encode_string("main"), *inputs]
    ctx.module.entry_points.append(Instruction(Op.EntryPoint, 0, 0, operands))
    ctx.module.modes.append(Instruction(Op.ExecutionMode, 0, 0, [main, ExecutionMode.OriginUpperLeft]))
    return write_module(ctx.module)
