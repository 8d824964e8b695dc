"""A shader that computes several terms on many samples, written together with what each must come to.

Each invocation computes all terms of one sample, and delivers one word of them. The code around the terms has none of
the constructs that the probe asks about, so that one fault fails one question.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gpuval.probe.emitter import ROW, ProbeEmitter
from gpuval.probe.questions import BYTES, Question, Stage
from gpuval.probe.truth import Liberty
from gpuval.spirv.edit.builder import LoopLabels
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, ExecutionModel, Op, StorageClass
from gpuval.spirv.ir.binary import write_module
from gpuval.spirv.ir.module import Instruction

Values = NDArray[Any]  # by sample, and then by component
SAMPLES = ROW
MARK = 0x9E3779B9  # added to each word, so that one that was never written is not taken for a zero
_MODELS = {
    Stage.COMPUTE: ExecutionModel.GLCompute,
    Stage.FRAGMENT: ExecutionModel.Fragment,
    Stage.VERTEX: ExecutionModel.Vertex,
}
_INTEGER_CAPABILITIES = {8: Capability.Int8, 16: Capability.Int16, 64: Capability.Int64}


class Operand(NamedTuple):
    """A value in the shader, and the same on the host."""

    id: int
    values: Values


@dataclass(frozen=True, eq=False)
class AskedTerm:
    """One result that the shader delivers."""

    name: str
    expected: Values
    operands: tuple[Values, ...] = ()  # to show beside a wrong one
    error: Values | float = 0.0  # that a right one may have
    loose: tuple[Liberty, Values | float] | None = None  # a larger error that Vulkan permits, and by which rule
    special: bool = False  # whether its operands include zeros, denormals and infinities, whose bits matter
    discards: bool = False  # whether some samples must deliver nothing


class ConstructShader(ProbeEmitter):
    """The builder of one question's shader, its input and its answers."""

    def __init__(self, question: Question, seed: int) -> None:
        super().__init__(_MODELS[question.stage])
        self.question, self.dice = question, np.random.default_rng([seed % (1 << 64), 0])
        self.width = 8 if question.variant == BYTES else question.precision.width
        self.terms: list[AskedTerm] = []
        self._columns: list[Values] = []  # of the input: one word for each sample
        self.uniforms = b""
        self.spec: dict[int, bytes] = {}
        self.spec_ids = 0  # how many are taken
        self.features: tuple[str, ...] = ()
        self.stores = question.stage is Stage.COMPUTE  # whether it delivers to a buffer
        self.by_depth = False  # whether it delivers the depth that the rasteriser gives its point
        self._input, self._results = self.buffer(0, self.vector(self.uint, 4), writable=False), list[int]()
        self._placed = self._delivered = False
        self.index = self.invocation()
        self.sample = self.integer(Op.UMod, self.index, SAMPLES)

    @property
    def rows(self) -> int:
        return len(self._results)

    @property
    def dtypes(self) -> list[np.dtype[Any]]:
        return [np.dtype(f"{kind}{self.width // 8}") for kind in ("f" if self.question.variant == "floats" else "iu")]

    @property
    def sizes(self) -> tuple[int, ...]:
        """Of vectors. Compiling is the cost, so at widths other than 32 bits each stage takes one."""
        return (2, 3, 4) if self.width == 32 else (4 - list(Stage).index(self.question.stage),)

    def type_for(self, dtype: np.dtype[Any], count: int = 1) -> int:
        width = 8 * dtype.itemsize
        if dtype.kind == "b":
            return self.vector(self.boolean, count)
        if dtype.kind == "f":
            return self.vector(self.real(width), count)
        if width != 32:
            self.ctx.add_capability(_INTEGER_CAPABILITIES[width])
        return self.vector(self.ctx.types.get(Op.TypeInt, width, int(dtype.kind == "i")), count)

    def type_like(self, values: Values) -> int:
        return self.type_for(values.dtype, values.shape[1])

    def numbers(self, dtype: np.dtype[Any], count: int = 1, samples: int = SAMPLES) -> Values:
        """Of all sizes and both signs, with many at the edges. Floats are zero or normal."""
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

    def operand(self, values: Values) -> Operand:
        """Loaded from the input."""
        parts = [self._scalar(np.ascontiguousarray(column)) for column in values.T]
        whole = self.emit(Op.CompositeConstruct, self.type_like(values), *parts) if parts[1:] else parts[0]
        return Operand(whole, values)

    def literal(self, value: float, like: Values) -> Operand:
        count = like.shape[1]
        number = like.dtype.type(value).item()
        id = self.ctx.constants.id_of(self.type_like(like), (number,) * count if count > 1 else number)
        return Operand(id, np.full_like(like, value))

    def _scalar(self, column: Values) -> int:
        size, type_id = column.itemsize, self.type_for(column.dtype)
        words = column.view("<u4").reshape(SAMPLES, -1) if size >= 4 else column.view(f"u{size}").reshape(SAMPLES, 1)
        loaded = list(map(self._loaded, words.T))
        word = self.emit(Op.CompositeConstruct, self.vector(self.uint, 2), *loaded) if loaded[1:] else loaded[0]
        if size >= 4:
            return word if type_id == self.uint else self.emit(Op.Bitcast, type_id, word)
        return self.emit(Op.CompositeExtract, type_id, self.emit(Op.Bitcast, self.vector(type_id, 4 // size), word), 0)

    def _loaded(self, words: Values) -> int:
        """Four at a time, since a software driver is slow to compile a load."""
        quad, (number, at) = self.vector(self.uint, 4), divmod(len(self._columns), 4)
        if not at:
            place = self.integer(Op.IAdd, self.sample, SAMPLES * number)
            self._quad = self.emit(Op.Load, quad, self.element(self._input, quad, place))
        self._columns.append(words)
        return self.emit(Op.CompositeExtract, self.uint, self._quad, at)

    @property
    def input(self) -> bytes:
        columns = np.array([*self._columns, *np.zeros((4 - len(self._columns) % 4, SAMPLES))], "<u4")
        return columns.reshape(-1, 4, SAMPLES).transpose(0, 2, 1).tobytes()

    def expect(self, value: int, term: AskedTerm) -> None:
        """Delivers `value`, which must come to what the term says."""
        expected, size = term.expected, term.expected.itemsize
        scalar = self.type_for(expected.dtype)
        for part in self.components(value, self.type_like(expected)):
            if expected.dtype.kind == "b":
                self._results.append(self._as_word(part))
            elif size == 8:
                pair = self.vector(self.uint, 2)
                self._results += self.components(self.emit(Op.Bitcast, pair, part), pair)
            else:
                whole = self.splat(part, self.vector(scalar, 4 // size))
                self._results.append(whole if scalar == self.uint else self.emit(Op.Bitcast, self.uint, whole))
        self.terms.append(term)

    def ask(self, name: str, opcode: int, operands: Sequence[Operand], expected: Values, **leeway: Any) -> Operand:
        """One instruction as a term. Unless its name starts with Op, it is one of GLSL.std.450."""
        make = self.emit if name.startswith("Op") else self.glsl
        value = make(opcode, self.type_like(expected), *(each.id for each in operands))
        self.expect(value, AskedTerm(name, expected, tuple(each.values for each in operands), **leeway))
        return Operand(value, expected)

    def _as_word(self, flag: int) -> int:
        cell = self.cell(self.word(0))
        with self.when(flag):
            self.emit(Op.Store, 0, cell, self.word(1))
        return self.emit(Op.Load, self.uint, cell)

    def local(self, type_id: int) -> int:
        """A new variable of the entry point's function, where those come right after its first label."""
        variable = self.emit(Op.Variable, self.pointer(StorageClass.Function, type_id), StorageClass.Function)
        self.code.insert(2, self.code.pop())
        return variable

    def cell(self, first: int) -> int:
        """A new unsigned variable."""
        self.emit(Op.Store, 0, cell := self.local(self.uint), first)
        return cell

    @contextmanager
    def when(self, condition: int) -> Iterator[None]:
        after = self.begin_if(condition)
        yield
        self.end_if(after)

    @contextmanager
    def repeated(self, trips: int) -> Iterator[LoopLabels]:
        done = self.cell(self.word(0))
        with self.loop() as labels:
            count = self.emit(Op.Load, self.uint, done)
            self.break_unless(self.emit(Op.ULessThan, self.boolean, count, trips), labels)
            self.emit(Op.Store, 0, done, self.integer(Op.IAdd, count, 1))
            yield labels

    def begin_switch(self, selector: Operand, default: int, after: int, targets: Sequence[tuple[int, int]]) -> None:
        """`targets` has each literal with its label."""
        args, ids = [selector.id, default], [0, 1]
        for literal, label in targets:
            args += [*self.literal_words(np.array([literal]).astype(selector.values.dtype)[0]), label]
            ids.append(len(args) - 1)
        self.emit(Op.SelectionMerge, 0, after, 0)
        self.code.append(Instruction(Op.Switch, 0, 0, args, tuple(ids)))

    @staticmethod
    def literal_words(number: np.generic) -> list[int]:
        """A narrow signed integer fills its word with its sign."""
        filled = np.array([number]).astype("<i4") if number.dtype.kind == "i" and number.itemsize < 4 else number
        return list(map(int, np.frombuffer(filled.tobytes().ljust(4, b"\0"), "<u4")))

    def flags(self, count: int = 1) -> Operand:
        """Booleans that are true for half of the samples."""
        drawn = self.operand(self.dice.integers(0, 100, (SAMPLES, count), np.uint32))
        below = drawn.values < 50
        return Operand(
            self.emit(Op.ULessThan, self.type_like(below), drawn.id, self.literal(50, drawn.values).id), below
        )

    def place(self, rows: int, depth: int, in_block: bool = False, invariant: bool = True) -> int:
        """Puts this vertex, as a point, on its invocation's pixel. Gives the pointer to its position."""
        ctx, real, vec4 = self.ctx, self.real(32), self.vector(self.real(32), 4)
        x = self.scaled(self.sample, 2 / SAMPLES, 1 / SAMPLES - 1)
        y = self.scaled(self.integer(Op.UDiv, self.index, SAMPLES), 2 / rows, 1 / rows - 1)
        outputs = ((vec4, BuiltIn.Position), (real, BuiltIn.PointSize))
        if in_block:
            block = ctx.declare(Op.TypeStruct, 0, vec4, real)
            ctx.decorate(block, Decoration.Block)
            variable, pointers = self.interface(StorageClass.Output, block), []
            for member, (type_id, builtin) in enumerate(outputs):
                ctx.decorate(block, Decoration.BuiltIn, builtin, member=member)
                pointer = self.pointer(StorageClass.Output, type_id)
                pointers.append(self.emit(Op.AccessChain, pointer, variable, self.word(member)))
        else:
            pointers = [self.interface(StorageClass.Output, each, Decoration.BuiltIn, which) for each, which in outputs]
        if invariant:
            ctx.decorate(pointers[0], Decoration.Invariant)
        one, self._placed = self.constant(real, 1.0), True
        self.emit(Op.Store, 0, pointers[0], self.emit(Op.CompositeConstruct, vec4, x, y, depth, one))
        self.emit(Op.Store, 0, pointers[1], one)
        return pointers[0]

    def deliver(self) -> None:
        """Writes this invocation's word. No term may follow."""
        row, total, self._delivered = self.integer(Op.UDiv, self.index, SAMPLES), self.word(MARK), True
        for at, word in enumerate(self._results):
            # 1 in its own row and 0 in the others, with no select.
            apart = self.integer(Op.ISub, row, at)
            own = self.integer(Op.ISub, self.emit(Op.IMul, self.uint, apart, apart), 1)
            weighted = self.emit(Op.IMul, self.uint, word, self.integer(Op.ShiftRightLogical, own, 31))
            total = self.emit(Op.IAdd, self.uint, total, weighted)
        if self.stores:
            target = self.element(self.buffer(1, self.uint, writable=True), self.uint, self.index)
        else:
            target = self.interface(StorageClass.Output, self.uint, Decoration.Location, 0)
        self.emit(Op.Store, 0, target, total)

    def binary(self) -> bytes:
        if self.question.stage is Stage.VERTEX and not self._placed:
            self.place(self.rows, self.constant(self.real(32), 0.5))
        if not self._delivered:
            self.deliver()
        return write_module(self.finish())
