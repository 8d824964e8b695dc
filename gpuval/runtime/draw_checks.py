"""Refuses the state of a draw that Vulkan does not allow, and indices or indirect arguments that lead astray.

`checks.py` calls `check_state`, which needs no resource. `check_contents` reads the bytes of buffers, which differ
between Jobs of one shape, so it runs for every Job.
"""

import struct
from collections.abc import Iterator
from typing import NamedTuple

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.errors import require_in_job as _require
from gpuval.runtime.job import (
    BLEND_FACTORS,
    BLEND_OPERATIONS,
    STENCIL_OPERATIONS,
    Buffer,
    Copy,
    Dispatch,
    Draw,
    Job,
    Rasteriser,
    StencilFace,
    Step,
    Target,
    Write,
)
from gpuval.runtime.registry import format_of

COMPARES = ("NEVER", "LESS", "EQUAL", "LESS_OR_EQUAL", "GREATER", "NOT_EQUAL", "GREATER_OR_EQUAL", "ALWAYS")
INDEX_BYTES = {"UINT8": 1, "UINT16": 2, "UINT32": 4}
MAX_INDEX = (1 << 24) - 1  # every device draws these

_UINT32 = 1 << 32
_FLOAT_MAX = 3.4028234663852886e38


class Span(NamedTuple):
    """A range of a buffer's bytes."""

    buffer: str
    start: int
    end: int


def are_floats(*values: float) -> bool:
    """Tell whether each value is a finite number that a 32-bit float can hold."""
    return all(abs(value) <= _FLOAT_MAX for value in values)


def check_state(draw: Draw) -> None:
    """Refuse unknown names and impossible numbers in the fixed-function state of a draw."""
    for target in draw.targets:
        _check_target(target)
    for face in draw.stencil_faces or ():
        _check_stencil(face)
    _require(are_floats(*draw.blend_constants), "a draw's blend constants must be finite")
    _check_rasteriser(draw.rasteriser)


def _check_target(target: Target) -> None:
    what, mask = f"target {target.image!r}", target.write_mask
    _require(set(mask) <= set("RGBA") and len(set(mask)) == len(mask), f"{what} has the unknown write mask {mask!r}")
    for equation in (target.blend.color, target.blend.alpha) if target.blend else ():
        for factor in (equation.source, equation.destination):
            _require(factor in BLEND_FACTORS, f"{what} has the unknown blend factor {factor!r}")
        known = equation.operation in BLEND_OPERATIONS
        _require(known, f"{what} has the unknown blend operation {equation.operation!r}")


def _check_stencil(face: StencilFace) -> None:
    _require(face.compare in COMPARES, f"a stencil test has the unknown comparison {face.compare!r}")
    for operation in (face.on_pass, face.on_fail, face.on_depth_fail):
        _require(operation in STENCIL_OPERATIONS, f"a stencil test has the unknown operation {operation!r}")
    fits = all(0 <= value < _UINT32 for value in (face.reference, face.compare_mask, face.write_mask))
    _require(fits, f"a stencil test's reference and masks must be from 0 to {_UINT32 - 1:,}")


def _check_rasteriser(state: Rasteriser) -> None:
    _require(are_floats(state.line_width) and state.line_width > 0, "a line's width must be finite and above 0")
    _require(min(state.scissor or (0,)) >= 0, "a scissor cannot have a negative place or size")
    if bias := state.depth_bias:
        _require(are_floats(bias.constant, bias.slope, bias.clamp), "a depth bias must be finite")
    if view := state.viewport:
        finite = are_floats(view.x, view.y, view.width, view.height, view.min_depth, view.max_depth)
        _require(finite and view.width > 0, "a viewport must be finite, and wider than 0")
        # The extension that allows it would change the clamping of depth in every later Job on the device.
        if not (0 <= view.min_depth <= 1 and 0 <= view.max_depth <= 1):
            raise UnsupportedError("a viewport whose depths are outside 0 to 1 is not supported")


def indirect_arguments(step: Dispatch | Draw) -> bytes:
    """Return the bytes from which a device would read the counts of this step."""
    if isinstance(step, Dispatch):
        return struct.pack("<3I", *step.groups)
    if step.indices:
        counts = step.vertices, step.instances, step.indices.first, step.first_vertex, step.first_instance
        return struct.pack("<3IiI", *counts)
    return struct.pack("<4I", step.vertices, step.instances, step.first_vertex, step.first_instance)


