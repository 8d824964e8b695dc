"""Refines the matches between two modules: what stands for a replaced instruction, and which instructions changed.

The search for a departure compares the values of an original (first, old) and a rewrite (second, new), instruction by
instruction. `matches` gives, by the origin of an instruction in the first module, the origin of its counterpart in the
second. An origin is a word offset in the module's file. Its type allows None, for instructions that were added later,
hence `origin or 0`. An instruction is *logged* if `LogSlots.by_instruction` has it, as its value can be recorded.
"""

from collections.abc import Iterable, Mapping

from gpuval.instrument.departure.slots import LogSlots
from gpuval.spirv.ir.module import Instruction


def _pair_up(matches: Mapping[int, int], first: LogSlots, second: LogSlots) -> dict[Instruction, Instruction]:
    """Return the counterpart of each instruction in the first module's code that has one."""
    by_origin = {instruction.origin: instruction for instruction in second.flow.code}
    counterparts = {}
    for instruction in first.flow.code:
        origin = matches.get(instruction.origin or 0)
        if origin is not None and origin in by_origin:
            counterparts[instruction] = by_origin[origin]
    return counterparts


def match_replacements(matches: Mapping[int, int], first: LogSlots, second: LogSlots) -> dict[int, int]:
    """Return the matches, with each replaced instruction matched to its replacement.

    If `a = x / y` became `b = x * r`, and `f(a)` matches `f(b)`, then a matches b. Their operands are tried in turn.
    """
    extended, taken = dict(matches), set(matches.values())
    pending = list(_pair_up(matches, first, second).items())
    while pending:
        old_user, new_user = pending.pop()
        if (old_user.opcode, old_user.id_positions) != (new_user.opcode, new_user.id_positions):
            continue
        for old_id, new_id in zip(old_user.operand_ids(), new_user.operand_ids(), strict=True):
            old, new = first.flow.ctx.definition(old_id), second.flow.ctx.definition(new_id)
            both_are_logged = old in first.by_instruction and new in second.by_instruction
            if both_are_logged and old.origin not in extended and new.origin not in taken:
                extended[old.origin or 0] = new.origin or 0
                taken.add(new.origin or 0)
                pending.append((old, new))
    return extended


def find_changed(matches: Mapping[int, int], first: LogSlots, second: LogSlots) -> set[Instruction]:
    """Return the first module's logged instructions whose counterpart has another opcode, constant or operand."""
    old_ctx, new_ctx = first.flow.ctx, second.flow.ctx

    def is_same_operand(old_id: int, new_id: int) -> bool:
        """Tell whether two operands are equal constants or counterparts. One with no match is taken to be the same."""
        old_constant, new_constant = old_ctx.constants.get(old_id), new_ctx.constants.get(new_id)
        if old_constant or new_constant:
            return bool(old_constant and new_constant and old_constant.value == new_constant.value)
        counterpart = matches.get(old_ctx.definition(old_id).origin or 0)
        return counterpart is None or counterpart == new_ctx.definition(new_id).origin

    def is_unchanged(old: Instruction, new: Instruction) -> bool:
        if (old.opcode, old.id_positions, len(old.args)) != (new.opcode, new.id_positions, len(new.args)):
            return False
        for position, (old_word, new_word) in enumerate(zip(old.args, new.args, strict=True)):
            is_same = is_same_operand(old_word, new_word) if position in old.id_positions else old_word == new_word
            if not is_same:
                return False
        return True

    pairs = _pair_up(matches, first, second).items()
    return {old for old, new in pairs if old in first.by_instruction and not is_unchanged(old, new)}


def find_origins_with_operands(instructions: Iterable[Instruction], slots: LogSlots) -> set[int]:
    """Return the origins of these instructions and of those that compute their operands, as far as they are logged."""
    origins = set()
    for instruction in instructions:
        for each in (instruction, *map(slots.flow.ctx.definition, instruction.operand_ids())):
            if each in slots.by_instruction:
                origins.add(each.origin or 0)
    return origins
