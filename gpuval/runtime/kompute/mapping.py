"""Fits a dispatch to what Kompute runs: storage buffers 0..n-1 of set 0, "main", and specialisation ids by position.

Only numbers and names in the module change, never an instruction that computes.
"""

import struct

from gpuval.base.errors import UnsupportedError
from gpuval.runtime.declarations import (
    BINDING,
    COMPUTE,
    DESCRIPTOR_SET,
    SPEC_ID,
    declarations_of,
    instructions,
    text_in,
)
from gpuval.runtime.job import Buffer, Dispatch, Draw, Image, Timestamp
from gpuval.runtime.vulkan.needs import bound_size
from gpuval.runtime.wire import JobShape

Span = tuple[str, int, int]  # a buffer's name, an offset and a size


def check_fits(shape: JobShape) -> None:
    if any(isinstance(step, Draw) for step in shape.job.steps):
        raise UnsupportedError("Kompute runs no fragment shaders")
    if any(isinstance(step, Timestamp) for step in shape.job.steps):
        raise UnsupportedError("only the Vulkan back end takes timestamps")
    for name, resource in shape.job.resources.items():
        if not isinstance(resource, Buffer):
            raise UnsupportedError(f"Kompute has no {'images' if isinstance(resource, Image) else 'samplers'} ({name})")
    for step in dict.fromkeys(shape.job.steps):
        if isinstance(step, Dispatch):
            _check_dispatch(shape, step)


def spans_of(shape: JobShape, step: Dispatch) -> list[Span]:
    return [(d.resource, d.offset, bound_size(shape, d)) for binding in step.bindings for d in binding.descriptors]


def _check_dispatch(shape: JobShape, step: Dispatch) -> None:
    if step.indirect:
        raise UnsupportedError("Kompute has no indirect dispatch")
    for binding in step.bindings:
        place = f"set {binding.set} binding {binding.binding}"
        if binding.kind != "storage_buffer":
            raise UnsupportedError(f"Kompute binds only storage buffers; {place} is a {binding.kind.replace('_', ' ')}")
        if len(binding.descriptors) > 1:
            raise UnsupportedError(f"Kompute has no descriptor arrays, and {place} is one")
    if any(len(value) != 4 for _, value in step.shader.spec):
        raise UnsupportedError("Kompute has only 32-bit specialisation constants")
    previous: Span = ("", 0, 0)
    for name, offset, size in sorted(set(spans_of(shape, step))):
        if size % 4:
            raise UnsupportedError(f"Kompute binds only whole 32-bit words, and buffer {name!r} has {size} bytes")
        if name == previous[0] and offset < previous[1] + previous[2]:
            raise UnsupportedError(f"Kompute cannot bind overlapping parts of buffer {name!r}")
        previous = name, offset, size


def renumbered(module: bytes, step: Dispatch) -> bytes:
    """Whatever the step does not name gets a number past those that it does."""
    declared = declarations_of(module)
    entry = declared.entry_point(step.shader, COMPUTE)
    sets, bindings = declared.decorated(DESCRIPTOR_SET), declared.decorated(BINDING)
    places = {(binding.set, binding.binding): index for index, binding in enumerate(step.bindings)}
    spec_ids = {number: index for index, (number, _) in enumerate(step.shader.spec)}
    words = list(memoryview(module).cast("I"))
    result = words[:5]
    for opcode, start, end in instructions(module):
        head, *operands = words[start:end]
        if opcode == "OpDecorate" and operands[1] == DESCRIPTOR_SET:
            operands[2] = 0
        elif opcode == "OpDecorate" and operands[1] == BINDING:
            operands[2] = places.setdefault((sets.get(operands[0], 0), bindings[operands[0]]), len(places))
        elif opcode == "OpDecorate" and operands[1] == SPEC_ID:
            operands[2] = spec_ids.setdefault(operands[2], len(spec_ids))
        elif opcode == "OpEntryPoint":
            old = text_in(operands[2:])
            chosen = operands[:2] == [COMPUTE, entry] and old == step.shader.entry
            operands[2 : 3 + len(old.encode()) // 4] = _text("main" if chosen else f"other{start}")
        result += [(len(operands) + 1) << 16 | head & 0xFFFF, *operands]
    return struct.pack(f"<{len(result)}I", *result)


def _text(name: str) -> list[int]:
    return list(memoryview(name.encode() + bytes(4 - len(name) % 4)).cast("I"))
