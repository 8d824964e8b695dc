"""Mends a shape in which invocations race or go out of bounds.

The usual fault is a stride that is too small, so that rows overlap. ShapeSearch and Variations hand each candidate to
`Fitting.fit`. A parameter goes by its *slot*, its index in a shape's values. Its *granule* is the constant that the
kernel divides it by. The *span* of a stride is how far the kernel reaches while that stride is 0: the length of a row.
The probe's reading counts the invocations that overran or did not end (`stuck`), and lesser faults (`sloppy`).
"""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.shapes.roles import Role
from gpuval.harness.shapes.shape import Shape, ShapeTrials, TriedShape, round_up
from gpuval.spirv.reflect.places import Place

MAX_WORK = 3_000_000  # invocations, loop iterations and writes, together
_MAX_READ_STRIDE = 4096
_REPAIR_STEPS = 10
_VECTOR_WIDTH = 4  # a kernel may take a faster path for a stride that is a multiple of this
_MERIT_FOR_READ_STRIDES = 2  # what a shape may lose by getting them
_READ_STRIDES_SHARE = 4  # they may grow the buffers to a quarter of the limit
_TAG_WORD, _ADDRESS_WORD = 0, 1  # of an entry in an access log


class _Flaws(NamedTuple):
    """What is wrong with a shape, the worst first, so that the lesser tuple is the better shape."""

    writes_nothing: bool
    unsound: float  # above 0 if it goes out of bounds, does not end, or costs too much
    sloppy: float  # divisions by zero and reads before a buffer's start, for each invocation
    racing: float  # for each write


