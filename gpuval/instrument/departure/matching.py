"""Completes the matches between two modules, so that an instruction which was replaced has a counterpart."""

from collections.abc import Mapping

from gpuval.instrument.departure.slots import LogSlots


def with_replacements(matches: Mapping[int, int], first: LogSlots, second: LogSlots) -> dict[int, int]:
    """Two instructions that match nothing stand for each other if a matching pair takes them as the same operand."""
    found, taken = dict(matches), set(matches.values())
    old, new = first.flow.ctx, second.flow.ctx
    theirs_at = {i.origin: i for i in second.flow.code}
    pending = [(i, theirs_at[at]) for i in first.flow.code if (at := matches.get(i.origin or 0)) in theirs_at]
    while pending:
        ours, theirs = pending.pop()
        if (ours.opcode, ours.id_positions) != (theirs.opcode, theirs.id_positions):
            continue
        for a, b in zip(
            map(old.definition, ours.operand_ids()), map(new.definition, theirs.operand_ids()), strict=True
        ):
            if a in first.of and b in second.of and a.origin not in found and b.origin not in taken:
                found[a.origin or 0] = b.origin or 0
                taken.add(b.origin or 0)
                pending.append((a, b))
    return found
