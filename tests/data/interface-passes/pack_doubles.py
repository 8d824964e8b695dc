"""Stands for a layer whose driver has no vertex formats of 64 bits."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import stage_edits as edits

from gpuval.passes import Contract, Glsl, Op, Pass
from gpuval.spirv.enums import Decoration, StorageClass


class PackDoubles(Pass):
    """Read each attribute of doubles as pairs of unsigned integers, at most four to a location."""

    name = "pack-doubles"
    contract = Contract(remap={})
    fault: bool = False  # swaps the two halves of the last double

    def apply(self, ctx):
        if ctx.stages() != ["Vertex"]:
            return
        for variable in edits.list_variables(ctx, StorageClass.Input):
            type_ = edits.get_pointee(ctx, variable.id)
            scalar = ctx.types.scalar(type_.id)
            if not edits.list_parts(ctx, type_) and (scalar.opcode, scalar.width) == (Op.TypeFloat, 64):
                self._pack(ctx, variable, type_, scalar)

    def _pack(self, ctx, variable, type_, scalar):
        builder, uint = edits.build_at_start(ctx), ctx.types.get(Op.TypeInt, 32, 0)
        (location,), name = ctx.decoration(variable.id, Decoration.Location), ctx.name(variable.id)
        words, count = [], 2 * (type_.count or 1)
        while len(words) < count:
            vector = builder.vector(uint, min(count - len(words), 4))
            new = edits.declare_beside(ctx, variable, vector, f"{name}_rest" if words else name, location + bool(words))
            words += builder.components(builder.emit(Op.Load, vector, new), vector)
        if self.fault:
            words[-2:] = reversed(words[-2:])
        two = builder.vector(uint, 2)
        pairs = [builder.emit(Op.CompositeConstruct, two, *words[at : at + 2]) for at in range(0, count, 2)]
        doubles = [builder.glsl(Glsl.PackDouble2x32, scalar.id, pair) for pair in pairs]
        value = builder.emit(Op.CompositeConstruct, type_.id, *doubles) if type_.count else doubles[0]
        builder.emit(Op.Store, 0, variable.id, value)
        edits.make_private(ctx, variable)
