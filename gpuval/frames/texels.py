"""Turns stored texels into the numbers that a shader reads from them."""

import re

import numpy as np
from numpy.typing import NDArray

from gpuval.runtime.registry import format_of

Numbers = NDArray[np.float64]
_FORMAT = re.compile(r"(?:X8_)?((?:[RGBAD]\d+)+)_(UNORM|SNORM|UINT|SINT|SFLOAT|UFLOAT|SRGB)(_S8_UINT|_PACK\d+)?")
_HALF_FLOAT_BITS = 15  # without the sign; a smaller unsigned float has the same exponent, and fewer digits


def decode_texels(texels: NDArray[np.uint8], format: str) -> Numbers | None:
    """Return red, green, blue and alpha for texels whose bytes lie along the last axis. A depth is red.

    Return None for a format of a rare kind, such as one with a shared exponent.
    """
    match = _FORMAT.fullmatch(format)
    if not match or texels.shape[-1] != format_of(format).size:
        return None
    layout, numeric, suffix = match.groups()
    channels = [(name.replace("D", "R"), int(bits)) for name, bits in re.findall(r"([RGBAD])(\d+)", layout)]
    is_one_word = bool(suffix)
    word_size = texels.shape[-1] if is_one_word else channels[0][1] // 8
    words = np.ascontiguousarray(texels).view(f"<u{word_size}").astype(np.uint64)
    colours, shift = np.zeros((*texels.shape[:-1], 4)), 0
    colours[..., 3] = 1
    for number, (name, bits) in reversed(list(enumerate(channels))):  # a packed format names its highest bits first
        stored = words[..., 0] >> np.uint64(shift) & np.uint64((1 << bits) - 1) if is_one_word else words[..., number]
        colours[..., "RGBA".index(name)] = _decode_channel(stored, bits, numeric)
        shift += bits
    if numeric == "SRGB":
        encoded = colours[..., :3]
        colours[..., :3] = np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)
    return colours


def _decode_channel(stored: NDArray[np.uint64], bits: int, numeric: str) -> Numbers:
    with np.errstate(invalid="ignore"):  # a signalling NaN
        if numeric == "SFLOAT":
            return stored.astype(f"<u{bits // 8}").view(f"<f{bits // 8}").astype(np.float64)
        if numeric == "UFLOAT":
            return (stored << np.uint64(_HALF_FLOAT_BITS - bits)).astype("<u2").view("<f2").astype(np.float64)
    numbers = stored.astype(np.float64)
    if numeric in ("SNORM", "SINT"):
        numbers = np.where(numbers >= 2.0 ** (bits - 1), numbers - 2.0**bits, numbers)
    if numeric == "SNORM":
        return np.asarray(np.maximum(numbers / (2.0 ** (bits - 1) - 1), -1))
    return numbers if numeric.endswith("INT") else np.asarray(numbers / (2.0**bits - 1))


def apply_swizzle(colours: Numbers, swizzle: str) -> Numbers:
    """Return colours as a descriptor's swizzle, such as "RRR1", shows them."""
    shape = colours.shape[:-1]
    by_letter = dict(zip("RGBA", np.moveaxis(colours, -1, 0), strict=True)) | {
        "0": np.zeros(shape),
        "1": np.ones(shape),
    }
    return np.stack([by_letter[letter] for letter in swizzle], axis=-1)
