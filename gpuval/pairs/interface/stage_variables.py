"""Compares the inputs and outputs of two versions of an entry point, by location and component.

Each function yields an InterfaceChange for every aspect, also where its two descriptions are the same.
"""

from collections.abc import Iterator, Sequence

from gpuval.pairs.interface.changes import InterfaceChange, type_name
from gpuval.pairs.interface.slots import Position, Slot, is_touched, list_slots
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.local_variables import LocalVariables
from gpuval.spirv.edit.loose_uniforms import uses_in_code
from gpuval.spirv.enums import BuiltIn, Op
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.liveness import Liveness
from gpuval.spirv.reflect.interface import StageVariable, located_outputs
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.places import Place
from gpuval.spirv.reflect.vertex_io import vertex_outputs

# A fragment shader can do the work of clipping, so the distances count with the varyings, which are no built-ins.
_IN_LINK = (None, BuiltIn.ClipDistance, BuiltIn.CullDistance)


def compare_with_application(old: Flow, new: Flow) -> Iterator[InterfaceChange]:
    """Compare a vertex shader's attributes and position, or a fragment shader's targets."""
    if old.interface.entry.stage == "vertex":
        yield from _compare_inputs(old, new)
        yield from _compare_vertex_outputs(old, new, in_link=False)
    else:
        yield from _compare_fragment_outputs(old, new)


def compare_link(old: Flow, new: Flow) -> Iterator[InterfaceChange]:
    """Compare what the vertex stage hands to the fragment stage, from the side of either."""
    if old.interface.entry.stage == "vertex":
        yield from _compare_vertex_outputs(old, new, in_link=True)
    else:
        yield from _compare_inputs(old, new)


def list_written_varyings(flow: Flow) -> dict[Position, str]:
    """Return the type, without its sign, of each scalar that a vertex shader writes at a location."""
    scalars = _vertex_output_scalars(flow, in_link=True)
    return {(location, word): name for (kind, location, word), (_, name) in scalars.items() if kind == "output"}


def describe_variable(layout: Layout, variable: StageVariable) -> str:
    """Describe a variable's type and its interpolation."""
    qualifiers = dict.fromkeys(slot.qualifiers for slot in list_slots(layout, [variable]))
    return " ".join(filter(None, [*qualifiers, type_name(layout, variable.type)]))


def _describe_at(flow: Flow, variables: Sequence[StageVariable], slots: Sequence[Slot]) -> str:
    """Describe the first of these variables that lies where any of the slots do."""
    positions = {slot.position for slot in slots}
    for variable in variables:
        if any(slot.position in positions for slot in list_slots(flow.layout, [variable])):
            return describe_variable(flow.layout, variable)
    return "unused"


def _compare_inputs(old: Flow, new: Flow) -> Iterator[InterfaceChange]:
    """Require each scalar that the rewrite reads to be one that the original is given."""
    used, idle = (
        {(slot.position, slot.scalar, slot.qualifiers) for slot in list_slots(old.layout, variables)}
        for variables in (old.interface.inputs, old.interface.idle_inputs)
    )
    for variable in new.interface.inputs:
        slots = list_slots(new.layout, [variable])
        lacking = {(slot.position, slot.scalar, slot.qualifiers) for slot in slots} - used
        # An input that the original declares and never reads is fed zeros, which could hide a use of it.
        if lacking and not (lacking <= idle and new.idle.issuperset(uses_in_code(new.ctx, variable.variable))):
            before, after = _describe_at(old, old.interface.inputs, slots), describe_variable(new.layout, variable)
            what = f"the input {variable.name} at location {variable.location}"
            yield InterfaceChange(what, before, after if after != before else f"{after} at other components")


