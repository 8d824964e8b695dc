"""Makes a module compute RelaxedPrecision in 16 bits, as phones do."""

from collections.abc import Collection

from gpuval.instrument.narrowing import Narrowing
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.edit.values import Value
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Decoration, Glsl, Op
from gpuval.spirv.ir.types import Type

_BY_SQUARES = ((GLSL, Glsl.Length), (GLSL, Glsl.Distance), (GLSL, Glsl.Normalize))
# Their results are decorated with the precision of an operand, or of something that is not a number in this shader.
_NEVER_NARROWED = (Op.Bitcast, Op.ImageQuerySize, Op.ImageQuerySizeLod, Op.ArrayLength)
_POINTER, _STORED_VALUE = 0, 1  # among the operands of OpLoad and OpStore


def in_half_precision(binary: bytes, keep: Collection[int] = ()) -> bytes:
    """Return the module as a phone computes it. `keep` has the results, variables and structs that stay at 32 bits."""
    narrowing = _HalfPrecision(binary, keep)
    return narrowing.rewrite_module() if narrowing.relaxed else binary


def keep_low_half(value: Value) -> Value:
    """Emit 32-bit integers as 16-bit ones would hold them."""
    return value.emitter(Op.BitFieldSExtract if value.scalar.signed else Op.BitFieldUExtract, value, 0, 16)


class _HalfPrecision(Narrowing):
    """The narrowing that rounds floats to half precision, where a denormal is 0. Integers keep their low 16 bits."""

    def __init__(self, binary: bytes, keep: Collection[int]) -> None:
        super().__init__(binary)
        self._keep = keep
        self.relaxed = {  # each id, with a member of it or None
            (id, member)
            for id, members in self.ctx.decorations.by_id.items()
            for member in members
            if id not in keep and self.ctx.decoration(id, Decoration.RelaxedPrecision, member) is not None
        }

    def before(self, visit: Visit) -> None:
        original = visit.original
        if visit.opcode == Op.Store:
            if self._points_to_relaxed(original.args[_POINTER]):
                visit.set_operand(_STORED_VALUE, self.narrow(visit.operand(_STORED_VALUE)))
        elif self._is_relaxed(original.id) and self.computes(original) and self.is_float(visit.result.type):
            self.narrow_float_operands(visit)
            if (extended := self.ctx.extended(original)) in _BY_SQUARES and visit.operands[0].type.count:
                assert extended
                visit.drop(self._compute_by_squares(extended[1], visit.operands))

    def after(self, visit: Visit) -> None:
        original = visit.original
        relaxed = self._is_relaxed(original.id) and visit.opcode not in _NEVER_NARROWED
        if visit.opcode == Op.Load and not relaxed and original.id not in self._keep:
            relaxed = self._points_to_relaxed(original.args[_POINTER])
        if relaxed:
            visit.replace_result(self.narrow(visit.result))

    def _compute_by_squares(self, number: int, operands: list[Value]) -> Value:
        """Emit a length, distance or normalize step by step: its sum of squares overflows before the result."""
        emit, vector = self.emit, operands[0]
        if number == Glsl.Distance:
            start, end = operands
            vector = self.narrow(start - end)
        squares = self.narrow(emit(Op.Dot, vector, vector))
        if number == Glsl.Normalize:
            return emit(Op.VectorTimesScalar, vector, self.narrow(emit.glsl(Glsl.InverseSqrt, squares)))
        return emit.glsl(Glsl.Sqrt, squares)

    def narrows(self, type: Type) -> bool:
        return self.emit.scalar_of(type).width == 32

    def narrow_vector(self, value: Value) -> Value:
        if self.is_float(value.type):
            return self.emit(Op.QuantizeToF16, value, type=value.type)
        return keep_low_half(value)

    def _is_relaxed(self, id: int, member: int | None = None) -> bool:
        return (id, member) in self.relaxed

    def _points_to_relaxed(self, pointer: int) -> bool:
        """Tell whether the variable behind a pointer, or a member on the way from it, is RelaxedPrecision."""
        ctx, indices = self.ctx, list[int]()
        while (chain := ctx.definition(pointer)).opcode in (*CHAIN_OPS, Op.CopyObject):
            pointer, *outer_indices = chain.args
            indices[:0] = outer_indices
        relaxed, indexed = self._is_relaxed(pointer), self.emit.element_of(ctx.type_of(pointer))
        for index in indices:
            member = 0
            if indexed.members:
                constant = ctx.constants.get(index)
                member = constant.bits if constant else 0
                relaxed |= self._is_relaxed(indexed.id, member)
            indexed = self.emit.element_of(indexed, member)
        return relaxed and pointer not in self._keep
