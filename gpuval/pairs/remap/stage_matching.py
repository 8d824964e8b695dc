"""Matches the inputs or outputs of a rewrite to the original's: by name, and then by location and component."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuval.pairs.interface.slots import Slot, group_by_name
from gpuval.pairs.remap.workbench import Workbench, no_such_name


class SlotMatch(NamedTuple):
    """Some scalars of the rewrite, and what stands for them: scalars of the original, or fixed numbers."""

    new: Sequence[Slot]
    old: Sequence[Slot] = ()
    numbers: tuple[float, ...] = ()


def match_slots(bench: Workbench, old: Sequence[Slot], new: Sequence[Slot], what: str) -> list[SlotMatch]:
    """Return a match for each named part of the rewrite, or for each of its locations. Some may have no `old`."""
    old_groups = group_by_name(old)
    matches, left = [], []
    for group in group_by_name(new):
        match = _match_by_name(bench, old_groups, group, what) if bench.is_remapped else None
        if match:
            matches.append(match)
        else:
            left += group
    taken = {slot.position for match in matches for slot in match.old}
    free = [slot for slot in old if slot.position not in taken]
    return matches + [SlotMatch(group, _find_in_place(free, group)) for group in _group_by_location(left)]


def _list_names(group: Sequence[Slot]) -> tuple[str, str]:
    return group[0].name, f"location{group[0].position[0]}"


def _match_by_name(
    bench: Workbench, old_groups: Sequence[Sequence[Slot]], group: Sequence[Slot], what: str
) -> SlotMatch | None:
    name = group[0].name
    given = bench.find_given(*_list_names(group))
    if isinstance(given, tuple):
        return SlotMatch(group, numbers=given) if what == "input" else None
    if given:
        found = [each for each in old_groups if given in _list_names(each)]
        if not found:
            raise no_such_name(name, given, what)
        return SlotMatch(group, found[0])
    # A compiler may put a struct's name, or a prefix of its own, before the name that the user wrote.
    found = [each for each in old_groups if each[0].name == name]
    found = found or [each for each in old_groups if each[0].name.rpartition(".")[2] == name.rpartition(".")[2]]
    if len(found) != 1 or name == _list_names(group)[1]:
        return None
    return None if _is_regrouped(found[0], group) else SlotMatch(group, found[0])


def _is_regrouped(old: Sequence[Slot], new: Sequence[Slot]) -> bool:
    """Tell whether a name stayed where it was but was split or joined, so that its locations must be matched."""
    if old[0].position != new[0].position or _count_locations(old) == _count_locations(new):
        return False
    before, after = old[0].type, new[0].type
    is_resized = before.opcode == after.opcode and before.width != after.width and len(old) == len(new)
    return not is_resized


def _count_locations(group: Sequence[Slot]) -> int:
    return len({slot.position[0] for slot in group})


def _group_by_location(slots: Sequence[Slot]) -> list[list[Slot]]:
    groups: dict[tuple[int, str, int], list[Slot]] = {}
    for slot in slots:
        groups.setdefault((slot.variable, slot.name, slot.position[0]), []).append(slot)
    return list(groups.values())


def _find_in_place(old: Sequence[Slot], group: Sequence[Slot]) -> list[Slot]:
    """Return the original's scalars at a location, from the group's first component on."""
    location, first = group[0].position
    found = sorted((slot for slot in old if slot.position[0] == location), key=lambda slot: slot.position)
    found = [slot for slot in found if slot.position[1] >= first]
    if not found or found[0].position[1] != first:
        return []
    return found[: len(group)] if found[0].type.width == group[0].type.width else found
