"""Stands for a layer whose driver always corrects varyings for perspective."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import stage_edits as edits

from gpuval.passes import ROUNDING, Op, Pass
from gpuval.spirv.enums import BuiltIn, Decoration, StorageClass

W = 3


class EmulateNoPerspective(Pass):
    """Multiply each `noperspective` varying by w in the vertex shader, and by 1 / w in the fragment shader."""

    name = "emulate-noperspective"
    contract = ROUNDING
    fault: str = ""  # the stage that drops the qualifier and does not multiply, or "both"

    def apply(self, ctx):
        (stage,) = ctx.stages()
        storage = StorageClass.Output if stage == "Vertex" else StorageClass.Input
        for variable in edits.list_variables(ctx, storage):
            if ctx.decoration(variable.id, Decoration.NoPerspective) is None:
                continue
            edits.undecorate(ctx, variable.id, [Decoration.NoPerspective])
            if self.fault not in (stage.lower(), "both"):
                (_scale_output if stage == "Vertex" else _scale_input)(ctx, variable)


def _scale_output(ctx, variable):
    for builder in edits.build_at_returns(ctx):
        value = _load_scaled(ctx, builder, variable.id, _load_w(ctx, builder, *_find_position(ctx)))
        builder.emit(Op.Store, 0, variable.id, value)


def _scale_input(ctx, variable):
    builder, (location,) = edits.build_at_start(ctx), ctx.decoration(variable.id, Decoration.Location)
    new = edits.declare_beside(ctx, variable, edits.get_pointee(ctx, variable.id).id, ctx.name(variable.id), location)
    edits.copy_qualifiers(ctx, variable.id, new)
    coordinate = ctx.builtin_input(BuiltIn.FragCoord, builder.vector(ctx.types.get(Op.TypeFloat, 32), 4))
    builder.emit(Op.Store, 0, variable.id, _load_scaled(ctx, builder, new, _load_w(ctx, builder, coordinate)))
    edits.make_private(ctx, variable)


def _find_position(ctx):
    """Return the variable that holds the position, and the member if it is a block."""
    for variable in edits.list_variables(ctx, StorageClass.Output):
        if ctx.decoration(variable.id, Decoration.BuiltIn) == (BuiltIn.Position,):
            return (variable.id,)
        block = edits.get_pointee(ctx, variable.id)
        for member in range(len(block.members)):
            if ctx.decoration(block.id, Decoration.BuiltIn, member) == (BuiltIn.Position,):
                return variable.id, member
    raise ValueError("the vertex shader has no position")


def _load_w(ctx, builder, variable, *members):
    float_ = ctx.types.get(Op.TypeFloat, 32)
    pointer = builder.pointer(ctx.type_of(variable).storage, float_)
    return builder.emit(
        Op.Load, float_, builder.emit(Op.AccessChain, pointer, variable, *map(builder.word, (*members, W)))
    )


def _load_scaled(ctx, builder, variable, factor):
    type_ = edits.get_pointee(ctx, variable)
    opcode = {Op.TypeFloat: Op.FMul, Op.TypeVector: Op.VectorTimesScalar, Op.TypeMatrix: Op.MatrixTimesScalar}
    return builder.emit(opcode[type_.opcode], type_.id, builder.emit(Op.Load, type_.id, variable), factor)
