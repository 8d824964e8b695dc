"""Stands for a layer whose driver takes no blocks between stages."""

import sys
from pathlib import Path

sys.path.append(str(Path(__file__).parent))

import stage_edits as edits

from gpuval.passes import Op, Pass
from gpuval.spirv.enums import Decoration, StorageClass


class FlattenOutputs(Pass):
    """Give each member of a block of vertex outputs a variable of its own."""

    name = "flatten-outputs"
    fault: bool = False  # gives the last member zeros

    def apply(self, ctx):
        if ctx.stages() != ["Vertex"]:
            return
        for variable in edits.list_variables(ctx, StorageClass.Output):
            block = edits.get_pointee(ctx, variable.id)
            if block.members and ctx.decoration(block.id, Decoration.BuiltIn, 0) is None:
                self._flatten(ctx, variable, block)

    def _flatten(self, ctx, variable, block):
        (location,) = ctx.decoration(variable.id, Decoration.Location) or (0,)
        outputs = []
        for member, type_ in enumerate(edits.list_parts(ctx, block)):
            (location,) = ctx.decoration(block.id, Decoration.Location, member) or (location,)
            name = f"{ctx.name(block.id)}_{ctx.member_name(block.id, member)}"
            outputs.append(edits.declare_beside(ctx, variable, type_.id, name, location))
            edits.copy_qualifiers(ctx, block.id, outputs[-1], member)
            edits.copy_qualifiers(ctx, variable.id, outputs[-1])
            location += edits.count_locations(ctx, type_)
        edits.make_private(ctx, variable)
        for builder in edits.build_at_returns(ctx):
            whole = builder.emit(Op.Load, block.id, variable.id)
            parts = [builder.emit(Op.CompositeExtract, type_id, whole, at) for at, type_id in enumerate(block.members)]
            if self.fault:
                parts[-1] = ctx.constants.null(block.members[-1])
            for output, part in zip(outputs, parts, strict=True):
                builder.emit(Op.Store, 0, output, part)
