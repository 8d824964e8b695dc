"""Makes a module take 32-bit denormals for zero, as most GPUs do."""

from gpuval.instrument.narrowing import Narrowing
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction

_EXPONENT, _SIGN = 0x7F800000, 0x80000000


def with_denormals_flushed(binary: bytes) -> bytes:
    """In what arithmetic and compares take and give. A value that is only copied keeps its bits."""
    return _Flushing(binary).narrowed()


class _Flushing(Narrowing):
    """Flushes by the bits, since a compiler may fold a float compare with a tiny number away."""

    def rewrite(self, original: Instruction, copy: Instruction) -> int:
        computes = self.computes(original)
        if computes or (OP_CLASSES[original.opcode] == "Relational_and_Logical" and original.opcode != Op.Select):
            for at in copy.id_positions:
                copy.args[at] = self.narrow(copy.args[at], self.type_of(original.args[at]))
        self.emit.code.append(copy)
        if original.opcode == Op.QuantizeToF16:
            self.already_narrow.add(original.id)
        return self.narrow(original.id, original.type) if computes else original.id

    def narrows(self, type_id: int) -> bool:
        return self.is_float(type_id)

    def narrow_vector(self, value: int, type_id: int) -> int:
        emit = self.emit
        words = emit.like(emit.uint, type_id)
        bits, zero, exponent, sign = (
            emit(Op.Bitcast, words, value),
            *(emit.splat(emit.word(each), words) for each in (0, _EXPONENT, _SIGN)),
        )
        tiny = emit(Op.IEqual, emit.like(emit.bool, type_id), emit(Op.BitwiseAnd, words, bits, exponent), zero)
        return emit(Op.Bitcast, type_id, emit(Op.Select, words, tiny, emit(Op.BitwiseAnd, words, bits, sign), bits))
