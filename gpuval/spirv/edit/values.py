"""A SPIR-V value with its type, on which Python's operators emit instructions."""

from __future__ import annotations

from typing import TYPE_CHECKING, NamedTuple, TypeAlias

from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.constants import Constant
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import Type

if TYPE_CHECKING:
    from gpuval.spirv.edit.emitter import Emitter


class OpcodeByType(NamedTuple):
    """The opcode of one operator for each kind of scalar. It is 0 where that kind has no such operation."""

    floating: int = 0
    signed: int = 0
    unsigned: int = 0
    boolean: int = 0


_ADD = OpcodeByType(Op.FAdd, Op.IAdd, Op.IAdd)
_SUBTRACT = OpcodeByType(Op.FSub, Op.ISub, Op.ISub)
_MULTIPLY = OpcodeByType(Op.FMul, Op.IMul, Op.IMul)
_DIVIDE = OpcodeByType(Op.FDiv)
_DIVIDE_INTEGERS = OpcodeByType(0, Op.SDiv, Op.UDiv)
_MODULO = OpcodeByType(Op.FMod, Op.SMod, Op.UMod)
_SHIFT_LEFT = OpcodeByType(0, Op.ShiftLeftLogical, Op.ShiftLeftLogical)
_SHIFT_RIGHT = OpcodeByType(0, Op.ShiftRightArithmetic, Op.ShiftRightLogical)
_AND = OpcodeByType(0, Op.BitwiseAnd, Op.BitwiseAnd, Op.LogicalAnd)
_OR = OpcodeByType(0, Op.BitwiseOr, Op.BitwiseOr, Op.LogicalOr)
_XOR = OpcodeByType(0, Op.BitwiseXor, Op.BitwiseXor, Op.LogicalNotEqual)
_NOT = OpcodeByType(0, Op.Not, Op.Not, Op.LogicalNot)
_NEGATE = OpcodeByType(Op.FNegate, Op.SNegate, Op.SNegate)
_EQUAL = OpcodeByType(Op.FOrdEqual, Op.IEqual, Op.IEqual, Op.LogicalEqual)
_NOT_EQUAL = OpcodeByType(Op.FUnordNotEqual, Op.INotEqual, Op.INotEqual, Op.LogicalNotEqual)
_LESS = OpcodeByType(Op.FOrdLessThan, Op.SLessThan, Op.ULessThan)
_LESS_OR_EQUAL = OpcodeByType(Op.FOrdLessThanEqual, Op.SLessThanEqual, Op.ULessThanEqual)
_GREATER = OpcodeByType(Op.FOrdGreaterThan, Op.SGreaterThan, Op.UGreaterThan)
_GREATER_OR_EQUAL = OpcodeByType(Op.FOrdGreaterThanEqual, Op.SGreaterThanEqual, Op.UGreaterThanEqual)
# These hold instructions of GLSL.std.450.
_ABS = OpcodeByType(Glsl.FAbs, Glsl.SAbs)
_MIN = OpcodeByType(Glsl.FMin, Glsl.SMin, Glsl.UMin)
_MAX = OpcodeByType(Glsl.FMax, Glsl.SMax, Glsl.UMax)


class EmitError(ValueError):
    """A misuse of an Emitter, which would give invalid SPIR-V."""


