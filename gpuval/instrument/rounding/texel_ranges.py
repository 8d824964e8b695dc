"""Finds the least and the greatest value that each channel of a sampled image can give.

Vulkan leaves the way of anisotropic filtering to the device. But any filter blends texels, so it stays in this range.
"""

from functools import lru_cache

import numpy as np

from gpuval.instrument.rounding.precision import FORMATS, channel_bits, is_normalised
from gpuval.runtime.job import Image

Range = tuple[float, float]
_KEPT_IMAGES = 8
_PLAIN_TYPES = {"8_UNORM": "<u1", "8_SRGB": "<u1", "16_UNORM": "<u2", "16_SFLOAT": "<f2", "32_SFLOAT": "<f4"}
_ABSENT: dict[str, Range] = {"R": (0, 0), "G": (0, 0), "B": (0, 0), "A": (1, 1), "0": (0, 0), "1": (1, 1)}


def find_texel_ranges(image: Image, swizzle: str) -> list[Range]:
    """Return the range of each of the four components that a shader gets through a view with this swizzle."""
    ranges = _ABSENT | _measure_channels(image.format, image.data)
    return [ranges[channel] for channel in swizzle]


@lru_cache(maxsize=_KEPT_IMAGES)
def _measure_channels(format: str, data: bytes) -> dict[str, Range]:
    """Return the range of each channel in the texels of a plain format. For any other, return that of the format."""
    channels = "".join(channel_bits(format)).replace("D", "R")
    dtype = next((dtype for ending, dtype in _PLAIN_TYPES.items() if format.endswith(ending)), None)
    if not (dtype and data):
        most = 1.0 if is_normalised(format) else FORMATS[16].largest
        return dict.fromkeys(channels, (-most if "SNORM" in format or "SFLOAT" in format else 0.0, most))
    texels = np.frombuffer(data, dtype).reshape(-1, len(channels))
    one = np.iinfo(texels.dtype).max if is_normalised(format) else 1
    ranges = {}
    for channel, values in zip(channels, texels.T, strict=True):
        ends = np.nan_to_num([np.fmin.reduce(values), np.fmax.reduce(values)]).astype(np.float64) / one
        if "SRGB" in format and channel != "A":
            ends = np.where(ends <= 0.04045, ends / 12.92, ((ends + 0.055) / 1.055) ** 2.4)
        ranges[channel] = float(ends[0]), float(ends[1])
    return ranges
