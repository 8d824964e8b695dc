"""The float-sign-by-bits pass."""

from gpuval.passes.contract import ROUNDING
from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.ir.constants import is_ieee


class FloatSignByBits(PatternPass):
    """Negate a float, and take its abs, by changing the sign bit."""

    name = "float-sign-by-bits"
    contract = ROUNDING  # a driver can no longer fuse across the operation, nor flush a denormal in it

    @matches(Op.FNegate, glsl=[Glsl.FAbs])
    def rewrite(self, operation: Value, r: Rewriter) -> None:
        if not is_ieee(operation.scalar):
            return
        uint, parts = r.type(Op.TypeInt, 32, 0), [operation.operands[0]]
        if operation.scalar.width == 32:
            signs, words = [1 << 31] * (operation.type.count or 1), r.like(uint, operation.type)
        elif operation.scalar.width == 64:  # as pairs of words, since 64-bit integers need a capability
            signs, words, parts = [0, 1 << 31], r.type(Op.TypeVector, uint, 2), r.components(parts[0])
        else:  # and so do those of 16 bits
            pair = r.type(Op.TypeVector, operation.scalar, 2)
            signs, words, parts = [1 << 15], uint, [r.construct(pair, [x, x]) for x in r.components(parts[0])]
        opcode, masks = (
            (Op.BitwiseXor, signs) if operation.opcode == Op.FNegate else (Op.BitwiseAnd, [~s for s in signs])
        )
        mask = r.constant(words, masks if words.count else masks[0])
        parts = [
            r.emit(Op.Bitcast, r.emit(opcode, r.emit(Op.Bitcast, x, type=words), mask), type=x.type) for x in parts
        ]
        if operation.scalar.width == 16:
            parts = [r.emit(Op.CompositeExtract, each, 0, type=operation.scalar) for each in parts]
        r.replace(operation, r.construct(operation.type, parts))
