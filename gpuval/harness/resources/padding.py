"""Fills the bytes of a buffer that the original does not declare, for a rewrite that lays the buffer out anew."""

import numpy as np

from gpuval.harness.resources.blocks import ResourceBlock

# As a float of 32 bits it repeats to 0.747. A zero could pass for a missing term of a sum.
_FILLER = 0x3F


def fill_padding(block: ResourceBlock, data: bytes, size: int) -> bytes:
    """Return the bytes with their gaps filled. A buffer that is not read back grows to `size`, in whole vectors."""
    length = len(data) if block.output else max(len(data), -(-size // 16) * 16)
    filled = bytearray([_FILLER]) * length
    for field in (*block.fields, *block.views):
        bits = f"u{field.itemsize}"
        target = np.ndarray(field.shape, bits, filled, field.offset, field.strides)
        target[...] = np.ndarray(field.shape, bits, data, field.offset, field.strides)
    return bytes(filled)
