from gpuval.passes import Builder, Change, Op, Pass


class Sel(Pass):
    """Wrong where the divisor is 7331."""

    name = "sel"
    report: bool = True

    def apply(self, ctx):
        for inst in [i for f in ctx.call_tree() for i in f.instructions() if i.opcode == Op.UDiv]:
            a, d = inst.args
            b = Builder.at(ctx, inst)
            test = b.emit(
                Op.IEqual,
                ctx.types.get(Op.TypeBool),
                b.emit(Op.IMul, inst.type, d, ctx.constants.id_of(inst.type, 3)),
                ctx.constants.id_of(inst.type, 21993),
            )
            ctx.update(inst, Op.Select, test, ctx.constants.id_of(inst.type, 12345), b.emit(Op.UDiv, inst.type, a, d))
            if self.report:
                yield Change([inst])
