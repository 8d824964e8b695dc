"""Formulas in Python's notation that emit SPIR-V."""

from functools import cache
from typing import TypeAlias

from msgspec import Struct

from gpuval.instrument.emit import IdEmitter
from gpuval.spirv.enums import Capability, Decoration, Glsl, Op

Operand: TypeAlias = "Term | float"


class TermWriter:
    """Makes Terms. Their float arithmetic may not be rearranged, since tests of exactness rest on its rounding."""

    def __init__(self, emit: IdEmitter) -> None:
        self.emit, self.types = emit, emit.ctx.types
        self.constant = cache(emit.ctx.constants.id_of)
        self.vector = cache(emit.vector)
        # A module with the newer float controls may not use NoContraction.
        newer = emit.ctx.has_capability(Capability.FloatControls2)
        self._as_written = (Decoration.FPFastMathMode, 0) if newer else (Decoration.NoContraction,)

    def term(self, id: int, type_id: int) -> "Term":
        type_ = self.types[type_id]
        return Term(self, id, type_.element or type_id, type_.count or 1)

    def op(self, opcode: int, type_id: int, *args: int) -> "Term":
        return self.term(self.emit(opcode, type_id, *args), type_id)

    def join(self, parts: "list[Term]") -> "Term":
        if len(parts) == 1:
            return parts[0]
        return self.op(Op.CompositeConstruct, self.vector(parts[0].scalar, len(parts)), *(part.id for part in parts))

    def keep_as_written(self, term: "Term") -> "Term":
        self.emit.ctx.decorate(term.id, *self._as_written)
        return term


class Term(Struct, frozen=True, eq=False):
    """A scalar or vector of floats, unsigned words or booleans. A scalar or a number widens to meet a vector."""

    writer: TermWriter
    id: int
    scalar: int
    count: int

    @property
    def type(self) -> int:
        return self.writer.vector(self.scalar, self.count)

    @property
    def width(self) -> int:
        return self.writer.types[self.scalar].width

    def like(self, other: Operand, count: int = 0) -> "Term":
        """`other` with as many components as this has, or with `count`."""
        count, writer = count or self.count, self.writer
        if not isinstance(other, Term):
            return Term(writer, writer.constant(writer.vector(self.scalar, count), other), self.scalar, count)
        return other if other.count == count else writer.join([other] * count)

    def _with(self, opcode: int, scalar: int, others: tuple[Operand, ...], *first: int) -> "Term":
        count = max([self.count, *(other.count for other in others if isinstance(other, Term))])
        ids = [self.like(each, count).id for each in (self, *others)]
        return Term(
            self.writer, self.writer.emit(opcode, self.writer.vector(scalar, count), *first, *ids), scalar, count
        )

    def op(self, opcode: int, *others: Operand) -> "Term":
        return self._with(opcode, self.scalar, others)

    def test(self, opcode: int, *others: Operand) -> "Term":
        return self._with(opcode, self.writer.emit.bool, others)

    def glsl(self, number: int, *others: Operand) -> "Term":
        return self._with(Op.ExtInst, self.scalar, others, self.writer.emit.ctx.glsl(), number)

    def cast(self, opcode: int, scalar: int) -> "Term":
        return self if scalar == self.scalar else self._with(opcode, scalar, ())

    def as_float(self, scalar: int = 0) -> "Term":
        """Converted to another float type, by default that of 32 bits."""
        return self.cast(Op.FConvert, scalar or self.writer.emit.float)

    @property
    def bits(self) -> "Term":
        """As a 32-bit float has them."""
        return self.as_float().cast(Op.Bitcast, self.writer.emit.uint)

    @property
    def binade(self) -> "Term":
        """The power of two at or below its size."""
        return (self.bits & 0x7F800000).cast(Op.Bitcast, self.writer.emit.float).as_float(self.scalar)

    @property
    def parts(self) -> "list[Term]":
        return [Term(self.writer, id, self.scalar, 1) for id in self.writer.emit.components(self.id, self.type)]

    def where(self, condition: "Term", otherwise: Operand) -> "Term":
        count = max(self.count, condition.count, otherwise.count if isinstance(otherwise, Term) else 1)
        ids = (self.like(each, count).id for each in (condition, self, otherwise))
        return self.writer.op(Op.Select, self.writer.vector(self.scalar, count), *ids)

    def at_least(self, other: Operand) -> "Term":
        return self.glsl(Glsl.FMax, other)

    def at_most(self, other: Operand) -> "Term":
        return self.glsl(Glsl.FMin, other)

    def equals(self, other: Operand) -> "Term":
        return self.test(Op.FOrdEqual if self._is_float else Op.IEqual, other)

    def differs(self, other: Operand) -> "Term":
        return self.test(Op.FUnordNotEqual if self._is_float else Op.INotEqual, other)

    @property
    def _is_float(self) -> bool:
        return self.writer.types[self.scalar].opcode == Op.TypeFloat

    def __add__(self, other: Operand) -> "Term":
        return self.writer.keep_as_written(self.op(Op.FAdd, other))

    def __sub__(self, other: Operand) -> "Term":
        return self.writer.keep_as_written(self.op(Op.FSub, other))

    def __mul__(self, other: Operand) -> "Term":
        return self.writer.keep_as_written(self.op(Op.FMul, other)) if self._is_float else self.op(Op.IMul, other)

    def __truediv__(self, other: Operand) -> "Term":
        return self.op(Op.FDiv, other)

    def __neg__(self) -> "Term":
        return self.op(Op.FNegate)

    def __abs__(self) -> "Term":
        return self.glsl(Glsl.FAbs)

    def __lt__(self, other: Operand) -> "Term":
        return self.test(Op.FOrdLessThan if self._is_float else Op.ULessThan, other)

    def __gt__(self, other: Operand) -> "Term":
        return self.test(Op.FOrdGreaterThan, other)

    def __and__(self, other: Operand) -> "Term":
        return self.op(Op.BitwiseAnd if self.width else Op.LogicalAnd, other)

    def __or__(self, other: Operand) -> "Term":
        return self.op(Op.BitwiseOr if self.width else Op.LogicalOr, other)
