"""Binds a Case to its shader: names become members, and every value gets the shape and type that it has there."""

import dataclasses
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.cases.case import Case, Counts, Random, Range, Sweep, Value
from gpuval.cases.formulas import Formula
from gpuval.compare.arrays import Array, Tolerance
from gpuval.devices.settings import Settings
from gpuval.harness.inputs.values import Dice
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.blocks import InputField, columns, views
from gpuval.harness.resources.extents import extended, extent_of, runtime_length
from gpuval.harness.resources.pins import Pins, fit, names, unknown_name
from gpuval.harness.stages.fragment import USUAL_VERTICES
from gpuval.loaders.shaders import binary_from, load_pair
from gpuval.loaders.sweeps import points_of
from gpuval.pairs.modules import ModulePair, rewritten
from gpuval.passes.pipeline import parse_passes
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import EntryPoint
from gpuval.spirv.tools.options import BuildOptions

T = TypeVar("T")
_FOREIGN_KEYS = {
    "compute": ("framebuffer", "vertex", "instances"),
    "fragment": ("dispatch", "instances"),
    "vertex": ("dispatch", "framebuffer", "vertex"),
}


@dataclass(frozen=True, eq=False)
class Bound:
    """A case in the shader's own terms."""

    modules: ModulePair
    expect: Sequence[Mapping[str, Array]] = ()  # for each point, by field; an array may go on beyond it


def bind(case: Case, name: str, settings: Settings, pad: bool = True) -> Bound:
    """An error names the case."""
    with _naming(name):
        build = settings.build.under(dataclasses.replace(case.build, entry=case.entry or case.build.entry))
        parse_passes(case.passes)
        modules = load_pair(name, case.shader, case.rewrite, case.passes, build, (name, "the rewrite"))
        entries = {entry.name for entry in runnable_entries(Context(read_module(modules.original)))}
        case = dataclasses.replace(case, entry=case.entry or (build.entry if build.entry in entries else None))
        return _bound(case, modules, _vertex(case, name, build), settings, pad)


def with_shared_settings(modules: ModulePair, settings: Settings, tell_unused: bool) -> ModulePair:
    """A bare shader with those of the run's ranges and tolerances that name something in it."""
    ctx, case = Context(read_module(modules.original)), Case(modules.original, entry=modules.pins.entry)
    used: set[str] = set()
    tolerances: dict[str, Tolerance] = {}
    for entry in runnable_entries(ctx, modules.pins):
        with suppress(UnsupportedError):  # told when it is run
            own = _with_shared(case, blank := JobBuilder(flow_of(ctx, entry)), settings)
            used, tolerances = used | {*own.inputs}, tolerances | _tolerances(own, blank)
    unused = [name for name in settings.ranges if name not in used and tell_unused]
    notes = (*modules.notes, *(f"it uses no input {name!r}, so that range does not apply" for name in unused))
    modules = replace(modules, notes=notes, tolerances=tolerances)
    with _naming(modules.name):
        return _bound(case, modules, None, settings, pad=True).modules if used else modules


def _bound(case: Case, modules: ModulePair, vertex: ModulePair | None, settings: Settings, pad: bool) -> Bound:
    drawn_with = vertex.original if vertex else None
    shared = Pins(entry=case.entry, vertex=drawn_with, vertices=case.vertices, instances=case.instances)
    ctx = Context(read_module(modules.original))
    entry = _only_entry(ctx, shared)
    _check_stage(case, entry.stage)
    shared = replace(shared, stage=entry.stage)
    if entry.stage == "vertex" and not case.vertices:
        shared = replace(shared, vertices=_vertices_given(case, JobBuilder(flow_of(ctx, entry), shared)))
    blank = JobBuilder(flow_of(ctx, entry), shared)
    case = _with_shared(
        dataclasses.replace(case, inputs=_members_called_like_keys(case.inputs, blank)), blank, settings
    )
    points = points_of(case, blank)
    bound = [_bound_point(point, replace(shared, point=at), ctx, entry, pad) for at, point in enumerate(points)]
    pins, *more = (each for each, _, _ in bound)
    modules = replace(modules, pins=pins, more_pins=tuple(more), tolerances=_tolerances(case, bound[0][1]))
    modules = replace(modules, vertex=_vertex_pair(modules, vertex) if entry.stage != "vertex" else None)
    return Bound(modules, [expect for _, _, expect in bound if expect])


