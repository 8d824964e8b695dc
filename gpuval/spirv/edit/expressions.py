"""The half of the Emitter that writes straight-line code: types, constants, arithmetic, composites and memory."""

from collections.abc import Sequence
from functools import cache, cached_property
from typing import TYPE_CHECKING, cast

from gpuval.spirv.edit.builder import TERMINATORS, CodeBuilder
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.values import EmitError, Operand, Value
from gpuval.spirv.enums import Capability, Decoration, Op, Scope
from gpuval.spirv.ir.grammar import OP_CLASSES, OP_NAMES, id_positions, signature
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type

if TYPE_CHECKING:
    from gpuval.spirv.edit.emitter import Emitter

_NO_TYPE = Type(0, Op.TypeVoid, ())
_REARRANGEABLE = (Op.FAdd, Op.FSub, Op.FMul)
_TAKE_INDICES = (Op.AccessChain, Op.VectorExtractDynamic, Op.BitFieldUExtract, Op.BitFieldSExtract)


class ExpressionEmitter:
    """The base of Emitter, with all that needs no control flow. It works out each result's type from the operands."""

    def __init__(self, ctx: Context) -> None:
        self.ctx = ctx
        self.builder = CodeBuilder(ctx)  # holds the code, and writes labels and branches
        # Set this to decorate each float `+`, `-` and `*`, so that no compiler may fuse or reorder them.
        self.precise = False
        self._emitter = cast("Emitter", self)
        # Asking the Context each time would take longer than the emitting itself.
        self._types: dict[int, Type] = {0: _NO_TYPE}
        self._declared: dict[tuple[int, ...], Type] = {}
        self._constants: dict[tuple[int, object], Value] = {}

    # Types

    def type_by_id(self, id: int) -> Type:
        if id not in self._types:
            self._types[id] = self.ctx.types[id]
        return self._types[id]

    def type(self, opcode: int, *operands: int | Type) -> Type:
        """Find or declare a type, as in `type(Op.TypeInt, 32, 0)`."""
        return self._find_type(opcode, *(each.id if isinstance(each, Type) else each for each in operands))

    def _find_type(self, *declaration: int) -> Type:
        if declaration not in self._declared:
            self._declared[declaration] = self.type_by_id(self.ctx.types.get(*declaration))
        return self._declared[declaration]

    @cached_property
    def void(self) -> Type:
        return self.type(Op.TypeVoid)

    @cached_property
    def boolean(self) -> Type:
        return self.type(Op.TypeBool)

    @cached_property
    def uint(self) -> Type:
        return self.type(Op.TypeInt, 32, 0)

    @cached_property
    def float32(self) -> Type:
        return self.type(Op.TypeFloat, 32)

    def vector(self, scalar: Type, count: int) -> Type:
        """Return the type of a vector, or the scalar itself for a count of 0 or 1."""
        return self._find_type(Op.TypeVector, scalar.id, count) if count > 1 else scalar

    def like(self, scalar: Type, shape: Type) -> Type:
        """Return `scalar`, or a vector of it as long as `shape`."""
        return self.vector(scalar, shape.count)

    def pointer(self, storage: int, pointee: Type) -> Type:
        return self._find_type(Op.TypePointer, storage, pointee.id)

    def element_of(self, type: Type, index: int = 0) -> Type:
        """Return the type of a struct's member, or of a pointer's pointee, or of the elements of any other type."""
        return self.type_by_id(type.members[index] if type.members else type.element)

    def scalar_of(self, type: Type) -> Type:
        """Return the scalar type of a vector or matrix, or else the type itself."""
        while type.count:
            type = self.type_by_id(type.element)
        return type

    # Values and constants

    def value(self, id: int) -> Value:
        """Return the Value of an id, whether it is in the module or was emitted here."""
        instruction = self.builder.made.get(id) or self.ctx.definition(id)
        return Value(instruction, self.type_by_id(instruction.type), self._emitter)

    def wrap(self, instruction: Instruction) -> Value:
        """Return the Value of an instruction, which need have no result."""
        return Value(instruction, self.type_by_id(instruction.type), self._emitter)

    def constant(self, type: Type, value: float | Sequence[float]) -> Value:
        """Find or declare a constant. One number fills a whole vector."""
        # A list cannot be a key, and -0.0 must not find 0.0.
        key = type.id, value if value and not isinstance(value, list) else repr(value)
        found = self._constants.get(key)
        if found is None:
            found = self._constants[key] = self.value(self.ctx.constants.id_of(type.id, value))
        return found

    def word(self, value: int) -> Value:
        """Find or declare an unsigned constant of 32 bits. A larger number wraps around."""
        return self.constant(self.uint, value)

    def null(self, type: Type) -> Value:
        """Find or declare the constant of a type that is all zeros."""
        return self.value(self.ctx.constants.null(type.id))

    def as_value(self, operand: Operand, type: Type) -> Value:
        """Return a Value as it is, and turn a number into a constant of this type."""
        return operand if isinstance(operand, Value) else self.constant(type, operand)

    # Any instruction

    def append(self, opcode: int, type: Type | None, *words: int, ids: tuple[int, ...] | None = None) -> Value:
        """Emit an instruction from its raw words. `ids` says which of them are ids, if not all.

        Every other method ends here. The instruction gets a result if it has a type.
        """
        code = self.builder.code
        if code and code[-1].opcode in TERMINATORS:
            raise EmitError(f"{OP_NAMES[opcode]} comes after the end of its block")
        positions = _all_positions(len(words)) if ids is None else ids
        if type is None:
            code.append(Instruction(opcode, 0, 0, list(words), positions))
            return Value(code[-1], _NO_TYPE, self._emitter)
        id = self.ctx.fresh_id()
        self.builder.made[id] = instruction = Instruction(opcode, type.id, id, list(words), positions)
        code.append(instruction)
        return Value(instruction, type, self._emitter)

    def emit(self, opcode: int, *operands: Operand, type: Type | None = None) -> Value:
        """Emit any instruction. Its type is by default that of the first value, or bools for a compare."""
        values = [each for each in operands if isinstance(each, Value)]
        has_type = signature(opcode)[0]
        if has_type and not type:
            type = self._infer_result_type(opcode, values)
        words = [each.id if isinstance(each, Value) else _as_literal(each) for each in operands]
        positions = id_positions(opcode, words)
        for at in positions:
            if not isinstance(number := operands[at], Value):
                words[at] = self.constant(self._infer_number_type(opcode, values, type), number).id
        return self.append(opcode, type if has_type else None, *words, ids=positions)

    __call__ = emit

    def _infer_result_type(self, opcode: int, values: list[Value]) -> Type:
        first, opcode_class = _first_type(opcode, values), OP_CLASSES[opcode]
        if not first or opcode_class in ("Conversion", "Composite", "Image"):
            raise EmitError(f"{OP_NAMES[opcode]} needs its type, as type=...")
        if opcode in (Op.Any, Op.All):
            return self.boolean
        if opcode_class == "Relational_and_Logical" and opcode != Op.Select:
            return self.like(self.boolean, first)
        if opcode in (Op.Dot, Op.Load) or opcode_class == "Atomic":
            return self.element_of(first)
        return first

    def _infer_number_type(self, opcode: int, values: list[Value], result: Type | None) -> Type:
        """Return the type of the constant that a Python number stands for in this instruction."""
        if opcode == Op.Store:
            return self.element_of(values[0].type)
        if opcode in (Op.VectorTimesScalar, Op.MatrixTimesScalar):
            return values[0].scalar
        if opcode in _TAKE_INDICES:
            return self.uint
        if not (found := _first_type(opcode, values) or result):
            raise EmitError(f"a number in {OP_NAMES[opcode]} needs its type: give constant(type, number)")
        return found

    def glsl(self, number: int, *operands: Operand, type: Type | None = None) -> Value:
        """Emit an instruction of GLSL.std.450. Its type is by default that of the first value."""
        first = next((each.type for each in operands if isinstance(each, Value)), type)
        if not first:
            raise EmitError("OpExtInst needs its type, as type=...")
        ids = [self.as_value(each, first).id for each in operands]
        positions = (0, *range(2, 2 + len(ids)))
        return self.append(Op.ExtInst, type or first, self.ctx.glsl(), number, *ids, ids=positions)

    # Arithmetic, one component at a time

    def widen(self, first: Value, second: Operand) -> tuple[Value, Value]:
        """Give two operands the same number of components. A number takes the type of the first."""
        if not isinstance(second, Value):
            return first, self.constant(first.type, second)
        if first.type.count == second.type.count:
            return first, second
        return self.splat(first, second.type), self.splat(second, first.type)

    def compute(self, opcode: int, first: Value, second: Operand) -> Value:
        """Emit an operation on two operands, whose result has the type of the first."""
        first, second = self.widen(first, second)
        result = self.append(opcode, first.type, first.id, second.id)
        if self.precise and opcode in _REARRANGEABLE:
            self.ctx.decorate(result.id, *self._precise_decoration)
        return result

    @cached_property
    def _precise_decoration(self) -> tuple[int, ...]:
        if self.ctx.has_capability(Capability.FloatControls2):  # such a module may not use NoContraction
            return Decoration.FPFastMathMode, 0
        return (Decoration.NoContraction,)

    def compare(self, opcode: int, first: Value, second: Operand) -> Value:
        """Emit a compare by its opcode, where the operator would choose another signedness or rule for NaN."""
        first, second = self.widen(first, second)
        return self.append(opcode, self.vector(self.boolean, first.type.count), first.id, second.id)

    def equal(self, first: Value, second: Operand) -> Value:
        """Emit the test for equality that fits the type."""
        return first.equals(second)

    def select(self, condition: Value, if_true: Operand, if_false: Operand) -> Value:
        """Emit `condition ? if_true : if_false` for each component. Two numbers give an unsigned word."""
        if isinstance(if_true, Value):
            if_true, if_false = self.widen(if_true, if_false)
        elif isinstance(if_false, Value):
            if_false, if_true = self.widen(if_false, if_true)
        else:
            if_true, if_false = self.constant(self.uint, if_true), self.constant(self.uint, if_false)
        if condition.type.count != if_true.type.count:
            if_true, if_false = self.splat(if_true, condition.type), self.splat(if_false, condition.type)
            condition = self.splat(condition, if_true.type)
        return self.append(Op.Select, if_true.type, condition.id, if_true.id, if_false.id)

    def any(self, condition: Value) -> Value:
        """Emit the test of whether any component is true. A scalar is returned as it is."""
        return self.append(Op.Any, self.boolean, condition.id) if condition.type.count else condition

    def all(self, condition: Value) -> Value:
        """Emit the test of whether all components are true. A scalar is returned as it is."""
        return self.append(Op.All, self.boolean, condition.id) if condition.type.count else condition

    def convert(self, opcode: int, value: Value, scalar: Type) -> Value:
        """Convert each component to a scalar type with this opcode, unless it has that type already."""
        if value.scalar.id == scalar.id:
            return value
        return self.append(opcode, self.like(scalar, value.type), value.id)

    def bitcast(self, value: Value, scalar: Type) -> Value:
        """Reinterpret each component as another scalar type of the same width."""
        return self.convert(Op.Bitcast, value, scalar)

    def to_uint(self, value: Value) -> Value:
        """Convert integers of any width to unsigned ones of 32 bits."""
        return self.convert(Op.Bitcast if value.scalar.width == 32 else Op.UConvert, value, self.uint)

    def to_words(self, value: Value) -> list[Value]:
        """Return the bits of a scalar number as one or two unsigned words, the low one first."""
        if value.type.width == 64:
            return self.components(self.append(Op.Bitcast, self.vector(self.uint, 2), value.id))
        if value.type.opcode == Op.TypeFloat and value.type.width == 16:
            padded = self.join([value, self.constant(value.type, 0.0)])
            return [self.append(Op.Bitcast, self.uint, padded.id)]
        return [self.to_uint(value)]

    # Composites

    def extract(self, composite: Value, index: int) -> Value:
        """Emit the extraction of one component, column, element or member."""
        return self.append(Op.CompositeExtract, self.element_of(composite.type, index), composite.id, index, ids=(0,))

    def components(self, value: Value) -> list[Value]:
        """Return the components of a vector, the columns of a matrix, or else the value alone."""
        return [self.extract(value, index) for index in range(value.type.count)] or [value]

    def construct(self, type: Type, parts: Sequence[Value]) -> Value:
        """Build a value of this type from its parts. It is the inverse of `components`."""
        if parts[0].type.id == type.id:
            return parts[0]
        return self.append(Op.CompositeConstruct, type, *[part.id for part in parts])

    def join(self, scalars: Sequence[Value]) -> Value:
        """Build a vector from scalars of one type. A single scalar is returned as it is."""
        return self.construct(self.vector(scalars[0].type, len(scalars)), scalars)

    def splat(self, value: Value, shape: Type) -> Value:
        """Repeat a scalar into a vector as long as `shape`. A vector is returned as it is."""
        if value.type.count or not shape.count:
            return value
        return self.join([value] * shape.count)

    # Memory

    def load(self, pointer: Value) -> Value:
        return self.append(Op.Load, self.type_by_id(pointer.type.element), pointer.id)

    def store(self, pointer: Value, value: Operand) -> None:
        self.append(Op.Store, None, pointer.id, self.as_value(value, self.type_by_id(pointer.type.element)).id)

    def access(self, pointer: Value, *indices: Value | int) -> Value:
        """Emit an access chain, and return the pointer to that part. The index of a struct's member must be an int."""
        if not indices:
            return pointer
        assert pointer.type.storage is not None
        part = self.element_of(pointer.type)
        for index in indices:
            part = self.element_of(part, index if isinstance(index, int) else 0)
        ids = [self.as_value(index, self.uint).id for index in indices]
        return self.append(Op.AccessChain, self.pointer(pointer.type.storage, part), pointer.id, *ids)

    def atomic(self, opcode: int, pointer: Value, value: Operand) -> Value:
        """Emit a relaxed atomic on memory that the whole device shares, and return the old value."""
        scope = Scope.QueueFamily if self.ctx.has_capability(Capability.VulkanMemoryModel) else Scope.Device
        operand = self.as_value(value, self.element_of(pointer.type))
        return self.emit(opcode, pointer, self.word(scope), self.word(0), operand)


@cache
def _all_positions(count: int) -> tuple[int, ...]:
    return tuple(range(count))


def _as_literal(number: float) -> int:
    """Return a whole number as a word. Any other can only stand for a constant, whose id is filled in later."""
    return int(number) if number % 1 == 0 else 0


def _first_type(opcode: int, values: list[Value]) -> Type | None:
    """Return the type of the first operand that has one, passing over the condition of a select."""
    types = [each.type for each in values if each.type.id]
    if opcode == Op.Select:
        types = types[1:]
    return types[0] if types else None
