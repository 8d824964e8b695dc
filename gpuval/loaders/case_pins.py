"""Turns one point of a case into the Pins that the harness runs it with.

A point is a case in which each range, sweep and formula has been given one value. What it leaves open, such as the size
of the dispatch, follows from the arrays that it gives.
"""

import math
import zlib
from collections.abc import Mapping

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cases.case import Case, Counts, Random
from gpuval.cases.formulas import Formula
from gpuval.compare.arrays import Array
from gpuval.harness.inputs.values import Dice
from gpuval.harness.job_builder import JobBuilder, flow_of
from gpuval.harness.resources.extents import extended, extent_of, runtime_length
from gpuval.harness.resources.pins import Pins, fit, names
from gpuval.loaders.members import find_member, list_inputs, list_outputs
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.reflect.interface import EntryPoint


def pin_point(case: Case, shared: Pins, ctx: Context, entry: EntryPoint, pad: bool) -> tuple[Pins, JobBuilder]:
    """Return the Pins of a point, and the JobBuilder for the sizes that the case itself gives."""
    pins = _pin_given(case, shared)
    flow = flow_of(ctx, entry, pins)
    pins = _add_implied(pins, case.expect, flow)
    builder = JobBuilder(flow, pins)
    drawn = {name: _draw(name, value, builder) for name, value in case.inputs.items() if isinstance(value, Random)}
    pins = replace(pins, values={**pins.values, **drawn})
    if pad:
        pins = _pad_to_whole_workgroups(pins, flow)
    return pins, builder


def _pin_given(case: Case, shared: Pins) -> Pins:
    """Return the Pins with just what the case says outright. An axis that its dispatch leaves out has one workgroup."""
    x, y, z, *_ = (*_list_numbers(case.dispatch), 1, 1, 1)
    width, height = _list_numbers(case.framebuffer) or (0, 0)
    return replace(
        shared,
        groups=(x, y, z) if case.dispatch else None,
        size=(width, height) if case.framebuffer else None,
        values={name: value for name, value in case.inputs.items() if isinstance(value, np.ndarray)},
        sizes={name: _list_numbers(size) for name, size in case.sizes.items()},
        formats=case.formats,
        filter=case.filter,
    )


def _list_numbers(counts: Counts | None) -> tuple[int, ...]:
    """Return a point's counts as plain numbers. Its formulas have been worked out, so none is really left out."""
    return tuple(count for count in counts or () if not isinstance(count, Formula))


def _add_implied(pins: Pins, expect: Mapping[str, Array], flow: Flow) -> Pins:
    """Add the sizes, the formats and the dispatch that follow from the arrays of inputs and of expected outputs."""
    blank = JobBuilder(flow, replace(pins, values={}, sizes={}))
    for name in expect:
        find_member(name, "output", list_outputs(blank))  # this raises for a name that is no output
    given = {**expect, **pins.values}
    pins = _add_framebuffer(pins, given, blank)
    targets = {name for member in list_outputs(blank) if member.role == "target" for name in names(member)}
    builder = JobBuilder(flow, replace(pins, values={name: given[name] for name in given if name not in targets}))
    pins = _add_sizes(pins, builder)
    if flow.interface.entry.has_workgroups and pins.sizes and not pins.groups:
        pins = _add_dispatch(pins, builder)
    # One expected value stands for an element for each invocation, and not for the spare elements beyond those.
    expected_blocks = {find_member(name, "output", list_outputs(builder)).block for name in expect}
    filled = sorted(block.name for block in expected_blocks if runtime_length(builder, block))
    return replace(pins, sizes=dict.fromkeys(filled, (JobBuilder(flow, pins).lanes,)) | dict(pins.sizes))


