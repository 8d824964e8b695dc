"""Whether a rewrite still fits the pipeline that the original was made for."""

from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from gpuval.instrument.undefined_values import may_be_unset
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Decoration, Dim, ImageFormat, Op
from gpuval.spirv.ir.grammar import enum_name
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.liveness import Liveness
from gpuval.spirv.reflect.interface import Resource, SpecConstant, StageVariable, located_outputs
from gpuval.spirv.reflect.layout import Field
from gpuval.spirv.reflect.places import Place, resource_place
from gpuval.spirv.reflect.vertex_io import vertex_outputs


class InterfaceChange(NamedTuple):
    """One thing that a pipeline must know, as it is in the original and in the rewrite."""

    what: str
    before: str
    after: str

    def __str__(self) -> str:
        if {self.before, self.after} == {"row major", "column major"}:
            return f"in {self.what}, {self.before} became {self.after}"
        return f"{self.what} was {self.before} and is now {self.after}"


Aspect = tuple[str, str, str]  # as an InterfaceChange, but perhaps the same in both


def interface_change(original: Flow, rewrite: Flow, baked: Collection[int] = ()) -> InterfaceChange | None:
    """Names may change, and an input may fall out of use. If the result needed it, running shows that.

    `baked` are the ids of the specialisation constants that a contract lets go.
    """
    aspects = _aspects(original, rewrite, baked)
    return next((InterfaceChange(*change) for change in aspects if change[1] != change[2]), None)


def _aspects(old: Flow, new: Flow, baked: Collection[int]) -> Iterator[Aspect]:
    before, after = old.interface, new.interface
    yield "the workgroup size", *("x".join(map(str, each.local_size)) for each in (before, after))  # type: ignore[misc]
    for resource in after.resources:
        place = (
            "the push constants"
            if resource.kind == "push_constant"
            else f"set {resource.set} binding {resource.binding}"
        )
        aliases = [each for each in before.resources if resource_place(each) == resource_place(resource)]
        if not aliases:
            yield f"{resource.name} at {place}", "unused", "used"
        elif changes := [_resource_change(old, alias, new, resource, place) for alias in aliases]:
            # One more view of a buffer changes nothing for the host, as long as an old view stays.
            views = (each for each in after.resources if resource_place(each) == resource_place(resource))
            of_all = [_resource_change(old, alias, new, view, place) for view in views for alias in aliases]
            alike = resource.kind == aliases[0].kind == "storage_buffer" and resource.count == aliases[0].count
            yield next((change for change in (of_all if alike else changes) if change[1] == change[2]), changes[0])
    yield from _samplers(old, new)
    yield from _stage_variables(old, new, "input", before.inputs, after.inputs)
    yield from _vertex_outputs(old, new) if before.entry.stage == "vertex" else _fragment_outputs(old, new)
    yield "the workgroup size", _workgroup_ids(old, baked), _workgroup_ids(new, baked)
    # Constants that share an id may differ in sign.
    kinds = {each.spec_id: _type_name(old, each.type).replace("u", "i") for each in before.spec}
    for constant in after.spec:
        kind = _type_name(new, constant.type).replace("u", "i")
        yield f"specialisation constant {constant.spec_id}", kinds.get(constant.spec_id, "absent"), kind
    for constant in dropped_constants(old, new, baked, surely=True):
        yield f"specialisation constant {constant.spec_id} ({constant.name})", "present", "absent"


def _samplers(old: Flow, new: Flow) -> Iterator[Aspect]:
    """A depth compare takes a sampler of its own kind."""

    def uses(flow: Flow) -> set[tuple[Place, bool]]:
        reads = (i for i in flow.code if i.name.startswith("OpImageSample") or i.name.endswith("Gather"))
        return {(place, "Dref" in i.name) for i in reads for place in flow.places_of(i.args[0])}

    had, ways = uses(old), ("sampled", "sampled with a depth compare")
    for place, compares in sorted(uses(new) - had):
        for resource in old.interface.resources if (place, not compares) in had else ():
            if resource_place(resource) == place and resource.kind != "sampled_image":
                yield f"{resource.name} at set {place[1]} binding {place[2]}", ways[not compares], ways[compares]


def _stage_variables(
    old: Flow, new: Flow, direction: str, given: Sequence[StageVariable], taken: Sequence[StageVariable]
) -> Iterator[Aspect]:
    known = {(each.location, each.component): _stage_type(old, each) for each in given}
    for each in taken:
        place = f"the {direction} {each.name} at location {each.location}"
        yield place, known.get((each.location, each.component), "unused"), _stage_type(new, each)


def _fragment_outputs(old: Flow, new: Flow) -> Iterator[Aspect]:
    yield from _stage_variables(old, new, "output", old.interface.outputs, new.interface.outputs)
    written = _written_locations(new)
    for location, name in _written_locations(old).items():
        kept = location in written or _is_left_to_running(old, new, location)
        yield f"the output {name} at location {location}", "written", "written" if kept else "unused"
    if BuiltIn.FragDepth in new.interface.builtins and BuiltIn.FragDepth not in old.interface.builtins:
        yield "gl_FragDepth", "unused", "used"


