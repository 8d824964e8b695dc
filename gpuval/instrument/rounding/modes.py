"""Chooses the settings of each run of a rounding copy, the shader whose float results are moved at random.

A *run* executes the copy once, with one `Moves`. A *trial* is a run that only rounds, perhaps repeated with liberties:
what Vulkan permits with denormals, the sign of zero, NaN and infinity. A *batch* is about 16 trials that go to the
device together. A *round* is the batches that `Spread.widen` adds when a value still lies outside its bound.

Some freedoms are *rare*: Vulkan grants them, but few devices use them, and they make bounds much wider. Multiplying a
product out is one. Only later batches take them, so a value that needs none of them is held to the tighter bound.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from enum import Enum
from math import inf
from random import Random
from typing import NamedTuple, TypeVar

from gpuval.instrument.rounding.floats import BITS_THAT_HALF_LACKS
from gpuval.instrument.rounding.own_bounds import OwnBound

ROUNDS = (range(1), range(1, 6))  # the numbers of the batches in each
LAST_ROUND = range(6, 24)  # for outputs in which new outcomes keep coming up
GLANCE = range(-1, 0)  # a round of its own, of three trials: too few to accuse, but enough to guide a search
# A real draw has many pixels, and most of them need few runs. So its rounds are small, and start with these batches.
_OPPOSITES, _CORNERS, _ON_GRID = -2, -3, -4
DRAW_ROUNDS = tuple(range(number, number + 1) for number in (_OPPOSITES, _CORNERS, _ON_GRID, *range(6)))
RunResult = TypeVar("RunResult")

_EXTREME_GAIN = 2.0**20  # nearly every move is then as large as it may be
_BY_VALUE = 0x7FFFFFFF  # a value mask with every bit of a float but its sign
_BY_INSTRUCTION = 0  # a value mask with which an instruction errs the same way on every value
# Arbitrary numbers to put in place of NaN and infinity, on both sides of what shaders commonly compare with.
_LARGE_POSITIVE, _LARGE_NEGATIVE, _FRACTION = 1234.567, -1234.567, 0.6283
# By its number, each batch that starts with a trial which only flushes denormals, and the stand-in of that trial.
_FLUSHING_BATCHES = {1: _LARGE_NEGATIVE, 2: 0.0}
_HALF_PRECISION_BATCH = 1  # the batch with the trials that compute RelaxedPrecision as a device with halves does
_HALF_A_STEP = (BITS_THAT_HALF_LACKS + 1) // 2  # of a half, in the bits of a 32-bit float


class Moves(NamedTuple):
    """The settings of one run, which are parameters of the copy. With none given, nothing is moved."""

    seed: int = 0  # of every move
    value_mask: int = 0  # the bits of a result that its move depends on
    gain: float = 0.0  # a move is a random fraction of its bound, from -1 to 1, times this, and at most the bound
    replace_denormals: float = 0.0  # 1 to replace denormals, and to move results that underflow
    raise_denormals: float = 0.0  # 1 if what replaces a denormal is the smallest normal number, and 0 if it is zero
    zero_sign: float = 1.0  # multiplies a zero, where its sign can show
    replace_non_finite: float = 0.0  # 1 to replace NaN and infinity
    stand_in: float = 0.0  # what replaces them
    rare_freedoms: float = 0.0  # 1 to take them
    relaxed_increment: int = 0  # is added to the bits of a RelaxedPrecision value
    relaxed_mask: int = 0xFFFFFFFF  # the bits of it that are then kept
    replaced_own_bound: int = 0  # an OwnBound, the results of whose operations give way to the stand-in
    moves_arithmetic: bool = True  # otherwise only what samplers, rasterisers and formats do is moved
    # If not 0, each vertex moves by this share of its bound along that axis, and not at random.
    shift_x: float = 0.0
    shift_y: float = 0.0
    shift_z: float = 0.0
    snaps: float = 0.0  # 1 to put each vertex on the subpixel grid instead
    snap_offset: float = 0.5  # of a step, added before rounding down
    frees_anisotropy: float = 0.0  # 1 to let an anisotropic sample be any value in the range of its image

    @property
    def arithmetic_gain(self) -> float:
        return self.gain if self.moves_arithmetic else 0.0


class Setting(Enum):
    """A field of Moves, as the copy's code refers to it. It is the key of that parameter in the control block."""

    SEED = "seed"
    VALUE_MASK = "value_mask"
    GAIN = "gain"
    REPLACE_DENORMALS = "replace_denormals"
    RAISE_DENORMALS = "raise_denormals"
    ZERO_SIGN = "zero_sign"
    REPLACE_NON_FINITE = "replace_non_finite"
    STAND_IN = "stand_in"
    RARE_FREEDOMS = "rare_freedoms"
    RELAXED_INCREMENT = "relaxed_increment"
    RELAXED_MASK = "relaxed_mask"
    REPLACED_OWN_BOUND = "replaced_own_bound"
    ARITHMETIC_GAIN = "arithmetic_gain"
    SHIFT_X = "shift_x"
    SHIFT_Y = "shift_y"
    SHIFT_Z = "shift_z"
    SNAPS = "snaps"
    SNAP_OFFSET = "snap_offset"
    FREES_ANISOTROPY = "frees_anisotropy"

    @property
    def is_integer(self) -> bool:
        return isinstance(getattr(Moves(), self.value), int)


