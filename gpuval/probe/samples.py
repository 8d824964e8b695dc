"""Chooses the operands that each question about floats is asked on."""

from functools import cache
from random import Random
from typing import NamedTuple

from gpuval.probe.floats import Precision
from gpuval.probe.questions import COMPUTED, Options, Subject

SAMPLES = 256
EXACT, INEXACT, APART = "exact zero", "rounding error", "far from zero"


class Sample(NamedTuple):
    """One set of operands for a question, and the kind of value that they stand for."""

    kind: str
    operands: tuple[int, ...]  # the bits of x, and of y and z where they are used


@cache
def samples(subject: Subject, precision: Precision, options: Options) -> list[Sample]:
    """Return the samples for a subject: edge cases with both signs, filled up with random floats."""
    # Python keeps `random()` for a seed the same in every version, and so nothing else of it is used.
    random = Random(options.seed)
    if subject in COMPUTED:
        return [_draw_operands(subject, precision, number % 4, random) for number in range(SAMPLES)]
    chosen = [bits | sign for bits in _list_edge_cases(precision, options) for sign in (0, precision.sign)]
    if subject is Subject.SIGNED_ZERO:  # IEEE 754 leaves the sign of a computed NaN open
        chosen = [bits for bits in chosen if precision.kind(bits) != "NaN"]
    while len(chosen) % SAMPLES:
        limit = precision.least_normal if len(chosen) % 8 == 0 else precision.infinity  # every eighth is a denormal
        magnitude = int(random.random() * limit)
        chosen.append(magnitude | precision.sign if random.random() < 0.5 else magnitude)
    return [Sample(precision.kind(bits), (bits,)) for bits in chosen]


def _list_edge_cases(precision: Precision, options: Options) -> list[int]:
    """Return the bits of the positive floats at and around each boundary where a compare may go wrong."""
    landmarks = [precision.bits(value) for value in (*options.ladder(precision), 2.0**-14, 0.5, 1, 2, 2.0**14)]
    near = [bits + step for bits in (*landmarks, precision.least_normal, precision.infinity) for step in (-1, 0, 1)]
    quiet_nan = precision.infinity | (precision.least_normal >> 1)
    # One bit set in either half of a double shows a compare that looks at only the other.
    lone_bits = [1 << place for place in range(0, precision.width - 1, 3)]
    return sorted({bits for bits in (*near, quiet_nan, precision.sign - 1, *lone_bits) if bits >= 0})


def _draw_operands(subject: Subject, precision: Precision, turn: int, random: Random) -> Sample:
    """Draw operands from [0.5, 1). Sixteenths add and multiply exactly, in any order and at any precision."""
    apart = turn == 1 and subject is Subject.CANCELLATION
    kind = APART if apart else EXACT if turn == 0 else INEXACT
    x, y = (0.5 + (random.random() / 2 if kind == INEXACT else int(random.random() * 8) / 16) for _ in range(2))
    operands = (x, y, y - 0.25 if apart else y) if subject is Subject.CANCELLATION else (x, y)
    return Sample(kind, tuple(map(precision.bits, operands)))
