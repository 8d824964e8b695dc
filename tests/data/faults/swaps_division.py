from gpuval.passes import Builder, Change, Op, Pass


class Safe(Pass):
    """a / b as b == 0 ? a / b : b / a. The operands are swapped by mistake."""

    name = "safe"

    def apply(self, ctx):
        for inst in [i for f in ctx.call_tree() for i in f.instructions() if i.opcode == Op.FDiv]:
            a, d = inst.args
            b = Builder.at(ctx, inst)
            z = b.emit(Op.FOrdEqual, ctx.types.get(Op.TypeBool), d, ctx.constants.id_of(inst.type, 0.0))
            ctx.update(inst, Op.Select, z, b.emit(Op.FDiv, inst.type, a, d), b.emit(Op.FDiv, inst.type, d, a))
            yield Change([inst])
