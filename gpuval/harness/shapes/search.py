"""Looks for the shape in which a kernel does the most, by hill climbing on one parameter at a time.

Kernel asks for the `best` shape, and Variations climbs on from there. A parameter goes by its *slot*, its index in a
shape's values. It is *movable* unless it is a specialisation constant that has to keep its default. An extent climbs a
ladder of values, the *rungs*. A shape *fits* if it has no race, stays in bounds and ends; Fitting changes strides until
it does. Shapes are ranked by `TriedShape.merit`. One is *sloppy* if it divides by zero or reads before a buffer.
"""

from collections.abc import Iterable, Iterator
from functools import cached_property
from itertools import count, cycle, islice

from gpuval.harness.shapes.fitting import Fitting, best_of
from gpuval.harness.shapes.roles import Parameter, Role
from gpuval.harness.shapes.shape import Groups, Shape, ShapeTrials, TriedShape
from gpuval.harness.stages.extent import ample_groups

_FIRST_VALUES = (3, 5, 2, 7, 4, 6)  # for the slots in turn, so that neighbours differ
# The values that an extent climbs through. Each is about twice the last, and none but the first few fills a tile.
_RUNGS = (1, 2, 3, 5, 9, 19, 37, 75, 150, 299, 599, 1201, 2411, 4817, 9643, 19301, 38603, 77213, 154417)
HIGHEST_RUNG = _RUNGS[-1]
_HIGHEST_RUNG_AT_FIRST = 150
_SQUARE_SIDE = 5  # for every bound, in a kernel that needs them equal
_DISTINCT_ABOVE = 9  # a higher rung gets an offset by its slot, so that two large extents differ
_REFINED_ABOVE = 5  # up to here, the rungs are close enough together
_EIGHTHS_AROUND_A_RUNG = (5, 6, 7, 10, 12, 14)  # from 5/8 to 14/8 of its value
# So many rungs in a row may change nothing before an extent stops growing.
_PATIENCE_AT_FIRST, _PATIENCE_IN_BLOCKS, _PATIENCE = 10, 8, 2
_MAX_FAILED_FITS = 3  # for one step of the climb, as each takes many runs
_LARGEST_DIVISOR = 40  # in granules: the highest that an extent goes if it is neither a bound nor a stride of writes
_WIDE_SHIFT = 13  # leaves nothing of any position
RUNS = 4000  # of the probe, for each stage of a search


