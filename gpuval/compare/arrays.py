"""Element by element comparison of two arrays of one type."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gpuval.compare.flip import displayed, mean_flip

Array = NDArray[Any]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Tolerance:
    """The bounds within which two values count as equal. Any one is enough; with none, the bits must match."""

    ulp: int = 0  # for floats only, as are the next three
    atol: float = 0.0
    rtol: float = 0.0  # of the expected value's magnitude
    nan_bits: bool = False  # whether NaNs with different bits differ
    # For images only, whose last axis is the channels.
    threshold: float = 0.0  # for each channel, as stored: 1 is one level of an 8-bit image
    outliers: int = 0  # how many pixels may miss the other bounds
    flip: float = 0.0  # the largest mean FLIP error, from 0 to 1
    vulkan: bool = False  # whether all that Vulkan allows a device is accepted, which only running the shader can tell

    @property
    def is_exact(self) -> bool:
        """Whether two numbers must have the same bits."""
        return replace(self, nan_bits=False) == EXACT

    def for_buffers(self) -> "Tolerance":
        return replace(self, threshold=0.0, outliers=0, flip=0.0)


EXACT = Tolerance()


def own_or_usual(own: Tolerance | None, usual: Tolerance) -> Tolerance:
    """An output's own tolerance replaces the run's numbers, but not its wish to accept what Vulkan allows."""
    return replace(own, vulkan=own.vulkan or usual.vulkan) if own else usual


def bits(values: Array) -> Array:
    return values.view(f"u{values.itemsize}")


def unequal_bits(a: Array, b: Array) -> Mask:
    """Goes channel by channel where texels have gaps between them, as numpy is slow on many short rows."""
    if a.flags.c_contiguous or a.ndim < 2 or a.shape[-1] > 4:
        return np.asarray(bits(a) != bits(b))
    return np.moveaxis(np.not_equal(np.moveaxis(bits(a), -1, 0), np.moveaxis(bits(b), -1, 0), order="C"), 0, -1)


def ulp_distance(a: Array, b: Array) -> NDArray[np.uint64]:
    """How many floats lie between each pair; the two zeros are one float. Meaningless for a NaN."""
    sign = np.uint64(1 << (8 * a.itemsize - 1))
    x, y = bits(a).astype(np.uint64), bits(b).astype(np.uint64)
    size_x, size_y = x & ~sign, y & ~sign
    return np.where((x ^ y) & sign, size_x + size_y, np.maximum(size_x, size_y) - np.minimum(size_x, size_y))


def mismatches(expected: Array, actual: Array, tolerance: Tolerance = EXACT) -> Mask:
    """True where the two differ. No tolerance lets a NaN or an infinity pass for a number."""
    differs = _beyond_bounds(expected, actual, tolerance)
    if tolerance == tolerance.for_buffers() or expected.ndim < 2 or not differs.any():
        return differs
    return _beyond_image_bounds(expected, actual, differs, tolerance)


def _beyond_image_bounds(expected: Array, actual: Array, differs: Mask, tolerance: Tolerance) -> Mask:
    numbers = np.isfinite(expected) & np.isfinite(actual)
    if tolerance.threshold:
        with np.errstate(all="ignore"):
            differs &= ~(numbers & (np.abs(expected.astype(np.float64) - actual) <= tolerance.threshold))
    if tolerance.flip and expected.ndim > 2 and differs.any():
        first, second = displayed(expected), displayed(actual)
        # FLIP sees neither alpha nor what a display would clip, so it cannot excuse them.
        seen = (np.minimum(first, second) >= 0) & (np.maximum(first, second) <= 1) & (np.arange(first.shape[-1]) < 3)
        if mean_flip(first, second) <= tolerance.flip:
            differs &= ~seen
    return differs & ~numbers if differs.any(axis=-1).sum() <= tolerance.outliers else differs


def _beyond_bounds(expected: Array, actual: Array, tolerance: Tolerance) -> Mask:
    differs: Mask = np.asarray(bits(expected) != bits(actual))
    if expected.dtype.kind != "f" or not differs.any():
        return differs
    with np.errstate(all="ignore"):
        if not tolerance.nan_bits:
            differs &= ~(np.isnan(expected) & np.isnan(actual))
        if tolerance.ulp or tolerance.atol or tolerance.rtol:
            wide = expected.astype(np.float64)
            gap = np.abs(wide - actual)
            close = (gap <= tolerance.atol) | (gap <= tolerance.rtol * np.abs(wide))
            close |= ulp_distance(expected, actual) <= tolerance.ulp
            differs &= ~(close & np.isfinite(expected) & np.isfinite(actual))
    return differs


def max_ulp(a: Array, b: Array, where: Mask) -> int | None:
    """The largest distance among the chosen pairs of numbers, or None where there is no such pair."""
    if a.dtype.kind != "f":
        return None
    numbers = where & ~np.isnan(a) & ~np.isnan(b)
    return int(ulp_distance(a, b)[numbers].max()) if numbers.any() else None


def show(value: Any) -> str:
    """The shortest text that reads back as this element."""
    if value.dtype.kind == "f" and np.isnan(value):
        return f"nan({int(bits(np.asarray(value))):#x})"
    return str(value)
