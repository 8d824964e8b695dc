"""The expand-matrix-times-vector pass."""

from functools import reduce
from operator import add

from gpuval.passes.contract import ROUNDING
from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op


class ExpandMatrixTimesVector(PatternPass):
    """Compute matrix * vector as a sum of columns times scalars."""

    name = "expand-matrix-times-vector"
    contract = ROUNDING

    @matches(Op.MatrixTimesVector)
    def rewrite(self, product: Value, r: Rewriter) -> None:
        columns, scalars = map(r.components, product.operands)
        terms = [r.emit(Op.VectorTimesScalar, *pair) for pair in zip(columns, scalars, strict=True)]
        r.replace(product, reduce(add, terms))
