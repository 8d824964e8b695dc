"""Measures the buffers and images whose size a shader leaves open, and pads values to such a size."""

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import ResourceBlock


def runtime_length(builder: JobBuilder, block: ResourceBlock) -> int | None:
    """Return the length of a storage buffer's runtime array, or None if it has none."""
    return builder.lengths[block.place] if block.role == "storage" and block.open_ended else None


def extent_of(builder: JobBuilder, block: ResourceBlock) -> tuple[int, ...]:
    """Return a buffer's or an image's size as `Pins.sizes` takes it, or () where the shader fixes it."""
    if block.role == "image":
        (texels,) = block.fields
        return texels.shape[: texels.grid][::-1]
    length = runtime_length(builder, block)
    return (length,) if length else ()


def extended(values: Array, shape: tuple[int, ...]) -> Array:
    """Return the values padded with zeros to a larger shape."""
    padded = np.zeros(shape, values.dtype)
    padded[tuple(slice(length) for length in values.shape)] = values
    return padded
