"""Shorthand for writing the harness's own SPIR-V."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Capability, Decoration, Op, Scope, StorageClass
from gpuval.spirv.ir import Block, Function, Instruction
from gpuval.spirv.ir.grammar import id_positions, signature


class Emitter:
    """Appends to `code`, a plain list that the caller places.

    Instrumenting writes thousands of instructions into a copy that nothing will analyse again, so function bodies
    bypass the Context; types, constants and ids still come from it.
    """

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.code: list[Instruction] = []
        self.void = ctx.types.get(Op.TypeVoid)
        self.bool = ctx.types.get(Op.TypeBool)
        self.uint = ctx.types.get(Op.TypeInt, 32, 0)
        self.float = ctx.types.get(Op.TypeFloat, 32)
        self.globals: list[int] = []
        self._words: dict[int, int] = {}

    def __call__(self, opcode: int, type_id: int, *args: int, result: int = 0) -> int:
        result = result or (self.ctx.fresh_id() if signature(opcode)[1] else 0)
        self.code.append(Instruction(opcode, type_id, result, list(args), id_positions(opcode, args)))
        return result

    def word(self, value: int) -> int:
        if value not in self._words:
            self._words[value] = self.ctx.constants.id_of(self.uint, value)
        return self._words[value]

    def constant(self, type_id: int, value: float) -> int:
        return self.ctx.constants.id_of(type_id, value)

    def vector(self, scalar: int, count: int) -> int:
        return self.ctx.types.get(Op.TypeVector, scalar, count) if count > 1 else scalar

    def like(self, scalar: int, type_id: int) -> int:
        """`scalar`, or a vector of it as long as `type_id`."""
        return self.vector(scalar, self.ctx.types[type_id].count)

    def pointer(self, storage: int, pointee: int) -> int:
        return self.ctx.types.get(Op.TypePointer, storage, pointee)

    def glsl(self, number: int, type_id: int, *args: int) -> int:
        return self(Op.ExtInst, type_id, self.ctx.glsl(), number, *args)

    def components(self, value: int, type_id: int) -> list[int]:
        type_ = self.ctx.types[type_id]
        return [self(Op.CompositeExtract, type_.element, value, at) for at in range(type_.count)] or [value]

    def splat(self, scalar: int, type_id: int) -> int:
        count = self.ctx.types[type_id].count
        return self(Op.CompositeConstruct, type_id, *[scalar] * count) if count else scalar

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

    def begin_if(self, condition: int) -> int:
        """Returns the label that `end_if` takes."""
        inside, after = self.ctx.fresh_id(), self.ctx.fresh_id()
        self(Op.SelectionMerge, 0, after, 0)
        self(Op.BranchConditional, 0, condition, inside, after)
        self(Op.Label, 0, result=inside)
        return after

    def end_if(self, after: int) -> None:
        self(Op.Branch, 0, after)
        self(Op.Label, 0, result=after)

    @contextmanager
    def counting(self, start: int, end: int, step: int) -> Iterator[int]:
        """A loop from the value `start` up to the number `end`. What is emitted inside gets the count."""
        counter, (header, test, body, again, after) = self.counter(), (self.ctx.fresh_id() for _ in range(5))
        self(Op.Store, 0, counter, start)
        self(Op.Branch, 0, header)
        self(Op.Label, 0, result=header)
        self(Op.LoopMerge, 0, after, again, 0)
        self(Op.Branch, 0, test)
        self(Op.Label, 0, result=test)
        count = self(Op.Load, self.uint, counter)
        self(Op.BranchConditional, 0, self(Op.ULessThan, self.bool, count, self.word(end)), body, after)
        self(Op.Label, 0, result=body)
        yield count
        self(Op.Branch, 0, again)
        self(Op.Label, 0, result=again)
        self.update(counter, Op.IAdd, self.word(step))
        self(Op.Branch, 0, header)
        self(Op.Label, 0, result=after)

    def begin_function(self, id: int, *parameter_types: int) -> list[int]:
        signature_id = self.ctx.types.get(Op.TypeFunction, self.void, *parameter_types)
        self.code = []
        self(Op.Function, self.void, 0, signature_id, result=id)
        parameters = [self(Op.FunctionParameter, type_id) for type_id in parameter_types]
        self(Op.Label, 0)
        return parameters

    def end_function(self) -> None:
        self(Op.Return, 0)
        first = next(at for at, instruction in enumerate(self.code) if instruction.opcode == Op.Label)
        end = Instruction(Op.FunctionEnd, 0, 0, [])
        self.ctx.module.functions.append(Function(self.code[:first], into_blocks(self.code[first:]), [end]))


def into_blocks(code: list[Instruction]) -> list[Block]:
    blocks: list[Block] = []
    for instruction in code:
        if instruction.opcode == Op.Label:
            blocks.append(Block(instruction))
        else:
            blocks[-1].body.append(instruction)
    return blocks


class WordBuffer:
    """A storage buffer of words in set 0."""

    def __init__(self, emit: Emitter, binding: int, writable: bool = True) -> None:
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
        index = emit(Op.IAdd, emit.uint, base, emit.word(offset)) if base else emit.word(offset)
        return emit(Op.AccessChain, self._pointer, self.variable, emit.word(0), index)

    def load(self, offset: int, base: int = 0) -> int:
        return self.emit(Op.Load, self.emit.uint, self.at(offset, base))
