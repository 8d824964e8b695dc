"""The lanes of a dry run, and the fingerprints that stand for numbers in them.

A *lane* is one made-up invocation. A set of lanes is an int with a bit for each. A *fingerprint* is an integer modulo a
prime: one for all lanes, or an array with one for each. Sums and products of fingerprints obey the laws of algebra.
Any other operation is a hash of its operands, so two values agree only if they were computed in the same way.
"""

from functools import cache, lru_cache
from hashlib import blake2b
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

LANES = 8192
ALL_LANES = (1 << LANES) - 1
PRIME = 2_147_483_579  # the sum of two products still fits in 63 bits

Fingerprint: TypeAlias = Any  # an int, or an array of int64

_SCRAMBLER = 1_597_334_677
_LANE_NUMBERS = np.arange(LANES, dtype=np.int64)
# Some lanes lean towards one outcome, so that they get to the end of a long `else if`, or into a deep nest of `if`.
_CHANCE_OF_EQUAL = (np.array([32, 32, 56, 16, 8, 8, 4, 1]) * PRIME // 64)[_LANE_NUMBERS % 8]
_CHANCE_OF_OTHER = (np.array([32, 32, 32, 32, 16, 48, 5, 59]) * PRIME // 64)[_LANE_NUMBERS // 8 % 8]


class GaveUpError(Exception):
    """The dry run met code that it cannot follow, or too much of it."""


@lru_cache(maxsize=1 << 14)
def symbol(*name: object) -> int:
    """Return the fingerprint of a value of which nothing is known but a name."""
    return int.from_bytes(blake2b(repr(name).encode(), digest_size=8).digest()) % PRIME


def mix(start: Fingerprint, *operands: Fingerprint) -> Fingerprint:
    """Return a hash of some fingerprints, in their order."""
    for operand in operands:
        start = (start * _SCRAMBLER + operand) % PRIME
        start = start ^ (start >> 13)
    return start * _SCRAMBLER % PRIME


def invert(fingerprint: Fingerprint) -> Fingerprint:
    """Return the reciprocal. Zero, which has none, is treated as some other number."""
    if isinstance(fingerprint, int):
        return pow(fingerprint or _SCRAMBLER, -1, PRIME)
    # The reciprocal of a product gives those of its factors, so one is enough for all lanes.
    products = [np.where(fingerprint == 0, _SCRAMBLER, fingerprint)]
    while len(products[-1]) > 1:
        products.append(products[-1][::2] * products[-1][1::2] % PRIME)
    reciprocals = np.array([pow(int(products.pop()[0]), -1, PRIME)])
    for factors in reversed(products):
        reciprocals = (reciprocals[:, None] * factors.reshape(-1, 2)[:, ::-1] % PRIME).ravel()
    return reciprocals


@lru_cache(maxsize=1024)
def flags_of(lanes: int) -> NDArray[np.bool_]:
    """Return an array that is true in these lanes."""
    packed = np.frombuffer(lanes.to_bytes(LANES // 8, "little"), np.uint8)
    return np.unpackbits(packed, bitorder="little").view(np.bool_)


def lanes_where(flags: NDArray[np.bool_]) -> int:
    return int.from_bytes(np.packbits(flags, bitorder="little").tobytes(), "little")


@cache
def _salts() -> NDArray[np.int64]:
    return np.random.RandomState(0).randint(PRIME, size=LANES, dtype=np.int64)


def draw(fingerprint: Fingerprint) -> NDArray[np.int64]:
    """Return a number for each lane that looks random, and is the same whenever the fingerprint is."""
    return np.asarray(mix(_salts(), fingerprint, 0))


def toss(question: Fingerprint, is_equality: bool = False) -> int:
    """Return the lanes in which the answer to a question is yes."""
    return lanes_where(draw(question) < (_CHANCE_OF_EQUAL if is_equality else _CHANCE_OF_OTHER))


def digest_in(fingerprint: Fingerprint, lanes: int) -> bytes:
    """Return a digest of some lanes with what they hold."""
    return blake2b(np.where(flags_of(lanes), fingerprint, -1).tobytes(), digest_size=8).digest()


@lru_cache(maxsize=64)
def other_than(lanes: int) -> int:
    """Return all other lanes. The cache lets many steps share the memory of one answer."""
    return ALL_LANES ^ lanes
