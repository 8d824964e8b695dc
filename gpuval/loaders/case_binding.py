"""Binds a Case to its shader: names become members, and every value gets the shape and type that it has there.

A *member* is one named input or output of the shader, and a *point* is one combination of the case's sweeps. *Shared*
settings are the ranges and tolerances that the project or the command line gives to every shader.

In this file, `blank` is the shader's JobBuilder with none of the case's values, which serves to list its members.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.cases.case import Case, Random, Range, Sweep, Value
from gpuval.compare.arrays import Array, Tolerance
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.resources.pins import Pins, fit, names, unknown_name
from gpuval.loaders.case_pins import pin_point
from gpuval.loaders.case_programs import prepare_program
from gpuval.loaders.case_remap import find_host_changes
from gpuval.loaders.case_vertex import (
    bind_vertex_shader,
    count_given_vertices,
    load_vertex_shader,
)
from gpuval.loaders.members import find_member, list_inputs, list_outputs, list_range_names
from gpuval.loaders.shaders import load_pair
from gpuval.loaders.sweeps import list_points
from gpuval.pairs.interface.changes import interface_error
from gpuval.pairs.linking import link_stages
from gpuval.pairs.modules import ModulePair
from gpuval.pairs.remap.claims import find_clashes
from gpuval.passes.pipeline import parse_passes
from gpuval.pool.settings import Settings
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import EntryPoint

_KEYS_OF_OTHER_STAGES = {
    "compute": ("framebuffer", "vertex", "instances"),
    "fragment": ("dispatch", "instances"),
    "vertex": ("dispatch", "framebuffer", "vertex"),
}


@dataclass(frozen=True, eq=False)
class BoundCase:
    """A case in the shader's own terms."""

    modules: ModulePair
    expect: Sequence[Mapping[str, Array]] = ()  # for each point, by member; the output may be longer than its array


def bind(case: Case, name: str, settings: Settings, pad: bool = True) -> BoundCase:
    """Load a case's shaders, and bind its values to them. An error starts with the case's name.

    With `pad`, an array that ends inside the last workgroup is filled up with zeros.
    """
    with _naming_errors(name):
        build = settings.build.under(dataclasses.replace(case.build, entry=case.entry or case.build.entry))
        parse_passes(case.passes)
        case, host = find_host_changes(case, name, build, settings.remap)
        vertex = load_vertex_shader(case, name, build, host.remap)
        host = host._replace(is_linked=bool(vertex and vertex.changed))
        modules = load_pair(name, case.shader, case.rewrite, case.passes, build, (name, "the rewrite"), host=host)
        if vertex and (clashes := list(find_clashes((*vertex.claims, *modules.claims)))):
            raise interface_error(clashes)
        entries = {entry.name for entry in runnable_entries(Context(read_module(modules.original)))}
        if not case.entry and build.entry in entries:
            case = dataclasses.replace(case, entry=build.entry)
        bound = _bind_values(case, modules, vertex, settings, pad)
        if not (vertex and bound.modules.is_linked):
            return bound
        case, vertex = prepare_program(case, bound.modules, vertex, settings.tolerance)
        return _bind_values(case, modules, vertex, settings, pad)


def with_shared_settings(modules: ModulePair, settings: Settings) -> ModulePair:
    """Give a bare shader those of the run's ranges and tolerances that name something in it."""
    ctx, empty = Context(read_module(modules.original)), Case(modules.original, entry=modules.pins.entry)
    takes_a_range, tolerances = False, dict[str, Tolerance]()
    for entry in runnable_entries(ctx, modules.pins):
        with suppress(UnsupportedError):  # that is reported when the entry point is run
            blank = JobBuilder(flow_of(ctx, entry))
            case = _add_shared_settings(empty, blank, settings)
            takes_a_range |= bool(case.inputs)
            tolerances |= _bind_tolerances(case, blank)
    modules = replace(modules, tolerances=tolerances)
    if not takes_a_range:
        return modules
    with _naming_errors(modules.name):
        return _bind_values(empty, modules, None, settings, pad=True).modules


@contextmanager
def _naming_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None


def _bind_values(
    case: Case, modules: ModulePair, vertex: ModulePair | None, settings: Settings, pad: bool
) -> BoundCase:
    """Return the modules with Pins for each point. `vertex` is the shader that a fragment shader is drawn with."""
    drawn_with = vertex.original if vertex else None
    # `common` gathers the pins that all points have alike.
    common = Pins(entry=case.entry, vertex=drawn_with, vertices=case.vertices, instances=case.instances)
    ctx = Context(read_module(modules.original))
    entry = _find_only_entry(ctx, common)
    for key in _KEYS_OF_OTHER_STAGES[entry.stage]:
        if getattr(case, key):
            raise InputError(f"{key} means nothing to a {entry.stage} shader")
    common = replace(common, stage=entry.stage)
    if entry.stage == "vertex" and not case.vertices:
        common = replace(common, vertices=count_given_vertices(case, JobBuilder(flow_of(ctx, entry), common)))
    blank = JobBuilder(flow_of(ctx, entry), common)
    case = _add_shared_settings(_read_keys_as_members(case, blank), blank, settings)
    common = replace(common, ranges=_list_ranges(case, blank))
    all_pins, builders, expected = [], [], []
    for number, point in enumerate(list_points(case, blank)):
        pins, builder = pin_point(point, replace(common, point=number), ctx, entry, pad)
        all_pins.append(pins)
        builders.append(builder)
        if point.expect:
            expected.append(_bind_expectations(point.expect, builder))
    modules = replace(modules.with_pins(all_pins), tolerances=_bind_tolerances(case, builders[0]))
    if entry.stage != "vertex":
        modules = link_stages(replace(modules, vertex=bind_vertex_shader(modules, vertex)), case.linked)
    return BoundCase(modules, expected)


