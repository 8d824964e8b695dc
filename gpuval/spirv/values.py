"""Value numbering: which results of a function are sure to be equal."""

from gpuval.spirv.analysis.base import FunctionAnalysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.effects import is_pure
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.indexes import Builtins
from gpuval.spirv.ir.module import Function
from gpuval.spirv.ir.types import Types


class ValueNumbers(FunctionAnalysis):
    """The value numbering of a function. Of two results with one number, the dominating one may replace the other."""

    built_on = (Builtins, Types)  # the first falls with any change of a decoration

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        self.numbers: dict[int, int] = {}
        first: dict[tuple[object, ...], int] = {}
        for inst in function.instructions():
            if not inst.id or not is_pure(ctx, inst):
                continue
            operands = inst.args.copy()
            for position in inst.id_positions:
                operands[position] = self.number(operands[position])
            decorations = frozenset(tuple(each.args[at:]) for each, at in ctx.decorations.of(inst.id))
            if inst.opcode == Op.CopyObject and not decorations:
                self.numbers[inst.id] = operands[0]
            else:
                self.numbers[inst.id] = first.setdefault((inst.opcode, inst.type, decorations, *operands), inst.id)

    def number(self, id: int) -> int:
        return self.numbers.get(id, id)
