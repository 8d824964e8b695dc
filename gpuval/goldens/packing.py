"""Turns an array into bytes that compress well, and back, bit for bit.

Most of a golden is random floats, which no compressor can shrink. But an input is mostly a run of the fixed noise, and
an output is often much like an array stored before it. So an array is stored as its differences from such a guess.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from math import prod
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
        like = [] if self.like is None else [(each.dtype, each.shape) for each in earlier[self.like : self.like + 1]]
        return (
            self.period <= prod(shape)
            and (self.like is None or like == [(dtype, shape)])
            and (not self.noise or dtype.kind == "f")
            and (not self.smooth or _is_image(shape))
        )

    def size(self, dtype: np.dtype[Any], shape: tuple[int, ...]) -> int:
        """Of the bytes."""
        stored = self.period or prod(shape)
        return stored * dtype.itemsize + (-(-stored // 8) if self.noise or self.like is not None else 0)

    def guess(self, dtype: np.dtype[Any], shape: tuple[int, ...], earlier: Sequence[Array]) -> Array | None:
        """The bits of the stored elements."""
        stored = self.period or prod(shape)
        if self.noise:
            form, run = _FORMS[self.noise[0]], partial(noise, self.noise[1])
            return bits(form(smooth(run, shape).ravel()[:stored] if self.smooth else run((stored,))).astype(dtype))
        return None if self.like is None else bits(earlier[self.like].ravel()[:stored])


def pack(values: Array, earlier: Sequence[Array], similar: Sequence[int]) -> tuple[Packing, bytes]:
    """`similar` are the places in `earlier` of arrays of its type that are worth trying as a guess."""
    period = _period(bits(values.ravel()))
    own = bits(values.ravel()[: period or None])
    ways = [Packing(period, like=at) for at in similar] + [Packing(period, noise=run) for run in _runs(values.ravel())]
    if _is_image(values.shape):
        coarse = values[..., :: values.shape[-3] // COARSE, :: values.shape[-2] // COARSE, :]
        ways += (Packing(period, noise=run, smooth=True) for run in _runs(coarse.ravel()))
    best, most = (Packing(period), _planes(own)), max(4, own.size // 8)
    for way in ways:
        guess = way.guess(values.dtype, values.shape, earlier)
        assert guess is not None
        near: Mask = _mantissas(own ^ guess, values.dtype) == 0 if way.noise else own == guess
        if (count := int(near.sum())) > most:
            best, most = (way, np.packbits(near).tobytes() + _planes((own ^ guess)[near]) + _planes(own[~near])), count
    return best


def unpack(way: Packing, data: bytes, dtype: np.dtype[Any], shape: tuple[int, ...], earlier: Sequence[Array]) -> Array:
    count, word = prod(shape), np.dtype(f"u{dtype.itemsize}")
    if (guess := way.guess(dtype, shape, earlier)) is None:
        own = _from_planes(data, word)
    else:
        start = -(-guess.size // 8)
        near = np.unpackbits(np.frombuffer(data, np.uint8, start), count=guess.size).view(np.bool_)
        middle, own = start + int(near.sum()) * word.itemsize, np.empty(guess.size, word)
        own[near], own[~near] = _from_planes(data[start:middle], word) ^ guess[near], _from_planes(data[middle:], word)
    return (np.tile(own, -(-count // own.size))[:count] if way.period else own).view(dtype).reshape(shape)


def _is_image(shape: tuple[int, ...]) -> bool:
    return len(shape) >= 3 and not (shape[-3] % COARSE or shape[-2] % COARSE)


def _planes(words: Array) -> bytes:
    """All first bytes, then all second ones, and so on: exponents then lie together."""
    return np.ascontiguousarray(words).view(np.uint8).reshape(-1, words.itemsize).T.tobytes()


def _from_planes(data: bytes, word: np.dtype[Any]) -> Array:
    return np.frombuffer(np.frombuffer(data, np.uint8).reshape(word.itemsize, -1).T.tobytes(), word)


def _period(words: Array) -> int:
    """After how many elements a long array repeats, as generated ones do. Zero if it was not seen to."""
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


def _runs(flat: Array) -> Iterator[tuple[Form, int]]:
    """For each form, where in the noise the array may start. Special values have replaced some of its elements."""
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
