"""Measures how much of a run's output could show a fault.

An output element is *usable* if the shader wrote it and it is defined, finite and not saturated. Any other element that
was written is *lost*: most faults leave it as it is. An output is *saturated* if most of its components sit at one
limit in nearly all invocations, as a colour does that is clamped to 1.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array, Mask, bits
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import ResourceBlock, holds_floats, view
from gpuval.harness.stages.targets import background
from gpuval.instrument.definedness import Screening
from gpuval.spirv.reflect.layout import Field

_NEARLY_ALL = 15 / 16
_FEWEST_ROWS = 8  # with fewer, equal values are no sign of saturation
_NEAR_LIMIT = 1 / 1024  # as a share of the limit, since a tone map comes near 1 and never reaches it

OutputName = tuple[str, str]  # the names of the block and of the member


class Limit(NamedTuple):
    """The values at which one output is saturated."""

    output: OutputName
    components: Array  # NaN for a component that is not saturated


Limits = Collection[Limit]


class WrittenOutput(NamedTuple):
    """One output of a run. Each array has a row for each pixel, vertex or element, and a column for each component."""

    name: OutputName
    values: Array
    written: Mask
    undefined: Mask


def list_written_outputs(builder: JobBuilder, screening: Screening) -> list[WrittenOutput]:
    """Return the outputs of which a screened run wrote any part. A run with large buffers keeps none."""
    outputs = (
        _read_output(block, field, screening)
        for block in builder.outputs
        for field in block.fields
        if field.kind != "pointer" and block.name in screening.outputs
    )
    return [output for output in outputs if output.written.any()]


def _read_output(block: ResourceBlock, field: Field, screening: Screening) -> WrittenOutput:
    rows = (-1, int(np.prod(field.shape[field.array_axes :])))
    values = view(field, screening.outputs[block.name]).reshape(rows)
    before = background(block) if block.role == "target" else screening.inputs[block.name]
    written = bits(values) != bits(view(field, before).reshape(rows))
    undefined = np.zeros(values.shape, np.bool_)
    if (marks := screening.undefined.get(block.name)) is not None:
        undefined = bits(view(field, marks.tobytes()).reshape(rows)) != 0
    if holds_floats(field):
        undefined |= written & ~np.isfinite(values)
    return WrittenOutput((block.name, field.path), values, written | undefined, undefined)


def find_limits(outputs: Collection[WrittenOutput], constants: Collection[float]) -> list[Limit]:
    """Return the limits at which outputs are saturated. Only 0, 1 and the shader's own constants can be limits."""
    candidates = np.array([0.0, 1.0, -1.0, *constants])
    found = []
    for output in outputs:
        rows = output.values[output.written.any(axis=1) & ~output.undefined.any(axis=1)]
        if output.values.dtype.kind != "f" or len(rows) < _FEWEST_ROWS:
            continue
        medians = np.sort(rows, axis=0)[len(rows) // 2].astype(np.float64)
        is_limit = _is_at(medians[:, None], candidates).any(axis=1)
        is_saturated = is_limit & (_is_at(rows, medians).mean(axis=0) >= _NEARLY_ALL)
        if is_saturated.mean() > 1 / 2:
            found.append(Limit(output.name, np.where(is_saturated, medians, np.nan)))
    return found


def _is_at(values: Array, limits: Array) -> Mask:
    with np.errstate(all="ignore"):
        return np.asarray(np.abs(values - limits) <= np.abs(limits) * _NEAR_LIMIT)


def _find_lost(output: WrittenOutput, limits: Limits) -> Mask:
    """Return the elements that are undefined or not finite, and the rows that are at their limits throughout."""
    lost = output.undefined
    for name, components in limits:
        if name == output.name:
            # One component that has left its limit will do, as another may be a constant, such as an alpha of 1.
            at_limit = _is_at(output.values, components)[:, ~np.isnan(components)]
            lost = lost | (output.written & at_limit.all(axis=1, keepdims=True))
    return lost


def rate_lanes(outputs: Collection[WrittenOutput], limits: Limits, lanes: int) -> Array:
    """Return the share of each invocation's output elements that is usable.

    An output with a row for each invocation is taken to have them in order. Any other is shared out evenly.
    """
    written, lost = np.zeros(lanes), np.zeros(lanes)
    for output in outputs:
        for total, elements in (written, output.written), (lost, _find_lost(output, limits)):
            total += elements.sum(axis=1) if len(elements) == lanes else elements.sum() / lanes
    return np.asarray(1 - np.divide(lost, written, out=np.zeros(lanes), where=written > 0))


def find_discarded(builder: JobBuilder, outputs: Collection[WrittenOutput], lanes: int) -> Mask:
    """Return the invocations of a draw that left every render target as it was. Any other launch has none."""
    targets = [block for block in builder.outputs if block.role == "target"]
    if not targets or len(targets) < len(builder.outputs):
        return np.zeros(lanes, np.bool_)
    discarded = np.ones(lanes, np.bool_)
    for output in outputs:
        discarded &= ~output.written.any(axis=1) if len(output.written) == lanes else False
    return discarded


def measure_losses(outputs: Collection[WrittenOutput], limits: Limits) -> dict[OutputName, float]:
    """Return, for each output, the share of its rows in which some component is lost."""
    return {
        output.name: float(_find_lost(output, limits).any(axis=1).sum() / output.written.any(axis=1).sum())
        for output in outputs
    }


def usable_share(builder: JobBuilder, screening: Screening) -> float:
    """Return the share of the written output elements that is usable, from 0 to 1. It is 1 if none was written."""
    outputs = list_written_outputs(builder, screening)
    return float(rate_lanes(outputs, find_limits(outputs, ()), lanes=1)[0])