class Fitting:
    """The means to make a shape fit: other strides, fewer workgroups, or at worst other values.

    A shape is sound if the kernel stays in bounds, ends, and is affordable. It fits if it also has no race.
    """

    def __init__(self, trials: ShapeTrials, movable: Sequence[int], max_bytes: int) -> None:
        """`movable` has the slots of the parameters that it may change. `max_bytes` limits all buffers together."""
        self.trials, self._parameters, self._movable, self._max_bytes = trials, trials.parameters, movable, max_bytes
        self.write_strides: list[int] = []  # the slots of the strides into buffers that the kernel writes
        self._read_strides: list[int] = []
        for slot in movable:
            parameter = self._parameters[slot]
            if parameter.is_stride and parameter.places & trials.flow.written:
                self.write_strides.append(slot)
            elif parameter.is_stride and Role.COMPARED not in parameter.roles and parameter.spec_id is None:
                self._read_strides.append(slot)
        self._element_bytes: dict[Place, int] = {}  # in the finest view of each buffer
        for array in trials.probe.guards.limits:
            self._element_bytes[array.place] = min(array.stride, self._element_bytes.get(array.place, array.stride))

    def is_affordable(self, tried: TriedShape) -> bool:
        """Tell whether a shape's work and its buffers are within the limits."""
        return tried.work <= MAX_WORK and _bytes_needed(tried) <= self._max_bytes

    def _is_sound(self, shape: Shape) -> bool:
        tried = self.trials.try_shape(shape)
        return not tried.reading.stuck and self.is_affordable(tried)

    def try_as_is(self, shape: Shape) -> TriedShape | None:
        """Return what the kernel does in this shape if it fits, and else None."""
        if self._is_sound(shape) and not self.trials.count_races(shape):
            return self.trials.try_shape(shape)
        return None

    def fit(self, shape: Shape) -> TriedShape | None:
        """Return a shape that fits: this one, or else with other strides, or with one workgroup along some axis."""
        if not self._is_sound(shape):
            return None
        if found := self._try_with_any_strides(shape):
            return found
        if self.trials.pins.groups or self.trials.runs_left <= 0:
            return None
        spans = self.trials.try_shape(shape).spans
        flattened = (shape.with_groups(axis, 1) for axis in range(3) if spans[axis] > 1)
        return best_of(map(self._try_with_any_strides, flattened))

    def _try_with_any_strides(self, shape: Shape) -> TriedShape | None:
        """Return the shape if it fits with its own strides, or with new ones by the cheap measure or the exact one."""
        found = self.try_as_is(shape)
        for by_log in (False, True):
            if not found and self.write_strides:
                found = self.try_as_is(self._with_write_strides(shape, by_log))
        return found

    def _with_write_strides(self, shape: Shape, by_log: bool) -> Shape:
        """Return the shape with strides large enough that rows, planes and so on do not overlap.

        All start at 0. Then each in turn is made larger than what the kernel reaches with those before it. `by_log`
        measures that in the access log, which is slower, but right also where a stride does not count elements.
        """
        result = shape.with_values(dict.fromkeys(self.write_strides, 0))
        for slot in self.write_strides:
            reached = self._span_by_log(result, slot) if by_log else self._span(result, slot)
            least = reached + 1 + slot % 3  # padded, and by other amounts than its neighbours
            result = result.with_values(
                {slot: _aligned_like(shape.values[slot], least, self._parameters[slot].granule)}
            )
        return result

    def _span(self, shape: Shape, slot: int) -> int:
        """Return how many elements the kernel reaches in the buffers that a stride indexes, the written ones if any."""
        reach = self.trials.try_shape(shape).reading.reach
        indexed = self._parameters[slot].places & reach.keys()
        places = (indexed & self.trials.flow.written) or indexed
        return max((reach[place] // self._element_bytes[place] for place in places), default=1)

    def _span_by_log(self, shape: Shape, slot: int) -> int:
        """Return the span in the stride's own unit, or 1 if that cannot be told.

        It logs the accesses with the stride at 0 and at one step. The least that an access moves is then one step, and
        the span is the range that the moving instructions covered, in such steps.
        """
        step = self._parameters[slot].granule
        logs = self.trials.try_shape(shape, races=True).reading.logs
        grown_logs = self.trials.try_shape(shape.with_values({slot: step}), races=True).reading.logs
        if not (logs and grown_logs) or logs[0].entries.shape != grown_logs[0].entries.shape:
            return 1
        tags, addresses = _tags_and_addresses(logs[0].entries)
        grown_tags, grown_addresses = _tags_and_addresses(grown_logs[0].entries)
        moved = (grown_tags == tags) & (grown_addresses > addresses)
        if not moved.any():
            return 1
        least_move = (grown_addresses - addresses)[moved].min()
        of_same_instructions = addresses[np.isin(tags, tags[moved])]
        return step * int(np.ptp(of_same_instructions) // least_move + 1)

    def with_read_strides(self, tried: TriedShape) -> TriedShape:
        """Return the shape with the strides of reads larger than the extents too, as far as the buffers stay small."""
        shape = tried.shape.with_values(dict.fromkeys(self._read_strides, 0))
        for slot in self._read_strides:
            old, granule = tried.shape.values[slot], self._parameters[slot].granule
            span = self._span(shape, slot) + 2 + slot % 5  # padded, and by other amounts than its neighbours
            least = span * granule if self._parameters[slot].is_counted_in_blocks else span
            larger = shape.with_values({slot: _aligned_like(old, least, granule)})
            stays_small = (
                span <= _MAX_READ_STRIDE
                and self._is_sound(larger)
                and _bytes_needed(self.trials.try_shape(larger)) <= self._max_bytes // _READ_STRIDES_SHARE
            )
            shape = larger if stays_small else shape.with_values({slot: old})
        found = self.try_as_is(shape)
        return found if found and found.merit >= tried.merit - _MERIT_FOR_READ_STRIDES else tried

    def repair(self, shape: Shape) -> TriedShape | None:
        """Return a shape that fits, starting from one that is far off. Each step makes the change that helps most."""
        best = self.fit(shape)
        for _ in range(_REPAIR_STEPS):
            if (best and not best.reading.sloppy) or self.trials.runs_left < 0:
                break
            # Races take the most runs to count, so they are left until all else is mended.
            count_races = not any(self._flaws_of(shape, count_races=False))
            neighbour = self._best_neighbour(shape, count_races)
            if self._flaws_of(neighbour, count_races) >= self._flaws_of(shape, count_races):
                break
            shape = neighbour
            best = best_of((best, self.fit(shape)))
        return best

    def _best_neighbour(self, shape: Shape, count_races: bool) -> Shape:
        """Return the neighbour with the least flaws, among those for which there are runs left."""
        flaws = {}
        for neighbour in self._neighbours(shape):
            if self.trials.runs_left <= 0:
                break
            flaws[neighbour] = self._flaws_of(neighbour, count_races)
        return min(flaws, key=lambda neighbour: flaws[neighbour], default=shape)

    def _flaws_of(self, shape: Shape, count_races: bool) -> _Flaws:
        """Return what is wrong with a shape. A race counts only if no choice of strides removes it."""
        tried = self.trials.try_shape(shape)
        reading = tried.reading
        if not self._is_sound(shape):
            return _Flaws(not reading.writes, unsound=1 + reading.stuck / tried.lanes, sloppy=1, racing=1)
        races = 0
        if count_races:
            strided = (self._with_write_strides(shape, by_log) for by_log in (False, True))
            races = min((self.trials.count_races(each) for each in strided if self._is_sound(each)), default=0)
        racing = races / max(reading.writes, 1)
        return _Flaws(not reading.writes, unsound=0, sloppy=reading.sloppy / tried.lanes, racing=racing)

    def _neighbours(self, shape: Shape) -> Iterator[Shape]:
        """Yield the shapes that differ from this one along one axis of the dispatch, or in one value."""
        if not self.trials.pins.groups:
            yield from (shape.with_groups(axis, 1) for axis in range(3) if shape.groups[axis] > 1)
        for slot in self._movable:
            if slot not in self.write_strides:
                parameter, current = self._parameters[slot], shape.values[slot]
                much_larger = 8 * current + 3  # and odd
                values = [1, much_larger] if parameter.is_extent else [0, 1, *parameter.constants]
                yield from (shape.with_values({slot: value}) for value in dict.fromkeys(values) if value != current)


def best_of(options: Iterable[TriedShape | None]) -> TriedShape | None:
    """Return the shape of the highest merit, or None if there is none."""
    return max(filter(None, options), key=lambda tried: tried.merit, default=None)


def _bytes_needed(tried: TriedShape) -> int:
    return sum(tried.reading.reach.values())


def _tags_and_addresses(entries: Array) -> tuple[Array, Array]:
    """Return two words of each entry in an access log: which instruction made it, and where."""
    return entries[..., _TAG_WORD].astype(np.int64), entries[..., _ADDRESS_WORD].astype(np.int64)


def _aligned_like(old: int, least: int, granule: int) -> int:
    """Return a value from `least` on that is aligned only if the old one was, as a kernel may branch on that."""
    alignment = max(granule, _VECTOR_WIDTH)
    if old and old % alignment == 0:
        return round_up(least, alignment)
    return least + 1 if least % _VECTOR_WIDTH == 0 else least