class Value:
    """An instruction of the module, or a new one, with the type of its result.

    Operators emit the instruction that GLSL would use for the type: `a + b`, `a < b`, `a & b`, `~a` and so on. A scalar
    or a Python number widens to meet a vector. `==` only tells whether two Values are the same instruction, so use
    `equals` and `differs` to compare in the shader.
    """

    __slots__ = ("emitter", "id", "instruction", "type")

    def __init__(self, instruction: Instruction, type: Type, emitter: Emitter) -> None:
        self.instruction = instruction
        self.id = instruction.id
        self.type = type  # void for an instruction that has no result
        self.emitter = emitter

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Value) and other.instruction is self.instruction

    def __hash__(self) -> int:
        return hash(self.instruction)

    def __repr__(self) -> str:
        return f"Value({self.instruction!r})"

    @property
    def opcode(self) -> int:
        return self.instruction.opcode

    @property
    def scalar(self) -> Type:
        """The type itself, or the scalar type of a vector or matrix."""
        return self.emitter.scalar_of(self.type) if self.type.count else self.type

    @property
    def constant(self) -> Constant | None:
        """The value of a constant. It is None for anything else, and for a specialisation constant."""
        return self.emitter.ctx.constants.get(self.id)

    @property
    def operands(self) -> list[Value]:
        """The operands that are values, which leaves out literals, labels and instruction sets."""
        found = map(self.emitter.value, self.instruction.operand_ids())
        return [each for each in found if each.instruction.type]

    def _choose(self, opcodes: OpcodeByType) -> int:
        """Return the opcode that fits this value's type."""
        scalar = self.scalar
        if scalar.opcode == Op.TypeInt:
            opcode = opcodes.signed if scalar.signed else opcodes.unsigned
        elif scalar.opcode == Op.TypeFloat:
            opcode = opcodes.floating
        else:
            opcode = opcodes.boolean if scalar.opcode == Op.TypeBool else 0
        if not opcode:
            raise EmitError(f"the type of {self.instruction!r} has no such operator")
        return opcode

    def _compute(self, opcodes: OpcodeByType, other: Operand) -> Value:
        return self.emitter.compute(self._choose(opcodes), self, other)

    def _compare(self, opcodes: OpcodeByType, other: Operand) -> Value:
        return self.emitter.compare(self._choose(opcodes), self, other)

    def __add__(self, other: Operand) -> Value:
        return self._compute(_ADD, other)

    def __sub__(self, other: Operand) -> Value:
        return self._compute(_SUBTRACT, other)

    def __rsub__(self, other: float) -> Value:
        return self.emitter.constant(self.type, other) - self

    def __mul__(self, other: Operand) -> Value:
        return self._compute(_MULTIPLY, other)

    def __truediv__(self, other: Operand) -> Value:
        return self._compute(_DIVIDE, other)

    def __floordiv__(self, other: Operand) -> Value:
        return self._compute(_DIVIDE_INTEGERS, other)

    def __mod__(self, other: Operand) -> Value:
        return self._compute(_MODULO, other)

    def __lshift__(self, other: Operand) -> Value:
        return self._compute(_SHIFT_LEFT, other)

    def __rshift__(self, other: Operand) -> Value:
        return self._compute(_SHIFT_RIGHT, other)

    def __and__(self, other: Operand) -> Value:
        return self._compute(_AND, other)

    def __or__(self, other: Operand) -> Value:
        return self._compute(_OR, other)

    def __xor__(self, other: Operand) -> Value:
        return self._compute(_XOR, other)

    __radd__ = __add__
    __rmul__ = __mul__

    def __invert__(self) -> Value:
        return self.emitter.append(self._choose(_NOT), self.type, self.id)

    def __neg__(self) -> Value:
        return self.emitter.append(self._choose(_NEGATE), self.type, self.id)

    def __abs__(self) -> Value:
        return self.emitter.glsl(self._choose(_ABS), self)

    def __lt__(self, other: Operand) -> Value:
        return self._compare(_LESS, other)

    def __le__(self, other: Operand) -> Value:
        return self._compare(_LESS_OR_EQUAL, other)

    def __gt__(self, other: Operand) -> Value:
        return self._compare(_GREATER, other)

    def __ge__(self, other: Operand) -> Value:
        return self._compare(_GREATER_OR_EQUAL, other)

    def equals(self, other: Operand) -> Value:
        """Emit GLSL's `==` for each component. It is false for NaN."""
        return self._compare(_EQUAL, other)

    def differs(self, other: Operand) -> Value:
        """Emit GLSL's `!=` for each component. It is true for NaN."""
        return self._compare(_NOT_EQUAL, other)

    def at_least(self, other: Operand) -> Value:
        """Emit `max(self, other)`."""
        return self.emitter.glsl(self._choose(_MAX), *self.emitter.widen(self, other))

    def at_most(self, other: Operand) -> Value:
        """Emit `min(self, other)`."""
        return self.emitter.glsl(self._choose(_MIN), *self.emitter.widen(self, other))


# A Python number stands for a constant, or for itself where the instruction takes a literal.
Operand: TypeAlias = Value | float
