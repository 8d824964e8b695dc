"""The unify-const pass.

Constants of the same type and value become one. So do composites, and identical expressions over specialisation
constants. These stay apart:

- a null and a zero, +0 and -0, and NaNs with different bits;
- a constant that is decorated, or whose type is;
- scalar specialisation constants, which can each be set;
- a constant that a type other than an array names, since two such types could become one type declared twice;
- replicated composites (`OpConstantCompositeReplicateEXT`), as in spirv-opt.
"""

from collections.abc import Collection
from dataclasses import dataclass
from itertools import islice, pairwise

from gpuval.passes.base import Change, Pass
from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.constants import KNOWN_OPS
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import CONTINUED_OPS, Instruction
from gpuval.spirv.ir.types import TYPE_OPS

# Scalar specialisation constants are absent: each can be set on its own. Expressions over them cannot.
# Replicated composites stay too, as they do in spirv-opt, and only follow their scalar.
_MERGEABLE = KNOWN_OPS - {Op.ConstantCompositeReplicateEXT} | {
    Op.ConstantSampler,
    Op.SpecConstantComposite,
    Op.SpecConstantOp,
}
# Long chains of composites would otherwise hand each link all the uses of the rest.
_MAX_INDIRECT_USES = 64


@dataclass(frozen=True)
class UnifyConst(Pass):
    """Make one constant of those that have the same type and value."""

    name = "unify-const"
    preserves = (Analysis,)

    def apply(self, ctx: Context) -> list[Change]:
        twins = _find_duplicates(ctx)
        if not twins:
            return []
        uses = _find_uses_in_code(ctx, twins)
        changes = [Change(list(uses[id]), f"constant %{id} became %{twins[id]}") for id in twins if uses[id]]
        ctx.replace_all(twins)
        ctx.kill(*map(ctx.definition, twins))
        return changes


def _find_duplicates(ctx: Context) -> dict[int, int]:
    """Map the id of each duplicate to that of the first constant like it."""
    declarations = ctx.module.declarations
    # Types other than arrays must be unique, and two of them may differ only in which twin they name.
    in_types = {id for i in declarations if i.opcode in TYPE_OPS and i.opcode != Op.TypeArray for id in i.operand_ids()}
    continued = {head for head, after in pairwise(declarations) if after.opcode in CONTINUED_OPS}
    decorated = ctx.decorations
    first: dict[tuple[int, ...], int] = {}
    twins: dict[int, int] = {}
    for inst in (each for each in declarations if each not in continued):
        if inst.opcode in _MERGEABLE and inst.id not in decorated and inst.type not in decorated:
            kept = first.setdefault(_value_key(inst, twins), inst.id)
            if kept != inst.id and inst.id not in in_types:
                twins[inst.id] = kept
    return twins


def _value_key(inst: Instruction, twins: dict[int, int]) -> tuple[int, ...]:
    """Return what is equal for two constants of the same value, given the duplicates among their components."""
    args = inst.args.copy()
    for position in inst.id_positions:
        args[position] = twins.get(args[position], args[position])
    return inst.opcode, inst.type, *args


def _find_uses_in_code(ctx: Context, ids: Collection[int]) -> dict[int, dict[Instruction, None]]:
    """Return the code that depends on each of these ids, also through the declarations that are built on them."""
    uses: dict[int, dict[Instruction, None]] = {}
    for inst in ctx.module.declarations:
        if inst.id in ids or inst.type in uses or any(id in uses for id in inst.operand_ids()):
            uses[inst.id] = {}
    for id in reversed(uses):
        indirect: dict[Instruction, None] = {}
        for user in ctx.users(id):
            if is_debug(ctx, user):
                continue
            if ctx.function_of(user):
                uses[id][user] = None
            elif user.id and len(indirect) < _MAX_INDIRECT_USES:
                indirect.update(dict.fromkeys(islice(uses.get(user.id, ()), _MAX_INDIRECT_USES - len(indirect))))
        uses[id].update(indirect)
    return uses
