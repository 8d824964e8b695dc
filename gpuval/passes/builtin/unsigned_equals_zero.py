"""The unsigned-equals-zero pass."""

from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op


class UnsignedEqualsZero(PatternPass):
    """Rewrite unsigned x == 0 as x < 1, and x != 0 as x >= 1."""

    name = "unsigned-equals-zero"

    @matches(Op.IEqual, Op.INotEqual)
    def rewrite(self, compare: Value, r: Rewriter) -> None:
        left, right = compare.operands
        for x, zero in (left, right), (right, left):
            if zero.constant and zero.constant.is_zero and not x.scalar.signed:
                r.replace(compare, x < 1 if compare.opcode == Op.IEqual else x >= 1)
                return
