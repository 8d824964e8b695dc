"""The invariant-position pass."""

from gpuval.passes.base import Pass
from gpuval.passes.contract import ROUNDING
from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn, Decoration, Op, StorageClass


class InvariantPosition(Pass):
    """Mark gl_Position Invariant, so that like code gives the same position in every pipeline."""

    name = "invariant-position"
    preserves = (Analysis,)
    contract = ROUNDING  # a driver may stop fusing and reordering the arithmetic behind it

    def apply(self, ctx: Context) -> None:
        variables = [inst.id for inst in ctx.module.declarations if inst.opcode == Op.Variable]
        for variable in [each for each in variables if ctx.type_of(each).storage == StorageClass.Output]:
            block = ctx.types[ctx.type_of(variable).element]
            while block.opcode == Op.TypeArray:
                block = ctx.types[block.element]
            for id, member in [(variable, None), *((block.id, at) for at in range(len(block.members)))]:
                is_position = ctx.decoration(id, Decoration.BuiltIn, member) == (BuiltIn.Position,)
                if is_position and ctx.decoration(id, Decoration.Invariant, member) is None:
                    ctx.decorate(id, Decoration.Invariant, member=member)
