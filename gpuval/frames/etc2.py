"""Decodes blocks of ETC2 and EAC, which the Khronos Data Format Specification defines to the bit.

No lavapipe samples them, and the libraries that decode them cut EAC's 11 bits to 8. Each function takes an array of
64-bit words, and returns the texels of each by row and column. Bits are numbered as in the specification.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

_Y, _X = np.mgrid[:4, :4]
_PLACE = 4 * _X + _Y  # texels are stored by columns
_STEPS = np.array([(2, 8), (5, 17), (9, 29), (13, 42), (18, 60), (24, 80), (33, 106), (47, 183)])
_MODIFIERS = np.hstack([_STEPS, -_STEPS])
_DISTANCES = np.array([3, 6, 11, 16, 23, 32, 41, 64])
_EAC_STEPS = np.array(
    [
        *((2, 5, 8, 14), (2, 6, 9, 12), (1, 4, 7, 12), (1, 3, 5, 12), (2, 5, 7, 11), (2, 6, 8, 10), (3, 6, 7, 10)),
        *((2, 4, 7, 10), (1, 5, 7, 9), (1, 4, 7, 9), (1, 3, 7, 9), (1, 4, 6, 9), (2, 3, 6, 9), (0, 1, 2, 9)),
        *((3, 5, 7, 8), (2, 4, 6, 8)),
    ]
)
_EAC_MODIFIERS = np.hstack([-1 - _EAC_STEPS, _EAC_STEPS])
_TRANSPARENT = 2  # the index that a block with holes gives to them


def decode_colours(words: Array, has_holes: bool) -> Array:
    """Return RGBA in 8 bits. `has_holes` is for the formats with one bit of alpha."""
    indices = (words[:, None, None] >> 16 + _PLACE & 1) * 2 + (words[:, None, None] >> _PLACE & 1)
    flag = _bits(words, (33, 33)) == 1
    is_differential, is_opaque = flag | has_holes, flag | (not has_holes)
    base = np.stack([_bits(words, (top, top - 4)) for top in (63, 55, 47)], axis=1)
    other = base + np.stack([(_bits(words, (top, top - 2)) ^ 4) - 4 for top in (58, 50, 42)], axis=1)
    # A sum that leaves its five bits selects one of the modes that ETC2 added. Red comes first, and blue last.
    red, green, blue = (((other < 0) | (other > 31)) & is_differential[:, None]).T
    is_t, is_h, is_planar = red, green & ~red, blue & ~green & ~red

    apart = [_colour(words, (top, top - 3), (top - 8, top - 11), (top - 16, top - 19)) for top in (63, 59)]
    halves = np.where(is_differential[:, None, None], _widen(np.stack([base, other], axis=1), 5), np.stack(apart, 1))
    colours = _decode_halves(words, halves, indices, is_opaque)
    colours[is_t] = _pick(_paint_t(words[is_t]), indices[is_t])
    colours[is_h] = _pick(_paint_h(words[is_h]), indices[is_h])
    colours[is_planar] = _decode_plane(words[is_planar])

    texels = np.full((len(words), 4, 4, 4), 255, np.uint8)
    texels[..., :3] = colours.clip(0, 255)
    texels[(indices == _TRANSPARENT) & (~is_opaque & ~is_planar)[:, None, None]] = 0
    return texels


def decode_alpha(words: Array) -> Array:
    """Return one channel in 8 bits."""
    base, multiplier, modifiers = _read_eac(words)
    return np.asarray((base + multiplier * modifiers).clip(0, 255), np.uint8)


def decode_channel(words: Array, is_signed: bool) -> Array:
    """Return one channel of 11 bits as the nearest normalised integers of 16."""
    base, multiplier, modifiers = _read_eac(words)
    change = np.maximum(8 * multiplier, 1) * modifiers
    if is_signed:
        values = (8 * np.maximum((base ^ 128) - 128, -127) + change).clip(-1023, 1023)
        return np.asarray(np.rint(values / 1023 * 32767), "<i2")
    return np.asarray(np.rint((8 * base + 4 + change).clip(0, 2047) / 2047 * 65535), "<u2")


def _bits(words: Array, *ranges: tuple[int, int]) -> Array:
    """Return the number that these ranges of bits make when they are joined. Each is from its high bit to its low."""
    value = np.zeros_like(words)
    for high, low in ranges:
        width = high - low + 1
        value = value << width | words >> low & (1 << width) - 1
    return value


def _widen(values: Array, bits: int) -> Array:
    """Extend values to 8 bits, by repeating their high bits."""
    return np.asarray(values << 8 - bits | values >> 2 * bits - 8)


def _colour(words: Array, *channels: tuple[int, int]) -> Array:
    """Return the colour whose channels are these ranges of four bits."""
    return _widen(np.stack([_bits(words, channel) for channel in channels], axis=1), 4)


def _pick(table: Array, indices: Array) -> Array:
    """Return, for each texel, the entry of its block's table that its index names."""
    return np.asarray(table[np.arange(len(table))[:, None, None], indices])


