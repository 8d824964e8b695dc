"""Makes a module take 32-bit denormals for zero, as most GPUs do."""

from gpuval.instrument.narrowing import COMPUTING, Narrowing
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.types import Type

_EXPONENT, _SIGN = 0x7F800000, 0x80000000
_COMPARING = {opcode for opcode, name in OP_CLASSES.items() if name == "Relational_and_Logical"} - {Op.Select}


def with_denormals_flushed(binary: bytes) -> bytes:
    """Return a module that flushes what arithmetic and compares take and give. A copied value keeps its bits."""
    return _Flushing(binary).rewrite_module()


class _Flushing(Narrowing):
    """The narrowing that flushes. It goes by the bits, since a compiler may fold a compare with a tiny float away."""

    opcodes = COMPUTING | _COMPARING | {Op.ExtInst, Op.QuantizeToF16}

    def __init__(self, binary: bytes) -> None:
        super().__init__(binary)
        self._by_count: dict[int, tuple[Type, Type, list[int]]] = {}  # the types and constants for each size of vector

    def before(self, visit: Visit) -> None:
        if visit.opcode in _COMPARING or self.computes(visit.original):
            self.narrow_float_operands(visit)

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.QuantizeToF16:
            self.already_narrow.add(visit.original.id)
        elif self.computes(visit.original) and self.is_float((result := visit.result).type):
            visit.replace_result(self.narrow(result))

    def narrows(self, type: Type) -> bool:
        return self.is_float(type)

    def narrow_vector(self, value: Value) -> Value:
        emit, constant = self.emit, value.constant
        if constant and all(part.is_zero or part.bits & _EXPONENT for part in constant.components or (constant,)):
            return value
        # This runs for nearly every float in the module, so it emits raw ids, which is quicker than operators.
        if value.type.count not in self._by_count:
            words, bools = emit.like(emit.uint, value.type), emit.like(emit.boolean, value.type)
            self._by_count[value.type.count] = words, bools, [emit.constant(words, n).id for n in (0, _EXPONENT, _SIGN)]
        words, bools, (zero, exponent_mask, sign_mask) = self._by_count[value.type.count]
        bits = emit.append(Op.Bitcast, words, value.id).id
        exponent = emit.append(Op.BitwiseAnd, words, bits, exponent_mask).id
        sign = emit.append(Op.BitwiseAnd, words, bits, sign_mask).id
        is_tiny = emit.append(Op.IEqual, bools, exponent, zero).id
        return emit.append(Op.Bitcast, value.type, emit.append(Op.Select, words, is_tiny, sign, bits).id)