class MovedTrial(NamedTuple):
    """One run that only rounds, and perhaps the same run with liberties taken, to tell the two causes apart."""

    rounded: Moves
    denormal: Moves | None = None  # with the liberties on denormals and zeros
    non_finite: Moves | None = None  # with those on NaN and infinity, on top of `denormal` if there is that


class _TrialPair(NamedTuple):
    """Two trials that move the opposite way, so that a lone operation shows both ends of its bound."""

    gain: float
    value_mask: int
    raise_denormals: float | None = None  # if given, each trial has a run that replaces denormals, with this setting
    stand_ins: tuple[float, ...] = ()  # if given, each trial has a run with its own stand-in for NaN and infinity


# Every other pair is at the extremes. The rest fill in between, so that a gap in the outcomes means something.
_PAIRS_IN_BATCH = (
    _TrialPair(_EXTREME_GAIN, _BY_VALUE, raise_denormals=0.0),
    _TrialPair(gain=1.0, value_mask=_BY_VALUE),
    _TrialPair(_EXTREME_GAIN, _BY_INSTRUCTION, raise_denormals=1.0),
    _TrialPair(gain=1.0, value_mask=_BY_INSTRUCTION),
    _TrialPair(_EXTREME_GAIN, _BY_VALUE, stand_ins=(_LARGE_POSITIVE, _LARGE_NEGATIVE)),
    _TrialPair(gain=0.3, value_mask=_BY_VALUE),
    _TrialPair(_EXTREME_GAIN, _BY_INSTRUCTION, stand_ins=(0.0, _FRACTION)),
    _TrialPair(gain=1.0, value_mask=_BY_VALUE),
)


def plan_batch(number: int) -> Iterator[MovedTrial]:
    """Yield the trials of one batch, whose number seeds its moves."""
    if number in GLANCE:
        yield from _plan_glance()
        return
    if number in (_OPPOSITES, _CORNERS, _ON_GRID):
        yield from map(MovedTrial, _plan_rasteriser_moves(number))
        return
    random = Random(number)
    if number in _FLUSHING_BATCHES:
        # This trial moves nothing, since a move may lift a tiny result out of the denormals before it is flushed.
        # What was flushed may be divided by, which gives an infinity, so the trial has a run for that too.
        flushing = Moves(replace_denormals=1.0)
        with_stand_in = flushing._replace(replace_non_finite=1.0, stand_in=_FLUSHING_BATCHES[number])
        yield MovedTrial(Moves(), denormal=flushing, non_finite=with_stand_in)
    if number == _HALF_PRECISION_BATCH:
        yield from _plan_half_precision_trials()
    rare_freedoms = float(number % 2)
    for pair in _PAIRS_IN_BATCH:
        seed = int(random.random() * 2**32)
        for side, sign in enumerate((1.0, -1.0)):
            moves = Moves(seed, pair.value_mask, gain=sign * pair.gain, rare_freedoms=rare_freedoms)
            if pair.raise_denormals is not None:
                denormal = moves._replace(replace_denormals=1.0, raise_denormals=pair.raise_denormals, zero_sign=sign)
                yield MovedTrial(moves, denormal=denormal)
            elif pair.stand_ins:
                non_finite = moves._replace(replace_non_finite=1.0, stand_in=pair.stand_ins[side])
                yield MovedTrial(moves, non_finite=non_finite)
            else:
                yield MovedTrial(moves)