def _with_shared(case: Case, blank: JobBuilder, settings: Settings) -> Case:
    """The run's ranges and tolerances fill in what the case leaves open."""
    inputs = dict(case.inputs)
    for column in (*_input_columns(blank), *blank.sizing_constants) if settings.ranges else ():
        if inputs.keys().isdisjoint(names(column)):
            inputs |= {name: Range(*settings.ranges[name]) for name in names(column) if name in settings.ranges}
    if case.tolerance or not settings.tolerances:
        return dataclasses.replace(case, inputs=inputs)
    tolerances = dict(case.tolerances)
    for column in _output_columns(blank):
        named = (column.field.name, column.memory.name)
        if case.tolerances.keys().isdisjoint(named):
            for own in [settings.tolerances[name] for name in named if name in settings.tolerances][:1]:
                tolerances[column.field.name] = own if column.field.kind == "texel" else own.for_buffers()
    return dataclasses.replace(case, inputs=inputs, tolerances=tolerances, tolerance=settings.tolerances.get(""))


def _members_called_like_keys(inputs: Mapping[str, Value], blank: JobBuilder) -> dict[str, Value]:
    """`light = { range = [0, 1] }` gives a value to the member `range`, if the shader has one."""
    members, found = {name for column in _input_columns(blank) for name in names(column)}, dict[str, Value]()
    for name, value in inputs.items():
        if isinstance(value, Range) and f"{name}.range" in members:
            name, value = f"{name}.range", np.array([value.low, value.high])
        elif isinstance(value, Sweep) and f"{name}.sweep" in members:
            name, value = f"{name}.sweep", np.array(value.values)
        found[name] = value
    return found


def _bound_point(
    case: Case, shared: Pins, ctx: Context, entry: EntryPoint, pad: bool
) -> tuple[Pins, JobBuilder, dict[str, Array]]:
    """Of a case with no range, sweep or formula left in it."""
    pins = _given_pins(case, shared)
    flow = flow_of(ctx, entry, pins)
    pins = _implied(pins, case.expect, flow)
    builder = JobBuilder(flow, pins)
    drawn = {key: _drawn(key, value, builder) for key, value in case.inputs.items() if isinstance(value, Random)}
    pins = replace(pins, values={**pins.values, **drawn})
    expect = {}
    for key, value in case.expect.items():
        column = _find(key, "output", _output_columns(builder))
        expect[column.field.name] = np.broadcast_to(fit(key, value, column), column.field.shape)
    return _padded(pins, flow) if pad else pins, builder, expect


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None


def _vertex(case: Case, name: str, build: BuildOptions) -> ModulePair | None:
    if not case.vertex:
        return None
    read_module(
        vertex := binary_from(case.vertex, dataclasses.replace(build, entry="", stage="vert")), "the vertex shader"
    )
    return replace(rewritten("the vertex shader", vertex, case.passes, build.waived), name=name)


def _vertices_given(case: Case, blank: JobBuilder) -> int | None:
    """As many as an attribute or an expected output has rows."""
    for column in _input_columns(blank) + _output_columns(blank):
        for name in names(column) if column.memory.role in ("attribute", "target") else ():
            value, axes = {**case.expect, **case.inputs}.get(name), max(column.field.grid, 1)
            if isinstance(value, np.ndarray) and value.ndim == len(column.field.shape):
                return int(value.shape[axes - 1])
    return None


