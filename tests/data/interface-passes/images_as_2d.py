"""Stands for a layer whose driver has no 1D images."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import stage_edits as edits

from gpuval.passes import Builder, Contract, Op, Pass
from gpuval.spirv.enums import Capability, Dim, ImageOperands

DIM = 1  # among the operands of OpTypeImage
SIZE_QUERIES = (Op.ImageQuerySize, Op.ImageQuerySizeLod)
NO_COORDINATE = (Op.Image, Op.ImageQueryLevels)
# The image operands in their order, each with how many ids it takes.
OPERANDS = {ImageOperands.Bias: 1, ImageOperands.Lod: 1, ImageOperands.Grad: 2}
OPERANDS |= {ImageOperands.ConstOffset: 1, ImageOperands.Offset: 1}


class ImagesAs2D(Pass):
    """Declare each 1D image as a 2D image of one row."""

    name = "images-as-2d"
    contract = Contract(remap={})
    fault: bool = False  # puts the new coordinate first

    def apply(self, ctx):
        rows = [
            each.id for each in ctx.module.declarations if each.opcode == Op.TypeImage and each.args[DIM] == Dim._1D
        ]
        code = [inst for function in ctx.module.functions for inst in function.instructions()]
        for inst in code:
            if inst.name.startswith("OpImage") and inst.opcode not in NO_COORDINATE and _find_image(ctx, inst) in rows:
                (_drop_height if inst.opcode in SIZE_QUERIES else self._add_height)(ctx, inst)
        for row in rows:
            operands = list(ctx.definition(row).args)
            operands[DIM] = Dim._2D
            edits.change_type(ctx, row, operands)
        ctx.remove_capability(Capability.Sampled1D)
        ctx.remove_capability(Capability.Image1D)

    def _add_height(self, ctx, inst):
        builder, operands = Builder.at(ctx, inst), list(inst.args)
        is_float = ctx.types.scalar(ctx.type_of(operands[1]).id).opcode == Op.TypeFloat
        height = 0.5 if is_float and "Proj" not in inst.name else 0
        operands[1] = _widen(ctx, builder, operands[1], height, at=0 if self.fault else 1)
        at = 3 if inst.opcode in (Op.ImageWrite, Op.ImageTexelPointer) or "Dref" in inst.name else 2
        mask = operands[at] if at < len(operands) else 0
        for bit, count in OPERANDS.items():
            for _ in range(count if mask & bit else 0):
                at += 1
                if bit not in (ImageOperands.Bias, ImageOperands.Lod):
                    operands[at] = _widen(ctx, builder, operands[at], 0)
        ctx.update(inst, inst.opcode, *operands)


def _find_image(ctx, inst):
    type_ = ctx.type_of(inst.args[0])
    while type_.opcode != Op.TypeImage:
        type_ = ctx.types[type_.element]
    return type_.id


def _widen(ctx, builder, value, number, at=1):
    """Return a scalar or vector with one more component. A constant offset must stay a constant."""
    type_ = ctx.type_of(value)
    scalar = ctx.types.scalar(type_.id).id
    parts = builder.components(value, type_.id)
    parts.insert(at, builder.constant(scalar, number))
    if ctx.constants.get(value) and not type_.count:
        return ctx.declare(Op.ConstantComposite, builder.vector(scalar, 2), *parts)
    return builder.emit(Op.CompositeConstruct, builder.vector(scalar, len(parts)), *parts)


def _drop_height(ctx, query):
    builder, result = Builder.at(ctx, query), ctx.types[query.type]
    wider = builder.vector(ctx.types.scalar(result.id).id, (result.count or 1) + 1)
    size = builder.emit(query.opcode, wider, *query.args)
    if result.count:
        ctx.update(query, Op.VectorShuffle, size, size, 0, 2)
    else:
        ctx.update(query, Op.CompositeExtract, size, 0)