def _compare_fragment_outputs(old: Flow, new: Flow) -> Iterator[InterfaceChange]:
    """Require the same scalars in the same targets. A channel that the original left undefined may now be written."""
    kind_at = {
        slot.position[0]: (slot.scalar, slot.qualifiers) for slot in list_slots(old.layout, old.interface.outputs)
    }
    for variable in new.interface.outputs:
        slots = _keep_touched(new, list_slots(new.layout, [variable]))
        if any(kind_at.get(slot.position[0]) != (slot.scalar, slot.qualifiers) for slot in slots):
            before, after = _describe_at(old, old.interface.outputs, slots), describe_variable(new.layout, variable)
            yield InterfaceChange(f"the output {variable.name} at location {variable.location}", before, after)
    still_written = {slot.position for slot in _list_written(new)}
    for slot in _list_written(old):
        location, _ = slot.position
        if slot.position not in still_written and not _may_lose_its_store(old, new, location):
            is_in_part = any(other == location for other, _ in still_written)
            what = f"the output {slot.name} at location {location}"
            yield InterfaceChange(what, "written", "written in fewer channels" if is_in_part else "unused")
    if BuiltIn.FragDepth in new.interface.builtins and BuiltIn.FragDepth not in old.interface.builtins:
        yield InterfaceChange("gl_FragDepth", "unused", "used", can_remap=False)


def _keep_touched(flow: Flow, slots: Sequence[Slot]) -> list[Slot]:
    return [slot for slot in slots if is_touched(flow.ctx, slot.variable, slot.indices)]


def _list_written(flow: Flow) -> list[Slot]:
    """Return the scalars of a fragment shader's outputs that are written or initialised.

    An output that is never written holds anything, which may happen to be the right value.
    """
    written = flow.ctx.analysis(Liveness).by_entry[flow.interface.entry.function].written
    outputs = [
        output
        for output in flow.interface.outputs
        if output.variable in written or flow.ctx.definition(output.variable).operand_ids()
    ]
    return _keep_touched(flow, list_slots(flow.layout, outputs))


def _compare_vertex_outputs(old: Flow, new: Flow, in_link: bool) -> Iterator[InterfaceChange]:
    """Compare scalar by scalar. Nothing reads a new varying, and a new position or point size was undefined before."""
    before, after = _vertex_output_scalars(old, in_link), _vertex_output_scalars(new, in_link)
    for place, (what, old_type) in before.items():
        kind, location, _ = place
        if place in after:
            _, new_type = after[place]
            yield InterfaceChange(what, old_type, new_type)
        elif not (kind == "output" and _may_lose_its_store(old, new, location)):
            is_in_part = kind == "output" and (kind, location, 0) in after
            change = "written in fewer components" if is_in_part else "unused"
            yield InterfaceChange(what, "written", change, can_remap=kind == "output")
    for place, (what, _) in after.items():
        kind, builtin, _ = place
        if place not in before and kind == "builtin" and builtin not in (BuiltIn.Position, BuiltIn.PointSize):
            yield InterfaceChange(what, "unused", "written", can_remap=False)


def _vertex_output_scalars(flow: Flow, in_link: bool) -> dict[Place, tuple[str, str]]:
    """Return a phrase for each scalar that a vertex shader writes, and the name of its type without the sign."""
    scalars = {}
    for output in vertex_outputs(flow.layout, flow.interface.entry):
        if (output.builtin in _IN_LINK) != in_link:
            continue
        for place, scalar in output.scalars.items():
            kind, location, _ = place
            name = type_name(flow.layout, scalar.type.id, keep_sign=False)
            if kind == "builtin":
                scalars[place] = f"the output {output.name}", name
            elif is_touched(flow.ctx, output.variable, scalar.indices):
                scalars[place] = f"the output {output.name} at location {location}", name
    return scalars


def _may_lose_its_store(old: Flow, new: Flow, location: int) -> bool:
    """Tell whether the output stays declared, and the original may only ever give it an undefined value.

    An optimiser drops such a store. If the value was defined after all, running shows that.
    """
    old_variables = {at: id for id, at in located_outputs(old.ctx, old.interface.entry).items()}
    if location not in old_variables or location not in located_outputs(new.ctx, new.interface.entry).values():
        return False
    output = old.ctx.definition(old_variables[location])
    return any(_may_be_undefined(old, instruction) for instruction in old.behind([output]))


def _may_be_undefined(flow: Flow, instruction: Instruction) -> bool:
    """Tell whether it is an OpUndef, or a local variable that may be read before it is set."""
    function = flow.ctx.function_of(instruction)
    if instruction.opcode == Op.Variable and function:
        return flow.ctx.analysis(LocalVariables).may_be_unset(instruction, function)
    return instruction.opcode == Op.Undef