def _vertex_pair(modules: ModulePair, given: ModulePair | None) -> ModulePair | None:
    """The case's vertex shader, or else its module's own, with as much of what the case fixes as it takes."""
    alone = Pins(stage="vertex")
    if not given:
        has_one = runnable_entries(Context(read_module(modules.original)), alone)
        return ModulePair(modules.name, modules.original, modules.rewrite, alone) if has_one else None
    ctx = Context(read_module(given.original))
    entry = runnable_entries(ctx, alone)[0]
    alone = replace(alone, entry=entry.name, vertices=modules.pins.vertices or USUAL_VERTICES)
    blank = JobBuilder(flow_of(ctx, entry), alone)
    known = {name for column in _input_columns(blank) for name in (*names(column), column.memory.name)}

    def own(given: Mapping[str, T]) -> dict[str, T]:
        return {name: value for name, value in given.items() if name in known}

    pins, *more = (
        replace(alone, values=own(p.values), sizes=own(p.sizes), formats=own(p.formats), filter=p.filter, point=p.point)
        for p in modules.all_pins
    )
    pair = modules if given.original == modules.original else given
    return ModulePair(
        modules.name, pair.original, pair.rewrite, pins, more_pins=tuple(more), notes=pair.notes, doubts=pair.doubts
    )


def _given_pins(case: Case, shared: Pins) -> Pins:
    x, y, z = (*_numbers(case.dispatch), 1, 1, 1)[:3]
    width, height = _numbers(case.framebuffer) or (0, 0)
    return replace(
        shared,
        groups=(x, y, z) if case.dispatch else None,
        size=(width, height) if case.framebuffer else None,
        values={name: value for name, value in case.inputs.items() if isinstance(value, np.ndarray)},
        sizes={name: _numbers(size) for name, size in case.sizes.items()},
        formats=case.formats,
        filter=case.filter,
    )


def _numbers(counts: Counts | None) -> tuple[int, ...]:
    return tuple(each for each in counts or () if not isinstance(each, Formula))


def _only_entry(ctx: Context, pins: Pins) -> EntryPoint:
    """A vertex entry point beside another is judged with that one."""
    entries = runnable_entries(ctx, pins)
    entries = [entry for entry in entries if entry.stage != "vertex"] or entries
    if len(entries) != 1:
        raise InputError(f"set entry to one of the shader's entry points: {[entry.name for entry in entries]}")
    return entries[0]


def _check_stage(case: Case, stage: str) -> None:
    for key in _FOREIGN_KEYS[stage]:
        if getattr(case, key):
            raise InputError(f"{key} means nothing to a {stage} shader")


def _implied(pins: Pins, expect: Mapping[str, Array], flow: Flow) -> Pins:
    """The sizes, formats and dispatch that follow from the arrays given."""
    blank = JobBuilder(flow, replace(pins, values={}, sizes={}))
    for name in expect:
        _find(name, "output", _output_columns(blank))
    given = {**expect, **pins.values}
    size, formats, targets = pins.size, dict(pins.formats), set()
    for column in _output_columns(blank) + _input_columns(blank):
        for name in given.keys() & names(column):
            value, memory = given[name], column.memory
            if (
                flow.interface.entry.stage == "fragment"
                and memory.role in ("target", "varying")
                and value.ndim == len(column.field.shape)
            ):
                size = size or (value.shape[1], value.shape[0])
            if memory.role == "target":
                targets.add(name)
                if value.dtype == "u1" and memory.format == "R32G32B32A32_SFLOAT":
                    formats.setdefault(memory.name, "R8G8B8A8_UNORM")
    pins = replace(pins, size=size, formats=formats)
    builder = JobBuilder(
        flow, replace(pins, values={name: value for name, value in given.items() if name not in targets})
    )
    chosen = {column.memory for column, value in builder.pinned if value.shape == column.field.shape}
    chosen |= {column.memory for column in _input_columns(builder) if pins.sizes.keys() & {*names(column)}}
    chosen |= {memory for memory in builder.memories if memory.name in pins.sizes}
    sizes = {
        memory.name: extent
        for memory in builder.memories
        if memory in chosen and (extent := extent_of(builder, memory))
    }
    formats |= {memory.name: memory.format for memory in chosen if memory.role == "image"}
    pins = replace(pins, sizes=sizes, formats=formats)
    pins = _covering(pins, builder) if flow.interface.entry.has_workgroups and sizes and not pins.groups else pins
    # One expected value stands for an element for each invocation, and not for the spare ones beyond.
    expected = {_find(name, "output", _output_columns(builder)).memory for name in expect}
    filled = sorted(memory.name for memory in expected if runtime_length(builder, memory))
    return replace(pins, sizes=dict.fromkeys(filled, (JobBuilder(flow, pins).lanes,)) | dict(pins.sizes))


