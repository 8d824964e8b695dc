"""Looks for the shape in which a kernel does the most."""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count, cycle, islice

from gpuval.harness.shapes.fitting import Fitting, best_of
from gpuval.harness.shapes.roles import Parameter, Role
from gpuval.harness.shapes.shape import Groups, Shape, ShapeTrials, TriedShape
from gpuval.harness.stages.extent import ample_groups

_SMALL = (3, 5, 2, 7, 4, 6)
_RUNGS = (1, 2, 3, 5, 9, 19, 37, 75, 150, 299, 599, 1201, 2411, 4817, 9643, 19301, 38603, 77213, 154417)
_SQUARE = 5
_FIRST_RUNGS = 150
_LARGEST_DIVISOR = 40
_WIDE_SHIFT = 13  # leaves nothing of any position
HIGHEST_RUNG = _RUNGS[-1]
RUNS = 4000  # of the probe, for each stage of a search


class ShapeSearch:
    """Climbs by the probe's coverage. It never steps to a shape that races or goes out of bounds."""

    def __init__(self, trials: ShapeTrials, max_bytes: int) -> None:
        self.trials, self._parameters = trials, trials.parameters
        # A specialisation constant with a default of its own belongs to a tuned set, which one change may break.
        self.movable = [
            at
            for at, each in enumerate(self._parameters)
            if each.spec_id is None or (each.default <= 1 and not each.replaces)
        ]
        self.fitting = Fitting(trials, self.movable, max_bytes)
        self.found: dict[Shape, TriedShape] = {}  # all that fit

    @cached_property
    def best(self) -> TriedShape | None:
        groups = self.trials.pins.groups or ample_groups(self.trials.flow)
        if not (tried := self._start(groups)):
            return None
        self.trials.runs_left = RUNS
        # Small steps first, so that one costly extent does not use up the runs.
        for highest in (_FIRST_RUNGS, HIGHEST_RUNG, HIGHEST_RUNG):
            before, tried = tried, self.climbed(tried, highest)
            for axis in (axis for axis in range(3) if tried.shape.groups[axis] < groups[axis]):
                tried = self._better(tried, [tried.shape.along(axis, groups[axis])])
            if tried is before and highest > _FIRST_RUNGS:
                break
        return self.finished(self._made_distinct(tried)) if tried.reading.writes else None

    def _start(self, groups: Groups) -> TriedShape | None:
        """With small values that all differ. Where those clash, divisors of 1 or equal bounds seldom do."""
        varied = Shape(groups, tuple(_first_value(each, at) for at, each in enumerate(self._parameters)))
        if any(Role.MAGIC in each.roles for each in self._parameters):
            # A multiplier of 1 and a shift divide exactly, if the divisors are powers of two.
            divisors = (at for at in self.movable if Role.DIVISOR in self._parameters[at].roles)
            varied = varied.changed(dict(zip(divisors, cycle((8, 4, 2)))))
        roles = {at: self._parameters[at].roles for at in self.movable}
        plain = varied.changed({at: 1 for at in roles if roles[at] & (Role.DIVISOR | Role.FACTOR)})
        square = varied.changed({at: _SQUARE for at in roles if Role.BOUND in roles[at]})
        found: list[TriedShape] = []
        for lenient in (False, True):
            self.trials.lenient, self.trials.runs_left = lenient, RUNS
            for tried in filter(None, map(self.fitting.mended, (varied, plain, square))):
                if not tried.reading.sloppy:
                    return tried
                found.append(tried)
            found += filter(None, [self.fitting.repaired(plain)])
            if found:
                break
        return best_of(found)

    def _made_distinct(self, tried: TriedShape) -> TriedShape:
        """Two extents that are equal can stand in for each other unnoticed."""
        self.trials.runs_left = max(self.trials.runs_left, RUNS // 4)
        extents = [at for at in self.movable if self._parameters[at].is_extent]
        for at in extents:
            now, taken = tried.shape.values[at], {1, *(tried.shape.values[other] for other in extents if other != at)}
            unused = (value for value in count(now + 1) if value not in taken)
            for value in islice(unused, 2) if now in taken and not self.spent else ():
                shape = tried.shape.changed({at: value})
                if self.trials.of(shape).merit >= tried.merit and (other := self.fitting.mended(shape)):
                    tried = other if other.merit >= tried.merit else tried
                    break
        return tried

    @property
    def spent(self) -> bool:
        return self.trials.runs_left < 0

    def keep(self, tried: TriedShape | None) -> TriedShape | None:
        return tried and self.found.setdefault(tried.shape, tried)

    def finished(self, tried: TriedShape) -> TriedShape:
        """With strides that mean something, and no axis of idle workgroups."""
        shape = tried.shape
        for axis in (axis for axis in range(3) if tried.spans[axis] == 1 < shape.groups[axis]):
            shape = shape if self.trials.pins.groups else shape.along(axis, 2 if axis == 0 else 1)
        trimmed = self.fitting.fits(shape)
        return self.fitting.with_read_strides(
            trimmed if trimmed and trimmed.reading.writes >= tried.reading.writes else tried
        )

    def climbed(self, tried: TriedShape, highest: int, modes: bool = True) -> TriedShape:
        self.keep(tried)
        for at in self.movable:
            each, shape = self._parameters[at], tried.shape
            if self.spent:
                break
            if Role.SHIFT in each.roles:
                for place in each.field_shifts:
                    rest = tried.shape.values[at] & ~(0xFF << place)
                    tried = self._better(
                        tried, [tried.shape.changed({at: rest | n << place}) for n in range(1, _WIDE_SHIFT)]
                    )
            elif each.is_extent or Role.COMPARED in each.roles:
                tried = self._better(tried, self.ladder(shape, at, highest))
                now = tried.shape.values[at]
                between = (tried.shape.changed({at: now * n // 8 | 1}) for n in (5, 6, 7, 10, 12, 14) if now > 5)
                tried = self._better(tried, between) if Role.BOUND in each.roles else tried
            elif modes and each.constants:
                tried = self._better(tried, (shape.changed({at: value}) for value in each.modes))
        return tried

    def ladder(self, shape: Shape, at: int, highest: int) -> Iterator[Shape]:
        """Ever larger values, until they cost too much or no longer change what the kernel does."""
        each, last, idle, moved = self._parameters[at], None, 0, False
        for rung in (rung for rung in _RUNGS if rung <= highest):
            small_enough = (
                Role.BOUND in each.roles or at in self.fitting.write_strides or rung <= _LARGEST_DIVISOR * each.granule
            )
            # A count that is divided by a block's size does nothing for many rungs.
            patience = 2 + (8 if not moved else 6 if each.granule > 4 else 0)
            if not small_enough or idle > patience:
                return
            tried = self.trials.of(shape.changed({at: rung + at % 4 * 2 * (rung > 9)}))
            if not self.fitting.affordable(tried):
                return
            now = tried.reading.bits, tried.merit
            idle, moved, last = (idle + 1) * (now == last), moved or last not in (None, now), now
            yield tried.shape

    def _better(self, tried: TriedShape, shapes: Iterable[Shape]) -> TriedShape:
        """The best of these that can be mended, if that beats the shape in hand."""
        options = [each for each in map(self.trials.of, shapes) if not each.reading.stuck]
        best, failures = tried, 0
        for option in sorted(options, key=lambda each: -each.merit):
            if option.merit <= best.merit or failures > 2 or (self.spent and failures):
                break
            mended = self.keep(self.fitting.mended(option.shape))
            best, failures = (mended, failures) if mended and mended.merit > best.merit else (best, failures + 1)
        return best


def _first_value(each: Parameter, at: int) -> int:
    """Small, and other than its neighbours'."""
    if each.spec_id is not None and (each.default > 1 or each.replaces):
        return each.default
    if Role.MAGIC in each.roles:
        return 1
    if Role.SHIFT in each.roles:
        return sum(_WIDE_SHIFT << place for place in each.field_shifts)
    if each.is_stride and each.spec_id is None:
        return (_SMALL[at % len(_SMALL)] + at // len(_SMALL) * 6) * (each.granule if each.granule > 4 else 1)
    if each.is_extent or each.is_stride:
        return _SMALL[at % len(_SMALL)]
    if Role.INDEX in each.roles and Role.MODE not in each.roles:
        return 1 + at % 3
    return each.default
