"""The scalarize-bitwise pass."""

from gpuval.passes.rewriter.pattern import PatternPass, matches
from gpuval.passes.rewriter.rewriter import Rewriter
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Op


class ScalarizeBitwise(PatternPass):
    """Compute and, or and xor of vectors one component at a time."""

    name = "scalarize-bitwise"

    @matches(Op.BitwiseAnd, Op.BitwiseOr, Op.BitwiseXor)
    def rewrite(self, operation: Value, r: Rewriter) -> None:
        if operation.type.count:
            r.replace(operation, r.by_component(operation))
