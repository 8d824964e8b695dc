"""Derives more shapes from a kernel's best: other modes, extents at the edges of tiles, long loops, a large grid.

Kernel calls the three `find_` methods for a kernel that a pass changed, or whose inputs go into a golden. The best
shape may not run every site, so each site first gets a *leader*: the best shape that does run it. The leaders are then
varied at random, in numbered *turns*. A parameter goes by its *slot*, its index in a shape's values. A *tile* is a
size that a kernel may cut its data into; faults hide where an extent is just under or over a multiple of one.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import product
from math import prod

from msgspec.structs import replace

from gpuval.harness.inputs.values import Dice
from gpuval.harness.shapes.roles import Role
from gpuval.harness.shapes.search import HIGHEST_RUNG, RUNS, ShapeSearch
from gpuval.harness.shapes.shape import LONG_LOOP_DATA, Shape, TriedShape, round_up

TILES = (4, 8, 16, 32, 64, 128, 256)
_MAX_VARIED_LEADERS = 4
_BASE_TURNS, _TURNS_FOR_EACH_EXTENT, _MAX_TURNS = 2, 3, 16
# The turns in which a variation does something particular.
_ALIGNED_TURN = 1  # strides and bounds become multiples of a vector's width
_REPLACING_TURN = 2  # specialisation constants take over from the inputs that they can replace
_MODE_TURNS = range(3, _MAX_TURNS, 4)  # modes may change
_TUNED_TURNS = range(5, _MAX_TURNS, 8)  # so may constants that otherwise keep their defaults, at a compile each
_UNEVEN_BY_TURN = (2, 3, 5, 6, 7)  # values for `Shape.uneven`, each of which sizes arrays and images another way
_VECTOR_WIDTH = 4
_BOUND_SCALES = (0.6, 1, 1, 1.4, 2.5)
_OFFSETS_FROM_A_TILE = (-1, 0, 1, 3)
_MAX_SMALL_DIVISOR, _SMALL_DIVISORS = 9, (1, 2, 3, 5)

# For long loops. A loop runs over a bound if making that 16 times as long gives over 4 times the iterations.
_TRIAL_LENGTHENING, _LOOPED_OVER_GROWTH = 16, 4
_LONG_WORK = 400_000  # to aim at
_LONGEST_EXTENT = 1 << 16

# For the large grid.
_MANY_LANES = 1 << 16  # more invocations than this overflow a 16-bit index
_LANES_TO_AIM_AT = _MANY_LANES * 9 // 8
_MAX_GROUPS = 65_535  # along one axis, on every device
_LIGHT_LANE = 12  # loop iterations and writes, for a kernel that is cheap enough to run large
_USEFUL_GAIN_IN_WRITERS = 1.5


class Variations:
    """The source of a kernel's further shapes."""

    def __init__(self, search: ShapeSearch, best: TriedShape, sites: Sequence[int], seed: int) -> None:
        """Each of `sites` holds the probe's coverage bits for one site. Without any, all code counts as changed."""
        self._search, self._best, self._sites, self._dice = search, best, sites, Dice(seed)
        self._trials, self._fitting, self._parameters = search.trials, search.fitting, search.trials.parameters

    @cached_property
    def leaders(self) -> list[TriedShape]:
        """The best shape for each site that no earlier one of them reaches. They are what is varied."""
        self._explore_modes()
        self._explore_extents()
        leaders: list[TriedShape] = []
        for site in self._sites:
            reaching = [tried for tried in self._found if tried.reading.bits & site]
            if reaching and not any(leader.reading.bits & site for leader in leaders):
                leaders.append(max(reaching, key=lambda tried: tried.merit))
        finished = [leader if leader is self._best else self._search.finish(leader) for leader in leaders]
        return finished or [self._best]

    @property
    def _found(self) -> list[TriedShape]:
        return [self._best, *(tried for tried in self._search.found.values() if tried.reading.writes)]

    def runs_a_site(self, tried: TriedShape) -> bool:
        """Tell whether changed code runs in this shape."""
        return not self._sites or any(tried.reading.bits & site for site in self._sites)

    def find_others(self) -> Iterator[TriedShape]:
        """Yield the leaders other than the best shape, and then by turns a variation and a shape with new coverage."""
        leaders = self.leaders
        yield from (leader for leader in leaders if leader is not self._best)
        with_new_coverage = self._by_new_coverage(list(filter(self.runs_a_site, self._found)))
        for variation in self._vary_leaders(leaders[:_MAX_VARIED_LEADERS]):
            yield variation
            if novel := next(with_new_coverage, None):
                yield novel
        yield from with_new_coverage

    def _by_new_coverage(self, candidates: Sequence[TriedShape]) -> Iterator[TriedShape]:
        """Yield, each time, the candidate that covers most of what the leaders and those before it did not."""
        covered = 0
        for leader in self.leaders:
            covered |= leader.reading.bits
        while True:
            gains = {tried: ((tried.reading.bits & ~covered).bit_count(), tried.merit) for tried in candidates}
            novel = max(gains, key=gains.__getitem__, default=None)
            if not novel or not novel.reading.bits & ~covered:
                return
            covered |= novel.reading.bits
            yield self._search.finish(novel)

    def _explore_modes(self) -> None:
        """Try each mode from each shape that reached new code. Where that reaches a new site, climb from there."""
        search, covered = self._search, self._best.reading.bits
        self._trials.runs_left = RUNS
        reached = {site for site in self._sites if site & covered}
        pending = [self._best]
        while pending and not search.spent:
            for shape in self._in_other_modes(pending.pop(0).shape):
                if search.spent or not self._trials.try_shape(shape).reading.bits & ~covered:
                    continue
                if not (tried := search.fit_and_keep(shape)):
                    continue
                covered |= tried.reading.bits
                if new_sites := {site for site in self._sites if site & tried.reading.bits} - reached:
                    search.climb(tried, HIGHEST_RUNG, modes=False)
                    reached |= new_sites
                    pending.insert(0, tried)
                else:
                    pending.append(tried)

    def _in_other_modes(self, shape: Shape) -> Iterator[Shape]:
        """Yield the shape with each other mode, one at a time, and with data that makes its loops long."""
        for slot in self._search.movable:
            yield from (shape.with_values({slot: mode}) for mode in self._parameters[slot].modes)
        if self._trials.has_loop_data:
            yield from (replace(shape, loop_data=kind) for kind in LONG_LOOP_DATA)

    def _explore_extents(self) -> None:
        """Keep each length at which the kernel does something new. It takes few workgroups, so long ones are cheap."""
        search, covered = self._search, self._best.reading.bits
        start = self._trials.with_few_groups(self._best.shape)
        self._trials.runs_left = RUNS
        for slot in search.slots_with(Role.BOUND | Role.COMPARED):
            if search.spent:
                return
            for shape in search.grow(start, slot, HIGHEST_RUNG):
                if self._trials.try_shape(shape).reading.bits & ~covered and (tried := search.fit_and_keep(shape)):
                    covered |= tried.reading.bits

    def _vary_leaders(self, leaders: Sequence[TriedShape]) -> Iterator[TriedShape]:
        """Yield random variations of each leader that still fit and run a site. More extents get more turns."""
        self._trials.runs_left = RUNS
        seen = {leader.shape for leader in leaders}
        turns = _BASE_TURNS + _TURNS_FOR_EACH_EXTENT * sum(parameter.is_extent for parameter in self._parameters)
        if any(parameter.replaces for parameter in self._parameters):
            turns += 1
        for turn, leader in product(range(min(turns, _MAX_TURNS)), leaders):
            shape = self._vary(leader.shape, turn)
            if shape in seen or self._search.spent or not (tried := self._fitting.fit(shape)):
                continue
            seen.add(shape)
            if tried.reading.writes and tried.reading.sloppy <= leader.reading.sloppy and self.runs_a_site(tried):
                # Odd turns keep the strides of reads as they are, which in the aligned turn keeps them aligned.
                yield tried if turn % 2 == 1 else self._fitting.with_read_strides(tried)

    def _vary(self, shape: Shape, turn: int) -> Shape:
        """Return the shape as one turn varies it. It may not fit."""
        values = {slot: self._vary_value(slot, current, turn) for slot, current in enumerate(shape.values)}
        shape = replace(shape.with_values(values), uneven=_UNEVEN_BY_TURN[turn % len(_UNEVEN_BY_TURN)])
        return self._with_replacements(shape) if turn == _REPLACING_TURN else shape

    def _vary_value(self, slot: int, current: int, turn: int) -> int:
        """Return a parameter's value in one turn: aligned, near a tile's edge, another mode, or the same."""
        dice, parameter = self._dice, self._parameters[slot]
        if slot not in self._search.movable:
            if turn in _TUNED_TURNS and not parameter.replaces and dice.one_in(3):
                return dice.pick((2 * current, current // 2, *parameter.modes[:2]))
            return current
        if turn == _ALIGNED_TURN and (parameter.is_stride or Role.BOUND in parameter.roles):
            return round_up(current, max(_VECTOR_WIDTH, parameter.granule))
        if Role.BOUND in parameter.roles and not dice.one_in(3):
            return self._near_edge_of_tile(current)
        if parameter.roles & (Role.DIVISOR | Role.COMPARED) and current <= _MAX_SMALL_DIVISOR and dice.one_in(3):
            return dice.pick(_SMALL_DIVISORS)
        if turn in _MODE_TURNS and parameter.modes and not parameter.is_extent and dice.one_in(3):
            return dice.pick(parameter.modes)
        return current

    def _near_edge_of_tile(self, bound: int) -> int:
        """Return a value of about the bound's size that is just under, at or over a whole number of tiles."""
        dice = self._dice
        workgroup_sides = [side for side in self._trials.flow.interface.local_size if side > 2]
        small_enough = [tile for tile in (*TILES, *workgroup_sides) if tile <= 2 * bound]
        tile = dice.pick(small_enough or [2])
        tile_count = max(1, round(bound * dice.pick(_BOUND_SCALES) / tile))
        return tile_count * tile + dice.pick(_OFFSETS_FROM_A_TILE)

    def _with_replacements(self, shape: Shape) -> Shape:
        """Give each constant the value of the input that it replaces, and that input another, which must not count."""
        values = {}
        for slot, parameter in enumerate(self._parameters):
            if parameter.replaces:
                replaced = self._parameters.index(parameter.replaces)
                values[slot] = shape.values[replaced]
                values[replaced] = shape.values[replaced] + 7  # any other value would do
        return shape.with_values(values)

    def find_longest(self) -> Iterator[TriedShape]:
        """Yield, for each extent that a loop runs over, about the longest that is cheap, where narrow sums fail."""
        shape = self._trials.with_few_groups(self._best.shape)
        for slot in self._search.slots_with(Role.BOUND):
            longer_value = _TRIAL_LENGTHENING * shape.values[slot]
            usual = self._trials.try_shape(shape)
            longer = self._trials.try_shape(shape.with_values({slot: longer_value}))
            has_loops = usual.reading.iterations > 0
            is_looped_over = has_loops and longer.reading.iterations > _LOOPED_OVER_GROWTH * usual.reading.iterations
            if not is_looped_over or longer.work >= _LONG_WORK:
                continue
            longest = min(longer_value * _LONG_WORK // longer.work, _LONGEST_EXTENT)  # if work grows in proportion
            for value in (longest, longest // 4):
                if fitted := self._fitting.fit(shape.with_values({slot: value | 1})):  # odd, to fill no tile
                    yield fitted
                    break

    def find_large(self) -> Iterator[TriedShape]:
        """Yield one shape of more than 65,536 invocations, if each of them does little."""
        best, local_size = self._best, self._trials.flow.interface.local_size
        axes = [axis for axis in range(3) if best.spans[axis] > 1][:2]
        if not axes or self._trials.pins.groups or best.work > (1 + _LIGHT_LANE) * best.lanes:
            return
        shape = best.shape
        while prod(shape.groups) * prod(local_size) <= _LANES_TO_AIM_AT:  # lengthen the shorter side by an eighth
            shortest = min(axes, key=lambda axis: shape.groups[axis] * local_size[axis])
            shape = shape.with_groups(shortest, shape.groups[shortest] + max(1, shape.groups[shortest] // 8))
        if max(shape.groups) > _MAX_GROUPS:
            return
        # Each bound that keeps the new invocations idle grows with the dispatch.
        growth = max(new / old for new, old in zip(shape.groups, best.shape.groups, strict=True))
        for slot in self._search.slots_with(Role.BOUND):
            longer = shape.with_values({slot: int(shape.values[slot] * growth)})
            before, after = (self._trials.try_shape(each).reading.writers.sum() for each in (shape, longer))
            if after > _USEFUL_GAIN_IN_WRITERS * before:
                shape = longer
        fitted = self._fitting.fit(shape)
        if fitted and fitted.lanes > _MANY_LANES:
            yield fitted
