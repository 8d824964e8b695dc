"""The float-sign-by-bits pass.

It leaves the widths that have `DenormFlushToZero`, since negate and abs must then flush their result.
"""

from gpuval.passes.builtin.modes import has_float_mode
from gpuval.passes.contract import ROUNDING
from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import ExecutionMode, Glsl, Op
from gpuval.spirv.ir.constants import is_ieee


class FloatSignByBits(PatternPass):
    """Negate a float, and take its abs, by changing the sign bit."""

    name = "float-sign-by-bits"
    contract = ROUNDING  # a driver can no longer fuse across the operation, nor flush a denormal in it

    @matches(Op.FNegate, glsl=[Glsl.FAbs])
    def rewrite(self, operation: Value, r: Rewriter) -> None:
        if not is_ieee(operation.scalar):
            return
        if has_float_mode(r.ctx, ExecutionMode.DenormFlushToZero, operation.scalar.width):
            return  # the operation must then flush a denormal, which a change of one bit does not
        (x,) = operation.operands
        uint, width = r.type(Op.TypeInt, 32, 0), x.scalar.width
        # Integers of 16 and 64 bits need a capability, so all is done in words.
        if width == 32:
            parts, words, sign_bits = [x], r.like(uint, x.type), [1 << 31] * (x.type.count or 1)
        elif width == 64:
            parts, words, sign_bits = r.components(x), r.vector(uint, 2), [0, 1 << 31]
        else:
            pair = r.vector(x.scalar, 2)
            parts, words, sign_bits = [r.construct(pair, [half, half]) for half in r.components(x)], uint, [1 << 15]
        negates = operation.opcode == Op.FNegate
        masks = sign_bits if negates else [~bits for bits in sign_bits]
        mask = r.constant(words, masks if words.count else masks[0])
        results = []
        for part in parts:
            bits = r.emit(Op.Bitcast, part, type=words)
            results.append(r.emit(Op.Bitcast, bits ^ mask if negates else bits & mask, type=part.type))
        if width == 16:
            results = [r.extract(pair, 0) for pair in results]
        r.replace(operation, r.construct(operation.type, results))
