"""Gives a rewrite the original's inputs and outputs.

A variable that only moved gets the original's location. Any other becomes private: the entry function fills it from
copies of the original's inputs when it starts, and empties it into copies of the original's outputs when it returns.
"""

from collections.abc import Sequence

from gpuval.pairs.interface.changes import InterfaceChange, type_name
from gpuval.pairs.interface.slots import Slot, is_touched, list_slots
from gpuval.pairs.remap.conversions import convert_scalars, make_constants, make_undefined
from gpuval.pairs.remap.stage_matching import SlotMatch, match_slots
from gpuval.pairs.remap.workbench import Workbench
from gpuval.spirv.edit.emitter import Emitter
from gpuval.spirv.edit.importing import TypeImporter
from gpuval.spirv.edit.stage_variables import (
    PLACING_AND_INTERPOLATION,
    emitting_before,
    find_first_statement,
    is_in_one_entry_point,
    make_private,
)
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Decoration, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.interface import Interface, StageVariable

_CARRIED = (Decoration.Invariant, Decoration.RelaxedPrecision)  # from the rewrite, so that a change of them still shows
_ATTRIBUTE_DEFAULTS = (0, 0, 0, 1)  # what Vulkan gives for the channels that an attribute's format lacks


def bridge_stage_variables(bench: Workbench, old: Interface, new: Interface, is_linked: bool) -> None:
    if not (is_linked and new.entry.stage == "fragment"):
        _StageBridge(bench, old, new, StorageClass.Input).build()
    if bench.is_remapped and not (is_linked and new.entry.stage == "vertex"):
        _StageBridge(bench, old, new, StorageClass.Output).build()


