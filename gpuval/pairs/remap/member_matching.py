"""Matches the members of a rewrite's buffer to the original's: by name, and then by place."""

from collections.abc import Sequence
from typing import NamedTuple

from gpuval.pairs.interface.members import BufferMember, has_same_bytes
from gpuval.pairs.remap.workbench import Workbench, no_such_name
from gpuval.spirv.reflect.interface import Resource


class MemberMatch(NamedTuple):
    """A member of the rewrite, and what stands for it: a member of the original, fixed numbers, or nothing."""

    new: BufferMember
    old: BufferMember | None = None
    numbers: tuple[float, ...] = ()


def match_members(
    bench: Workbench, old: Sequence[BufferMember], new: Sequence[BufferMember], partner: Resource | None
) -> list[MemberMatch]:
    """Return a match for each member of one buffer.

    `old` has the members of all the original's buffers, as one may move to another. `partner` is the buffer's match.
    """
    at_home = [member for member in old if member.resource == partner]
    matches = [_match_by_name(bench, old, at_home, member) for member in new]
    taken = {match.old.field for match in matches if match.old and match.old.resource == partner}
    free = [member for member in at_home if member.field not in taken]
    has_same_struct = [each.field.members for each in at_home] == [each.field.members for each in new]
    for number, match in enumerate(matches):
        if not (match.old or match.numbers):
            found = (each for each in free if _is_in_place(each, match.new, has_same_struct))
            matches[number] = match._replace(old=next(found, None))
    return matches


def _list_names(member: BufferMember) -> tuple[str, str]:
    return f"{member.resource.name}.{member.field.name}", member.field.name


def _match_by_name(
    bench: Workbench, old: Sequence[BufferMember], at_home: Sequence[BufferMember], member: BufferMember
) -> MemberMatch:
    given = bench.find_given(*_list_names(member))
    if isinstance(given, tuple):
        return MemberMatch(member, numbers=given)
    if given:
        found = [each for each in (*at_home, *old) if given in _list_names(each)]
        if not found:
            raise no_such_name(member.field.name, given, "member")
        return MemberMatch(member, found[0])
    return MemberMatch(member, _find_namesake(at_home, member) or _find_namesake(old, member, must_be_used=True))


def _find_namesake(
    old: Sequence[BufferMember], member: BufferMember, must_be_used: bool = False
) -> BufferMember | None:
    """Return the one member whose name ends most like this one's. A compiler may wrap a block's members in a struct."""

    def count_shared_parts(other: BufferMember) -> int:
        parts = zip(*(reversed(_list_names(each)[0].split(".")) for each in (member, other)), strict=False)
        alike = [ours == theirs for ours, theirs in parts]
        return alike.index(False) if False in alike else len(alike)

    namesakes = [each for each in old if member.own_name and each.own_name == member.own_name]
    namesakes = [each for each in namesakes if each.is_used or not must_be_used]
    most = max(map(count_shared_parts, namesakes), default=0)
    best = [each for each in namesakes if count_shared_parts(each) == most]
    return best[0] if len(best) == 1 else None


def _is_in_place(old: BufferMember, new: BufferMember, has_same_struct: bool) -> bool:
    """Tell whether two members have the same number in structs that are alike, or else the same bytes."""
    if has_same_struct:
        return old.field.members == new.field.members
    return has_same_bytes(old, new)
