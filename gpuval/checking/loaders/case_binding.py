"""Binds a Case to its shader: names become members, and every value gets the shape and type that it has there."""

import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np

from gpuval.base.errors import InputError
from gpuval.cases.case import Case, Random, Source
from gpuval.checking.modules import ModulePair, little_endian, paired, rewritten
from gpuval.compare.arrays import Array, Tolerance
from gpuval.harness.inputs.values import Dice
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.blocks import InputField, ResourceBlock, columns
from gpuval.harness.resources.pins import Pins, fit, names, unknown_name
from gpuval.instrument.flow import Flow
from gpuval.passes.pipeline import parse_passes
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.places import POINTED
from gpuval.spirv.tools import validate
from gpuval.spirv.tools.sources import load_shader


@dataclass(frozen=True, eq=False)
class Bound:
    """A case in the shader's own terms."""

    modules: ModulePair
    expect: Mapping[str, Array] = field(default_factory=dict)  # by field; an array may go on beyond it


def bind(case: Case, name: str, env: str, pad: bool = True) -> Bound:
    """An error names the case."""
    with _naming(name):
        original = _binary(case.shader, env)
        if case.rewrite:
            modules = paired(name, original, _binary(case.rewrite, env), (name, "the rewrite"))
        else:
            parse_passes(case.passes)
            modules = rewritten(name, original, case.passes)
        pins = _given_pins(case, env)
        flow = _only_flow(modules.original, pins)
        _check_stage(case, flow)
        pins = _implied(pins, case.expect, flow)
        builder = JobBuilder(flow, pins)
        drawn = {key: _drawn(key, value, builder) for key, value in case.inputs.items() if isinstance(value, Random)}
        pins = replace(pins, values={**pins.values, **drawn})
        expect = {}
        for key, value in case.expect.items():
            column = _find(key, "output", _output_columns(builder))
            expect[column.field.name] = np.broadcast_to(fit(key, value, column), column.field.shape)
        pins = _padded(pins, flow) if pad else pins
        return Bound(replace(modules, pins=pins, tolerances=_tolerances(case, builder)), expect)


@contextmanager
def _naming(name: str) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        raise InputError(f"{name}: {str(error).removeprefix(f'{name}: ')}") from None


def _binary(source: Source, env: str) -> bytes:
    return source if isinstance(source, bytes) else load_shader(source, env)


def _given_pins(case: Case, env: str) -> Pins:
    vertex = _binary(case.vertex, env) if case.vertex else None
    if vertex is not None:
        read_module(vertex, "the vertex shader")
        if complaint := validate(vertex):
            raise InputError(f"the vertex shader is invalid: {complaint}")
    x, y, z = (*(case.dispatch or ()), 1, 1, 1)[:3]
    return Pins(
        entry=case.entry,
        groups=(x, y, z) if case.dispatch else None,
        size=(case.framebuffer[0], case.framebuffer[1]) if case.framebuffer else None,
        values={name: value for name, value in case.inputs.items() if not isinstance(value, Random)},
        sizes=case.sizes,
        formats=case.formats,
        filter=case.filter,
        vertex=vertex and little_endian(vertex),
        vertices=case.vertices,
    )


def _only_flow(binary: bytes, pins: Pins) -> Flow:
    ctx = Context(read_module(binary))
    entries = runnable_entries(ctx, pins)
    if len(entries) != 1:
        raise InputError(f"set entry to one of the shader's entry points: {[entry.name for entry in entries]}")
    return flow_of(ctx, entries[0], pins)


def _check_stage(case: Case, flow: Flow) -> None:
    stage = flow.interface.entry.stage
    for key in ("framebuffer", "vertex") if stage == "compute" else ("dispatch",):
        if getattr(case, key):
            raise InputError(f"{key} means nothing to a {stage} shader")


def runtime_length(builder: JobBuilder, memory: ResourceBlock) -> int | None:
    """Of the buffer's last member, if that is an array whose length the shader leaves open."""
    if memory.role != "storage" or memory.place == POINTED or not (memory.fields and memory.fields[-1].array_axes):
        return None
    return length if (length := memory.fields[-1].shape[0]) == builder.lengths[memory.place] else None


def _implied(pins: Pins, expect: Mapping[str, Array], flow: Flow) -> Pins:
    """The sizes, formats and dispatch that follow from the arrays given."""
    blank = JobBuilder(flow, replace(pins, values={}, sizes={}))
    for name in expect:
        _find(name, "output", _output_columns(blank))
    given = {**expect, **pins.values}
    size, formats, targets = pins.size, dict(pins.formats), set()
    for column in _output_columns(blank) + list(columns(blank.memories)):
        for name in given.keys() & names(column):
            value, memory = given[name], column.memory
            if memory.role in ("target", "varying") and value.ndim == len(column.field.shape):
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
    chosen |= {column.memory for column in columns(builder.memories) if pins.sizes.keys() & {*names(column)}}
    chosen |= {memory for memory in builder.memories if memory.name in pins.sizes}
    sizes = {
        memory.name: extent
        for memory in builder.memories
        if memory in chosen and (extent := extent_of(builder, memory))
    }
    formats |= {memory.name: memory.format for memory in chosen if memory.role == "image"}
    pins = replace(pins, sizes=sizes, formats=formats)
    pins = _covering(pins, builder) if builder.compute and sizes and not pins.groups else pins
    # One expected value stands for an element for each invocation, and not for the spare ones beyond.
    expected = {_find(name, "output", _output_columns(builder)).memory for name in expect}
    filled = sorted(memory.name for memory in expected if runtime_length(builder, memory))
    return replace(pins, sizes=dict.fromkeys(filled, (JobBuilder(flow, pins).lanes,)) | dict(pins.sizes))


def extent_of(builder: JobBuilder, memory: ResourceBlock) -> tuple[int, ...]:
    """As `Pins.sizes` takes it, or () where the shader fixes it."""
    if memory.role == "image":
        return memory.fields[0].shape[: memory.fields[0].grid][::-1]
    return (length,) if (length := runtime_length(builder, memory)) else ()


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
    if not builder.compute or Op.ArrayLength in flow.opcodes:
        return pins
    last_group = range(builder.lanes - flow.interface.local_size[0] + 1, builder.lanes)
    short = {memory for memory in builder.memories if runtime_length(builder, memory) in last_group}
    sizes = {**pins.sizes, **{memory.name: (builder.lanes,) for memory in short}}
    longer = list(columns(JobBuilder(flow, replace(pins, values={}, sizes=sizes)).memories))
    values = dict(pins.values)
    for name, (column, value) in zip(pins.values, builder.pinned, strict=True):
        if column.memory in short and value.shape == column.field.shape:
            values[name] = extended(value, _find(name, "input", longer).field.shape)
    return replace(pins, values=values, sizes=sizes)


def extended(values: Array, shape: tuple[int, ...]) -> Array:
    """With zeros."""
    whole = np.zeros(shape, values.dtype)
    whole[tuple(map(slice, values.shape))] = values
    return whole


def _output_columns(builder: JobBuilder) -> list[InputField]:
    return [InputField(memory, part) for memory in builder.outputs for part in memory.fields if part.kind != "pointer"]


def _find(name: str, what: str, among: Sequence[InputField]) -> InputField:
    by_name = {alias: column for column in among for alias in names(column)}
    if name not in by_name:
        raise unknown_name(name, what, by_name)
    return by_name[name]


def _drawn(name: str, random: Random, builder: JobBuilder) -> Array:
    """Its name is part of the seed, so that two inputs are not alike, and adding one changes no other."""
    column = _find(name, "input", list(columns(builder.memories)))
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
