"""The select-to-branch pass.

It leaves a select in non-uniform control flow if the entry point has subgroup operations, unless it declares
`MaximallyReconvergesKHR`. Invocations that part there need not meet again.
"""

from gpuval.passes.builtin.reconvergence import Reconvergence
from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op

_OPAQUE = (Op.TypeImage, Op.TypeSampler, Op.TypeSampledImage)  # which no phi may have


class SelectToBranch(PatternPass):
    """Rewrite OpSelect as a branch and a phi, or as one for each component of a vector condition."""

    name = "select-to-branch"

    @matches(Op.Select)
    def rewrite(self, select: Value, r: Rewriter) -> None:
        condition, if_true, if_false = select.operands
        if not r.ctx.analysis(Reconvergence).may_branch(select.instruction):
            return
        if condition.type.count:
            triples = zip(*map(r.components, select.operands), strict=True)
            r.replace(select, r.construct(select.type, [_choose(r, *triple) for triple in triples]))
        elif select.type.opcode not in _OPAQUE:
            r.replace(select, _choose(r, condition, if_true, if_false))


def _choose(r: Rewriter, condition: Value, if_true: Value, if_false: Value) -> Value:
    """Emit a branch on one bool, and return the phi of the two values."""
    with r.if_(condition) as branch:
        branch.give(if_true)
    with branch.else_():
        branch.give(if_false)
    return branch.result