def _covering(pins: Pins, builder: JobBuilder) -> Pins:
    """One invocation for each element of the largest array or image given. Others of its kind get its size."""
    axes = 1 + (builder.grid[1] > 1) + (builder.grid[2] > 1)
    alike = [memory.name for memory in builder.memories if len(extent_of(builder, memory)) == axes]
    largest = max((pins.sizes[name] for name in alike if name in pins.sizes), key=np.prod, default=None)
    if not largest:
        return pins
    x, y, z = (-(-n // local) for n, local in zip((*largest, 1, 1), builder.flow.interface.local_size, strict=False))
    return replace(pins, groups=(x, y, z), sizes=dict.fromkeys(alike, largest) | dict(pins.sizes))


def _padded(pins: Pins, flow: Flow) -> Pins:
    """Arrays that end inside the last workgroup get zeros up to its end, so that no invocation is out of bounds.

    Not if the shader asks for their length: it then guards itself, and could tell.
    """
    builder = JobBuilder(flow, pins)
    if not flow.interface.entry.has_workgroups or Op.ArrayLength in flow.opcodes:
        return pins
    last_group = range(builder.lanes - flow.interface.local_size[0] + 1, builder.lanes)
    short = {memory for memory in builder.memories if runtime_length(builder, memory) in last_group}
    sizes = {**pins.sizes, **{memory.name: (builder.lanes,) for memory in short}}
    longer = _input_columns(JobBuilder(flow, replace(pins, values={}, sizes=sizes)))
    values = dict(pins.values)
    for name, (column, value) in zip(pins.values, builder.pinned, strict=True):
        if column.memory in short and value.shape == column.field.shape:
            values[name] = extended(value, _find(name, "input", longer).field.shape)
    return replace(pins, values=values, sizes=sizes)


def _input_columns(builder: JobBuilder) -> list[InputField]:
    return [*views(builder.memories), *columns(builder.memories)]


def _output_columns(builder: JobBuilder) -> list[InputField]:
    return [
        InputField(memory, part)
        for memory in builder.outputs
        for part in (*memory.views, *memory.fields)
        if part.kind != "pointer"
    ]


def _find(name: str, what: str, among: Sequence[InputField]) -> InputField:
    by_name = {alias: column for column in among for alias in names(column)}
    if name not in by_name:
        raise unknown_name(name, what, by_name)
    return by_name[name]


def _drawn(name: str, random: Random, builder: JobBuilder) -> Array:
    """Its name is part of the seed, so that two inputs are not alike, and adding one changes no other."""
    column = _find(name, "input", _input_columns(builder))
    dice, shape = Dice(random.seed << 32 | zlib.crc32(name.encode())), column.field.shape
    if column.field.dtype[1] == "f" or column.memory.format.endswith(("NORM", "SRGB")):
        return fit(name, np.asarray(random.low + dice.unit(shape) * (random.high - random.low)), column)
    if random.low % 1 or random.high % 1 or not -(2**62) <= random.low <= random.high <= 2**62:
        raise InputError(f"{name!r} holds integers, so its random range must be whole numbers within 2**62")
    return fit(name, np.asarray(int(random.low) + dice.below(int(random.high - random.low) + 1, shape)), column)


def _tolerances(case: Case, builder: JobBuilder) -> dict[str, Tolerance]:
    outputs = _output_columns(builder)
    known = {name: column for column in outputs for name in (column.field.name, column.memory.name)}
    for name, tolerance in case.tolerances.items():
        if name not in known:
            raise unknown_name(name, "output", known)
        if known[name].field.kind != "texel" and tolerance != tolerance.for_buffers():
            raise InputError(f"{name!r} is no image, so threshold, outliers and flip do not apply to it")
    found = {}
    for column in outputs:
        own = case.tolerances.get(column.field.name) or case.tolerances.get(column.memory.name) or case.tolerance
        if own:
            found[column.field.name] = own if column.field.kind == "texel" else own.for_buffers()
    return found
