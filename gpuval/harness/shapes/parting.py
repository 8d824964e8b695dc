"""Looks for shapes in which a rewrite acts otherwise than its original, by running the probes of both on many.

A probe costs a hundredth of a comparison. No verdict rests on it: a shape that it finds is compared like any other.
The candidates are made from the *leaders*, the best shapes that run the sites: first with each bound in rising steps,
and then at random. A parameter goes by its *slot*, its index in a shape's values.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.harness.inputs.values import Dice
from gpuval.harness.resources.bindings import FREE_SIZES
from gpuval.harness.shapes.roles import Parameter, Role
from gpuval.harness.shapes.search import RUNS, ShapeSearch
from gpuval.harness.shapes.shape import Groups, LoopData, Shape, TriedShape, round_up
from gpuval.harness.shapes.variations import TILES, Variations
from gpuval.instrument.shape_probe import ShapeProbe

_TRIES_EACH = 50  # random shapes for each thing that can vary
_MAX_TRIES = 400
_DISPATCHES = 6  # random ones, for each leader
_LEADERS = 2  # the most to start from
_FINE_STEP, _COARSE_STEP = 1.05, 2  # factors from one value of a bound to the next
_LONGEST = 40_000  # the steps end at this value, or at this much work:
_MAX_WORK = 500_000
_MAX_LANES = 4096  # a random dispatch grows to about this, and at most by this factor:
_MAX_GROWTH = 12
_SIZES_COUNT_AS = 3  # things that vary, in a kernel that asks for the sizes of its arrays or images
_SIZE_SEEDS = 1 << 20  # random choices of those sizes
_VECTOR_WIDTH, _WARP_WIDTH = 4, 32  # the alignments that kernels test for
_LEAST_RANGE_OF_A_BOUND = 160
_OFFSETS = (0, 0, 1, 3, 4, 8, 37)


class _Agreement(NamedTuple):
    """The ways in which the rewrite's probe did as the original's in one shape."""

    same_elements: bool  # each invocation used the same ones
    same_write_count: bool
    same_buffer_lengths: bool
    stays_in_bounds: bool  # and ends


def parting_shapes(
    search: ShapeSearch, variations: Variations, rewrite: ShapeProbe, deciding: Collection[Parameter], seed: int
) -> Iterator[TriedShape]:
    """Yield the shapes in which a site runs beside new code of the rewrite, or the two probes agree in a new way.

    `deciding` are the parameters that changed code computes with.
    """
    trials, dice, leaders = search.trials, Dice(seed + 1), variations.leaders[:_LEADERS]  # Variations has `seed` itself
    stages = [(leaders[0], _step_extents(search, leaders[0], deciding))]
    stages += [(leader, _random_shapes(search, leader, dice, len(leaders))) for leader in leaders]
    covered = 0  # the rewrite's coverage bits, in the shapes so far that ran a site
    agreements: set[_Agreement] = set()  # each kind that has been seen
    for leader, shapes in stages:
        trials.runs_left = 2 * RUNS / len(leaders)
        for shape in shapes:
            if search.spent:
                break
            tried = trials.try_shape(shape)
            old = tried.reading
            # The original must stay in bounds and end, with no more divisions by zero and the like than the leader.
            is_sound = not old.stuck and old.sloppy <= leader.reading.sloppy and search.fitting.is_affordable(tried)
            if not (is_sound and old.writes):
                continue
            new = trials.run_probe(rewrite, shape)
            agreement = _Agreement(
                same_elements=old.checksum == new.checksum,
                same_write_count=old.writes == new.writes,
                same_buffer_lengths=old.reach == new.reach,
                stays_in_bounds=not new.stuck,
            )
            beside_a_site = new.bits if variations.runs_a_site(tried) else 0
            is_new = beside_a_site & ~covered or agreement not in agreements
            if is_new and (fitted := search.fitting.fit(shape)):
                covered |= beside_a_site
                agreements.add(agreement)
                if shape != leader.shape:
                    yield fitted


def _step_extents(search: ShapeSearch, leader: TriedShape, deciding: Collection[Parameter]) -> Iterator[Shape]:
    """Yield the leader, and then each bound in rising steps.

    The steps are fine for a bound that changed code uses, as a changed threshold shows only in a narrow window.
    """
    trials = search.trials
    yield leader.shape
    start = trials.with_few_groups(leader.shape)
    for slot in sorted(search.slots_with(Role.BOUND), key=lambda slot: trials.parameters[slot] not in deciding):
        step = _FINE_STEP if trials.parameters[slot] in deciding else _COARSE_STEP
        value = 1
        while value < _LONGEST:
            shape = start.with_values({slot: value})
            yield shape
            if trials.try_shape(shape).work >= _MAX_WORK:
                break
            value = int(value * step) + 1


def _random_shapes(search: ShapeSearch, leader: TriedShape, dice: Dice, leader_count: int) -> Iterator[Shape]:
    """Yield the leader with all, half or a quarter of its values changed at random, in a few dispatches."""
    trials = search.trials
    dispatches = [leader.shape.groups]
    if not trials.pins.groups:
        dispatches += [_random_groups(leader, dice) for _ in range(_DISPATCHES)]
    things_that_vary = len(search.movable) + (_SIZES_COUNT_AS if trials.asks_for_sizes else 0)
    for _ in range(min(_TRIES_EACH * things_that_vary, _MAX_TRIES) // leader_count):
        odds = dice.pick((1, 2, 4))  # one value in so many changes
        aligned = dice.one_in(4)  # whether all strides, bounds and offsets become multiples of a vector's width
        values = {}
        for slot in search.movable:
            parameter, value = trials.parameters[slot], leader.shape.values[slot]
            if dice.one_in(odds):
                value = _random_value(parameter, value, dice)
            if aligned and (parameter.is_stride or Role.BOUND in parameter.roles or parameter.roles == Role.INDEX):
                value = round_up(value, _VECTOR_WIDTH)
            values[slot] = value
        yield replace(
            leader.shape.with_values(values),
            groups=dice.pick(dispatches),
            uneven=FREE_SIZES + int(dice.below(_SIZE_SEEDS)) if trials.asks_for_sizes else leader.shape.uneven,
            loop_data=dice.pick(list(LoopData)) if trials.has_loop_data else LoopData.SMALL,
        )


def _random_groups(leader: TriedShape, dice: Dice) -> Groups:
    """Return the leader's dispatch made longer along one axis that it uses, and perhaps shorter along the others."""
    most = min(max(2, _MAX_LANES // leader.lanes), _MAX_GROWTH)
    longer = dice.pick([axis for axis in range(3) if leader.spans[axis] > 1] or [0])
    groups = []
    for axis, count in enumerate(leader.shape.groups):
        if axis == longer:
            groups.append(count * dice.pick(range(1, most + 1)))
        else:
            groups.append(dice.pick((count, min(count, 2))))
    x, y, z = groups
    return x, y, z


def _random_value(parameter: Parameter, current: int, dice: Dice) -> int:
    """Return a value that suits the parameter's roles. A choice that is listed twice is picked twice as often."""
    if parameter.roles & (Role.SHIFT | Role.MAGIC):  # these must go on dividing exactly
        return current
    if Role.BOUND in parameter.roles:
        return _random_bound(current, dice)
    if parameter.is_stride:
        return dice.pick((round_up(current, _VECTOR_WIDTH), round_up(current, _WARP_WIDTH), current + 1, current + 2))
    if parameter.modes and (dice.one_in(2) or Role.INDEX not in parameter.roles):
        return dice.pick(parameter.modes) if dice.one_in(3) else current  # most other modes lead away from the site
    if parameter.is_extent:  # a divisor or a factor
        return dice.pick(range(1, 10))
    return dice.pick(_OFFSETS)


def _random_bound(current: int, dice: Dice) -> int:
    """Return any length up to about three times the current one, a few whole tiles, or one near the edge of a tile."""
    any_length = int(max(3 * current, _LEAST_RANGE_OF_A_BOUND) ** dice.unit())  # evenly spread in its logarithm
    tile = dice.pick([tile for tile in TILES if tile <= 2 * any_length] or [1])
    whole_tiles = dice.pick(TILES) * dice.pick(range(1, 8))
    near_an_edge = round_up(any_length, tile) + dice.pick((0, 0, 0, 1, -1))
    return max(1, dice.pick((any_length, any_length, whole_tiles, near_an_edge)))
