"""Stands for a layer whose driver takes only scalars and vectors as vertex attributes."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import stage_edits as edits

from gpuval.passes import Op, Pass
from gpuval.spirv.enums import Decoration, StorageClass


class SplitAttributes(Pass):
    """Give each element of an array of attributes, and each column of a matrix, a variable of its own."""

    name = "split-attributes"
    fault: bool = False  # puts the parts together in reverse order

    def apply(self, ctx):
        if ctx.stages() != ["Vertex"]:
            return
        for variable in edits.list_variables(ctx, StorageClass.Input):
            type_, location = edits.get_pointee(ctx, variable.id), ctx.decoration(variable.id, Decoration.Location)
            if location and type_.opcode in (Op.TypeArray, Op.TypeMatrix):
                builder = edits.build_at_start(ctx)
                builder.emit(Op.Store, 0, variable.id, self._load_parts(ctx, builder, variable, type_, location[0]))
                edits.make_private(ctx, variable)

    def _load_parts(self, ctx, builder, variable, type_, location):
        parts = edits.list_parts(ctx, type_)
        if not parts:
            new = edits.declare_beside(ctx, variable, type_.id, f"{ctx.name(variable.id)}_{location}", location)
            edits.copy_qualifiers(ctx, variable.id, new)
            return builder.emit(Op.Load, type_.id, new)
        step = edits.count_locations(ctx, parts[0])
        values = [self._load_parts(ctx, builder, variable, part, location + at * step) for at, part in enumerate(parts)]
        return builder.emit(Op.CompositeConstruct, type_.id, *(reversed(values) if self.fault else values))