class ShapeSearch:
    """The climb to a kernel's `best` shape. It never steps to a shape that races or goes out of bounds."""

    def __init__(self, trials: ShapeTrials, max_bytes: int) -> None:
        """`max_bytes` limits all buffers together."""
        self.trials, self._parameters = trials, trials.parameters
        self.movable = [slot for slot, parameter in enumerate(self._parameters) if not _is_tuned(parameter)]
        self.fitting = Fitting(trials, self.movable, max_bytes)
        self.found: dict[Shape, TriedShape] = {}  # all that fit

    def slots_with(self, roles: Role) -> list[int]:
        """Return the slots of the movable parameters that have any of these roles."""
        return [slot for slot in self.movable if self._parameters[slot].roles & roles]

    @property
    def spent(self) -> bool:
        """Whether the current stage has used up its runs."""
        return self.trials.runs_left < 0

    @cached_property
    def best(self) -> TriedShape | None:
        """The shape of the highest merit that was found, or None if the kernel wrote in none."""
        groups = self.trials.pins.groups or ample_groups(self.trials.flow)
        if not (tried := self._find_start(groups)):
            return None
        self.trials.runs_left = RUNS
        # Small steps come first, so that one costly extent does not use up the runs.
        for highest in (_HIGHEST_RUNG_AT_FIRST, HIGHEST_RUNG, HIGHEST_RUNG):
            before = tried
            tried = self.climb(tried, highest)
            for axis in range(3):
                if tried.shape.groups[axis] < groups[axis]:  # given up to avoid a race, which may now be gone
                    tried = self._improve(tried, [tried.shape.with_groups(axis, groups[axis])])
            if tried is before and highest == HIGHEST_RUNG:  # a full climb gained nothing
                break
        return self.finish(self._with_distinct_extents(tried)) if tried.reading.writes else None

    def _find_start(self, groups: Groups) -> TriedShape | None:
        """Return a first shape that fits: with small distinct values, with divisors of 1, or with equal bounds."""
        distinct = Shape(
            groups, tuple(_first_value(parameter, slot) for slot, parameter in enumerate(self._parameters))
        )
        if any(Role.MAGIC in parameter.roles for parameter in self._parameters):
            # A multiplier of 1 and a shift divide exactly, if the divisors are powers of two.
            distinct = distinct.with_values(dict(zip(self.slots_with(Role.DIVISOR), cycle((8, 4, 2)))))
        plain = distinct.with_values(dict.fromkeys(self.slots_with(Role.DIVISOR | Role.FACTOR), 1))
        square = distinct.with_values(dict.fromkeys(self.slots_with(Role.BOUND), _SQUARE_SIDE))
        fallbacks: list[TriedShape] = []
        # If every start races, try again and let a workgroup race on one store, which may be harmless.
        for lenient in (False, True):
            self.trials.lenient, self.trials.runs_left = lenient, RUNS
            for tried in filter(None, map(self.fitting.fit, (distinct, plain, square))):
                if not tried.reading.sloppy:
                    return tried
                fallbacks.append(tried)
            if repaired := self.fitting.repair(plain):
                fallbacks.append(repaired)
            if fallbacks:
                break
        return best_of(fallbacks)

    def _with_distinct_extents(self, tried: TriedShape) -> TriedShape:
        """Return the shape with no two extents equal and none 1, as such values can stand in for each other unseen."""
        self.trials.runs_left = max(self.trials.runs_left, RUNS // 4)
        extents = [slot for slot in self.movable if self._parameters[slot].is_extent]
        for slot in extents:
            current = tried.shape.values[slot]
            taken = {1, *(tried.shape.values[other] for other in extents if other != slot)}
            if current not in taken or self.spent:
                continue
            unused = (value for value in count(current + 1) if value not in taken)
            for value in islice(unused, 2):
                shape = tried.shape.with_values({slot: value})
                if self.trials.try_shape(shape).merit < tried.merit:
                    continue
                if fitted := self.fitting.fit(shape):
                    if fitted.merit >= tried.merit:
                        tried = fitted
                    break
        return tried

    def fit_and_keep(self, shape: Shape) -> TriedShape | None:
        """Return a shape like this one that fits, if there is one, and add it to those `found`."""
        fitted = self.fitting.fit(shape)
        return self.found.setdefault(fitted.shape, fitted) if fitted else None

    def finish(self, tried: TriedShape) -> TriedShape:
        """Return the shape with strides that mean something, and with no axis of idle workgroups."""
        shape = tried.shape
        for axis in range(3):
            if tried.spans[axis] == 1 and shape.groups[axis] > 1 and not self.trials.pins.groups:
                shape = shape.with_groups(axis, 2 if axis == 0 else 1)  # x keeps one workgroup beyond the data
        trimmed = self.fitting.try_as_is(shape)
        if trimmed and trimmed.reading.writes >= tried.reading.writes:
            tried = trimmed
        return self.fitting.with_read_strides(tried)

    def climb(self, tried: TriedShape, highest: int, modes: bool = True) -> TriedShape:
        """Give each parameter in turn the value that does best, and return the result. `highest` limits extents."""
        self.found.setdefault(tried.shape, tried)
        for slot in self.movable:
            if self.spent:
                break
            parameter = self._parameters[slot]
            if Role.SHIFT in parameter.roles:
                tried = self._climb_shift(tried, slot)
            elif parameter.is_extent or Role.COMPARED in parameter.roles:
                tried = self._climb_extent(tried, slot, highest)
            elif modes and parameter.constants:
                tried = self._improve(tried, [tried.shape.with_values({slot: mode}) for mode in parameter.modes])
        return tried

    def _climb_shift(self, tried: TriedShape, slot: int) -> TriedShape:
        """Return the shape with the best count for a shift, or for each count that is packed into its bytes."""
        for field_start in self._parameters[slot].field_shifts:
            other_fields = tried.shape.values[slot] & ~(0xFF << field_start)
            values = (other_fields | (shift << field_start) for shift in range(1, _WIDE_SHIFT))
            tried = self._improve(tried, [tried.shape.with_values({slot: value}) for value in values])
        return tried

    def _climb_extent(self, tried: TriedShape, slot: int, highest: int) -> TriedShape:
        """Return the shape with the best rung for an extent, or for a bound an odd value near that rung."""
        tried = self._improve(tried, self.grow(tried.shape, slot, highest))
        current = tried.shape.values[slot]
        if Role.BOUND not in self._parameters[slot].roles or current <= _REFINED_ABOVE:
            return tried
        between_rungs = ((current * eighths // 8) | 1 for eighths in _EIGHTHS_AROUND_A_RUNG)
        return self._improve(tried, [tried.shape.with_values({slot: value}) for value in between_rungs])

    def grow(self, shape: Shape, slot: int, highest: int) -> Iterator[Shape]:
        """Yield the shape with ever larger values in one slot, until they cost too much or change nothing more."""
        parameter = self._parameters[slot]
        if Role.BOUND not in parameter.roles and slot not in self.fitting.write_strides:
            highest = min(highest, _LARGEST_DIVISOR * parameter.granule)
        last_outcome = None
        idle_rungs, patience = 0, _PATIENCE_AT_FIRST
        for rung in _RUNGS:
            if rung > highest or idle_rungs > patience:
                return
            offset = 2 * (slot % 4) if rung > _DISTINCT_ABOVE else 0
            tried = self.trials.try_shape(shape.with_values({slot: rung + offset}))
            if not self.fitting.is_affordable(tried):
                return
            outcome = tried.reading.bits, tried.merit
            if outcome == last_outcome:
                idle_rungs += 1
            elif last_outcome is not None:  # the extent has begun to have an effect
                idle_rungs = 0
                patience = _PATIENCE_IN_BLOCKS if parameter.is_counted_in_blocks else _PATIENCE
            last_outcome = outcome
            yield tried.shape

    def _improve(self, tried: TriedShape, shapes: Iterable[Shape]) -> TriedShape:
        """Return the best of these shapes that can be made to fit, if that beats the one in hand."""
        options = [option for option in map(self.trials.try_shape, shapes) if not option.reading.stuck]
        best, failures = tried, 0
        for option in sorted(options, key=lambda option: -option.merit):
            if option.merit <= best.merit or failures >= _MAX_FAILED_FITS or (self.spent and failures):
                break
            fitted = self.fit_and_keep(option.shape)
            if fitted and fitted.merit > best.merit:
                best = fitted
            else:
                failures += 1
        return best


def _is_tuned(parameter: Parameter) -> bool:
    """Tell whether it is a specialisation constant whose default was chosen with others, which a change may break."""
    return parameter.spec_id is not None and (parameter.default > 1 or parameter.replaces is not None)


def _first_value(parameter: Parameter, slot: int) -> int:
    """Return a small value that suits the parameter's roles, and differs from its neighbours'."""
    if _is_tuned(parameter):
        return parameter.default
    if Role.MAGIC in parameter.roles:
        return 1
    if Role.SHIFT in parameter.roles:
        return sum(_WIDE_SHIFT << field_start for field_start in parameter.field_shifts)
    lap, position = divmod(slot, len(_FIRST_VALUES))
    if parameter.is_stride and parameter.spec_id is None:
        unit = parameter.granule if parameter.is_counted_in_blocks else 1
        return (_FIRST_VALUES[position] + len(_FIRST_VALUES) * lap) * unit  # no two strides are equal
    if parameter.is_extent or parameter.is_stride:
        return _FIRST_VALUES[position]
    if Role.INDEX in parameter.roles and Role.MODE not in parameter.roles:  # an offset
        return 1 + slot % 3
    return parameter.default
