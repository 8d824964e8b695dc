"""From the matches between two modules: what stands for a replaced instruction, and which ones changed."""

from collections.abc import Iterable, Mapping

from gpuval.instrument.departure.slots import LogSlots
from gpuval.spirv.ir.module import Instruction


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


def changed(matches: Mapping[int, int], first: LogSlots, second: LogSlots) -> set[Instruction]:
    """The first module's logged instructions whose counterpart has another opcode, constant or operand."""
    old, new = first.flow.ctx, second.flow.ctx
    theirs_at = {i.origin: i for i in second.flow.code}

    def alike(ours: int, theirs: int) -> bool:
        a, b = old.constants.get(ours), new.constants.get(theirs)
        if a or b:
            return bool(a and b and a.value == b.value)
        origin = new.definition(theirs).origin
        return matches.get(old.definition(ours).origin or 0, origin) == origin

    def same(a: Instruction, b: Instruction) -> bool:
        if (a.opcode, a.id_positions, len(a.args)) != (b.opcode, b.id_positions, len(b.args)):
            return False
        return all(
            alike(x, y) if at in a.id_positions else x == y
            for at, (x, y) in enumerate(zip(a.args, b.args, strict=True))
        )

    return {i for i in first.of if (twin := theirs_at.get(matches.get(i.origin or 0))) and not same(i, twin)}


def with_operands(instructions: Iterable[Instruction], slots: LogSlots) -> set[int]:
    """The origins of these, and of what gives them their operands."""
    define = slots.flow.ctx.definition
    return {each.origin or 0 for i in instructions for each in (i, *map(define, i.operand_ids())) if each in slots.of}