def _plan_glance() -> Iterator[MovedTrial]:
    """Yield trials that move either way or not at all, each with every freedom and liberty."""
    for sign, stand_in in ((1.0, _FRACTION), (-1.0, _LARGE_NEGATIVE), (0.0, inf)):
        rounded = Moves(seed=1, value_mask=_BY_VALUE, gain=sign * _EXTREME_GAIN, rare_freedoms=1.0)
        denormal = rounded._replace(replace_denormals=1.0, raise_denormals=float(sign > 0), zero_sign=sign or 1.0)
        yield MovedTrial(rounded, denormal, denormal._replace(replace_non_finite=1.0, stand_in=stand_in))


def _plan_rasteriser_moves(number: int) -> Iterator[Moves]:
    """Yield the runs of one of the first batches of a real draw.

    They shift the whole draw to each corner of its bound, which tips all that lies near one edge or one depth, or they
    snap it to the grid as a device does. All else is moved too.
    """
    random = Random(f"draw {number}")

    def plan_pair(gain: float = _EXTREME_GAIN, **settings: float) -> Iterator[Moves]:
        seed = int(random.random() * 2**32)
        for sign in (1.0, -1.0):
            signed = {name: sign * value if name.startswith("shift") else value for name, value in settings.items()}
            yield Moves(seed, _BY_INSTRUCTION, sign * gain)._replace(**signed)  # type: ignore[arg-type]

    if number == _OPPOSITES:
        yield from plan_pair(shift_x=1.0, shift_y=1.0, shift_z=-1.0)
        yield Moves(snaps=1.0)
    elif number == _CORNERS:
        for x, y in ((1.0, -1.0), (-1.0, 1.0), (-1.0, -1.0)):
            yield from plan_pair(shift_x=x, shift_y=y, shift_z=-1.0)
        yield from plan_pair(snaps=1.0, shift_z=-1.0)
    else:
        for offset in (0.5, 0.5, 0.5, 0.0):
            yield from plan_pair(snaps=1.0, snap_offset=offset, shift_z=-1.0)
        yield from plan_pair(gain=1.0, snaps=1.0)


def _plan_half_precision_trials() -> Iterator[MovedTrial]:
    """Yield trials that truncate relaxed values to halves, or round them to the nearest, and let them overflow.

    Random moves never make two values equal, as such rounding does. And no finite stand-in shows that an overflow
    times zero is NaN.
    """
    for increment, overflow in ((0, -inf), (_HALF_A_STEP, inf)):
        in_halves = Moves(relaxed_increment=increment, relaxed_mask=~BITS_THAT_HALF_LACKS)
        yield MovedTrial(in_halves, non_finite=in_halves._replace(replace_non_finite=1.0, stand_in=overflow))


def plan_own_bound_runs(bound: OwnBound) -> list[Moves]:
    """Return runs that move nothing, but give arbitrary results to the operations that have this bound."""
    stand_ins = (_LARGE_POSITIVE, _LARGE_NEGATIVE, _FRACTION)
    return [Moves(replaced_own_bound=bound, stand_in=stand_in) for stand_in in stand_ins]


def plan_anisotropy_runs() -> list[Moves]:
    """Return runs that show what any anisotropic filter might give, also in pixels that are only sometimes drawn."""
    trials = (trial for number in (_OPPOSITES, _CORNERS, _ON_GRID, 0) for trial in plan_batch(number))
    return [trial.rounded._replace(frees_anisotropy=1.0) for trial in trials]


def _leave_arithmetic_alone(trial: MovedTrial) -> MovedTrial:
    rounded = trial.rounded._replace(moves_arithmetic=False, relaxed_increment=0, relaxed_mask=Moves().relaxed_mask)
    return MovedTrial(rounded)


def run_batches(
    batches: Iterable[int], run: Callable[[Sequence[Moves]], Iterator[RunResult]], only_fixed_function: bool = False
) -> Iterator[tuple[RunResult, RunResult | None, RunResult | None]]:
    """Run each batch in one call of `run`, and yield the results of each trial in the order of MovedTrial's fields."""
    for number in batches:
        trials = list(plan_batch(number))
        if only_fixed_function:
            trials = list(map(_leave_arithmetic_alone, trials))
        results = run([moves for trial in trials for moves in trial if moves])
        for trial in trials:
            rounded = next(results)
            denormal = next(results) if trial.denormal else None
            non_finite = next(results) if trial.non_finite else None
            yield rounded, denormal, non_finite
