"""Varies a kernel's best shape as a careful engineer would."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import chain, product
from math import prod

from msgspec.structs import replace

from gpuval.harness.inputs.values import Dice
from gpuval.harness.shapes.roles import Role
from gpuval.harness.shapes.search import HIGHEST_RUNG, RUNS, ShapeSearch
from gpuval.harness.shapes.shape import LOOP_DATA, Shape, TriedShape

TILES = (4, 8, 16, 32, 64, 128, 256)
_MANY_LANES = 1 << 16
_LIGHT_LANE = 12  # loop iterations and writes, for a kernel that is cheap enough to run large
_LONG_WORK = 400_000


class Variations:
    """More shapes. Each of `sites` holds the probe's bits for one site; without any, all code counts."""

    def __init__(self, search: ShapeSearch, best: TriedShape, sites: Sequence[int], seed: int) -> None:
        self._search, self._best, self._sites, self._dice = search, best, sites, Dice(seed)
        self._trials, self._fitting, self._parameters = search.trials, search.fitting, search.trials.parameters

    @cached_property
    def leaders(self) -> list[TriedShape]:
        """The best shape for each site."""
        search, best = self._search, self._best
        self._explore_modes()
        self._explore_extents()
        leaders: list[TriedShape] = []
        for site in self._sites:
            runners = [each for each in self._found if each.reading.bits & site]
            if runners and not any(each.reading.bits & site for each in leaders):
                leaders.append(max(runners, key=lambda each: each.merit))
        return [each if each is best else search.finished(each) for each in leaders] or [best]

    @property
    def _found(self) -> list[TriedShape]:
        return [self._best, *(each for each in self._search.found.values() if each.reading.writes)]

    def all(self) -> Iterator[TriedShape]:
        """Those that reach the sites come first."""
        search, leaders = self._search, self.leaders
        yield from (each for each in leaders if each is not self._best)
        runners, covered = list(filter(self.runs_a_site, self._found)), 0
        for each in leaders:
            covered |= each.reading.bits
        for variation in chain(self._varied(leaders[:4]), [None] * len(runners)):
            yield from [variation] if variation else ()
            novelty = {each: (each.reading.bits & ~covered).bit_count() for each in runners}
            if any(novelty.values()):
                novel = max(runners, key=lambda each: (novelty[each], each.merit))
                covered |= novel.reading.bits
                yield search.finished(novel)

    def runs_a_site(self, tried: TriedShape) -> bool:
        return not self._sites or any(tried.reading.bits & site for site in self._sites)

    def _explore_modes(self) -> None:
        """Tries each mode from each shape that reached new code. Where that reaches a site, it climbs from there."""
        search, seen, pending = self._search, self._best.reading.bits, [self._best]
        self._trials.runs_left, reached = RUNS, {site for site in self._sites if site & seen}
        while pending and not search.spent:
            shape = pending.pop(0).shape
            changes = [shape.changed({at: value}) for at in search.movable for value in self._parameters[at].modes]
            changes += (replace(shape, loop_data=kind) for kind in LOOP_DATA if self._trials.has_loop_data)
            for changed in changes:
                if search.spent or not self._trials.of(changed).reading.bits & ~seen:
                    continue
                if tried := search.keep(self._fitting.mended(changed)):
                    if new := {site for site in self._sites if site & tried.reading.bits} - reached:
                        search.climbed(tried, HIGHEST_RUNG, modes=False)
                    seen, reached = seen | tried.reading.bits, reached | new
                    pending.insert(len(pending) * (not new), tried)

    def _with_few_groups(self) -> Shape:
        x, y, z = self._trials.pins.groups or (min(groups, 2) for groups in self._best.shape.groups)
        return replace(self._best.shape, groups=(x, y, z))

    def _explore_extents(self) -> None:
        """Keeps each length at which the kernel does something new. With many workgroups, some would cost too much."""
        search, seen, shape = self._search, self._best.reading.bits, self._with_few_groups()
        self._trials.runs_left = RUNS
        for at in (at for at in search.movable if self._parameters[at].roles & (Role.BOUND | Role.COMPARED)):
            for other in search.ladder(shape, at, HIGHEST_RUNG) if not search.spent else ():
                if self._trials.of(other).reading.bits & ~seen and (tried := search.keep(self._fitting.mended(other))):
                    seen |= tried.reading.bits

    def _varied(self, leaders: Sequence[TriedShape]) -> Iterator[TriedShape]:
        self._trials.runs_left, seen = RUNS, {each.shape for each in leaders}
        extents = sum(each.is_extent for each in self._parameters)
        turns = min(2 + any(each.replaces for each in self._parameters) + 3 * extents, 16)
        for turn, leader in product(range(turns), leaders):
            shape = self._variation(leader.shape, turn)
            if shape not in seen and not self._search.spent and (tried := self._fitting.mended(shape)):
                seen |= {shape}
                if tried.reading.writes and tried.reading.sloppy <= leader.reading.sloppy and self.runs_a_site(tried):
                    yield tried if turn % 2 else self._fitting.with_read_strides(tried)

    def _variation(self, shape: Shape, turn: int) -> Shape:
        """Extents just under, at or over a tile; all aligned; several times as long; or with other modes."""
        dice, values = self._dice, dict[int, int]()
        tiles = (*TILES, *(n for n in self._trials.flow.interface.local_size if n > 2))
        for at, each in enumerate(self._parameters):
            now = shape.values[at]
            if at not in self._search.movable:
                tuned = turn % 8 == 5 and not each.replaces and dice.one_in(3)
                values |= {at: dice.pick((2 * now, now // 2, *each.modes[:2]))} if tuned else {}
            elif turn == 1 and (each.is_stride or Role.BOUND in each.roles):
                values[at] = -(-now // max(4, each.granule)) * max(4, each.granule)
            elif Role.BOUND in each.roles and not dice.one_in(3):
                tile = dice.pick([tile for tile in tiles if tile <= 2 * now] or [2])
                times = max(1, round(now * dice.pick((0.6, 1, 1, 1.4, 2.5)) / tile))
                values[at] = times * tile + dice.pick((-1, 0, 1, 3))
            elif each.roles & (Role.DIVISOR | Role.COMPARED) and now <= 9 and dice.one_in(3):
                values[at] = dice.pick((1, 2, 3, 5))
            elif turn % 4 == 3 and each.modes and not each.is_extent and dice.one_in(3):
                values[at] = dice.pick(each.modes)
        shape = replace(shape.changed(values), uneven=(2, 3, 5, 6, 7)[turn % 5])
        return self._with_replacements(shape) if turn == 2 else shape

    def _with_replacements(self, shape: Shape) -> Shape:
        """Each constant takes over from the input that it replaces. That gets another value, which must not count."""
        values: dict[int, int] = {}
        for at, each in enumerate(self._parameters):
            if each.replaces:
                other = self._parameters.index(each.replaces)
                values |= {at: shape.values[other], other: shape.values[other] + 7}
        return shape.changed(values)

    def longest(self) -> Iterator[TriedShape]:
        """For each extent that a loop runs over, about the most that is cheap, so that narrow sums give out."""
        shape = self._with_few_groups()
        for at in (at for at in self._search.movable if Role.BOUND in self._parameters[at].roles):
            now, longer = (self._trials.of(shape.changed({at: shape.values[at] * times})) for times in (1, 16))
            if longer.reading.iterations > 4 * now.reading.iterations > 0 and longer.work < _LONG_WORK:
                value = shape.values[at] * 16 * _LONG_WORK // longer.work
                options = (shape.changed({at: min(value, 1 << 16) // less | 1}) for less in (1, 4))
                yield from filter(None, [next(filter(None, map(self._fitting.mended, options)), None)])

    def large(self) -> TriedShape | None:
        """One past 65,536 invocations, where each does little."""
        best, local = self._best, self._trials.flow.interface.local_size
        axes, shape = [axis for axis in range(3) if best.spans[axis] > 1][:2], best.shape
        if not axes or self._trials.pins.groups or best.work > (1 + _LIGHT_LANE) * best.lanes:
            return None
        while prod(shape.groups) * prod(local) <= _MANY_LANES * 9 // 8:
            axis = min(axes, key=lambda axis: shape.groups[axis] * local[axis])
            shape = shape.along(axis, shape.groups[axis] + max(1, shape.groups[axis] // 8))
        if max(shape.groups) >= 1 << 16:
            return None
        growth = max(new / old for new, old in zip(shape.groups, best.shape.groups, strict=True))
        for at in (at for at in self._search.movable if Role.BOUND in self._parameters[at].roles):
            longer = shape.changed({at: int(shape.values[at] * growth)})
            before, after = (self._trials.of(each).reading.writers.sum() for each in (shape, longer))
            shape = longer if after > 1.5 * before else shape
        found = self._fitting.mended(shape)
        return found if found and found.lanes > _MANY_LANES else None
