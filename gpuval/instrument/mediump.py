"""Makes a module compute RelaxedPrecision in 16 bits, as phones do."""

from collections.abc import Collection

from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.narrowing import Narrowing
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.effects import CHAIN_OPS
from gpuval.spirv.enums import Decoration, Glsl, Op
from gpuval.spirv.ir.module import Instruction

_BY_SQUARES = ((GLSL, Glsl.Length), (GLSL, Glsl.Distance), (GLSL, Glsl.Normalize))
# Their results are decorated with the precision of an operand, or of something that is not a number in this shader.
_WHOLE = (Op.Bitcast, Op.ImageQuerySize, Op.ImageQuerySizeLod, Op.ArrayLength)


def in_half_precision(binary: bytes, keep: Collection[int] = ()) -> bytes:
    """`keep` holds the results, variables and struct types that stay at full precision."""
    return _HalfPrecision(binary, keep).narrowed()


def low_half(emit: IdEmitter, value: int, type_id: int) -> int:
    """32-bit integers as 16-bit ones would hold them."""
    extract = Op.BitFieldSExtract if emit.ctx.types.scalar(type_id).signed else Op.BitFieldUExtract
    return emit(extract, type_id, value, emit.word(0), emit.word(16))


class _HalfPrecision(Narrowing):
    """Floats are rounded to half precision, where a denormal is 0. Integers keep their low 16 bits."""

    def __init__(self, binary: bytes, keep: Collection[int]) -> None:
        super().__init__(binary)
        self._keep = keep

    def rewrite(self, original: Instruction, copy: Instruction) -> int:
        relaxed = self._is_relaxed(original.id) and original.opcode not in _WHOLE
        if original.opcode == Op.Store and self._holds_relaxed(original.args[0]):
            copy.args[1] = self.narrow(copy.args[1], self.type_of(original.args[1]))
        elif original.opcode == Op.Load:
            relaxed |= original.id not in self._keep and self._holds_relaxed(original.args[0])
        elif relaxed and self.is_float(original.type) and self.computes(original):
            for at in copy.id_positions:
                if self.is_float(type_id := self.type_of(original.args[at])):
                    copy.args[at] = self.narrow(copy.args[at], type_id)
            if self.ctx.extended(original) in _BY_SQUARES and self.ctx.type_of(original.args[2]).count:
                self._by_squares(original, copy)
        self.emit.code.append(copy)
        return self.narrow(original.id, original.type) if relaxed else original.id

    def _by_squares(self, original: Instruction, copy: Instruction) -> None:
        """A length is the root of a sum of squares, and that sum overflows long before the length does."""
        emit, type_, (kind, vector) = self.emit, self.ctx.type_of(original.args[2]), copy.args[1:3]
        if kind == Glsl.Distance:
            vector = self.narrow(emit(Op.FSub, type_.id, vector, copy.args[3]), type_.id)
        squares = self.narrow(emit(Op.Dot, type_.element, vector, vector), type_.element)
        if kind == Glsl.Normalize:
            scale = self.narrow(emit.glsl(Glsl.InverseSqrt, type_.element, squares), type_.element)
            copy.opcode, copy.args, copy.id_positions = Op.VectorTimesScalar, [vector, scale], (0, 1)
        else:
            copy.args, copy.id_positions = [copy.args[0], Glsl.Sqrt, squares], (0, 2)

    def narrows(self, type_id: int) -> bool:
        return self.word_scalar(type_id) is not None

    def narrow_vector(self, value: int, type_id: int) -> int:
        if self.is_float(type_id):
            return self.emit(Op.QuantizeToF16, type_id, value)
        return low_half(self.emit, value, type_id)

    def _is_relaxed(self, id: int, member: int | None = None) -> bool:
        return id not in self._keep and self.ctx.decoration(id, Decoration.RelaxedPrecision, member) is not None

    def _holds_relaxed(self, pointer: int) -> bool:
        """Whether the variable, or a member on the way to the pointer, is RelaxedPrecision."""
        ctx, indices = self.ctx, list[int]()
        while (at := ctx.definition(pointer)).opcode in (*CHAIN_OPS, Op.CopyObject):
            pointer, indices = at.args[0], [*at.args[1:], *indices]
        found, type_id = self._is_relaxed(pointer), ctx.type_of(pointer).element
        for index in indices:
            type_ = ctx.types[type_id]
            member = ctx.definition(index).args[:1] or [0]
            found |= bool(type_.members) and self._is_relaxed(type_id, member[0])
            type_id = type_.members[member[0]] if type_.members else type_.element
        return found and pointer not in self._keep
