"""Checks that a rewrite still fits the pipeline that the original was made for.

Each aspect of the interface, such as a binding's kind or an input's type, is described in words for the original
(`old`) and for the rewrite (`new`). The `_compare` functions yield an InterfaceChange for every aspect, also where the
two descriptions are the same, and `interface_change` returns the first in which they differ.

A view is one of the variables at a binding, as a shader may declare one buffer several times with different types.
"""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.local_variables import LocalVariables
from gpuval.spirv.enums import BuiltIn, Decoration, Dim, ImageFormat, Op
from gpuval.spirv.ir.grammar import enum_name
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.ir.types import image_type_of
from gpuval.spirv.liveness import Liveness
from gpuval.spirv.memory import Footprint
from gpuval.spirv.reflect.interface import Resource, SpecConstant, StageVariable, located_outputs
from gpuval.spirv.reflect.layout import Field
from gpuval.spirv.reflect.places import Place, resource_place
from gpuval.spirv.reflect.vertex_io import vertex_outputs

_RUNTIME_LENGTH = 2  # that a runtime array is taken to have, so that its stride is part of its layout


class InterfaceChange(NamedTuple):
    """One thing that a pipeline must know, as it is in the original and in the rewrite."""

    what: str
    before: str
    after: str

    def __str__(self) -> str:
        if {self.before, self.after} == {"row major", "column major"}:
            return f"in {self.what}, {self.before} became {self.after}"
        return f"{self.what} was {self.before} and is now {self.after}"


def interface_change(original: Flow, rewrite: Flow, baked: Collection[int] = ()) -> InterfaceChange | None:
    """Return the first change that would break a pipeline made for the original, or None.

    Names may change, and an input may fall out of use: if the result needed it, running shows that. `baked` are the
    SpecIds of the constants that a pass was asked to replace by their values, which may therefore be gone.
    """
    return next((aspect for aspect in _compare(original, rewrite, baked) if aspect.before != aspect.after), None)


def _compare(old: Flow, new: Flow, baked: Collection[int]) -> Iterator[InterfaceChange]:
    yield InterfaceChange("the workgroup size", _workgroup_size(old), _workgroup_size(new))
    for resource in new.interface.resources:
        yield _compare_resource(old, new, resource)
    yield from _compare_samplers(old, new)
    yield from _compare_stage_variables(old, new, "input", old.interface.inputs, new.interface.inputs)
    if old.interface.entry.stage == "vertex":
        yield from _compare_vertex_outputs(old, new)
    else:
        yield from _compare_fragment_outputs(old, new)
    yield InterfaceChange("the workgroup size", _workgroup_constants(old, baked), _workgroup_constants(new, baked))
    # Constants that share an id may differ in sign.
    old_types = {each.spec_id: _without_sign(_type_name(old, each.type)) for each in old.interface.spec}
    for constant in new.interface.spec:
        before, after = old_types.get(constant.spec_id, "absent"), _without_sign(_type_name(new, constant.type))
        yield InterfaceChange(f"specialisation constant {constant.spec_id}", before, after)
    for constant in dropped_constants(old, new, baked, surely=True):
        yield InterfaceChange(f"specialisation constant {constant.spec_id} ({constant.name})", "present", "absent")


def _workgroup_size(flow: Flow) -> str:
    return "x".join(map(str, flow.interface.local_size))


def _workgroup_constants(flow: Flow, baked: Collection[int]) -> str:
    """Describe which specialisation constants size the workgroup."""
    named = []
    for axis, id in zip("xyz", flow.interface.local_size_ids, strict=False):
        if id in flow.places:  # it is a specialisation constant
            _kind, spec_id, _ = flow.places[id]
            if spec_id not in baked:
                named.append(f"constant {spec_id} in {axis}")
    return f"specialised by {' and '.join(named)}" if named else "fixed"


def _compare_resource(old: Flow, new: Flow, resource: Resource) -> InterfaceChange:
    """Compare a resource of the rewrite with the original's variables at its binding. One that agrees is enough."""
    is_push = resource.kind == "push_constant"
    where = "the push constants" if is_push else f"set {resource.set} binding {resource.binding}"
    place = resource_place(resource)
    old_views = [each for each in old.interface.resources if resource_place(each) == place]
    if not old_views:
        return InterfaceChange(f"{resource.name} at {where}", "unused", "used")
    new_views = [resource]
    first_old_view = old_views[0]
    both_are_buffers = resource.kind == "storage_buffer" and first_old_view.kind == "storage_buffer"
    if both_are_buffers and resource.count == first_old_view.count:
        # One more view of a buffer changes nothing for the host, as long as an old view stays.
        new_views = [each for each in new.interface.resources if resource_place(each) == place]
    for new_view in new_views:
        for old_view in old_views:
            aspect = _compare_views(old, old_view, new, new_view, where)
            if aspect.before == aspect.after:
                return aspect
    return _compare_views(old, first_old_view, new, resource, where)


