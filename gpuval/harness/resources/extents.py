"""Measures the buffers and images whose size a shader leaves open, and pads values to such a size."""

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import ResourceBlock


def runtime_length(builder: JobBuilder, memory: ResourceBlock) -> int | None:
    """Of the buffer's last member, if that is an array whose length the shader leaves open."""
    return builder.lengths[memory.place] if memory.role == "storage" and memory.open_ended else None


def extent_of(builder: JobBuilder, memory: ResourceBlock) -> tuple[int, ...]:
    """As `Pins.sizes` takes it, or () where the shader fixes it."""
    if memory.role == "image":
        return memory.fields[0].shape[: memory.fields[0].grid][::-1]
    return (length,) if (length := runtime_length(builder, memory)) else ()


def extended(values: Array, shape: tuple[int, ...]) -> Array:
    """With zeros."""
    whole = np.zeros(shape, values.dtype)
    whole[tuple(map(slice, values.shape))] = values
    return whole
