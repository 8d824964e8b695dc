"""The canonicalize-ids pass."""

from dataclasses import dataclass

from gpuval.passes.base import Pass
from gpuval.spirv.context import Context


@dataclass(frozen=True)
class CanonicalizeIds(Pass):
    """Renumber ids from their content, so that a pack of shaders compresses better."""

    name = "canonicalize-ids"

    def apply(self, ctx: Context) -> None:
        instructions = list(ctx.module.instructions())
        new = {0: 0} | {id: n for n, id in enumerate((i.id for i in instructions if i.id), 1)}
        for inst in instructions:
            inst.id, inst.type = new[inst.id], new[inst.type]
            for at in inst.id_positions:
                inst.args[at] = new[inst.args[at]]
        ctx.module.bound = len(new)
