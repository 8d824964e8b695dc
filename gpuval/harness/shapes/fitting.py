"""Mends a shape in which invocations race or go out of bounds."""

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import takewhile

import numpy as np

from gpuval.harness.shapes.roles import Role
from gpuval.harness.shapes.shape import Shape, ShapeTrials, TriedShape
from gpuval.spirv.reflect.places import Place

MAX_WORK = 3_000_000  # invocations, loop iterations and writes, together
_MAX_READ_STRIDE = 4096
_ROUNDS = 10


class Fitting:
    """Chooses strides to suit the extents, and gives up workgroups or changes parameters where that is not enough."""

    def __init__(self, trials: ShapeTrials, movable: Sequence[int], max_bytes: int) -> None:
        """`movable` has the places of the parameters that it may change. `max_bytes` is of all buffers."""
        self._max_bytes = max_bytes
        self.trials, self._parameters, self._movable = trials, trials.parameters, movable
        written = trials.flow.written
        strides = [at for at in movable if self._parameters[at].is_stride]
        self.write_strides = [at for at in strides if self._parameters[at].places & written]
        self._read_strides = [
            at
            for at, each in enumerate(self._parameters)
            if at in strides
            and at not in self.write_strides
            and Role.COMPARED not in each.roles
            and each.spec_id is None
        ]
        self._element: dict[Place, int] = {}  # the bytes of one, in the finest view of each buffer
        for array in trials.probe.guards.limits:
            self._element[array.place] = min(array.stride, self._element.get(array.place, array.stride))

    def affordable(self, tried: TriedShape) -> bool:
        return tried.work <= MAX_WORK and sum(tried.reading.reach.values()) <= self._max_bytes

    def _sound(self, shape: Shape) -> TriedShape | None:
        """It may still race."""
        tried = self.trials.of(shape)
        return tried if not tried.reading.stuck and self.affordable(tried) else None

    def fits(self, shape: Shape) -> TriedShape | None:
        return self.trials.of(shape) if self._sound(shape) and not self.trials.racing(shape) else None

    def mended(self, shape: Shape) -> TriedShape | None:
        """As it is, with other strides, or with fewer workgroups."""
        if not self._sound(shape):
            return None
        if found := self.fits(shape) or self._restrided(shape):
            return found
        free = not self.trials.pins.groups and self.trials.runs_left > 0
        fewer = (shape.along(axis, 1) for axis in range(3) if free and self.trials.of(shape).spans[axis] > 1)
        options = (self.fits(each) or self._restrided(each) for each in fewer)
        return best_of(options)

    def _span(self, shape: Shape, at: int) -> int:
        """The elements that the kernel reaches in the buffers which this stride indexes."""
        reach, written = self.trials.of(shape).reading.reach, self.trials.flow.written
        places = self._parameters[at].places & reach.keys()
        return max((reach[place] // self._element[place] for place in places & written or places), default=1)

    def _with_write_strides(self, shape: Shape, measured: bool = False) -> Shape:
        """Each steps over all that those before it reach, so that no two positions share an element."""
        result = shape.changed(dict.fromkeys(self.write_strides, 0))
        for at in self.write_strides:
            least = (self._measured(result, at) if measured else self._span(result, at)) + 1 + at % 3
            result = result.changed({at: _like(shape.values[at], least, self._parameters[at].granule)})
        return result

    def _measured(self, shape: Shape, at: int) -> int:
        """For a stride in other units than elements: by how far the writes move when it grows from 0."""
        step = self._parameters[at].granule
        logs = [self.trials.of(each, races=True).reading.logs for each in (shape, shape.changed({at: step}))]
        if not all(logs) or logs[0][0].entries.shape != logs[1][0].entries.shape:
            return 1
        before, after = (each[0].entries.astype(np.int64) for each in logs)
        moved = (after[..., 1] - before[..., 1]) * (after[..., 0] == before[..., 0])
        if not (moved > 0).any():
            return 1
        alike = before[np.isin(before[..., 0], before[moved > 0][:, 0])][:, 1]
        return step * int(np.ptp(alike) // moved[moved > 0].min() + 1)

    def _restrided(self, shape: Shape) -> TriedShape | None:
        tries = (self._with_write_strides(shape, measured) for measured in (False, True) if self.write_strides)
        return next(filter(None, map(self.fits, tries)), None)

    def with_read_strides(self, tried: TriedShape) -> TriedShape:
        """Makes those too larger than the extents, as far as the buffers stay small."""
        shape = tried.shape.changed(dict.fromkeys(self._read_strides, 0))
        for at in self._read_strides:
            old, granule = tried.shape.values[at], self._parameters[at].granule
            span = self._span(shape, at) + 2 + at % 5
            larger = shape.changed({at: _like(old, span * granule if granule > 4 else span, granule)})
            small = span <= _MAX_READ_STRIDE and self._sound(larger)
            shape = (
                larger
                if small and sum(small.reading.reach.values()) <= self._max_bytes // 4
                else shape.changed({at: old})
            )
        found = self.fits(shape)
        return found if found and found.merit >= tried.merit - 2 else tried

    def repaired(self, shape: Shape) -> TriedShape | None:
        """From far off: changes one thing at a time, whichever does the most good."""
        best = self.mended(shape)
        for _ in range(_ROUNDS):
            if (best and not best.reading.sloppy) or self.trials.runs_left < 0:
                break
            # Races take the most runs to count, so they are left until all else is mended.
            races = not any(self._flaws(shape, False))
            least = min(
                takewhile(lambda _: self.trials.runs_left > 0, self._moves(shape)),
                key=partial(self._flaws, races=races),
                default=shape,
            )
            if self._flaws(least, races) >= self._flaws(shape, races):
                break
            shape = least
            best = best_of((best, self.mended(shape)))
        return best

    def _flaws(self, shape: Shape, races: bool) -> tuple[bool, float, float, float]:
        tried = self.trials.of(shape)
        reading = tried.reading
        if not self._sound(shape):
            return not reading.writes, 1 + reading.stuck / tried.lanes, 1, 1
        strided = (self._with_write_strides(shape, measured) for measured in (False, True) if races)
        racing = min((self.trials.racing(each) for each in strided if self._sound(each)), default=0)
        return not reading.writes, 0, reading.sloppy / tried.lanes, racing / max(reading.writes, 1)

    def _moves(self, shape: Shape) -> Iterator[Shape]:
        yield from (shape.along(axis, 1) for axis in range(3) if shape.groups[axis] > 1 and not self.trials.pins.groups)
        for at in (at for at in self._movable if at not in self.write_strides):
            each, now = self._parameters[at], shape.values[at]
            values = (1, 8 * now + 3) if each.is_extent else {0: None, 1: None, **each.constants}
            yield from (shape.changed({at: value}) for value in values if value != now)


def best_of(options: Iterable[TriedShape | None]) -> TriedShape | None:
    return max(filter(None, options), key=lambda each: each.merit, default=None)


def _like(old: int, least: int, granule: int) -> int:
    """At least `least`, and as well aligned as the old value was, since a kernel may take another path if it is."""
    step = max(granule, 4) if old and old % max(granule, 4) == 0 else 1
    new = -(-least // step) * step
    return new + (step == 1 and new % 4 == 0)