def _compare_views(old: Flow, before: Resource, new: Flow, after: Resource, where: str) -> InterfaceChange:
    """Compare two variables at one binding. A tool may drop unread members, but the others must stay where they are."""
    kinds = InterfaceChange(f"{before.name} at {where}", _describe_kind(old, before), _describe_kind(new, after))
    if kinds.before != kinds.after or old.ctx.types[before.type].opcode != Op.TypeStruct:
        return kinds
    old_fields = old.layout.fields(before.type, before.name, _RUNTIME_LENGTH)
    old_layouts = set(map(_describe_layout, old_fields))
    for field in new.layout.fields(after.type, before.name, _RUNTIME_LENGTH):
        if _describe_layout(field) in old_layouts:
            continue
        old_field = next((each for each in old_fields if each.members == field.members), None)
        if not old_field:
            return InterfaceChange(f"{field.path} at {where}", "absent", _describe_layout(field))
        if _matrix_order(old_field) != _matrix_order(field) and old_field.shape == field.shape:
            return InterfaceChange(f"{old_field.path} at {where}", _matrix_order(old_field), _matrix_order(field))
        return InterfaceChange(f"{old_field.path} at {where}", _describe_layout(old_field), _describe_layout(field))
    return kinds


def _describe_layout(field: Field) -> str:
    return f"{_scalar_name(field)} {list(field.shape)} at byte {field.offset}, strides {list(field.strides)}"


def _scalar_name(field: Field) -> str:
    """Return NumPy's name for a field's scalars without the byte order, such as "f4" for a float of four bytes."""
    return field.dtype[1:]


def _matrix_order(field: Field) -> str:
    """Return "row major" or "column major", and an empty string for what is no matrix."""
    axes_of_one_element = len(field.shape) - field.array_axes  # 0 for a scalar, 1 for a vector
    if axes_of_one_element != 2:
        return ""
    return "column major" if field.strides[-1] == field.itemsize else "row major"


def _describe_kind(flow: Flow, resource: Resource) -> str:
    """Describe the kind of descriptor, with the type of an image and the length of an array."""
    text = resource.kind.replace("_", " ")
    if image := image_type_of(flow.ctx.types, resource.type):
        text += f" {enum_name(Dim, image.dim)}"
        if image.arrayed:
            text += " array"
        if image.multisampled:
            text += " multisampled"
        text += f" of {_type_name(flow, image.sampled_type)}, format {enum_name(ImageFormat, image.format)}"
    return text if resource.count is None else f"{text} [{resource.count or ''}]"


def _compare_samplers(old: Flow, new: Flow) -> Iterator[InterfaceChange]:
    """Find a sampler that starts or stops being used in a depth compare, which takes a sampler of its own kind."""
    ways = {False: "sampled", True: "sampled with a depth compare"}
    old_uses = _sampler_uses(old)
    for place, compares in sorted(_sampler_uses(new) - old_uses):
        former_way = not compares
        if (place, former_way) in old_uses:
            for resource in old.interface.resources:
                if resource_place(resource) == place and resource.kind != "sampled_image":  # which has no sampler
                    what = f"{resource.name} at set {resource.set} binding {resource.binding}"
                    yield InterfaceChange(what, ways[former_way], ways[compares])


def _sampler_uses(flow: Flow) -> set[tuple[Place, bool]]:
    """Return each image and sampler that is sampled through, with whether that is in a depth compare."""
    samples = (access for access in flow.graph.accesses if access.footprint is Footprint.FILTERED)
    return {(place, "Dref" in sample.instruction.name) for sample in samples for place in flow.places_of(sample.target)}


def _compare_stage_variables(
    old: Flow, new: Flow, direction: str, before: Sequence[StageVariable], after: Sequence[StageVariable]
) -> Iterator[InterfaceChange]:
    old_types = {(each.location, each.component): _describe_stage_type(old, each) for each in before}
    for variable in after:
        what = f"the {direction} {variable.name} at location {variable.location}"
        old_type = old_types.get((variable.location, variable.component), "unused")
        yield InterfaceChange(what, old_type, _describe_stage_type(new, variable))


