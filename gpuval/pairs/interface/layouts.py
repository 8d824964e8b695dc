"""Compares how two modules lay out the buffers that they share.

Both get the same bytes, and running decides whether a change of layout matters. So that it cannot pass by luck, the
bytes that the original does not declare are filled with something other than zeros, and a member that plainly moved is
a finding even if no run shows it.
"""

from collections.abc import Iterator, Sequence

from msgspec import Struct

from gpuval.pairs.interface.changes import InterfaceChange
from gpuval.pairs.interface.descriptors import list_views
from gpuval.pairs.interface.members import BUFFER_KINDS, RUNTIME_LENGTH, BufferMember, has_same_bytes, list_members
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.reflect.interface import Resource
from gpuval.spirv.reflect.layout import Field
from gpuval.spirv.reflect.places import Place, describe_place, resource_place


class LayoutChanges(Struct):
    """What a rewrite changes inside the buffers that both modules bind."""

    suspects: list[InterfaceChange] = []  # the likely causes, if outputs differ
    certain: list[InterfaceChange] = []  # those of the suspects that are wrong whatever the runs show
    unrunnable: list[InterfaceChange] = []  # those that lie beyond the end of a buffer which is read back
    sizes: dict[Place, int] = {}  # the bytes that the rewrite declares, for each buffer whose layout changed


def compare_layouts(old: Flow, new: Flow) -> LayoutChanges:
    found = LayoutChanges()
    for place in dict.fromkeys(map(resource_place, new.interface.resources)):
        old_views, new_views = (
            [view for view in list_views(flow, place) if view.kind in BUFFER_KINDS] for flow in (old, new)
        )
        old_layouts, new_layouts = _list_layouts(old, old_views), _list_layouts(new, new_views)
        if old_layouts and not new_layouts <= old_layouts:
            before = [member for view in old_views for member in list_members(old, view)]
            after = [member for view in new_views for member in list_members(new, view)]
            if _add_changes(found, before, after):
                found.sizes[place] = max(member.field.end for member in after)
    return found


def _list_layouts(flow: Flow, views: Sequence[Resource]) -> set[Field]:
    """Return the name and layout of every member, in a form that is quick to make. Most rewrites change none."""
    return {field for view in views for field in flow.layout.fields(view.type, "", RUNTIME_LENGTH)}


def _add_changes(found: LayoutChanges, before: Sequence[BufferMember], after: Sequence[BufferMember]) -> bool:
    """Add the changes to the members of one buffer that the rewrite uses, and tell whether there were any."""
    ignores_a_member = any(_list_lone(before, [member for member in after if member.is_used]))
    lone = {member.field for member in _list_lone(after, [member for member in before if member.is_used])}
    undeclared = {member.field for member in _list_lone(after, before)}
    has_fixed_end = before[0].resource.kind == "storage_buffer" and not any(each.is_open_ended for each in before)
    end = max(member.field.end for member in before)
    changes = [(member, change) for member in after if member.is_used and (change := _find_change(before, member))]
    for member, change in changes:
        found.suspects.append(change)
        if member.field in undeclared or (member.field in lone and ignores_a_member):
            found.certain.append(change)
        if has_fixed_end and member.is_named and member.field.offset >= end:
            found.unrunnable.append(change)
    return bool(changes)


def _list_lone(members: Sequence[BufferMember], others: Sequence[BufferMember]) -> Iterator[BufferMember]:
    """Yield the members that the code names, and that share no byte with any of the others."""
    return (member for member in members if member.is_named and not any(map(member.overlaps, others)))


def _find_change(before: Sequence[BufferMember], member: BufferMember) -> InterfaceChange | None:
    """Hold a member of the rewrite to the original's of its name, or else to any. Return None if one agrees."""
    field, where = member.field, describe_place(member.resource)
    namesakes = [each for each in before if member.own_name and each.own_name == member.own_name]
    if any(has_same_bytes(each, member) for each in namesakes or before):
        return None
    in_its_place = (each for each in before if each.field.members == field.members or each.field.offset == field.offset)
    old = next(iter(namesakes or in_its_place), None)
    if not old:
        return InterfaceChange(f"{member.path} at {where}", "absent", member.layout)
    if {old.order, member.order} == {"row major", "column major"} and old.field.offset == field.offset:
        return InterfaceChange(f"{old.path} at {where}", old.order, member.order)
    return InterfaceChange(f"{old.path} at {where}", old.layout, member.layout)