def _decode_halves(words: Array, halves: Array, indices: Array, is_opaque: Array) -> Array:
    """Decode the modes of ETC1, in which each half of a block has a colour and a table of changes in brightness."""
    is_flipped = _bits(words, (32, 32))[:, None, None] == 1
    half = np.where(is_flipped, _Y, _X) // 2
    tables = np.stack([_bits(words, (39, 37)), _bits(words, (36, 34))], axis=1)
    modifiers = _MODIFIERS[_pick(tables, half), indices]
    modifiers[(indices == 0) & ~is_opaque[:, None, None]] = 0
    return np.asarray(_pick(halves, half) + modifiers[..., None])


def _paint_t(words: Array) -> Array:
    first = np.stack([_bits(words, (60, 59), (57, 56)), _bits(words, (55, 52)), _bits(words, (51, 48))], axis=1)
    second = _colour(words, (47, 44), (43, 40), (39, 36))
    distance = _DISTANCES[_bits(words, (35, 34), (32, 32))][:, None]
    return np.stack([_widen(first, 4), second + distance, second, second - distance], axis=1)


def _paint_h(words: Array) -> Array:
    channels = _bits(words, (62, 59)), _bits(words, (58, 56), (52, 52)), _bits(words, (51, 51), (49, 47))
    first, second = _widen(np.stack(channels, axis=1), 4), _colour(words, (46, 43), (42, 39), (38, 35))
    is_in_order = (first - second) @ (1 << 16, 1 << 8, 1) >= 0  # the order of the colours holds the last bit
    distance = _DISTANCES[2 * _bits(words, (34, 34), (32, 32)) + is_in_order][:, None]
    return np.stack([first + distance, first - distance, second + distance, second - distance], axis=1)


def _decode_plane(words: Array) -> Array:
    def corner(red: Array, green: Array, blue: Array) -> Array:
        return np.stack([_widen(red, 6), _widen(green, 7), _widen(blue, 6)], axis=1)[:, None, None]

    origin = corner(
        _bits(words, (62, 57)), _bits(words, (56, 56), (54, 49)), _bits(words, (48, 48), (44, 43), (41, 39))
    )
    right = corner(_bits(words, (38, 34), (32, 32)), _bits(words, (31, 25)), _bits(words, (24, 19)))
    below = corner(_bits(words, (18, 13)), _bits(words, (12, 6)), _bits(words, (5, 0)))
    return np.asarray(_X[..., None] * (right - origin) + _Y[..., None] * (below - origin) + 4 * origin + 2 >> 2)


def _read_eac(words: Array) -> tuple[Array, Array, Array]:
    """Return each block's base and multiplier, and each texel's modifier."""
    words = words[:, None, None]
    modifiers = _EAC_MODIFIERS[_bits(words, (51, 48)), words >> 45 - 3 * _PLACE & 7]
    return _bits(words, (63, 56)), _bits(words, (55, 52)), modifiers