class _StageBridge:
    """The bridge for the inputs, or for the outputs, of one entry point."""

    def __init__(self, bench: Workbench, old: Interface, new: Interface, storage: int) -> None:
        self._bench, self._storage, self._entry = bench, storage, new.entry
        self._is_input = storage == StorageClass.Input
        self._what = "input" if self._is_input else "output"
        self._is_attribute = self._is_input and new.entry.stage == "vertex"
        old_variables, new_variables = (old.inputs, new.inputs) if self._is_input else (old.outputs, new.outputs)
        self._old = {each.variable: each for each in old_variables}
        self._new = {each.variable: each for each in new_variables}
        self._old_slots = list_slots(bench.old_layout, old_variables)
        self._new_slots = list_slots(bench.new_layout, new_variables)
        self._idle = new.idle_inputs if self._is_input else ()
        unread = list_slots(bench.old_layout, old.idle_inputs if self._is_input else ())
        self._unread_positions = {slot.position for slot in unread}
        self._copies: dict[int, int] = {}  # the variable in the rewrite for each of the original's

    def build(self) -> None:
        bench = self._bench
        matches = match_slots(bench, self._old_slots, self._new_slots, self._what)
        if not (bench.is_remapped or all(map(self._needs_no_new_application, matches))):
            return  # the comparison of the interfaces will name the change
        if unmatched := list(filter(None, map(self._find_mismatch, matches))):
            bench.unmatched += unmatched
            return
        moved = {id: twin for id in self._new if (twin := self._find_twin(id, matches))}
        if all(self._is_in_place(match) for match in matches) and (len(moved) == len(self._new) or self._may_regroup):
            return
        bench.matches += dict.fromkeys(self._describe(match) for match in matches if not self._is_in_place(match))
        # An input that is never read could be in the way of one that moves.
        idle = (each.variable for each in self._idle if is_in_one_entry_point(bench.new, each.variable))
        bench.new.kill(*map(bench.new.definition, idle))
        # A variable that stays may not share the original's with one that is replaced.
        shared = {slot.variable for match in matches if match.new[0].variable not in moved for slot in match.old}
        moved = {id: twin for id, twin in moved.items() if twin.variable not in shared}
        for id, twin in moved.items():
            bench.redecorate(id, Decoration.Location, twin.location)
            bench.redecorate(id, Decoration.Component, twin.component)
        if replaced := [match for match in matches if match.new[0].variable not in moved]:
            self._replace(replaced)

    @property
    def _may_regroup(self) -> bool:
        """Whether the variables may be grouped otherwise. A fragment shader's inputs must match the stage before."""
        return self._is_attribute or not self._is_input

    def _needs_no_new_application(self, match: SlotMatch) -> bool:
        """Tell whether the rewrite reads what is there. An attribute's missing channels have defaults."""
        if self._is_unread_by_original(match):
            return True
        is_covered = len(match.old) == len(match.new) or (self._is_attribute and bool(match.old))
        return is_covered and all(
            (old.type.opcode, old.type.width, old.qualifiers) == (new.type.opcode, new.type.width, new.qualifiers)
            for old, new in zip(match.old, match.new, strict=False)
        )

    def _find_mismatch(self, match: SlotMatch) -> InterfaceChange | None:
        """Return why a match cannot be bridged, or None. No mapping makes up for another interpolation."""
        new = match.new[0]
        what = f"the {self._what} {new.name} at location {new.position[0]}"
        if self._is_vertex_output or match.numbers or not self._is_touched(match):
            return None
        if not match.old:
            return None if self._is_unread_by_original(match) else InterfaceChange(what, "absent", "used")
        before, after = (slot.qualifiers or "plain" for slot in (match.old[0], new))
        return InterfaceChange(what, before, after, can_remap=False) if before != after else None

    @property
    def _is_vertex_output(self) -> bool:
        return self._entry.stage == "vertex" and not self._is_input

    def _is_touched(self, match: SlotMatch) -> bool:
        return any(is_touched(self._bench.new, slot.variable, slot.indices) for slot in match.new)

    def _is_in_place(self, match: SlotMatch) -> bool:
        old, new = ([(slot.position, slot.scalar) for slot in slots] for slots in (match.old, match.new))
        return old == new or self._is_unread_by_original(match)

    def _is_unread_by_original(self, match: SlotMatch) -> bool:
        """Tell whether the original only declares an input here. A compiler may load that, and then not use it."""
        return not (match.old or match.numbers) and match.new[0].position in self._unread_positions

    def _find_twin(self, id: int, matches: Sequence[SlotMatch]) -> StageVariable | None:
        """Return the original's variable of the same type that wholly stands for one of the rewrite's."""
        bench, variable = self._bench, self._new[id]
        own = [match for match in matches if match.new[0].variable == id]
        old = [slot for match in own for slot in match.old]
        if not old or old != [slot for slot in self._old_slots if slot.variable == old[0].variable]:
            return None
        twin = self._old[old[0].variable]
        is_alike = [slot.indices for match in own for slot in match.new] == [slot.indices for slot in old]
        is_alike &= type_name(bench.old_layout, twin.type) == type_name(bench.new_layout, variable.type)
        is_block = bool(bench.new.types[variable.type].members)  # its members may have locations of their own
        is_taken = any(slot.variable == twin.variable for match in matches if match not in own for slot in match.old)
        return twin if is_alike and not is_taken and (not is_block or all(map(self._is_in_place, own))) else None

    def _describe(self, match: SlotMatch) -> str:
        def describe(slots: Sequence[Slot]) -> str:
            count = f"{len(slots)} x " if len(slots) > 1 else ""
            return f"{slots[0].name} ({count}{slots[0].scalar} at location {slots[0].position[0]})"

        target = describe(match.old) if match.old else ", ".join(map(str, match.numbers)) or "nothing"
        return f"the {self._what} {describe(match.new)} to {target}"

    def _replace(self, matches: Sequence[SlotMatch]) -> None:
        bench, ctx = self._bench, self._bench.new
        bench.take_capabilities()
        bench.is_edited = True
        importer = TypeImporter(bench.old_layout, ctx, PLACING_AND_INTERPOLATION)
        for match in matches:
            for slot in match.old:
                self._copy_variable(importer, self._old[slot.variable], match.new[0].variable)
        for id in dict.fromkeys(match.new[0].variable for match in matches):
            make_private(ctx, id)
        for anchor in self._find_anchors():
            with emitting_before(ctx, anchor) as emit:
                for match in matches:
                    (self._fill if self._is_input else self._empty)(emit, match)

    def _copy_variable(self, importer: TypeImporter, old: StageVariable, beside: int) -> None:
        bench, ctx = self._bench, self._bench.new
        if old.variable in self._copies:
            return
        copy = bench.declare_variable(self._storage, importer.copy_type(old.type), old.name, beside)
        importer.copy_decorations(old.variable, copy)
        self._copies[old.variable] = copy
        for kind in _CARRIED:
            if ctx.decoration(beside, kind) is not None:
                ctx.decorate(copy, kind)

    def _find_anchors(self) -> list[Instruction]:
        """Return the first statement of the entry function, or for outputs all its returns."""
        ctx, function = self._bench.new, self._entry.function
        if self._is_input:
            return [find_first_statement(ctx, function)]
        return ctx.function(function).returns

    def _point_to_old(self, emit: Emitter, slot: Slot) -> Value:
        return emit.access(emit.value(self._copies[slot.variable]), *slot.indices)

    def _fill(self, emit: Emitter, match: SlotMatch) -> None:
        types, values = [slot.type for slot in match.new], []
        if match.numbers:
            values = make_constants(emit, match.new[0].name, match.numbers, types)
        elif match.old:
            values = convert_scalars(emit, [emit.load(self._point_to_old(emit, slot)) for slot in match.old], types)
        for slot in match.new[len(values) :]:
            has_default = self._is_attribute and match.old and slot.type.width < 64
            default = _ATTRIBUTE_DEFAULTS[slot.position[1]]
            values.append(emit.constant(slot.type, default) if has_default else make_undefined(emit, slot.type))
        for slot, value in zip(match.new, values, strict=True):
            emit.store(emit.access(emit.value(slot.variable), *slot.indices), value)

    def _empty(self, emit: Emitter, match: SlotMatch) -> None:
        if not match.old:
            return
        values = [emit.load(emit.access(emit.value(slot.variable), *slot.indices)) for slot in match.new]
        types = [emit.type(slot.type.opcode, *slot.type.args) for slot in match.old]
        values = convert_scalars(emit, values, types)
        values += [make_undefined(emit, type_) for type_ in types[len(values) :]]
        for slot, value in zip(match.old, values, strict=True):
            emit.store(self._point_to_old(emit, slot), value)
