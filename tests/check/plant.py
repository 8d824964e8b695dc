"""A pass that plants the fault whose name the shader's output block has."""

from gpuval.passes import Op, Pass
from gpuval.spirv.enums import Decoration


def first(ctx, opcode):
    return next(i for function in ctx.call_tree() for i in function.instructions() if i.opcode == opcode)


def swap(ctx, opcode):
    inst = first(ctx, opcode)
    ctx.update(inst, opcode, *reversed(inst.args))


def drop_precise(ctx):
    ctx.kill(*(each for each in ctx.module.annotations if each.args[1:] == [Decoration.NoContraction]))


EDITS = {
    "Harmless": lambda ctx: swap(ctx, Op.FMul),
    "WrongValue": lambda ctx: swap(ctx, Op.FSub),
    "NoBarrier": lambda ctx: ctx.kill(first(ctx, Op.ControlBarrier)),
    "NotPrecise": drop_precise,
    "NeverRuns": lambda ctx: swap(ctx, Op.FDiv),
}


class Plant(Pass):
    """It reports no change."""

    name = "plant"

    def apply(self, ctx):
        (fault,) = EDITS.keys() & {ctx.name(each.id) for each in ctx.module.declarations}
        EDITS[fault](ctx)
        return ()
