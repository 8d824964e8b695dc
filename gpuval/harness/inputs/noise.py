"""One fixed cycle of random numbers. Inputs that are to be stored take runs of it, which a golden need only point to.

All of this is part of the goldens' format, so it must never change.
"""

import hashlib
from collections.abc import Callable
from functools import cache
from math import prod

import numpy as np

from gpuval.compare.arrays import Array

CYCLE = 1 << 17
COARSE = 4  # the width and height of the image that a smooth one is made from


@cache
def cycle() -> Array:
    """Return the whole cycle, as floats from 0 up to 1."""
    words = np.frombuffer(hashlib.shake_128(b"gpuval").digest(8 * CYCLE), "<u8")
    return np.asarray((words >> np.uint64(11)) * 2.0**-53)


def noise(start: int, shape: tuple[int, ...]) -> Array:
    """Return a run of the cycle, which wraps around at its end."""
    return np.take(cycle(), np.arange(start, start + prod(shape)) % CYCLE).reshape(shape)


def smooth(random: Callable[[tuple[int, ...]], Array], shape: tuple[int, ...]) -> Array:
    """Return a coarse random image, blended up to this shape. Its last axes are the height, width and channels."""
    values = random((*shape[:-3], COARSE, COARSE, shape[-1]))
    for axis in (-3, -2):
        position = np.arange(shape[axis]) * COARSE / shape[axis]
        low = position.astype(np.int64)
        weight = (position - low).reshape(-1, *[1] * (-1 - axis))
        values = np.take(values, low, axis) * (1 - weight) + np.take(values, (low + 1) % COARSE, axis) * weight
    return values
