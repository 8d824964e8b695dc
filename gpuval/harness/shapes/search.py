"""Looks for the shapes in which a kernel does the most, and then varies them as a careful engineer would."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import chain, count, cycle, islice, product
from math import prod

from gpuval.harness.inputs.values import Dice
from gpuval.harness.shapes.fitting import Fitting
from gpuval.harness.shapes.roles import Parameter, Role
from gpuval.harness.shapes.shape import Groups, Shape, ShapeTrials, TriedShape
from gpuval.harness.stages.extent import ample_groups

_SMALL = (3, 5, 2, 7, 4, 6)
_RUNGS = (1, 2, 3, 5, 9, 19, 37, 75, 150, 299, 599, 1201, 2411, 4817, 9643, 19301, 38603, 77213, 154417)
_SQUARE = 5
_FIRST_RUNGS = 150
_LARGEST_DIVISOR = 40
_WIDE_SHIFT = 13  # leaves nothing of any position
_TILES = (4, 8, 16, 32, 64, 256)
_MANY_LANES = 1 << 16
_LIGHT_LANE = 12  # loop iterations and writes, for a kernel that is cheap enough to run large
_FIRST_RUNS, _MORE_RUNS = 4000, 4000  # of the probe


class ShapeSearch:
    """Climbs by the probe's coverage. It never steps to a shape that races or goes out of bounds."""

    def __init__(self, trials: ShapeTrials, seed: int, max_bytes: int) -> None:
        self.trials, self._parameters, self._dice = trials, trials.parameters, Dice(seed)
        # A specialisation constant with a default of its own belongs to a tuned set, which one change may break.
        self._movable = [
            at
            for at, each in enumerate(self._parameters)
            if each.spec_id is None or (each.default <= 1 and not each.replaces)
        ]
        self._fitting = Fitting(trials, self._movable, max_bytes)
        self._found: dict[Shape, TriedShape] = {}

    @cached_property
    def best(self) -> TriedShape | None:
        groups = self.trials.pins.groups or ample_groups(self.trials.flow)
        if not (tried := self._start(groups)):
            return None
        self.trials.runs_left = _FIRST_RUNS
        # Small steps first, so that one costly extent does not use up the runs.
        for highest in (_FIRST_RUNGS, _RUNGS[-1], _RUNGS[-1]):
            before, tried = tried, self._climbed(tried, highest)
            for axis in (axis for axis in range(3) if tried.shape.groups[axis] < groups[axis]):
                tried = self._better(tried, [tried.shape.along(axis, groups[axis])])
            if tried is before and highest > _FIRST_RUNGS:
                break
        return self._finished(self._made_distinct(tried)) if tried.reading.writes else None

    def _start(self, groups: Groups) -> TriedShape | None:
        """With small values that all differ. Where those clash, divisors of 1 or equal bounds seldom do."""
        varied = Shape(groups, tuple(_first_value(each, at) for at, each in enumerate(self._parameters)))
        if any(Role.MAGIC in each.roles for each in self._parameters):
            # A multiplier of 1 and a shift divide exactly, if the divisors are powers of two.
            divisors = (at for at in self._movable if Role.DIVISOR in self._parameters[at].roles)
            varied = varied.changed(dict(zip(divisors, cycle((8, 4, 2)))))
        roles = {at: self._parameters[at].roles for at in self._movable}
        plain = varied.changed({at: 1 for at in roles if roles[at] & (Role.DIVISOR | Role.FACTOR)})
        square = varied.changed({at: _SQUARE for at in roles if Role.BOUND in roles[at]})
        found: list[TriedShape] = []
        for lenient in (False, True):
            self.trials.lenient, self.trials.runs_left = lenient, _FIRST_RUNS
            for tried in filter(None, map(self._fitting.mended, (varied, plain, square))):
                if not tried.reading.sloppy:
                    return tried
                found.append(tried)
            found += filter(None, [self._fitting.repaired(plain)])
            if found:
                break
        return max(found, key=lambda each: each.merit, default=None)

    def _made_distinct(self, tried: TriedShape) -> TriedShape:
        """Two extents that are equal can stand in for each other unnoticed."""
        self.trials.runs_left = max(self.trials.runs_left, _FIRST_RUNS // 4)
        extents = [at for at in self._movable if self._parameters[at].is_extent]
        for at in extents:
            now, taken = tried.shape.values[at], {1, *(tried.shape.values[other] for other in extents if other != at)}
            unused = (value for value in count(now + 1) if value not in taken)
            for value in islice(unused, 2) if now in taken and not self._spent else ():
                shape = tried.shape.changed({at: value})
                if self.trials.of(shape).merit >= tried.merit and (other := self._fitting.mended(shape)):
                    tried = other if other.merit >= tried.merit else tried
                    break
        return tried

    @property
    def _spent(self) -> bool:
        return self.trials.runs_left < 0

    def _keep(self, tried: TriedShape | None) -> TriedShape | None:
        return tried and self._found.setdefault(tried.shape, tried)

    def _finished(self, tried: TriedShape) -> TriedShape:
        """With strides that mean something, and no axis of idle workgroups."""
        shape = tried.shape
        for axis in (axis for axis in range(3) if tried.spans[axis] == 1 < shape.groups[axis]):
            shape = shape if self.trials.pins.groups else shape.along(axis, 2 if axis == 0 else 1)
        trimmed = self._fitting.fits(shape)
        return self._fitting.with_read_strides(
            trimmed if trimmed and trimmed.reading.writes >= tried.reading.writes else tried
        )

    def _climbed(self, tried: TriedShape, highest: int, modes: bool = True) -> TriedShape:
        self._keep(tried)
        for at in self._movable:
            each, shape = self._parameters[at], tried.shape
            if self._spent:
                break
            if Role.SHIFT in each.roles:
                for place in each.bytes_apart:
                    rest = tried.shape.values[at] & ~(0xFF << place)
                    tried = self._better(
                        tried, [tried.shape.changed({at: rest | n << place}) for n in range(1, _WIDE_SHIFT)]
                    )
            elif each.is_extent or Role.COMPARED in each.roles:
                tried = self._better(tried, self._ladder(shape, at, highest))
                now = tried.shape.values[at]
                between = (tried.shape.changed({at: now * n // 8 | 1}) for n in (5, 6, 7, 10, 12, 14) if now > 5)
                tried = self._better(tried, between) if Role.BOUND in each.roles else tried
            elif modes and each.constants:
                tried = self._better(tried, (shape.changed({at: value}) for value in _modes(each)))
        return tried

    def _ladder(self, shape: Shape, at: int, highest: int) -> Iterator[Shape]:
        """Ever larger values, until they cost too much or no longer change what the kernel does."""
        each, last, idle, moved = self._parameters[at], None, 0, False
        for rung in (rung for rung in _RUNGS if rung <= highest):
            small_enough = (
                Role.BOUND in each.roles or at in self._fitting.write_strides or rung <= _LARGEST_DIVISOR * each.granule
            )
            # A count that is divided by a block's size does nothing for many rungs.
            patience = 2 + (8 if not moved else 6 if each.granule > 4 else 0)
            if not small_enough or idle > patience:
                return
            tried = self.trials.of(shape.changed({at: rung + at % 4 * 2 * (rung > 9)}))
            if not self._fitting.affordable(tried):
                return
            now = tried.reading.bits, tried.merit
            idle, moved, last = (idle + 1) * (now == last), moved or last not in (None, now), now
            yield tried.shape

    def _better(self, tried: TriedShape, shapes: Iterable[Shape]) -> TriedShape:
        """The best of these that can be mended, if that beats the shape in hand."""
        options = [each for each in map(self.trials.of, shapes) if not each.reading.stuck]
        best, failures = tried, 0
        for option in sorted(options, key=lambda each: -each.merit):
            if option.merit <= best.merit or failures > 2 or (self._spent and failures):
                break
            mended = self._keep(self._fitting.mended(option.shape))
            best, failures = (mended, failures) if mended and mended.merit > best.merit else (best, failures + 1)
        return best

    def others(self, wanted: Sequence[int]) -> Iterator[TriedShape]:
        """More shapes, the most telling first. Each of `wanted` holds a site's bits; without any, all code counts."""
        assert self.best
        self.trials.runs_left = _MORE_RUNS
        self._explore_modes(wanted)
        self._explore_extents()
        found = [self.best, *(each for each in self._found.values() if each.reading.writes)]
        leaders: list[TriedShape] = []
        for site in wanted:
            runners = [each for each in found if each.reading.bits & site]
            if runners and not any(each.reading.bits & site for each in leaders):
                leaders.append(max(runners, key=lambda each: each.merit))
        leaders = [each if each is self.best else self._finished(each) for each in leaders] or [self.best]
        yield from (each for each in leaders if each is not self.best)
        runners = [each for each in found if not wanted or any(each.reading.bits & site for site in wanted)]
        covered, varied = 0, self._varied(leaders[:4], wanted)
        for each in leaders:
            covered |= each.reading.bits
        for variation in chain(varied, [None] * len(runners)):
            yield from [variation] if variation else ()
            novel = max(
                runners, key=lambda each: ((each.reading.bits & ~covered).bit_count(), each.merit), default=None
            )
            if novel and novel.reading.bits & ~covered:
                covered |= novel.reading.bits
                yield self._finished(novel)

    def _explore_modes(self, wanted: Sequence[int]) -> None:
        """Tries each mode from each shape that reached new code. Where that reaches a site, it climbs from there."""
        assert self.best
        seen, pending = self.best.reading.bits, [self.best]
        sites = {site for site in wanted if site & seen}
        while pending and not self._spent:
            shape = pending.pop(0).shape
            for changed in (
                shape.changed({at: value}) for at in self._movable for value in _modes(self._parameters[at])
            ):
                if self._spent or not self.trials.of(changed).reading.bits & ~seen:
                    continue
                if tried := self._keep(self._fitting.mended(changed)):
                    if new := {site for site in wanted if site & tried.reading.bits} - sites:
                        self._climbed(tried, _RUNGS[-1], modes=False)
                    seen, sites = seen | tried.reading.bits, sites | new
                    pending.insert(len(pending) * (not new), tried)

    def _explore_extents(self) -> None:
        """Keeps each length at which the kernel does something new, with few workgroups where many cost too much."""
        assert self.best
        self.trials.runs_left, seen = _MORE_RUNS, self.best.reading.bits
        x, y, z = self.trials.pins.groups or (min(groups, 2) for groups in self.best.shape.groups)
        shape = replace(self.best.shape, groups=(x, y, z))
        for at in (at for at in self._movable if self._parameters[at].roles & (Role.BOUND | Role.COMPARED)):
            for other in self._ladder(shape, at, _RUNGS[-1]) if not self._spent else ():
                if self.trials.of(other).reading.bits & ~seen and (tried := self._keep(self._fitting.mended(other))):
                    seen |= tried.reading.bits

    def _varied(self, leaders: Sequence[TriedShape], wanted: Sequence[int]) -> Iterator[TriedShape]:
        self.trials.runs_left = _MORE_RUNS
        seen = {each.shape for each in leaders}
        turns = min(
            2 + any(each.replaces for each in self._parameters) + 3 * sum(each.is_extent for each in self._parameters),
            16,
        )
        for turn, leader in product(range(turns), leaders):
            shape = self._variation(leader.shape, turn)
            if shape not in seen and not self._spent and (tried := self._fitting.mended(shape)):
                seen |= {shape}
                if tried.reading.writes and not tried.reading.sloppy > leader.reading.sloppy and _runs(tried, wanted):
                    yield tried if turn % 2 else self._fitting.with_read_strides(tried)

    def _variation(self, shape: Shape, turn: int) -> Shape:
        """Extents just under, at or over a tile; all aligned; several times as long; or with other modes."""
        dice, values = self._dice, dict[int, int]()
        tiles = (*_TILES, *(n for n in self.trials.flow.interface.local_size if n > 2))
        for at, each in enumerate(self._parameters):
            now = shape.values[at]
            if at not in self._movable:
                tuned = turn % 8 == 5 and not each.replaces and dice.pick((True, False, False))
                values |= {at: dice.pick((2 * now, now // 2, *_modes(each)[:2]))} if tuned else {}
            elif turn == 1 and (each.is_stride or Role.BOUND in each.roles):
                values[at] = -(-now // max(4, each.granule)) * max(4, each.granule)
            elif Role.BOUND in each.roles and dice.pick((True, True, False)):
                tile = dice.pick([tile for tile in tiles if tile <= 2 * now] or [2])
                times = max(1, round(now * dice.pick((0.6, 1, 1, 1.4, 2.5)) / tile))
                values[at] = times * tile + dice.pick((-1, 0, 1, 3))
            elif each.roles & (Role.DIVISOR | Role.COMPARED) and now <= 9 and dice.pick((True, False, False)):
                values[at] = dice.pick((1, 2, 3, 5))
            elif turn % 4 == 3 and _modes(each) and not each.is_extent and dice.pick((True, False, False)):
                values[at] = dice.pick(_modes(each))
        shape = replace(shape.changed(values), uneven=(2, 3, 5, 6, 7)[turn % 5])
        replaced = {
            at: self._parameters.index(each.replaces) for at, each in enumerate(self._parameters) if each.replaces
        }
        # The input that a constant replaces gets another value, which must then not count.
        swapped = {at: shape.values[other] for at, other in replaced.items()}
        return (
            shape.changed(swapped | {other: shape.values[other] + 7 for other in replaced.values()})
            if turn == 2
            else shape
        )

    def large(self) -> TriedShape | None:
        """One past 65,536 invocations, where each does little."""
        tried = self.best
        if not tried or self.trials.pins.groups or tried.work > (1 + _LIGHT_LANE) * tried.lanes:
            return None
        local, shape = self.trials.flow.interface.local_size, tried.shape
        axes = [axis for axis in range(3) if tried.spans[axis] > 1][:2]
        while axes and prod(shape.groups) * prod(local) <= _MANY_LANES * 9 // 8:
            axis = min(axes, key=lambda axis: shape.groups[axis] * local[axis])
            shape = shape.along(axis, shape.groups[axis] + max(1, shape.groups[axis] // 8))
        growth = max(new / old for new, old in zip(shape.groups, tried.shape.groups, strict=True))
        for at in (
            at for at in self._movable if Role.BOUND in self._parameters[at].roles and max(shape.groups) < 1 << 16
        ):
            before, longer = self.trials.of(shape), shape.changed({at: int(shape.values[at] * growth)})
            after = self.trials.of(longer)
            busier = after.reading.writers.sum() > 1.5 * before.reading.writers.sum()
            shape = longer if busier else shape
        found = self._fitting.mended(shape) if max(shape.groups) < 1 << 16 else None
        return found if found and found.lanes > _MANY_LANES else None


def _runs(tried: TriedShape, wanted: Sequence[int]) -> bool:
    return not wanted or any(tried.reading.bits & site for site in wanted)


def _modes(each: Parameter) -> list[int]:
    """The constants that it is tested for, and one more. Packed fields each get a value of their own."""
    known = [value for value in each.constants if 0 <= value < 1 << 31][:24]
    if Role.SHIFT in each.roles:
        return []
    packed = [0x010203] * (len(each.bytes_apart) > 1 and not each.is_extent and not each.is_stride)
    return list(dict.fromkeys([*known, *packed, *([max(known) + 1, 0] if known else ())]))


def _first_value(each: Parameter, at: int) -> int:
    """Small, and other than its neighbours'."""
    if each.spec_id is not None and (each.default > 1 or each.replaces):
        return each.default
    if Role.MAGIC in each.roles:
        return 1
    if Role.SHIFT in each.roles:
        return sum(_WIDE_SHIFT << place for place in each.bytes_apart)
    if each.is_stride and each.spec_id is None:
        return (_SMALL[at % len(_SMALL)] + at // len(_SMALL) * 6) * (each.granule if each.granule > 4 else 1)
    if each.is_extent or each.is_stride:
        return _SMALL[at % len(_SMALL)]
    if Role.INDEX in each.roles and Role.MODE not in each.roles:
        return 1 + at % 3
    return each.default
