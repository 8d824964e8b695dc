"""Makes an image's further mip levels, layers or samples from the texels that are its input."""

import numpy as np

from gpuval.harness.resources.blocks import ResourceBlock, view
from gpuval.runtime.job import Image


def all_texels(memory: ResourceBlock, data: bytes, image: Image, copies: int) -> bytes:
    """The parts differ from each other, yet a flat texture stays flat."""
    if memory.role == "target":
        return data[: len(data) // image.samples]  # one sample stands for all
    if copies > 1:
        texels = view(memory.fields[0], data)
        return b"".join(np.roll(texels, (shift, 3 * shift), (-3, -2)).tobytes() for shift in range(copies))
    width, height, depth = image.size
    level, levels = view(memory.fields[0], data).reshape(image.layers, depth, height, width, -1), [data]
    for _ in range(image.mips - 1):  # each takes every other texel of the last
        level = level[(slice(None), *(np.s_[1::2] if n > 1 else np.s_[:] for n in level.shape[1:4]))]
        levels.append(level.tobytes())
    return b"".join(levels)
