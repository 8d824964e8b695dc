"""Makes an image's further mip levels, layers or samples from the texels that are its input."""

import numpy as np

from gpuval.harness.resources.blocks import ResourceBlock, view
from gpuval.runtime.job import Image


def all_texels(block: ResourceBlock, data: bytes, image: Image, copies: int) -> bytes:
    """Return the bytes to upload for an image. Its levels or `copies` differ, yet a flat texture stays flat."""
    if block.role == "target":
        return data[: len(data) // image.samples]  # one sample stands for all
    texels = view(block.fields[0], data)
    if copies > 1:
        # Each layer or sample is the one before, moved down by one row and along by three columns.
        rows_and_columns = (-3, -2)  # the last axis is the channel
        shifted = (np.roll(texels, (number, 3 * number), axis=rows_and_columns) for number in range(copies))
        return b"".join(copy.tobytes() for copy in shifted)
    width, height, depth = image.size
    level, levels = texels.reshape(image.layers, depth, height, width, -1), [data]
    for _ in range(image.mips - 1):  # each level takes every other texel along the depth, height and width
        every_other = [slice(1, None, 2) if side > 1 else slice(None) for side in level.shape[1:4]]
        level = level[(slice(None), *every_other)]
        levels.append(level.tobytes())
    return b"".join(levels)