def _add_framebuffer(pins: Pins, given: Mapping[str, Array], blank: JobBuilder) -> Pins:
    """Take the framebuffer's size from the first array with a value for each pixel, and 8-bit targets from bytes."""
    size, formats = pins.size, dict(pins.formats)
    is_fragment = blank.flow.interface.entry.stage == "fragment"
    for member in list_outputs(blank) + list_inputs(blank):
        for name in given.keys() & names(member):
            value, block = given[name], member.block
            if is_fragment and block.role in ("target", "varying") and value.ndim == len(member.field.shape):
                height, width = value.shape[:2]
                size = size or (width, height)
            if block.role == "target" and value.dtype == "u1" and block.format == "R32G32B32A32_SFLOAT":
                formats.setdefault(block.name, "R8G8B8A8_UNORM")
    return replace(pins, size=size, formats=formats)


def _add_sizes(pins: Pins, builder: JobBuilder) -> Pins:
    """Fix the size of each buffer and image that was given a whole array or a size, and the format of such an image."""
    sized = {member.block for member, value in builder.pinned if value.shape == member.field.shape}
    sized |= {member.block for member in list_inputs(builder) if pins.sizes.keys() & set(names(member))}
    sized |= {block for block in builder.blocks if block.name in pins.sizes}
    extents = {block.name: extent_of(builder, block) for block in builder.blocks if block in sized}
    formats = {block.name: block.format for block in sized if block.role == "image"}
    sizes = {name: extent for name, extent in extents.items() if extent}
    return replace(pins, sizes=sizes, formats={**pins.formats, **formats})


def _add_dispatch(pins: Pins, builder: JobBuilder) -> Pins:
    """Dispatch an invocation for each element of the largest given array or image. Others of its kind get its size."""
    _, rows, layers = builder.grid
    axes = 1 + sum(length > 1 for length in (rows, layers))  # of the grid of invocations
    alike = [block.name for block in builder.blocks if len(extent_of(builder, block)) == axes]
    largest = max((pins.sizes[name] for name in alike if name in pins.sizes), key=np.prod, default=None)
    if not largest:
        return pins
    local_size = builder.flow.interface.local_size
    x, y, z = (math.ceil(extent / local) for extent, local in zip((*largest, 1, 1), local_size, strict=False))
    return replace(pins, groups=(x, y, z), sizes=dict.fromkeys(alike, largest) | dict(pins.sizes))


def _pad_to_whole_workgroups(pins: Pins, flow: Flow) -> Pins:
    """Add zeros to the arrays that end inside the last workgroup, so that no invocation is out of bounds.

    A shader that asks for an array's length guards itself and would notice the zeros, so its arrays stay as they are.
    """
    builder = JobBuilder(flow, pins)
    if not flow.interface.entry.has_workgroups or Op.ArrayLength in flow.opcodes:
        return pins
    group_width, _, _ = flow.interface.local_size
    last_group = range(builder.lanes - group_width + 1, builder.lanes)  # `lanes` counts all invocations
    short = {block for block in builder.blocks if runtime_length(builder, block) in last_group}
    sizes = {**pins.sizes, **{block.name: (builder.lanes,) for block in short}}
    longer = list_inputs(JobBuilder(flow, replace(pins, values={}, sizes=sizes)))
    values = dict(pins.values)
    for name, (member, value) in zip(pins.values, builder.pinned, strict=True):
        if member.block in short and value.shape == member.field.shape:
            values[name] = extended(value, find_member(name, "input", longer).field.shape)
    return replace(pins, values=values, sizes=sizes)


def _draw(name: str, random: Random, builder: JobBuilder) -> Array:
    """Draw an input's values. Its name is part of the seed, so no two inputs are alike, and a new one changes none."""
    member = find_member(name, "input", list_inputs(builder))
    dice, shape = Dice(random.seed << 32 | zlib.crc32(name.encode())), member.field.shape
    if member.is_float or member.block.format.endswith(("NORM", "SRGB")):
        return fit(name, np.asarray(random.low + dice.unit(shape) * (random.high - random.low)), member)
    if random.low % 1 or random.high % 1 or not -(2**62) <= random.low <= random.high <= 2**62:
        raise InputError(f"{name!r} holds integers, so its random range must be whole numbers within 2**62")
    return fit(name, np.asarray(int(random.low) + dice.below(int(random.high - random.low) + 1, shape)), member)
