"""Keeps a driver's compiler from simplifying a product, so that a NaN in one factor gets through to the result.

A blend such as `(1 - t) * a + t * b` is NaN if `b` is, even where `t` is 0. Vulkan lets a compiler assume that there is
no NaN, and lavapipe turns `t * b` into a select when it can see that `t` is 0 or 1. Another driver multiplies. So the
copy takes a zero from each factor, which changes no value. The compiler cannot see through it, as it comes from the
host. Every product gets this, so that the original and the rewrite carry a stand-in alike, however each is written.
"""

from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import computes_with
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.constants import Constant, is_ieee
from gpuval.spirv.ir.module import Block

_PRODUCTS = (
    *(Op.FMul, Op.Dot, Op.OuterProduct, Op.VectorTimesScalar, Op.MatrixTimesScalar),
    *(Op.VectorTimesMatrix, Op.MatrixTimesVector, Op.MatrixTimesMatrix),
)
# The positions of the factors among an instruction's `args`, where an extended one first has its set and its number.
_FACTORS = (0, 1)
_EXTENDED_FACTORS = {
    (GLSL, Glsl.Fma): (2, 3),
    (GLSL, Glsl.Cross): (2, 3),
    (GLSL, Glsl.Reflect): (2, 3),
    (GLSL, Glsl.FMix): (4,),
}


class OpaqueFactors(Instrument):
    """The instrument that hides the factors of each product of floats from the compiler."""

    opcodes = (*_PRODUCTS, Op.ExtInst)

    def begin_block(self, block: Block) -> None:
        self._zeros: dict[int, Value] = {}  # by the id of a type; those that this block has loaded

    def before(self, visit: Visit) -> None:
        extended = self.flow.ctx.extended(visit.original)
        positions = _EXTENDED_FACTORS.get(extended, ()) if extended else _FACTORS
        factors = {position: visit.operand(position) for position in positions}
        # Times a constant such as 2, an undefined value stays undefined, and a zero stays hidden if it was.
        if len(factors) == 2 and any(each.constant and _has_no_zero(each.constant) for each in factors.values()):
            return
        for position, factor in factors.items():
            if factor.scalar.opcode == Op.TypeFloat and computes_with(self.flow.ctx, factor.scalar):
                visit.set_operand(position, self._hide(factor))

    def _hide(self, factor: Value) -> Value:
        emit, type = self.emit, factor.type
        if type.opcode == Op.TypeMatrix:
            return emit.construct(type, [self._hide(column) for column in emit.components(factor)])
        if type.opcode not in (Op.TypeFloat, Op.TypeVector):  # a cooperative matrix
            return factor
        if type.id not in self._zeros:
            zero = emit.convert(Op.FConvert, self.control.parameter("zero", emit.float32).load(), factor.scalar)
            self._zeros[type.id] = emit.construct(type, [zero] * type.count) if type.count else zero
        return factor - self._zeros[type.id]  # adding 0 would turn -0 into +0


def _has_no_zero(constant: Constant) -> bool:
    if constant.components:
        return all(map(_has_no_zero, constant.components))
    return is_ieee(constant.type) and constant.value != 0
