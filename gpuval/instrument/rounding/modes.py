"""Chooses the settings of each run of a rounding copy. Runs come in batches, and batches in ever larger rounds."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple, TypeVar

ROUNDS = (range(1), range(1, 6))  # the numbers of the batches in each
LAST_ROUND = range(6, 24)  # for outputs in which new outcomes keep coming up
RunResult = TypeVar("RunResult")

_EXTREME = 2.0**20  # a gain at which nearly every move is as large as it may be
_EVERY_BIT = 0x7FFFFFFF  # of a float but its sign
_STAND_INS = (1234.567, -1234.567, 0.0, 0.6283)  # for NaN and infinity
_ONLY_FLUSHING = (1, 2)  # the batches with a run that flushes denormals and moves nothing


class Moves(NamedTuple):
    """The settings of one run, which are parameters of the copy. With none given, nothing is moved."""

    key: int = 0  # the seed of every move
    by_value: int = 0  # the bits of a result that its move depends on; with none, an instruction always errs one way
    gain: float = 0.0  # a move is a random fraction of its bound, from -1 to 1, times this, and at most the bound
    small: float = 0.0  # 1 where denormals are replaced, and results that underflow are moved
    raised: float = 0.0  # what replaces a denormal, as a fraction of the smallest normal number
    zero_sign: float = 1.0  # multiplies a zero, where its sign can show
    special: float = 0.0  # 1 where NaN and infinity are replaced
    stand_in: float = 0.0  # what replaces them


class MovedTrial(NamedTuple):
    """One run that only rounds, and perhaps the same run with liberties taken, to tell the two causes apart."""

    rounded: Moves
    small: Moves | None = None  # with the liberties on denormals and zeros
    special: Moves | None = None  # with those on NaN and infinity, on top of `small` if there is that


class _RunPair(NamedTuple):
    """Two runs that move the opposite way, so that a lone operation shows both ends of its bound."""

    gain: float
    by_value: int
    raised: float | None = None  # if given, each run is repeated with denormals replaced by this
    stand_ins: tuple[float, ...] = ()  # if given, each run is repeated with its own stand-in for NaN and infinity


# Every other pair is at the extremes. The rest fill in between, so that a gap in the outcomes means something.
_PAIRS_IN_BATCH = (
    _RunPair(_EXTREME, _EVERY_BIT, raised=0.0),
    _RunPair(1.0, _EVERY_BIT),
    _RunPair(_EXTREME, 0, raised=1.0),
    _RunPair(1.0, 0),
    _RunPair(_EXTREME, _EVERY_BIT, stand_ins=_STAND_INS[:2]),
    _RunPair(0.3, _EVERY_BIT),
    _RunPair(_EXTREME, 0, stand_ins=_STAND_INS[2:]),
    _RunPair(1.0, _EVERY_BIT),
)


def plan_batch(number: int) -> Iterator[MovedTrial]:
    """Yield the trials of one batch, whose number seeds its moves."""
    random = Random(number)
    if number in _ONLY_FLUSHING:  # a move may lift a tiny result out of the denormals, so that no other run flushes it
        # What was flushed may be divided by, which gives an infinity.
        yield MovedTrial(Moves(), Moves(small=1.0), Moves(small=1.0, special=1.0, stand_in=_STAND_INS[number]))
    for pair in _PAIRS_IN_BATCH:
        key = int(random.random() * 2**32)
        for side, sign in enumerate((1.0, -1.0)):
            moves = Moves(key, pair.by_value, sign * pair.gain)
            if pair.raised is not None:
                yield MovedTrial(moves, small=moves._replace(small=1.0, raised=pair.raised, zero_sign=sign))
            elif pair.stand_ins:
                yield MovedTrial(moves, special=moves._replace(special=1.0, stand_in=pair.stand_ins[side]))
            else:
                yield MovedTrial(moves)


def run_batches(
    batches: Iterable[int], run: Callable[[Sequence[Moves]], Iterator[RunResult]]
) -> Iterator[tuple[RunResult, RunResult | None, RunResult | None]]:
    """Run each batch in one call of `run`, and yield the results of each trial in the order of MovedTrial's fields."""
    for number in batches:
        trials = list(plan_batch(number))
        results = run([moves for trial in trials for moves in trial if moves])
        for trial in trials:
            rounded = next(results)
            small = next(results) if trial.small else None
            special = next(results) if trial.special else None
            yield rounded, small, special