def _find_only_entry(ctx: Context, pins: Pins) -> EntryPoint:
    """Return the entry point that the case is for. A vertex entry point beside another is checked with that one."""
    entries = runnable_entries(ctx, pins)
    entries = [entry for entry in entries if entry.stage != "vertex"] or entries
    if len(entries) != 1:
        raise InputError(f"set entry to one of the shader's entry points: {[entry.name for entry in entries]}")
    return entries[0]


def _read_keys_as_members(case: Case, blank: JobBuilder) -> Case:
    """Take `light = { range = [0, 1] }` as a value for the member `light.range`, if the shader has such a member."""
    members = {name for member in list_inputs(blank) for name in names(member)}
    inputs: dict[str, Value] = {}
    for name, value in case.inputs.items():
        if isinstance(value, Range) and f"{name}.range" in members:
            inputs[f"{name}.range"] = np.array([value.low, value.high])
        elif isinstance(value, Sweep) and f"{name}.sweep" in members:
            inputs[f"{name}.sweep"] = np.array(value.values)
        else:
            inputs[name] = value
    return dataclasses.replace(case, inputs=inputs)


def _add_shared_settings(case: Case, blank: JobBuilder, settings: Settings) -> Case:
    """Fill in what the case leaves open from the run's ranges and tolerances."""
    inputs = dict(case.inputs)
    if settings.ranges:
        for member in (*list_inputs(blank), *blank.sizing_constants):
            name = next((name for name in list_range_names(member) if name in settings.ranges), None)
            if name and inputs.keys().isdisjoint(names(member)):
                inputs[name if name in names(member) else member.field.name] = Range(*settings.ranges[name])
    if case.tolerance or not settings.tolerances:
        return dataclasses.replace(case, inputs=inputs)
    tolerances = dict(case.tolerances)
    for member in list_outputs(blank):
        shared = _find_tolerance(member, settings.tolerances)
        if shared and not _find_tolerance(member, case.tolerances):
            tolerances[member.field.name] = _fit_tolerance(member, shared)
    for_all_outputs = settings.tolerances.get("")
    return dataclasses.replace(case, inputs=inputs, tolerances=tolerances, tolerance=for_all_outputs)


def _list_ranges(case: Case, blank: JobBuilder) -> dict[str, tuple[float, float]]:
    """Return the bounds of each input that the case draws from a range, by the member's full name."""
    ranges = {}
    for member in list_inputs(blank):
        for name in names(member):
            value = case.inputs.get(name)
            if isinstance(value, Range | Random):
                ranges[member.field.name] = value.low, value.high
    return ranges


def _bind_expectations(expect: Mapping[str, Array], builder: JobBuilder) -> dict[str, Array]:
    bound = {}
    for name, value in expect.items():
        member = find_member(name, "output", list_outputs(builder))
        bound[member.field.name] = np.broadcast_to(fit(name, value, member), member.field.shape)
    return bound


def _bind_tolerances(case: Case, builder: JobBuilder) -> dict[str, Tolerance]:
    """Return the tolerance of each output that has one of its own, by the member's full name."""
    outputs = list_outputs(builder)
    known = {name: member for member in outputs for name in (member.field.name, member.block.name)}
    for name, tolerance in case.tolerances.items():
        if name not in known:
            raise unknown_name(name, "output", known)
        if _fit_tolerance(known[name], tolerance) != tolerance:
            raise InputError(f"{name!r} is no image, so threshold, outliers and flip do not apply to it")
    bound = {}
    for member in outputs:
        if own := _find_tolerance(member, case.tolerances) or case.tolerance:
            bound[member.field.name] = _fit_tolerance(member, own)
    return bound


def _find_tolerance(member: InputField, tolerances: Mapping[str, Tolerance]) -> Tolerance | None:
    """Return the tolerance that is given for a member, or else for its whole block."""
    return tolerances.get(member.field.name) or tolerances.get(member.block.name)


def _fit_tolerance(member: InputField, tolerance: Tolerance) -> Tolerance:
    """Leave out the bounds that apply to images alone, unless the member is one."""
    return tolerance if member.field.kind == "texel" else tolerance.for_buffers()