def _describe_stage_type(flow: Flow, variable: StageVariable) -> str:
    """Describe its type and its interpolation, a change of which shows only on some triangles and some targets."""
    kinds = (Decoration.Flat, Decoration.NoPerspective, Decoration.Centroid, Decoration.Sample)
    found = [enum_name(Decoration, kind) for kind in kinds if flow.ctx.decoration(variable.variable, kind) is not None]
    return " ".join([*found, _type_name(flow, variable.type)])


def _compare_fragment_outputs(old: Flow, new: Flow) -> Iterator[InterfaceChange]:
    yield from _compare_stage_variables(old, new, "output", old.interface.outputs, new.interface.outputs)
    still_written = _written_locations(new)
    for location, name in _written_locations(old).items():
        if location not in still_written and not _may_lose_its_store(old, new, location):
            yield InterfaceChange(f"the output {name} at location {location}", "written", "unused")
    if BuiltIn.FragDepth in new.interface.builtins and BuiltIn.FragDepth not in old.interface.builtins:
        yield InterfaceChange("gl_FragDepth", "unused", "used")


def _written_locations(flow: Flow) -> dict[int, str]:
    """Return the names of the outputs that are written or initialised, by location.

    An output that is never written holds anything, which may happen to be the right value.
    """
    written = flow.ctx.analysis(Liveness).by_entry[flow.interface.entry.function].written
    names = {}
    for output in flow.interface.outputs:
        has_initialiser = bool(flow.ctx.definition(output.variable).operand_ids())
        if output.variable in written or has_initialiser:
            names[output.location] = output.name
    return names


def _compare_vertex_outputs(old: Flow, new: Flow) -> Iterator[InterfaceChange]:
    """Compare scalar by scalar. Nothing reads a new varying, and a new position or point size was undefined before."""
    before, after = _vertex_output_scalars(old), _vertex_output_scalars(new)
    for place, (what, old_type) in before.items():
        kind, location, _ = place
        if place in after:
            _, new_type = after[place]
            yield InterfaceChange(what, old_type, new_type)
            continue
        is_excused = kind == "output" and _may_lose_its_store(old, new, location)
        if not is_excused:
            yield InterfaceChange(what, "written", "unused")
    for place, (what, _) in after.items():
        kind, builtin, _ = place
        if place not in before and kind == "builtin" and builtin not in (BuiltIn.Position, BuiltIn.PointSize):
            yield InterfaceChange(what, "unused", "written")


def _vertex_output_scalars(flow: Flow) -> dict[Place, tuple[str, str]]:
    """Return a phrase for each scalar that a vertex shader outputs, and the name of its type."""
    scalars = {}
    for output in vertex_outputs(flow.layout, flow.interface.entry):
        for place, scalar in output.scalars.items():
            kind, location, _ = place
            type_name = _type_name(flow, scalar.type.id)
            if kind == "builtin":
                scalars[place] = f"the output {output.name}", _without_sign(type_name)
            else:
                scalars[place] = f"the output {output.name} at location {location}", type_name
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


def dropped_constants(old: Flow, new: Flow, baked: Collection[int], surely: bool) -> list[SpecConstant]:
    """Return the specialisation constants that can reach an output of the original, and that the rewrite lacks.

    With `surely`, one is left out if its value may be overwritten on the way.
    """
    kept = {*baked, *(constant.spec_id for constant in new.interface.spec)}
    if not (dropped := [constant for constant in old.interface.spec if constant.spec_id not in kept]):
        return []
    live_effects = (effect for effect in old.effects if effect.origin in old.live_code)
    reaching = old.graph.backward_slice(live_effects, surely=surely)
    return [constant for constant in dropped if old.ctx.definition(constant.id) in reaching]


def _type_name(flow: Flow, type_id: int) -> str:
    """Return a short name such as "f4[3]", with the bytes of a scalar and the shape."""
    return ", ".join(f"{_scalar_name(field)}{list(field.shape) or ''}" for field in flow.layout.fields(type_id, ""))


def _without_sign(type_name: str) -> str:
    """Return a type's name with its unsigned integers as signed ones: "u4" becomes "i4"."""
    return type_name.replace("u", "i")