def control_spans(step: Dispatch | Draw) -> dict[str, Span]:
    """Return where a step's "indices" and its "indirect arguments" are, if it has them."""
    spans = {}
    if step.indirect:
        start = step.indirect.offset
        spans["indirect arguments"] = Span(step.indirect.buffer, start, start + len(indirect_arguments(step)))
    if isinstance(step, Draw) and step.indices:
        size, first = INDEX_BYTES[step.indices.type], step.indices.first
        spans["indices"] = Span(step.indices.buffer, first * size, (first + step.vertices) * size)
    return spans


def check_contents(job: Job) -> None:
    """Refuse indirect counts that are not the step's, and indices that reach outside the vertex buffers.

    The Job's shape must have passed its checks.
    """
    if not any(map(_is_led_by_buffers, job.steps)):
        return
    buffers = {name: each for name, each in job.resources.items() if isinstance(each, Buffer)}
    addressed = {target for buffer in buffers.values() for _, target in buffer.addresses}
    changed = {Span(name, offset, offset + 8) for name, buffer in buffers.items() for offset, _ in buffer.addresses}
    checked: set[Step] = set()
    for step in job.steps:
        if isinstance(step, Dispatch | Draw) and _is_led_by_buffers(step):
            _check_unchanged(step, changed)
            if step not in checked:
                _check_bytes(step, buffers)
                checked.add(step)
        changed.update(_list_changes(step, buffers, addressed))


def _is_led_by_buffers(step: Step) -> bool:
    return isinstance(step, Dispatch | Draw) and bool(step.indirect or (isinstance(step, Draw) and step.indices))


def _list_changes(step: Step, buffers: dict[str, Buffer], addressed: set[str]) -> Iterator[Span]:
    """Yield the ranges that a step may write."""
    if isinstance(step, Write):
        yield Span(step.buffer, step.offset, step.offset + len(step.data))
    elif isinstance(step, Copy) and step.target in buffers:
        yield Span(step.target, 0, len(buffers[step.target].data))
    elif isinstance(step, Dispatch | Draw):
        yield from (Span(name, 0, len(buffers[name].data)) for name in addressed)
        for binding in step.bindings:
            for each in binding.descriptors if binding.kind in ("storage_buffer", "storage_texel_buffer") else ():
                end = len(buffers[each.resource].data) if each.size is None else each.offset + each.size
                yield Span(each.resource, each.offset, end)


def _check_unchanged(step: Dispatch | Draw, changed: set[Span]) -> None:
    """Refuse indices and counts that are known only on the device, where nothing could check them."""
    for what, span in control_spans(step).items():
        if any(other.buffer == span.buffer and other.start < span.end and span.start < other.end for other in changed):
            raise UnsupportedError(f"the {what} in buffer {span.buffer!r} may change before they are read")


def _check_bytes(step: Dispatch | Draw, buffers: dict[str, Buffer]) -> None:
    for what, span in control_spans(step).items():
        data = memoryview(buffers[span.buffer].data)[span.start : span.end]
        if what == "indices":
            assert isinstance(step, Draw)
            _check_indices(step, data, buffers)
        else:
            _require(
                data == indirect_arguments(step), f"the {what} in buffer {span.buffer!r} are not the step's counts"
            )


def _check_indices(draw: Draw, data: memoryview, buffers: dict[str, Buffer]) -> None:
    import numpy as np  # a worker process imports this module too, and must start fast

    assert draw.indices
    indices = np.frombuffer(data, f"<u{INDEX_BYTES[draw.indices.type]}")
    if draw.indices.restart:
        indices = indices[indices != np.iinfo(indices.dtype).max]
    if not len(indices):
        return
    least, most = int(indices.min()), int(indices.max())
    _require(least + draw.first_vertex >= 0, f"index {least:,} leads to vertex {least + draw.first_vertex:,}")
    last = most + draw.first_vertex
    for attribute in draw.attributes:
        end = attribute.offset + last * attribute.stride + format_of(attribute.format).size
        inside = attribute.per_instance or end <= len(buffers[attribute.buffer].data)
        _require(inside, f"buffer {attribute.buffer!r} is too short for vertex {last:,}, to which index {most:,} leads")
    if most > MAX_INDEX:
        raise UnsupportedError(f"index {most:,} is over the limit of {MAX_INDEX:,}")
