"""Turns an array into bytes that compress well, and back, bit for bit.

Most of a golden is random floats, which no compressor can shrink. But an input is mostly a run of the fixed noise, and
an output is often much like an array stored before it. So an array is stored as its differences from such a guess.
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
# These are part of the format. If the generator leaves them, goldens only grow.
_FORMS: dict[Form, Callable[[Array], Array]] = {
    "unit": lambda unit: 0.0625 + unit * 0.875,
    "signed": lambda unit: unit * 2 - 1,
    "mantissa": lambda unit: 1 + unit,  # the sign and the exponent are stored
}
_HEAD = 32  # this many elements are enough to tell a run of noise, or a repeat
_PROBES = 8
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
    own = bits(values.ravel()[: period or None])
    ways = [Packing(period, like=at) for at in similar] + [
        Packing(period, noise=run) for run in _find_noise_starts(values.ravel())
    ]
    if _is_image(values.shape):
        coarse = values[..., :: values.shape[-3] // COARSE, :: values.shape[-2] // COARSE, :]
        ways += (Packing(period, noise=run, smooth=True) for run in _find_noise_starts(coarse.ravel()))
    best = Packing(period), _to_planes(own)
    most = max(4, own.size // 8)  # a guess that comes near fewer elements is not worth its bits
    for way in ways:
        guess = way.guess(values.dtype, values.shape, earlier)
        assert guess is not None
        near: Mask = _mantissas(own ^ guess, values.dtype) == 0 if way.noise else own == guess
        if near.sum() > most:
            most = int(near.sum())
            best = way, np.packbits(near).tobytes() + _to_planes((own ^ guess)[near]) + _to_planes(own[~near])
    return best


def unpack(way: Packing, data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], earlier: Sequence[Array]) -> Array:
    """Return the array that `pack` was given."""
    count, word = prod(shape), np.dtype(f"u{dtype.itemsize}")
    if (guess := way.guess(dtype, shape, earlier)) is None:
        own = _from_planes(data, word)
    else:
        start = ceil(guess.size / 8)
        near = np.unpackbits(np.frombuffer(data, np.uint8, start), count=guess.size).view(np.bool_)
        middle, own = start + int(near.sum()) * word.itemsize, np.empty(guess.size, word)
        own[near] = _from_planes(data[start:middle], word) ^ guess[near]
        own[~near] = _from_planes(data[middle:], word)
    if way.period:
        own = np.tile(own, ceil(count / own.size))[:count]
    return own.view(dtype).reshape(shape)


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 3 and not (shape[-3] % COARSE or shape[-2] % COARSE)


def _to_planes(words: Array) -> bytes:
    """Return the first byte of every word, then every second byte, and so on. Exponents then lie together."""
    return np.ascontiguousarray(words).view(np.uint8).reshape(-1, words.itemsize).T.tobytes()


def _from_planes(data: bytes, word: np.dtype[Any]) -> Array:
    return np.frombuffer(np.frombuffer(data, np.uint8).reshape(word.itemsize, -1).T.tobytes(), word)


def _find_period(words: Array) -> int:
    """Return after how many elements a long array repeats, as generated ones do, or 0 if it was not seen to."""
    if words.size <= CYCLE // 2:
        return 0
    starts = np.flatnonzero(words[1:-_HEAD] == words[0]) + 1
    for at in range(1, _HEAD):
        starts = starts[words[starts + at] == words[at]]
    return next((int(start) for start in starts[:_PROBES] if np.array_equal(words[start:], words[:-start])), 0)


def _mantissas(words: Array, dtype: np.dtype[Any]) -> Array:
    return np.asarray(words & words.dtype.type((1 << np.finfo(dtype).nmant) - 1))


@cache
def _cycle_mantissas(form: Form, dtype: np.dtype[Any]) -> Array:
    return _mantissas(bits(_FORMS[form](cycle()).astype(dtype)), dtype)


def _find_noise_starts(flat: Array) -> Iterator[tuple[Form, int]]:
    """Yield, for each form, where in the noise the array most likely starts. Some elements may be special values."""
    if flat.dtype.kind != "f":
        return
    head = _mantissas(bits(flat[:_HEAD]), flat.dtype)
    probes = np.flatnonzero(head)[:_PROBES]
    for form in _FORMS if len(probes) else ():
        table = _cycle_mantissas(form, flat.dtype)
        starts = np.concatenate([np.flatnonzero(table == head[at]) - at for at in probes]) % CYCLE
        if len(starts):
            matches = (table[(starts[:, None] + np.arange(len(head))) % CYCLE] == head).sum(axis=1)
            yield form, int(starts[matches.argmax()])
