"""Decides whether a vertex and a fragment shader were rewritten as one program, so that only their picture can tell."""

from collections.abc import Iterator

from msgspec.structs import replace

from gpuval.harness.job_builder import flow_of, runnable_entries
from gpuval.harness.resources.pins import Pins
from gpuval.pairs.interface.changes import InterfaceChange, interface_error, keep_real, name_type
from gpuval.pairs.interface.slots import Slot, is_touched, list_slots
from gpuval.pairs.interface.stage_variables import compare_link, list_written_varyings
from gpuval.pairs.modules import ModulePair
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.edit.loose_uniforms import uses_in_code
from gpuval.spirv.enums import BuiltIn
from gpuval.spirv.ir.binary import read_module, write_module


def link_stages(fragment: ModulePair, always: bool) -> ModulePair:
    """Return a fragment shader and its `vertex` as one program, if what passes between them changed, or `always`.

    Raise a VerdictError if the two rewrites do not fit each other.
    """
    vertex = fragment.vertex
    if not (vertex and fragment.pins.vertex and vertex.changed):
        return fragment
    old_vertex, new_vertex = _make_flows(vertex)
    old_fragment, new_fragment = _make_flows(fragment)
    aspects = (*compare_link(old_vertex, new_vertex), *compare_link(old_fragment, new_fragment))
    if not (always or any(keep_real(aspects))):
        return fragment
    unfed_before = set(_list_unfed(old_vertex, old_fragment))
    if broken := [each for each in _list_unfed(new_vertex, new_fragment) if each not in unfed_before]:
        raise interface_error(list(dict.fromkeys(broken)))
    rewrite = fragment.rewrite
    if not fragment.changed:  # it must still count as a rewrite, since its draws are all that tests the other stage
        module = read_module(rewrite.binary)
        module.bound += 1
        rewrite = replace(rewrite, binary=write_module(module))
    alone = vertex.with_pins(replace(pins, position_only=True) for pins in vertex.all_pins)
    locations_read = _find_locations_read(old_fragment), _find_locations_read(new_fragment)
    drawn = fragment.with_pins(replace(pins, linked_vertex=vertex.rewrite.binary) for pins in fragment.all_pins)
    return replace(
        drawn,
        rewrite=rewrite,
        vertex=replace(alone, is_linked=True, locations_read=locations_read),
        is_linked=True,
        notes=(*fragment.notes, "the two stages were judged as one program, by the picture that they draw"),
    )


def changes_clipping(vertex: ModulePair) -> bool:
    """Tell whether only one version of a vertex shader writes clip distances."""
    flows = _make_flows(replace(vertex, pins=Pins(stage="vertex")))
    old, new = (BuiltIn.ClipDistance in flow.interface.builtins for flow in flows)
    return old != new


def _make_flows(modules: ModulePair) -> list[Flow]:
    contexts = (Context(read_module(binary)) for binary in (modules.original, modules.rewrite.binary))
    return [flow_of(ctx, runnable_entries(ctx, modules.pins)[0]) for ctx in contexts]


def _list_read(fragment: Flow) -> list[Slot]:
    slots = list_slots(fragment.layout, fragment.interface.inputs)
    return [slot for slot in slots if is_touched(fragment.ctx, slot.variable, slot.indices)]


def _find_locations_read(fragment: Flow) -> frozenset[int]:
    """Return the locations that can change the picture. A pass may copy an input that nothing then uses."""
    needed = fragment.behind(fragment.effects)
    return frozenset(
        slot.position[0]
        for slot in _list_read(fragment)
        if not needed.isdisjoint(uses_in_code(fragment.ctx, slot.variable))
    )


def _list_unfed(vertex: Flow, fragment: Flow) -> Iterator[InterfaceChange]:
    """Yield the inputs of the fragment shader that the vertex shader does not write, or writes as another type."""
    written = list_written_varyings(vertex)
    for slot in _list_read(fragment):
        found = written.get(slot.position)
        if found != name_type(slot.dtype, keep_sign=False):
            what = f"the input {slot.name} at location {slot.position[0]}"
            after = f"read as {slot.scalar}, and written as {found}" if found else "read, but not written"
            yield InterfaceChange(what, "fed by the vertex shader", after, can_remap=False)
