"""The select-to-branch pass."""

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
        if select.operands[0].type.count:
            triples = zip(*map(r.components, select.operands), strict=True)
            r.replace(select, r.construct(select.type, [_choose(r, *triple) for triple in triples]))
        elif select.type.opcode not in _OPAQUE:
            r.replace(select, _choose(r, *select.operands))


def _choose(r: Rewriter, condition: Value, yes: Value, no: Value) -> Value:
    with r.if_(condition) as branch:
        branch.give(yes)
    with branch.else_():
        branch.give(no)
    return branch.result
