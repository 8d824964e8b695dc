"""Writes bare ids into a typed Emitter's code, for the copies that do not use that yet."""

from gpuval.spirv.edit.builder import CodeBuilder
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.enums import Capability, Op, Scope, StorageClass


class IdEmitter(CodeBuilder):
    """A CodeBuilder with the types, counters and atomics that instruments use. Calling it emits."""

    __call__ = CodeBuilder.emit

    def __init__(self, typed: Emitter) -> None:
        super().__init__(ctx := typed.ctx)
        self.typed, typed.builder = typed, self
        self.void = ctx.types.get(Op.TypeVoid)
        self.bool = ctx.types.get(Op.TypeBool)
        self.uint = ctx.types.get(Op.TypeInt, 32, 0)
        self.float = ctx.types.get(Op.TypeFloat, 32)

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
        id = self.ctx.declare(Op.Variable, self.pointer(storage, pointee), storage, *initialiser)
        self.typed.globals.append(self.typed.value(id))
        return id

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


class WordBuffer:
    """The control buffer, by bare ids."""

    def __init__(self, emit: IdEmitter, variable: int) -> None:
        self.emit, self.variable = emit, variable

    def at(self, offset: int, base: int) -> int:
        """Emit a pointer to the word at a fixed `offset` from the value `base`."""
        typed = self.emit.typed
        return typed.access(typed.value(self.variable), 0, typed.value(base) + offset).id
