"""Looks for shapes in which a rewrite parts from its original, by running the probes of both on many at random.

A probe costs a hundredth of a comparison. No verdict rests on it: a shape that it finds is compared like any other.
"""

from collections.abc import Iterator
from dataclasses import replace

from gpuval.harness.inputs.values import Dice
from gpuval.harness.resources.bindings import FREE_SIZES
from gpuval.harness.shapes.roles import Parameter, Role
from gpuval.harness.shapes.search import RUNS, ShapeSearch
from gpuval.harness.shapes.shape import LOOP_DATA, Groups, Shape, TriedShape
from gpuval.harness.shapes.variations import TILES
from gpuval.instrument.shape_probe import ShapeProbe

_TRIES_EACH, _MAX_TRIES = 50, 400  # for each thing that can vary; in all
_DISPATCHES = 6
_MAX_LANES = 4096


def parting_shapes(search: ShapeSearch, best: TriedShape, rewrite: ShapeProbe, seed: int) -> Iterator[TriedShape]:
    """Those in which the rewrite reaches new code, or agrees with the original in another way than so far."""
    trials, seen, agreements = search.trials, 0, set[tuple[bool, ...]]()
    trials.runs_left = RUNS
    for shape in _candidates(search, best, Dice(seed + 1)):
        if search.spent:
            return
        old = trials.of(shape).reading
        if (
            old.stuck
            or old.sloppy > best.reading.sloppy
            or not (old.writes and search.fitting.affordable(trials.of(shape)))
        ):
            continue
        new = trials.reading(rewrite, shape)
        agreement = old.checksum == new.checksum, old.writes == new.writes, old.reach == new.reach, not new.stuck
        if (new.bits & ~seen or agreement not in agreements) and (tried := search.fitting.mended(shape)):
            seen, agreements = seen | new.bits, agreements | {agreement}
            yield from [tried] * (shape != best.shape)


def _candidates(search: ShapeSearch, best: TriedShape, dice: Dice) -> Iterator[Shape]:
    trials, shape = search.trials, best.shape
    parameters = {at: trials.parameters[at] for at in search.movable}
    yield shape
    for at in (at for at, each in parameters.items() if Role.BOUND in each.roles):
        yield from (shape.changed({at: value}) for value in (33, 67, 131, 263, 523, 1031))
    dispatches = [shape.groups, *(_groups(best, dice) for _ in range(_DISPATCHES * (not trials.pins.groups)))]
    varying = len(parameters) + 3 * trials.asks_for_sizes
    for _ in range(min(_TRIES_EACH * varying, _MAX_TRIES)):
        odds = dice.pick((1, 2, 4))
        values = {at: _value(each, shape.values[at], dice) for at, each in parameters.items() if dice.one_in(odds)}
        yield replace(
            shape.changed(values),
            groups=dice.pick(dispatches),
            uneven=FREE_SIZES + int(dice.below(1 << 20)) if trials.asks_for_sizes else shape.uneven,
            loop_data=dice.pick((0, *LOOP_DATA)) if trials.has_loop_data else 0,
        )


def _groups(best: TriedShape, dice: Dice) -> Groups:
    most = max(2, _MAX_LANES // best.lanes)
    axes = [axis for axis in range(3) if best.spans[axis] > 1] or [0]
    longer = dice.pick(axes)
    x, y, z = (
        n * dice.pick(range(1, min(most, 12) + 1)) if axis == longer else dice.pick((n, min(n, 2)))
        for axis, n in enumerate(best.shape.groups)
    )
    return x, y, z


def _value(each: Parameter, now: int, dice: Dice) -> int:
    if each.roles & (Role.SHIFT | Role.MAGIC):
        return now
    if Role.BOUND in each.roles:
        value = int(max(3 * now, 160) ** dice.unit())
        tile = dice.pick([tile for tile in TILES if tile <= 2 * value] or [1])
        return max(1, dice.pick((value, -(-value // tile) * tile + dice.pick((0, 0, 0, 1, -1)))))
    if each.is_stride:
        return dice.pick((-(-now // 4) * 4, -(-now // 32) * 32, now + 1, now + 2))
    if each.modes and (dice.one_in(2) or Role.INDEX not in each.roles):
        return dice.pick(each.modes)
    return dice.pick(range(1, 10)) if each.is_extent else dice.pick((0, 0, 1, 3, 4, 8, 37))
