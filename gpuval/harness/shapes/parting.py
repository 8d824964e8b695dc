"""Looks for shapes in which a rewrite parts from its original, by running the probes of both on many at random.

A probe costs a hundredth of a comparison. No verdict rests on it: a shape that it finds is compared like any other.
"""

from collections.abc import Collection, Iterator
from itertools import takewhile

from msgspec.structs import replace

from gpuval.harness.inputs.values import Dice
from gpuval.harness.resources.bindings import FREE_SIZES
from gpuval.harness.shapes.roles import Parameter, Role
from gpuval.harness.shapes.search import RUNS, ShapeSearch
from gpuval.harness.shapes.shape import LOOP_DATA, Groups, Shape, TriedShape
from gpuval.harness.shapes.variations import TILES, Variations
from gpuval.instrument.shape_probe import ShapeProbe

_TRIES_EACH, _MAX_TRIES = 50, 400  # for each thing that can vary; in all
_DISPATCHES, _LEADERS = 6, 2
_FINE_STEP, _LONGEST, _MAX_WORK = 1.05, 40_000, 500_000
_MAX_LANES = 4096


def parting_shapes(
    search: ShapeSearch, variations: Variations, rewrite: ShapeProbe, deciding: Collection[Parameter], seed: int
) -> Iterator[TriedShape]:
    """Those in which a site runs beside new code, or the two agree in another way than so far.

    `deciding` are the parameters that changed code computes with.
    """
    trials, dice, leaders = search.trials, Dice(seed + 1), variations.leaders[:_LEADERS]
    seen, agreements = 0, set[tuple[bool, ...]]()
    stages = [
        _stepped(search, leaders[0], deciding),
        *(_at_random(search, each, dice, len(leaders)) for each in leaders),
    ]
    for leader, shapes in zip((leaders[0], *leaders), stages, strict=True):
        trials.runs_left = 2 * RUNS / len(leaders)
        for shape in takewhile(lambda _: not search.spent, shapes):
            tried = trials.of(shape)
            old = tried.reading
            if old.stuck or old.sloppy > leader.reading.sloppy or not (old.writes and search.fitting.affordable(tried)):
                continue
            new = trials.reading(rewrite, shape)
            agreement = old.checksum == new.checksum, old.writes == new.writes, old.reach == new.reach, not new.stuck
            bits = new.bits * variations.runs_a_site(tried)
            if (bits & ~seen or agreement not in agreements) and (mended := search.fitting.mended(shape)):
                seen, agreements = seen | bits, agreements | {agreement}
                yield from [mended] * (shape != leader.shape)


def _stepped(search: ShapeSearch, leader: TriedShape, deciding: Collection[Parameter]) -> Iterator[Shape]:
    """Each extent in steps. They are fine where changed code uses it, as a changed threshold has a narrow window."""
    trials = search.trials
    yield leader.shape
    x, y, z = trials.pins.groups or (min(groups, 2) for groups in leader.shape.groups)
    bounds = [at for at in search.movable if Role.BOUND in trials.parameters[at].roles]
    for at in sorted(bounds, key=lambda at: trials.parameters[at] not in deciding):
        value, step = 1, _FINE_STEP if trials.parameters[at] in deciding else 2
        while value < _LONGEST:
            yield (shape := replace(leader.shape, groups=(x, y, z)).changed({at: value}))
            value = int(value * step) + 1 if trials.of(shape).work < _MAX_WORK else _LONGEST


def _at_random(search: ShapeSearch, leader: TriedShape, dice: Dice, share: int) -> Iterator[Shape]:
    trials, shape = search.trials, leader.shape
    parameters = {at: trials.parameters[at] for at in search.movable}
    dispatches = [shape.groups, *(_groups(leader, dice) for _ in range(_DISPATCHES * (not trials.pins.groups)))]
    varying = len(parameters) + 3 * trials.asks_for_sizes
    for _ in range(min(_TRIES_EACH * varying, _MAX_TRIES) // share):
        odds, aligned = dice.pick((1, 2, 4)), dice.one_in(4)
        values = {at: _value(each, shape.values[at], dice) for at, each in parameters.items() if dice.one_in(odds)}
        for at, each in parameters.items() if aligned else ():
            if each.is_stride or Role.BOUND in each.roles or each.roles == Role.INDEX:
                values[at] = -(-values.get(at, shape.values[at]) // 4) * 4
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
        tiled = dice.pick(TILES) * dice.pick(range(1, 8))
        return max(1, dice.pick((value, value, tiled, -(-value // tile) * tile + dice.pick((0, 0, 0, 1, -1)))))
    if each.is_stride:
        return dice.pick((-(-now // 4) * 4, -(-now // 32) * 32, now + 1, now + 2))
    if each.modes and (dice.one_in(2) or Role.INDEX not in each.roles):
        return dice.pick(each.modes) if dice.one_in(3) else now  # most other modes lead away from the site
    return dice.pick(range(1, 10)) if each.is_extent else dice.pick((0, 0, 1, 3, 4, 8, 37))
