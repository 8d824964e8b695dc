"""Turns an array into bytes that compress well, and back, bit for bit. `archive.py` does so for each array.

Most of a golden is random floats, which no compressor can shrink. But an input is mostly a run of the fixed noise (see
harness/inputs/noise.py), and an output is often much like an array stored before it. So an array is stored as its
differences from such a *guess*. A guess is *near* an element if it has the same bits; for noise, the same mantissa.

With a guess, the packed bytes are these three parts. With none, they are just the elements.

1. One bit for each element, which says whether the guess is near.
2. The near elements, each XORed with its guess, which leaves mostly zeros.
3. The other elements, as they are.

Elements are written in byte planes (see `_to_planes`). An array that repeats is stored only up to its first repeat.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from math import ceil, prod
from typing import Annotated, Any, Literal

import numpy as np
from msgspec import Meta, Struct

from gpuval.compare.arrays import Array, Mask, bits
from gpuval.harness.inputs.noise import COARSE, CYCLE, cycle, noise, smooth

Form = Literal["unit", "signed", "mantissa"]
# How the input generator (harness/inputs/values.py) makes floats of the noise, which runs from 0 up to 1.
# These are part of the format. If the generator comes to use other formulas, goldens grow but stay right.
_FORMS: dict[Form, Callable[[Array], Array]] = {
    "unit": lambda unit: 0.0625 + unit * 0.875,  # from 1/16 up to 15/16
    "signed": lambda unit: unit * 2 - 1,
    "mantissa": lambda unit: 1 + unit,  # the sign and the exponent are stored
}
_HEAD = 32  # this many elements are enough to tell a run of noise, or a repeat
_PROBES = 8  # the most elements that are looked up in the noise, and the most periods that are tried
_MIN_NEAR = 4  # a guess must be near more elements than this
_Index = Annotated[int, Meta(ge=0)]


class Packing(Struct, frozen=True, omit_defaults=True):
    """How the bytes of one array are to be read."""

    period: _Index = 0  # only this many elements are stored, and the rest repeat them
    like: _Index | None = None  # the guess is this earlier array
    noise: tuple[Form, Annotated[int, Meta(ge=0, lt=CYCLE)]] | None = None  # or this form of the noise, from here on
    smooth: bool = False  # blended up to the size of an image

    def fits(self, dtype: np.dtype[Any], shape: tuple[int, ...], earlier: Sequence[Array]) -> bool:
        """Tell whether an array of this type and shape can be packed this way, after the `earlier` ones."""
        if self.like is not None:
            model = earlier[self.like] if self.like < len(earlier) else None
            if model is None or (model.dtype, model.shape) != (dtype, shape):
                return False
        if (self.noise and dtype.kind != "f") or (self.smooth and not _is_image(shape)):
            return False
        return self.period <= prod(shape)

    def count_bytes(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
        """Return the size of the packed array. With a guess, a bit for each element says whether the guess is near."""
        stored = self.period or prod(shape)
        has_guess = self.noise or self.like is not None
        return stored * dtype.itemsize + (ceil(stored / 8) if has_guess else 0)

    def guess(self, dtype: np.dtype[Any], shape: tuple[int, ...], earlier: Sequence[Array]) -> Array | None:
        """Return the guessed bits of each stored element, or None if this packing makes no guess."""
        stored = self.period or prod(shape)
        if self.noise:
            form, start = self.noise
            unit = smooth(partial(noise, start), shape).ravel()[:stored] if self.smooth else noise(start, (stored,))
            return bits(_FORMS[form](unit).astype(dtype))
        return None if self.like is None else bits(earlier[self.like].ravel()[:stored])


def pack(values: Array, earlier: Sequence[Array], similar: Sequence[int]) -> tuple[Packing, bytes]:
    """Pack an array against the guess that comes near the most elements, and return how, with the bytes.

    `similar` are the places in `earlier` of the arrays of its type that are worth trying as a guess.
    """
    period = _find_period(bits(values.ravel()))
    words = bits(values.ravel()[:period] if period else values.ravel())
    best = Packing(period), _to_planes(words)
    most_near = max(_MIN_NEAR, words.size // 8)  # a guess that is near fewer is not worth its bit for each element
    for packing in _list_packings(values, period, similar):
        guess = packing.guess(values.dtype, values.shape, earlier)
        assert guess is not None
        differences = words ^ guess
        near: Mask = (_mantissas(differences, values.dtype) if packing.noise else differences) == 0
        if near.sum() > most_near:
            most_near = int(near.sum())
            best = packing, np.packbits(near).tobytes() + _to_planes(differences[near]) + _to_planes(words[~near])
    return best


def _list_packings(values: Array, period: int, similar: Sequence[int]) -> list[Packing]:
    """Return a Packing for each guess that is worth trying: earlier arrays, plain noise, and smoothed noise."""
    packings = [Packing(period, like=index) for index in similar]
    packings += [Packing(period, noise=run) for run in _find_noise_starts(values.ravel())]
    if _is_image(values.shape):
        # A smooth image is blended from a small one, whose texels it keeps unchanged at even steps.
        *_, height, width, _channels = values.shape
        coarse = values[..., :: height // COARSE, :: width // COARSE, :]
        packings += [Packing(period, noise=run, smooth=True) for run in _find_noise_starts(coarse.ravel())]
    return packings


def unpack(
    packing: Packing, data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], earlier: Sequence[Array]
) -> Array:
    """Return the array that `pack` was given."""
    word_type = np.dtype(f"u{dtype.itemsize}")
    guess = packing.guess(dtype, shape, earlier)
    if guess is None:
        words = _from_planes(data, word_type)
    else:
        end_of_flags = ceil(guess.size / 8)
        near = np.unpackbits(np.frombuffer(data, np.uint8, count=end_of_flags), count=guess.size).view(np.bool_)
        end_of_near = end_of_flags + int(near.sum()) * word_type.itemsize
        words = np.empty(guess.size, word_type)
        words[near] = _from_planes(data[end_of_flags:end_of_near], word_type) ^ guess[near]
        words[~near] = _from_planes(data[end_of_near:], word_type)
    if packing.period:
        count = prod(shape)
        words = np.tile(words, ceil(count / words.size))[:count]
    return words.view(dtype).reshape(shape)


def _is_image(shape: tuple[int, ...]) -> bool:
    """Tell whether a shape is that of an image which `smooth` could have made."""
    if len(shape) < 3:
        return False
    *_, height, width, _channels = shape
    return height % COARSE == 0 and width % COARSE == 0


def _to_planes(words: Array) -> bytes:
    """Return the first byte of every word, then every second byte, and so on. Exponents then lie together."""
    return np.ascontiguousarray(words).view(np.uint8).reshape(-1, words.itemsize).T.tobytes()


def _from_planes(data: bytes, word: np.dtype[Any]) -> Array:
    return np.frombuffer(np.frombuffer(data, np.uint8).reshape(word.itemsize, -1).T.tobytes(), word)


def _find_period(words: Array) -> int:
    """Return after how many elements a long array repeats, as generated ones do, or 0 if it was not seen to."""
    if words.size <= CYCLE // 2:  # the generator repeats no shorter array
        return 0
    # Find where the first _HEAD elements come again, and then try the earliest of those places on the whole array.
    starts = np.flatnonzero(words[1:-_HEAD] == words[0]) + 1
    for at in range(1, _HEAD):
        starts = starts[words[starts + at] == words[at]]
    return next((int(start) for start in starts[:_PROBES] if np.array_equal(words[start:], words[:-start])), 0)


def _mantissas(words: Array, dtype: np.dtype[Any]) -> Array:
    return np.asarray(words & words.dtype.type((1 << np.finfo(dtype).nmant) - 1))


@cache
def _cycle_mantissas(form: Form, dtype: np.dtype[Any]) -> Array:
    """Return the mantissa of each value of the whole noise, in one form and float type."""
    return _mantissas(bits(_FORMS[form](cycle()).astype(dtype)), dtype)


def _find_noise_starts(flat: Array) -> Iterator[tuple[Form, int]]:
    """Yield, for each form, where in the noise the array most likely starts. Some elements may be special values."""
    if flat.dtype.kind != "f":
        return
    head = _mantissas(bits(flat[:_HEAD]), flat.dtype)
    probes = np.flatnonzero(head)[:_PROBES]  # a mantissa of 0 is that of a special value, such as 0 or infinity
    if not len(probes):
        return
    for form in _FORMS:
        table = _cycle_mantissas(form, flat.dtype)
        # If element `at` is found at some place in the noise, the array may start `at` places before that.
        starts = np.concatenate([np.flatnonzero(table == head[at]) - at for at in probes]) % CYCLE
        if len(starts):
            runs = table[(starts[:, None] + np.arange(len(head))) % CYCLE]  # a row of the noise for each start
            matches = (runs == head).sum(axis=1)
            yield form, int(starts[matches.argmax()])
