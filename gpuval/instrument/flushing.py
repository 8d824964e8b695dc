"""Makes a module take 32-bit denormals for zero, as most GPUs do."""

from gpuval.instrument.narrowing import Narrowing
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.types import Type

_EXPONENT, _SIGN = 0x7F800000, 0x80000000


def with_denormals_flushed(binary: bytes) -> bytes:
    """Return a module that flushes what arithmetic and compares take and give. A copied value keeps its bits."""
    return _Flushing(binary).rewrite_module()


class _Flushing(Narrowing):
    """The narrowing that flushes. It goes by the bits, since a compiler may fold a compare with a tiny float away."""

    def before(self, visit: Visit) -> None:
        compares = OP_CLASSES[visit.opcode] == "Relational_and_Logical" and visit.opcode != Op.Select
        if compares or self.computes(visit.original):
            self.narrow_float_operands(visit)

    def after(self, visit: Visit) -> None:
        if visit.opcode == Op.QuantizeToF16:
            self.already_narrow.add(visit.original.id)
        elif self.computes(visit.original):
            visit.replace_result(self.narrow(visit.result))

    def narrows(self, type: Type) -> bool:
        return self.is_float(type)

    def narrow_vector(self, value: Value) -> Value:
        emit = self.emit
        bits = emit.bitcast(value, emit.uint)
        return emit.bitcast(emit.select((bits & _EXPONENT).equals(0), bits & _SIGN, bits), value.scalar)
