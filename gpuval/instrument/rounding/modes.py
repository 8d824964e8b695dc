"""What the host asks of the copy in each run, and the runs that make up a round."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from random import Random
from typing import NamedTuple, TypeVar

_EXTREME = 2.0**20  # a gain at which nearly every move is as large as it may be
# Every other pair of runs is at the extremes. The rest fill in between, so that a gap in the outcomes means something.
_GAINS = (_EXTREME, 1.0, _EXTREME, 1.0, _EXTREME, 0.3, _EXTREME, 1.0)
_STAND_INS = (1234.567, -1234.567, 0.0, 0.6283)
_ONLY_FLUSHING = (1, 2)  # the batches with a run that flushes and moves nothing
ROUNDS = (range(1), range(1, 6))  # the batches of runs in each
LAST_ROUND = range(6, 24)  # for outputs in which new outcomes keep coming up
Given = TypeVar("Given")


class Moves(NamedTuple):
    """The settings of one run. With none given, nothing is moved."""

    key: int = 0
    by_value: int = 0  # the bits of a result that its move depends on; with none, an instruction always errs one way
    gain: float = 0.0  # a move is a random share of its bound, from -1 to 1, times this, and at most the bound
    small: float = 0.0  # 1 where denormals are replaced, and results that underflow are moved
    raised: float = 0.0  # what replaces a denormal, as a share of the smallest normal number
    zero_sign: float = 1.0  # multiplies a zero, where its sign can show
    special: float = 0.0  # 1 where NaN and infinity are replaced
    stand_in: float = 0.0


class MovedTrial(NamedTuple):
    """One run that only rounds, and perhaps the same run with liberties taken."""

    rounded: Moves
    small: Moves | None = None
    special: Moves | None = None  # on top of `small`, if there is that


def batch(number: int) -> Iterator[MovedTrial]:
    """Runs come in pairs that move the opposite way, so that a lone operation shows both ends of its bound."""
    dice = Random(number)
    if number in _ONLY_FLUSHING:  # a move may lift a tiny result out of the denormals, so that no other run flushes it
        # What was flushed may be divided by, which gives an infinity.
        yield MovedTrial(Moves(), Moves(small=1.0), Moves(small=1.0, special=1.0, stand_in=_STAND_INS[number]))
    for pair, gain in enumerate(_GAINS):
        key, by_value = int(dice.random() * 2**32), 0 if pair in (2, 3, 6) else 0x7FFFFFFF
        for side, sign in enumerate((1, -1)):
            moves, turn = Moves(key, by_value, sign * gain), pair + side
            if pair in (0, 2):
                yield MovedTrial(moves, small=moves._replace(small=1.0, raised=float(pair > 0), zero_sign=float(sign)))
            elif pair in (4, 6):
                yield MovedTrial(moves, special=moves._replace(special=1.0, stand_in=_STAND_INS[turn - 4]))
            else:
                yield MovedTrial(moves)


def by_trial(
    batches: Iterable[int], run: Callable[[Sequence[Moves]], Iterator[Given]]
) -> Iterator[tuple[Given, Given | None, Given | None]]:
    """What the runs of each MovedTrial gave."""
    for number in batches:
        trials = list(batch(number))
        results = run([moves for trial in trials for moves in trial if moves])
        for trial in trials:
            yield next(results), next(results) if trial.small else None, next(results) if trial.special else None
