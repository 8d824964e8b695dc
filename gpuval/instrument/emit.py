"""Shorthand for writing the harness's own SPIR-V."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from gpuval.spirv.edit.builder import CodeBuilder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Capability, Decoration, Op, Scope, StorageClass

_ROWS_A_LOOP = 16  # each trip picks among them all
_DONT_UNROLL = 2


class IdEmitter(CodeBuilder):
    """A CodeBuilder with the types, counters and atomics that instruments use. Calling it emits."""

    __call__ = CodeBuilder.emit

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self.void = ctx.types.get(Op.TypeVoid)
        self.bool = ctx.types.get(Op.TypeBool)
        self.uint = ctx.types.get(Op.TypeInt, 32, 0)
        self.float = ctx.types.get(Op.TypeFloat, 32)
        self.globals: list[int] = []

    def any(self, condition: int, type_id: int) -> int:
        return self(Op.Any, self.bool, condition) if self.ctx.types[type_id].count else condition

    def to_uint(self, value: int, type_id: int) -> int:
        """An integer scalar as 32 unsigned bits."""
        if type_id == self.uint:
            return value
        return self(Op.Bitcast if self.ctx.types[type_id].width == 32 else Op.UConvert, self.uint, value)

    def bits(self, value: int, type_id: int) -> list[int]:
        """A scalar's bits in words, the low one first. `type_id` may be that of a vector of such."""
        scalar = self.ctx.types.scalar(type_id)
        if scalar.width == 64:
            pair = self.vector(self.uint, 2)
            return self.components(self(Op.Bitcast, pair, value), pair)
        if scalar.opcode == Op.TypeFloat and scalar.width == 16:
            value = self(Op.CompositeConstruct, self.vector(scalar.id, 2), value, self.constant(scalar.id, 0.0))
            return [self(Op.Bitcast, self.uint, value)]
        return [self.to_uint(value, scalar.id)]

    def variable(self, storage: int, pointee: int, *initialiser: int) -> int:
        self.globals.append(self.ctx.declare(Op.Variable, self.pointer(storage, pointee), storage, *initialiser))
        return self.globals[-1]

    def counter(self) -> int:
        """A word that each invocation has to itself, starting from 0."""
        return self.variable(StorageClass.Private, self.uint, self.word(0))

    def update(self, counter: int, opcode: int, operand: int) -> int:
        value = self(opcode, self.uint, self(Op.Load, self.uint, counter), operand)
        self(Op.Store, 0, counter, value)
        return value

    def choose(self, condition: int, yes: int, no: int = 0) -> int:
        return self(Op.Select, self.uint, condition, self.word(yes), self.word(no))

    def atomic(self, opcode: int, pointer: int, value: int) -> int:
        scope = Scope.QueueFamily if self.ctx.has_capability(Capability.VulkanMemoryModel) else Scope.Device
        return self(opcode, self.uint, pointer, self.word(scope), self.word(0), value)

    @contextmanager
    def counting(self, start: int, end: int, step: int, control: int = 0) -> Iterator[int]:
        """A loop from the value `start` up to the number `end`. What is emitted inside gets the count."""
        self(Op.Store, 0, counter := self.counter(), start)
        with self.loop(lambda: self.update(counter, Op.IAdd, self.word(step)), control=control) as labels:
            count = self(Op.Load, self.uint, counter)
            self.break_unless(self(Op.ULessThan, self.bool, count, self.word(end)), labels)
            yield count

    def each(self, rows: Sequence[Sequence[int]], looped: bool) -> Iterator[Sequence[int]]:
        """Gives rows of words, for the caller to emit the same code for each.

        With `looped` it gives one row for many, inside a loop over them. Lavapipe takes longer to compile one store to
        a buffer than such a loop.
        """
        for some in (rows[at : at + _ROWS_A_LOOP] for at in range(0, len(rows), _ROWS_A_LOOP)):
            if not looped or len(some) == 1:
                yield from some
                continue
            with self.counting(self.word(0), len(some), 1, _DONT_UNROLL) as count:
                picked = some[0]
                for at, row in enumerate(some[1:], 1):
                    here = self(Op.IEqual, self.bool, count, self.word(at))
                    picked = [self(Op.Select, self.uint, here, *pair) for pair in zip(row, picked, strict=True)]
                yield picked


class WordBuffer:
    """A storage buffer of words in set 0."""

    def __init__(self, emit: IdEmitter, binding: int, writable: bool = True) -> None:
        ctx, self.emit = emit.ctx, emit
        modern = ctx.module.version >= (1, 3)
        storage = StorageClass.StorageBuffer if modern else StorageClass.Uniform
        words = ctx.declare(Op.TypeRuntimeArray, 0, emit.uint)
        block = ctx.declare(Op.TypeStruct, 0, words)
        ctx.decorate(words, Decoration.ArrayStride, 4)
        ctx.decorate(block, Decoration.Block if modern else Decoration.BufferBlock)
        ctx.decorate(block, Decoration.Offset, 0, member=0)
        if not writable:
            ctx.decorate(block, Decoration.NonWritable, member=0)
        self.variable = emit.variable(storage, block)
        ctx.decorate(self.variable, Decoration.DescriptorSet, 0)
        ctx.decorate(self.variable, Decoration.Binding, binding)
        self._pointer = emit.pointer(storage, emit.uint)

    def at(self, offset: int, base: int = 0) -> int:
        """A pointer to the word at a fixed `offset` from the value `base`."""
        emit = self.emit
        return self.indexed(emit(Op.IAdd, emit.uint, base, emit.word(offset)) if base else emit.word(offset))

    def indexed(self, index: int) -> int:
        """A pointer to the word that the value `index` numbers."""
        return self.emit(Op.AccessChain, self._pointer, self.variable, self.emit.word(0), index)

    def load(self, offset: int, base: int = 0) -> int:
        return self.emit(Op.Load, self.emit.uint, self.at(offset, base))
