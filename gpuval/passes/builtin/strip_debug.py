"""The strip-debug pass."""

from dataclasses import dataclass

from gpuval.passes.base import Pass
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.debug import DEBUG_SETS, EXTENDED_OPS, LINE_OPS, NON_SEMANTIC_EXTENSION


@dataclass(frozen=True)
class StripDebug(Pass):
    """Remove names, source text, line numbers and debug-info records."""

    name = "strip-debug"

    def apply(self, ctx: Context) -> None:
        module = ctx.module
        _remove_debug_sets(ctx)
        module.names.clear()
        module.processed.clear()
        sections = [module.declarations, module.graphs]
        for function in module.functions:
            sections += [function.head, function.tail, *(block.body for block in function.blocks)]
        for instructions in sections:
            instructions[:] = [inst for inst in instructions if inst.opcode not in LINE_OPS]
        strings = [inst for inst in module.sources if inst.opcode == Op.String]
        module.sources.clear()
        if strings:
            # Such as the format of a debugPrintf.
            needed = {inst.args[at] for inst in module.instructions() for at in inst.id_positions}
            module.sources += [inst for inst in strings if inst.id in needed]


def _remove_debug_sets(ctx: Context) -> None:
    """Remove the extended instruction sets of debug information, with all their records."""
    sets = [id for id, name in ctx.features.imports.items() if name in DEBUG_SETS]
    records = [user for id in sets for user in ctx.users(id) if user.opcode in EXTENDED_OPS]
    ctx.kill(*records, *map(ctx.definition, sets))
    if sets and not any(name.startswith("NonSemantic.") for name in ctx.features.imports.values()):
        ctx.remove_extension(NON_SEMANTIC_EXTENSION)