def _vertex_outputs(old: Flow, new: Flow) -> Iterator[Aspect]:
    """Nothing reads a new varying, and a new position or point size replaces an undefined one."""

    def scalars(flow: Flow) -> dict[Place, tuple[str, str]]:
        return {
            place: (f"the output {output.name}" + f" at location {place[1]}" * (place[0] == "output"), kind)
            for output in vertex_outputs(flow.layout, flow.interface.entry)
            for place, scalar in output.scalars.items()
            for kind in [_type_name(flow, scalar.type.id).replace("u", "i" if place[0] == "builtin" else "u")]
        }

    before, after = scalars(old), scalars(new)
    for place, (what, kind) in before.items():
        if place in after:
            yield what, kind, after[place][1]
        elif place[0] != "output" or not _is_left_to_running(old, new, place[1]):
            yield what, "written", "unused"
    for place, (what, _) in after.items():
        if place not in before and place[0] == "builtin" and place[1] not in (BuiltIn.Position, BuiltIn.PointSize):
            yield what, "unused", "written"


def _is_left_to_running(old: Flow, new: Flow, location: int) -> bool:
    """Whether the output stays declared, and the original may only ever give it an undefined value.

    An optimiser drops such a store. If the value was defined after all, running shows that.
    """

    def is_unset(i: Instruction) -> bool:
        function = old.ctx.function_of(i)
        return i.opcode == Op.Undef or (i.opcode == Op.Variable and bool(function and may_be_unset(old, i, function)))

    before, after = (
        {at: flow.ctx.definition(id) for id, at in located_outputs(flow.ctx, flow.interface.entry).items()}
        for flow in (old, new)
    )
    return location in before and location in after and any(map(is_unset, old.behind([before[location]])))


def _workgroup_ids(flow: Flow, baked: Collection[int]) -> str:
    ids = (flow.places[id][1] if id in flow.places else None for id in flow.interface.local_size_ids)
    named = [f"constant {id} in {axis}" for axis, id in zip("xyz", ids, strict=False) if id not in (None, *baked)]
    return f"specialised by {' and '.join(named)}" if named else "fixed"


def dropped_constants(old: Flow, new: Flow, baked: Collection[int], surely: bool) -> list[SpecConstant]:
    """The specialisation constants that can reach an output of the original, and that the rewrite lacks."""
    kept = {*baked, *(each.spec_id for each in new.interface.spec)}
    if not (dropped := [each for each in old.interface.spec if each.spec_id not in kept]):
        return []
    reaching = old.graph.backward_slice((i for i in old.effects if i.origin in old.live_code), surely=surely)
    return [each for each in dropped if old.ctx.definition(each.id) in reaching]


def _written_locations(flow: Flow) -> dict[int, str]:
    """An output that is never written holds anything, which may happen to be the right value."""
    written = flow.ctx.analysis(Liveness).by_entry[flow.interface.entry.function].written
    outputs = flow.interface.outputs
    return {v.location: v.name for v in outputs if v.variable in written or flow.ctx.definition(v.variable).args[1:]}


def _resource_change(old: Flow, before: Resource, new: Flow, after: Resource, place: str) -> Aspect:
    what = f"{before.name} at {place}"
    kinds = _kind(old, before), _kind(new, after)
    if kinds[0] != kinds[1] or old.ctx.types[before.type].opcode != Op.TypeStruct:
        return what, *kinds
    # A tool may drop members that nothing reads, but those that remain must stay where they were.
    fields = old.layout.fields(before.type, before.name, 2)
    known = {(field.offset, field.dtype[1:], field.shape, field.strides) for field in fields}
    for field in new.layout.fields(after.type, before.name, 2):
        if (field.offset, field.dtype[1:], field.shape, field.strides) not in known:
            twin = next((each for each in fields if each.members == field.members), None)
            if twin and _major(twin) != _major(field) and twin.shape == field.shape:
                return f"{twin.path} at {place}", _major(twin), _major(field)
            described = [
                f"{f.dtype[1:]} {list(f.shape)} at byte {f.offset}, strides {list(f.strides)}" if f else "absent"
                for f in (twin, field)
            ]
            return f"{(twin or field).path} at {place}", described[0], described[1]
    return what, "", ""


def _kind(flow: Flow, resource: Resource) -> str:
    type_ = flow.ctx.types[resource.type]
    image = flow.ctx.types[type_.element] if type_.opcode == Op.TypeSampledImage else type_
    text = resource.kind.replace("_", " ")
    if image.opcode == Op.TypeImage:
        _, dim, _, arrayed, multisampled, _, format = image.args[:7]
        text += f" {enum_name(Dim, dim)}{' array' * arrayed}{' multisampled' * multisampled}"
        text += f" of {_type_name(flow, image.element)}, format {enum_name(ImageFormat, format)}"
    return text if resource.count is None else f"{text} [{resource.count or ''}]"


def _type_name(flow: Flow, type_id: int) -> str:
    return ", ".join(f"{field.dtype[1:]}{list(field.shape) or ''}" for field in flow.layout.fields(type_id, ""))


def _stage_type(flow: Flow, variable: StageVariable) -> str:
    """With its interpolation, a change of which shows only on some triangles and some targets."""
    kinds = (Decoration.Flat, Decoration.NoPerspective, Decoration.Centroid, Decoration.Sample)
    found = [enum_name(Decoration, kind) for kind in kinds if flow.ctx.decoration(variable.variable, kind) is not None]
    return " ".join([*found, _type_name(flow, variable.type)])


def _major(field: Field) -> str:
    """Empty for what is no matrix."""
    if len(field.shape) - field.array_axes != 2:
        return ""
    return "column major" if field.strides[-1] == field.itemsize else "row major"
