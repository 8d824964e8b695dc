"""Gets a vertex shader's outputs back with nothing that a phone may lack.

A wrapper calls the shader, whose outputs are now private variables, and hands their bits on as flat varyings of a
point that is never clipped. A fragment shader of ours stores them. What does not fit takes further draws, or pages.
"""

from functools import lru_cache
from math import ceil
from typing import NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.instrument.launch import HEADER_WORDS, Header
from gpuval.instrument.numbering import DrawNumbering
from gpuval.instrument.wrapper import copy_with_one_entry, write_with_entry_function
from gpuval.spirv.edit.buffers import ArrayBuffer, UniformWords
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.emitter import Callee, Emitter
from gpuval.spirv.edit.new_shader import NewShader
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionMode, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.ir.module import Instruction, Module
from gpuval.spirv.ir.types import Type
from gpuval.spirv.reflect.interface import entry_points
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.places import Place
from gpuval.spirv.reflect.vertex_io import vertex_outputs
from gpuval.spirv.tools.validation import HARMLESS_RULES, unwaived, validate

_PAGE_VECTORS = 12  # with the address, the position and the point's size, this is within every device's 64 components
_UNWRITTEN = 123  # what an output holds until the shader writes it
_KIND_POSITIONS: dict[int, int] = {Op.Decorate: 1, Op.MemberDecorate: 2}  # of the decoration among their operands
_STORAGE = 0  # among the operands of OpTypePointer and OpVariable
_MODE = 1  # among those of OpExecutionMode
# What may stand only on an input or an output.
_INTERFACE_DECORATIONS = {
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
    # Whether the original has no Invariant output. If a rewrite then has one, its varyings are made Invariant, so
    # that the driver still sees the change although the outputs have become private variables.
    original_is_variant: bool = False

    @property
    def words(self) -> int:
        """The number of words in all outputs of one vertex."""
        return sum(words for _, words in self.scalars)

    @property
    def vectors(self) -> int:
        """The number of uvec4 varyings in a page."""
        return min(max(ceil(self.words / 4), 1), _PAGE_VECTORS)

    @property
    def pages(self) -> int:
        """The number of draws that it takes to get all words out."""
        return max(ceil(self.words / (4 * self.vectors)), 1)

    @property
    def record_words(self) -> int:
        """The room that one vertex takes in the buffer, which is whole pages."""
        return 4 * self.vectors * self.pages


@lru_cache(maxsize=16)
def capturing(binary: bytes, capture: Capture) -> bytes:
    """Return the vertex shader inside a wrapper that hands one page of its outputs on to `collector`."""
    source = Context(read_module(binary))
    entry = next(each for each in entry_points(source) if (each.name, each.stage) == (capture.entry, "vertex"))
    emit = Emitter(Context(_make_outputs_private(source, copy_with_one_entry(source, entry))))
    scalars = {
        place: _OutputScalar(emit.value(output.variable), scalar.indices, scalar.type)
        for output in vertex_outputs(Layout(source, dict(capture.spec)), entry)
        for place, scalar in output.scalars.items()
    }
    for scalar in scalars.values():
        if scalar.type.width == 16:
            emit.ctx.add_capability(Capability.Float16 if scalar.type.opcode == Op.TypeFloat else Capability.Int16)
    numbering = DrawNumbering(emit, "vertex", capture.multiview)
    header = UniformWords(emit, capture.header_binding, HEADER_WORDS)
    main = emit.declare_function()
    with emit.define(main):
        words = _call_and_read_outputs(emit, Callee(entry.function, emit.void), capture, scalars)
        page = header.load(Header._fields.index("turn"))
        new_outputs = _write_page(emit, capture, words, numbering.emit_lane(header.load), page)
    if capture.original_is_variant and has_invariant(source):
        for variable in new_outputs:
            emit.ctx.decorate(variable.id, Decoration.Invariant)
    wrapped = write_with_entry_function(emit, entry, main)
    # An output's type may have a stride, as Zink gives gl_ClipDistance. On a private variable that means nothing.
    if (complaint := validate(wrapped, like=source.module)) and unwaived(wrapped, HARMLESS_RULES):
        raise UnsupportedError(f"gpuval cannot copy out this module's outputs ({complaint})")
    return wrapped


class _OutputScalar(NamedTuple):
    """One scalar of what was an output, and is now a private variable."""

    variable: Value
    indices: tuple[int, ...]
    type: Type


def _find_decoration(annotation: Instruction) -> int | None:
    """Return the kind of Decoration that a plain OpDecorate or OpMemberDecorate gives."""
    return annotation.args[_KIND_POSITIONS[annotation.opcode]] if annotation.opcode in _KIND_POSITIONS else None


def has_invariant(ctx: Context) -> bool:
    """Tell whether a module decorates anything as Invariant."""
    return any(_find_decoration(annotation) == Decoration.Invariant for annotation in ctx.module.annotations)


def _make_outputs_private(source: Context, module: Module) -> Module:
    """Change each output of a copy of `source` into a private variable, and return that copy."""
    former_outputs = set()  # the variables, and their interface blocks
    for declaration in module.declarations:
        if declaration.opcode in (Op.TypePointer, Op.Variable) and declaration.args[_STORAGE] == StorageClass.Output:
            declaration.args[_STORAGE] = StorageClass.Private
            if declaration.opcode == Op.Variable:
                former_outputs |= {declaration.id, *_find_interface_block(source, declaration)}
    module.annotations[:] = [
        each
        for each in module.annotations
        if not (_find_decoration(each) in _INTERFACE_DECORATIONS and each.operand_ids()[0] in former_outputs)
    ]
    module.modes[:] = [mode for mode in module.modes if mode.args[_MODE] != ExecutionMode.Xfb]
    return module


def _find_interface_block(source: Context, variable: Instruction) -> list[int]:
    """Return the id of an output's struct type if that has an interface's decorations, or else nothing."""
    pointee = source.types[source.types[variable.type].element]
    while pointee.opcode == Op.TypeArray:
        pointee = source.types[pointee.element]
    places_members = any(source.decoration(pointee.id, kind, 0) for kind in (Decoration.BuiltIn, Decoration.Location))
    is_block = source.decoration(pointee.id, Decoration.Block) is not None
    return [pointee.id] if places_members or is_block else []


def _call_and_read_outputs(
    emit: Emitter, shader: Callee, capture: Capture, scalars: dict[Place, _OutputScalar]
) -> list[Value]:
    """Emit a call of the shader, and return the words of a vertex's record."""
    for place, _ in capture.scalars:
        scalar = scalars.get(place)
        if scalar and not scalar.variable.operands:  # it has no initialiser
            emit.store(emit.access(scalar.variable, *scalar.indices), _UNWRITTEN)
    emit.call(shader)
    words = []
    for place, count in capture.scalars:
        if scalar := scalars.get(place):
            words += emit.to_words(emit.load(emit.access(scalar.variable, *scalar.indices)))
        else:
            words += [emit.word(_UNWRITTEN)] * count
    return words + [emit.word(0)] * (capture.record_words - len(words))


def _write_page(emit: Emitter, capture: Capture, words: list[Value], lane: Value, page: Value) -> list[Value]:
    """Emit a point whose varyings are one page of the words, and where that goes. Return the new output variables."""
    outputs: list[Value] = []

    def write_output(decoration: int, number: int, value: Value) -> None:
        outputs.append(emit.global_variable(StorageClass.Output, value.type))
        emit.ctx.decorate(outputs[-1].id, decoration, number)
        emit.store(outputs[-1], value)

    page_words = 4 * capture.vectors
    centre_of_view = emit.constant(emit.vector(emit.float32, 4), (0, 0, 0.5, 1))
    write_output(Decoration.BuiltIn, BuiltIn.Position, centre_of_view)
    write_output(Decoration.BuiltIn, BuiltIn.PointSize, emit.constant(emit.float32, 1.0))
    write_output(Decoration.Location, 0, (lane * capture.pages + page) * page_words)  # where the page goes, in words
    # The page is known only at run time, so each word is selected from those of all pages.
    chosen = words[:page_words]
    for number in range(1, capture.pages):
        is_this_page = page.equals(number)
        chosen = [emit.select(is_this_page, words[number * page_words + at], old) for at, old in enumerate(chosen)]
    for vector in range(capture.vectors):
        write_output(Decoration.Location, 1 + vector, emit.join(chosen[4 * vector : 4 * vector + 4]))
    return outputs


@lru_cache(maxsize=64)
def collector(vectors: int, binding: int) -> bytes:
    """Return the fragment shader that stores a page in the buffer at `binding`, where its first input says."""
    emit = NewShader()
    records = ArrayBuffer(emit, binding)

    def read_input(location: int, type: Type) -> Value:
        variable = emit.stage_variable(StorageClass.Input, type, Decoration.Location, location)
        emit.ctx.decorate(variable.id, Decoration.Flat)
        return emit.load(variable)

    with emit.define_main(ExecutionModel.Fragment):
        start = read_input(0, emit.uint)
        page = [read_input(1 + vector, emit.vector(emit.uint, 4)) for vector in range(vectors)]
        for offset, word in enumerate([word for vector in page for word in emit.components(vector)]):
            records.store(start + offset, word)
    return write_module(emit.ctx.module)
