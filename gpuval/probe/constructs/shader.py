"""Writes a shader that computes several terms on many samples, together with the value that each must have.

Each invocation computes all terms of one sample, and delivers one word of them. The code around the terms has none of
the constructs that the probe asks about, so that one fault fails one question.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuval.probe.questions import BYTES, Question, Stage
from gpuval.probe.stages import (
    ROW,
    declare_float,
    declare_word_output,
    define_entry_point,
    load_invocation_index,
    to_clip_coordinate,
)
from gpuval.probe.truth import Liberty
from gpuval.spirv.edit.buffers import ArrayBuffer
from gpuval.spirv.edit.builder import LoopLabels
from gpuval.spirv.edit.new_shader import NewShader
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, Op, StorageClass
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.types import Type

Values = NDArray[Any]  # by sample, and then by component
SAMPLES = ROW
MARK = 0x9E3779B9  # added to each word, so that one that was never written is not taken for a zero
_INTEGER_CAPABILITIES = {8: Capability.Int8, 16: Capability.Int16, 64: Capability.Int64}


class Operand(NamedTuple):
    """A value in the shader, and the same on the host."""

    value: Value
    values: Values


@dataclass(frozen=True, eq=False)
class AskedTerm:
    """One result that the shader delivers."""

    name: str
    expected: Values
    operands: tuple[Values, ...] = ()  # to show beside a wrong result
    error: Values | float = 0.0  # that a right result may have
    loose: tuple[Liberty, Values | float] | None = None  # a larger error that Vulkan permits, and by which rule
    special: bool = False  # whether its operands include zeros, denormals and infinities, whose bits matter
    discards: bool = False  # whether some samples must deliver nothing


class ConstructShader:
    """The builder of one question's shader, of its input, and of the answers that it must give."""

    index: Value  # the invocation's number
    sample: Value  # the number of the sample that it computes

    def __init__(self, question: Question, seed: int) -> None:
        self.emit = NewShader()
        self.question, self.dice = question, np.random.default_rng([seed % (1 << 64), 0])
        self.width = 8 if question.variant == BYTES else question.precision.width
        self.terms: list[AskedTerm] = []
        self.uniforms = b""
        self.spec: dict[int, bytes] = {}  # the values of specialisation constants, by SpecId
        self.spec_ids = 0  # how many are taken
        self.features: tuple[str, ...] = ()
        self.stores = question.stage is Stage.COMPUTE  # whether it delivers to a buffer
        self.by_depth = False  # whether it delivers the depth that the rasteriser gives its point
        self._input = ArrayBuffer(self.emit, 0, self.emit.vector(self.emit.uint, 4), writable=False)
        self._input_words: list[Values] = []  # each has one word for every sample
        self._result_words: list[Value] = []
        self._has_position = self._delivered = False

    def build(self, write_terms: Callable[["ConstructShader"], None]) -> bytes:
        """Return the module, with the code that `write_terms` emits in its entry point."""
        emit, stage = self.emit, self.question.stage
        with define_entry_point(emit, stage):
            self.index = load_invocation_index(emit, stage)
            self.sample = self.index % SAMPLES
            write_terms(self)
            if stage is Stage.VERTEX and not self._has_position:
                self.set_position(self.rows, emit.constant(emit.float32, 0.5))
            if not self._delivered:
                self.deliver()
        return write_module(emit.ctx.module)

    @property
    def rows(self) -> int:
        """The number of words in a sample's results. Each is delivered by one row of invocations."""
        return len(self._result_words)

    @property
    def dtypes(self) -> list[np.dtype[Any]]:
        """The scalar types to ask about: one of floats, or a signed and an unsigned one."""
        return [np.dtype(f"{kind}{self.width // 8}") for kind in ("f" if self.question.variant == "floats" else "iu")]

    @property
    def sizes(self) -> tuple[int, ...]:
        """The vector sizes to ask about. Compiling is slow, so beyond 32-bit types each stage takes just one."""
        return (2, 3, 4) if self.width == 32 else (4 - list(Stage).index(self.question.stage),)

    def declare_type(self, dtype: np.dtype[Any], count: int = 1) -> Type:
        """Return the SPIR-V scalar or vector type for a NumPy type, and add the capability that it needs."""
        emit, width = self.emit, 8 * dtype.itemsize
        if dtype.kind == "b":
            return emit.vector(emit.boolean, count)
        if dtype.kind == "f":
            return emit.vector(declare_float(emit, width), count)
        if width != 32:
            emit.ctx.add_capability(_INTEGER_CAPABILITIES[width])
        return emit.vector(emit.type(Op.TypeInt, width, int(dtype.kind == "i")), count)

    def declare_type_like(self, values: Values) -> Type:
        """Return the type of one sample of these values."""
        return self.declare_type(values.dtype, values.shape[1])

    def draw_numbers(self, dtype: np.dtype[Any], count: int = 1, samples: int = SAMPLES) -> Values:
        """Draw random numbers of all sizes and both signs, with many at the edges. Floats are zero or normal."""
        shape, dice = (samples, count), self.dice
        if dtype.kind == "f":
            most = min(np.finfo(dtype).maxexp - 2, 100)
            reach = np.where(dice.random(shape) < 0.7, 3, most - 1)
            drawn = (1 + dice.random(shape)) * 2.0 ** dice.integers(-reach, reach) * dice.choice([-1, 1], shape)
            edges = np.array([0, 1, -1, 0.5, 2, np.finfo(dtype).max, np.finfo(dtype).min], dtype)
        else:
            low, high, width = np.iinfo(dtype).min, np.iinfo(dtype).max, 8 * dtype.itemsize
            drawn = dice.integers(low, high, shape, dtype, endpoint=True)
            shifts = dice.integers(0, width, shape, dtype)
            drawn = np.choose(dice.integers(0, 4, shape), [drawn, drawn, drawn >> shifts, dtype.type(1) << shifts])
            edges = np.array([0, 0, 1, 2, low, high, high // 2, high // 2 + 1, -1 if low else high - 1], dtype)
        return np.where(dice.random(shape) < 0.25, dice.choice(edges, shape), drawn.astype(dtype))

    def load(self, values: Values) -> Operand:
        """Add values to the input, and emit a load of this invocation's sample of them."""
        components = [self._load_scalar(np.ascontiguousarray(component)) for component in values.T]
        return Operand(self.emit.join(components), values)

    def make_constant(self, number: float, like: Values) -> Operand:
        """Return a constant of the same type as `like`, with this number in every component."""
        constant = self.emit.constant(self.declare_type_like(like), like.dtype.type(number).item())
        return Operand(constant, np.full_like(like, number))

    def _load_scalar(self, scalars: Values) -> Value:
        """Emit the load of one scalar. It travels in one or two words, so that no storage feature is needed."""
        emit, size, type_ = self.emit, scalars.itemsize, self.declare_type(scalars.dtype)
        words = scalars.view(f"<u{min(size, 4)}").reshape(SAMPLES, -1)
        bits = emit.join([self._load_word(word) for word in words.T])
        if size < 4:
            return emit.extract(emit(Op.Bitcast, bits, type=emit.vector(type_, 4 // size)), 0)
        return bits if type_ == emit.uint else emit(Op.Bitcast, bits, type=type_)

    def _load_word(self, words: Values) -> Value:
        """Emit the load of one word. One OpLoad serves four, since a software driver is slow to compile each."""
        vector_number, component = divmod(len(self._input_words), 4)
        if component == 0:
            self._last_loaded = self._input.load(self.sample + SAMPLES * vector_number)
        self._input_words.append(words)
        return self.emit.extract(self._last_loaded, component)

    def pack_input(self) -> bytes:
        """Return the input buffer: for every four words in turn, one vector of them for each sample."""
        padding = np.zeros((4 - len(self._input_words) % 4, SAMPLES))
        words = np.array([*self._input_words, *padding], "<u4")
        return words.reshape(-1, 4, SAMPLES).transpose(0, 2, 1).tobytes()

    def expect(self, value: Value, term: AskedTerm) -> None:
        """Add a value to the shader's results. The term says what it must be."""
        emit, size = self.emit, term.expected.itemsize
        for component in emit.components(value):
            if term.expected.dtype.kind == "b":
                self._result_words.append(self._bool_to_word(component))
            elif size == 8:
                self._result_words += emit.to_words(component)
            else:
                filled = emit.join([component] * (4 // size))
                is_word = filled.type == emit.uint
                self._result_words.append(filled if is_word else emit(Op.Bitcast, filled, type=emit.uint))
        self.terms.append(term)

    def ask(self, name: str, opcode: int, operands: Sequence[Operand], expected: Values, **leeway: Any) -> Operand:
        """Emit one instruction, and expect its result. Unless its name starts with Op, it is one of GLSL.std.450."""
        emit_instruction = self.emit.emit if name.startswith("Op") else self.emit.glsl
        value = emit_instruction(opcode, *(each.value for each in operands), type=self.declare_type_like(expected))
        self.expect(value, AskedTerm(name, expected, tuple(each.values for each in operands), **leeway))
        return Operand(value, expected)

    def _bool_to_word(self, condition: Value) -> Value:
        """Emit 1 or 0 by a branch, since a select has a question of its own."""
        word = self.emit.local(self.emit.uint, 0)
        with self.emit.if_(condition):
            self.emit.store(word, 1)
        return self.emit.load(word)

    @contextmanager
    def repeat(self, trips: Value) -> Iterator[LoopLabels]:
        """Run what is emitted inside so many times. The loop counts at its top, so its continue block is empty."""
        emit = self.emit
        counter = emit.local(emit.uint, 0)
        with emit.loop() as loop:
            count = emit.load(counter)
            emit.builder.break_unless((count < trips).id, loop.labels)
            emit.store(counter, count + 1)
            yield loop.labels

    def begin_switch(self, selector: Operand, default: int, after: int, targets: Sequence[tuple[int, int]]) -> None:
        """End the block with a switch that merges at `after`. `targets` has each case's number with its label."""
        words, id_positions = [selector.value.id, default], [0, 1]
        for number, label in targets:
            words += [*self.encode_literal(np.array([number]).astype(selector.values.dtype)[0]), label]
            id_positions.append(len(words) - 1)
        self.emit.builder.emit(Op.SelectionMerge, 0, after, 0)
        self.emit.append(Op.Switch, None, *words, ids=tuple(id_positions))

    @staticmethod
    def encode_literal(number: np.generic) -> list[int]:
        """Return the words of a SPIR-V literal. A narrow signed integer fills its word with its sign."""
        filled = np.array([number]).astype("<i4") if number.dtype.kind == "i" and number.itemsize < 4 else number
        return list(map(int, np.frombuffer(filled.tobytes().ljust(4, b"\0"), "<u4")))

    def load_random_bools(self, count: int = 1) -> Operand:
        """Emit bools that are true for about half of the samples."""
        drawn = self.load(self.dice.integers(0, 100, (SAMPLES, count), np.uint32))
        return Operand(drawn.value < 50, drawn.values < 50)

    def set_position(self, rows: int, depth: Value, in_block: bool = False, invariant: bool = True) -> Value:
        """Put this vertex, as a point, on its invocation's pixel. Return the pointer to its position."""
        emit, ctx, vec4 = self.emit, self.emit.ctx, self.emit.vector(self.emit.float32, 4)
        x = to_clip_coordinate(self.sample, 2 / SAMPLES, 1 / SAMPLES - 1)
        y = to_clip_coordinate(self.index // SAMPLES, 2 / rows, 1 / rows - 1)
        if in_block:
            block = ctx.declare(Op.TypeStruct, 0, vec4.id, emit.float32.id)
            ctx.decorate(block, Decoration.Block)
            ctx.decorate(block, Decoration.BuiltIn, BuiltIn.Position, member=0)
            ctx.decorate(block, Decoration.BuiltIn, BuiltIn.PointSize, member=1)
            variable = emit.stage_variable(StorageClass.Output, emit.type_by_id(block))
            position, point_size = emit.access(variable, 0), emit.access(variable, 1)
        else:
            position = emit.stage_variable(StorageClass.Output, vec4, Decoration.BuiltIn, BuiltIn.Position)
            point_size = emit.stage_variable(StorageClass.Output, emit.float32, Decoration.BuiltIn, BuiltIn.PointSize)
        if invariant:
            ctx.decorate(position.id, Decoration.Invariant)
        emit.store(position, emit.join([x, y, depth, emit.constant(emit.float32, 1.0)]))
        emit.store(point_size, 1.0)
        self._has_position = True
        return position

    def deliver(self) -> None:
        """Write the one result word that belongs to this invocation's row. No term may follow."""
        emit = self.emit
        row, total = self.index // SAMPLES, emit.word(MARK)
        for number, word in enumerate(self._result_words):
            distance = row - number
            is_own_row = (distance * distance - 1) >> 31  # 1 or 0, with no select: only 0 - 1 sets the top bit
            total += word * is_own_row
        emit.store(ArrayBuffer(emit, 1).point_at(self.index) if self.stores else declare_word_output(emit), total)
        self._delivered = True
