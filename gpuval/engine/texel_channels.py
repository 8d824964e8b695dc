"""Splits the texels of an uncompressed Vulkan format into channels, in the order red, green, blue and alpha."""

import numpy as np

from gpuval.cases.amber.datatypes import format_type
from gpuval.compare.arrays import Array
from gpuval.harness.resources.formats import count_depth_levels
from gpuval.instrument.rounding.precision import channel_bits, is_normalised

_HALF_BITS = 15  # of a half float, without its sign
_SHARED_EXPONENT_BIAS = 24  # of E5B9G9R9, with the 9 bits of its fractions


def split_texels(texels: Array, format: str) -> Array:
    """Return the channels of some texels. The last axis has each texel's bytes in order, as words of any size."""
    texel = format_type(format)
    values = texels.view(texel.fields[0].dtype)
    if "_PACK" in format and not count_depth_levels(format):
        return _unpack(values[..., 0], format)
    if texel.channels.startswith("BGR"):
        swapped = values.copy()
        swapped[..., 0], swapped[..., 2] = values[..., 2], values[..., 0]
        return swapped
    return values


def _unpack(words: Array, format: str) -> Array:
    """Return floats for the channels that stand for fractions or floats, and integers for the others."""
    widths, fields, shift = channel_bits(format), {}, 0
    for letter, width in reversed(widths.items()):  # the name starts with the highest bits
        fields[letter] = ((words >> shift) & ((1 << width) - 1)).astype(np.int16)
        shift += width
    letters = [letter for letter in "RGBA" if letter in fields]
    if "E" in fields:
        channels = [np.ldexp(fields[each].astype(np.float32), fields["E"] - _SHARED_EXPONENT_BIAS) for each in letters]
    else:
        channels = [_convert(fields[each], widths[each], format) for each in letters]
    return np.stack(channels, axis=-1)


def _convert(field: Array, width: int, format: str) -> Array:
    if "_UFLOAT" in format:  # these are the upper bits of a half
        return np.asarray(field << (_HALF_BITS - width)).view(np.float16)
    is_signed = any(kind in format for kind in ("_SNORM", "_SINT", "_SSCALED"))
    if is_signed:
        field = field - ((field >> (width - 1)) << width)
    if not is_normalised(format):
        return field
    return np.asarray(np.maximum(field / np.float32((1 << (width - is_signed)) - 1), -1), np.float32)


def find_white(channels: Array, format: str) -> float | None:
    """Return the value that stands for 1 among these channels, or None if the format holds plain integers."""
    if levels := count_depth_levels(format):
        return levels
    if channels.dtype.kind == "f":
        return 1
    return np.iinfo(channels.dtype).max if is_normalised(format) else None
