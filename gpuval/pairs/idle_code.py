"""Tells which code of a pair has to be seen to change an output, and which is excused because it provably cannot.

Each module is analysed alone, and that leaves one trap. In `min(x, 3u) > 7u` the outcome is proved, so the `min` is
idle. It is just as idle in a rewrite to `max(x, 8u) > 7u`, which turns the outcome round. So changed code that a proof
rests on is excused only if the two modules prove the same things about the code that they share.
"""

from collections.abc import Collection, Mapping

from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.interface.slots import list_slots, may_lead_to
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.ranges.proofs import STRUCTURE_OPS
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction

ComponentMasks = Mapping[Instruction, int]


def find_used_components(pair: EntryPointPair) -> tuple[ComponentMasks, ComponentMasks]:
    """Return what is not excused in the original and in the rewrite, in the form of `Flow.components_used`."""
    old, new = pair.original.flow, pair.rewrite.flow
    # Where a module was rewritten throughout, all code on either side of a proved branch is tested anyway.
    if not pair.runs_changed_code or pair.modules.rewrite.mostly_rewritten or _prove_the_same(pair):
        in_old, in_new = old.components_used, new.components_used
    else:
        in_old, in_new = old.proofs.used_with_premises, new.proofs.used_with_premises
    if not pair.modules.locations_read:
        return in_old, in_new
    read_by_old, read_by_new = pair.modules.locations_read
    return _without_unread_varyings(old, in_old, read_by_old), _without_unread_varyings(new, in_new, read_by_new)


def _without_unread_varyings(vertex: Flow, used: ComponentMasks, read: Collection[int]) -> ComponentMasks:
    """Excuse the code of a vertex shader that only feeds varyings which its fragment shader does not read."""
    slots = list_slots(vertex.layout, vertex.interface.outputs)
    unread = []
    for write in vertex.graph.possible_writes:
        root, indices = vertex.origin(write.target)
        constants = [vertex.ctx.constants.get(index) for index in indices]
        reached = [slot for slot in slots if slot.variable == root.id and may_lead_to(constants, slot.indices)]
        if reached and all(slot.position[0] not in read for slot in reached):
            unread.append(write.instruction)
    excused = vertex.behind(unread) - vertex.behind(effect for effect in vertex.effects if effect not in unread)
    return {instruction: mask for instruction, mask in used.items() if instruction not in excused}


def _prove_the_same(pair: EntryPointPair) -> bool:
    """Tell whether each unchanged instruction that matters runs in the same calls, with the same proved outcomes."""
    old, new, sites = pair.original.flow, pair.rewrite.flow, pair.modules.rewrite.sites
    old_code = _list_unchanged(old, {origin for site in sites for origin in site.original})
    new_code = _list_unchanged(new, {origin for site in sites for origin in site.rewrite})
    if [each.opcode for each in old_code] != [each.opcode for each in new_code]:
        return False
    for before, after in zip(old_code, new_code, strict=True):
        is_branch = before.opcode in (Op.BranchConditional, Op.Switch)
        matters = is_branch or before in old.components_used or after in new.components_used
        if matters and old.proofs.outcomes.get(before) != new.proofs.outcomes.get(after):
            return False
    return True


def _list_unchanged(flow: Flow, changed_origins: Collection[int]) -> list[Instruction]:
    """Return the module's instructions that do something and are in no site, in the order of the file."""
    code = (each for function in flow.ctx.module.functions for block in function.blocks for each in block.body)
    acting = (
        each for each in code if each.opcode not in (*STRUCTURE_OPS, Op.Variable) and not is_debug(flow.ctx, each)
    )
    return [each for each in acting if each.origin not in changed_origins]
