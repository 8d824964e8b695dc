"""Changes inputs until a compare meets a goal, by running the shader and reading the operands that it logged.

It first does as a fuzzer's compare logging does: where an operand is some input's very value, it puts the wanted value
there. For computed operands it then searches along one input at a time, by secants, likely values and bisection.

Steering makes one Solver for each try at a Goal. A *lane* is an invocation's number. The *sides* are the compare's two
operands, an *aim* is a value for one of them that would meet the goal, and the *gap* is the left side less its aim.
Every changed input is run by `_try`, which ends the whole search with an exception as soon as one meets the goal.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.goals import LEFT, RIGHT, Goal
from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.inputs.zero_finder import ZeroFinder
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.definedness import DefinednessCheck
from gpuval.instrument.launch import Inputs
from gpuval.instrument.trace import Trace

_MAX_FIELDS = 12  # of those that feed a compare, the nearest
_COMPILE_COST = 25  # in runs
_PLAIN_SIZE = 500  # instructions, up to which a compile costs just that
_FAILED_RUN_COST = 4 * _COMPILE_COST  # a driver that crashed or hung has to start and compile again
_MAX_AFFORDABLE_COMPILE = 4 * _COMPILE_COST
_SUBSTITUTED_ROW_STEP = 5  # every fifth row only, so that the other inputs stay distinct for the next compare
_SHARE_FOR_ZEROS = 1 / 4  # of a search's runs, at most
_MAX_AIMS = 2  # to substitute for one input
_MAX_CONSTANTS = 8  # of the shader's own integers, to try as an input's value
_LIKELY_FLOAT_SCALES = (0.5, 4, 64, -64, 1e4)
_BIT_FIELD_STARTS = (4, 8, 16, 24)  # where a number that is packed into an integer often begins


class State(Struct, frozen=True, eq=False):
    """A set of inputs on the way to a goal."""

    inputs: Inputs
    held: frozenset[InputField] = frozenset()  # what steering has set, and later changes should leave alone


class Budget(Struct):
    """The runs that steering may still spend. It counts no seconds, so it ends at the same input on every machine."""

    left: float
    _compiled: set[tuple[bytes, ...]] = set()  # the values of the specialisation constants in each run so far

    def charge(self, builder: JobBuilder, inputs: Inputs, trace: Trace | None) -> None:
        """Take off the cost of a run, and of its compile if it needed one. A run that failed has no trace."""
        if trace is None:
            self.left -= _FAILED_RUN_COST
            return
        constants = tuple(inputs[block.name] for block in builder.blocks if block.role == "spec")
        compile_cost = 0 if constants in self._compiled else _compile_cost(builder)
        self.left -= trace.cost + compile_cost
        self._compiled.add(constants)

    @contextmanager
    def holding_back(self, runs: float) -> Iterator[None]:
        """Keep these runs for later: within the `with` block, `left` is so much smaller."""
        held = max(runs, 0)
        self.left -= held
        try:
            yield
        finally:
            self.left += held

    @contextmanager
    def adding(self, runs: float) -> Iterator[None]:
        """Allow just these runs within the `with` block, and take none of them from what is left for later."""
        left, self.left = self.left, runs
        try:
            yield
        finally:
            self.left = left

    def at_most(self, runs: float) -> AbstractContextManager[None]:
        """Hold back all but these runs."""
        return self.holding_back(self.left - runs)

    def affords_compiles(self, builder: JobBuilder) -> bool:
        """Tell whether the shader is small enough to be compiled for many values of its constants."""
        return _compile_cost(builder) < _MAX_AFFORDABLE_COMPILE


def _compile_cost(builder: JobBuilder) -> float:
    """Return what one compile of the shader costs, in runs."""
    return _COMPILE_COST * max(1, builder.flow.size / _PLAIN_SIZE)


class Attempt(Struct, frozen=True, eq=False):
    """One run towards a goal. Its arrays have a row for each invocation that reached the compare."""

    state: State
    trace: Trace
    lanes: Array  # the number of each row's invocation
    sides: tuple[Array, Array]  # the compare's two operands, by row and component
    met: Array  # whether the goal was met, by row and component


class _SearchEndedError(Exception):
    """The end of a search from however deep in it, with the Attempt that met the goal, or None if the runs ran out."""

    def __init__(self, attempt: Attempt | None) -> None:
        self.attempt = attempt


class _Direction(NamedTuple):
    """What one search gives a single value to: all or one component of an input, in all or some of its elements."""

    whole: InputField  # the input
    part: InputField  # the same input, or one component of it
    elements: Array | bool = True  # a mask of the array elements to change; True is all


class Solver:
    """A search for inputs that meet one goal, within a number of runs."""

    def __init__(
        self, definedness: DefinednessCheck, values: InputGenerator, budget: Budget, goal: Goal, runs: float
    ) -> None:
        self.definedness, self.values, self.budget, self.goal = definedness, values, budget, goal
        self._runs = runs
        self._stop_at = max(budget.left - runs, 0)
        self._component = 0  # of a vector compare: the one being solved, while those before it must stay met
        self._among: Array | None = None  # the lanes that count, or None for all

    def solve(self, state: State, among: Array | None = None) -> Attempt | None:
        """Return a run in which some invocation, of those `among` if given, meets the goal in every component."""
        self._among = among
        attempt = self._run(state)
        components = attempt.met.shape[1] if attempt else 0
        for component in range(components):
            self._component = component
            if attempt and not self._meets_goal(attempt):
                attempt = self._solve_component(attempt)
        return attempt

    def _solve_component(self, start: Attempt) -> Attempt | None:
        """Return a run that meets the goal in the current component too, or None."""
        try:
            self._substitute(start)
            self._descend(start)
        except _SearchEndedError as ended:
            return ended.attempt
        return None

    def _run(self, state: State) -> Attempt | None:
        """Run the shader. Return None if it went out of bounds, or no wanted invocation reached the compare."""
        trace = self.definedness.trace(state.inputs, self.goal.at)
        self.budget.charge(self.values.builder, state.inputs, trace)
        if not trace or trace.tripped:  # the driver failed, or a check on an index or a loop did
            return None
        lanes, left, right = trace.operands(self.goal.at)
        if self._among is not None:
            kept = np.isin(lanes, self._among)
            lanes, left, right = lanes[kept], left[kept], right[kept]
        if self.goal.literal is not None:
            literal = np.full(left.shape, self.goal.literal, np.uint64).astype(left.dtype)
            left, right = (left, literal) if self.goal.steered_side == LEFT else (literal, right)
        return Attempt(state, trace, lanes, (left, right), self.goal.met(left, right)) if len(lanes) else None

    def _meets_goal(self, attempt: Attempt) -> bool:
        """Tell whether some invocation meets the goal in the current component and in all before it."""
        return bool(attempt.met[:, : self._component + 1].all(axis=1).any())

    def _try(self, base: Attempt, changed: InputField, inputs: Inputs) -> Attempt | None:
        """Run with one input changed, and return the miss. End the search if it is a hit, or if no runs are left."""
        if self.budget.left <= self._stop_at:
            raise _SearchEndedError(None)
        attempt = self._run(State(inputs, base.state.held | {changed}))
        if attempt and self._meets_goal(attempt):
            raise _SearchEndedError(attempt)
        return attempt

    def _candidate_rows(self, attempt: Attempt) -> Array:
        """Return the rows that meet the goal in all earlier components."""
        return np.flatnonzero(attempt.met[:, : self._component].all(axis=1))

    def _inputs_behind(self, operands: list[int], attempt: Attempt) -> list[InputField]:
        """Return the inputs to try. Those that an earlier goal set come late, so as not to undo it."""
        input_fields = self.values.feeding(self.definedness.tracer.flow, operands)[:_MAX_FIELDS]
        return sorted(input_fields, key=lambda each: (each.role == "spec", each in attempt.state.held))

    def _substitute(self, base: Attempt) -> None:
        """Find input elements that equal a logged operand, and put there what would meet the goal in that row."""
        rows = self._candidate_rows(base)[::_SUBSTITUTED_ROW_STEP]
        for side, operand in self.goal.operands.items():
            logged = base.sides[side][rows, self._component]
            opposite = base.sides[1 - side][rows, self._component]
            order = np.argsort(logged)
            for input_field in self._inputs_behind([operand], base):
                with np.errstate(all="ignore"):
                    elements = input_field.get(base.state.inputs).astype(logged.dtype)
                # Look each element up among the logged operands, by binary search.
                position = np.minimum(np.searchsorted(logged[order], elements), len(logged) - 1)
                row_of_element = order[position]
                matches = logged[row_of_element] == elements
                if not matches.any():
                    continue
                for aim in self.goal.aims(opposite, side)[:_MAX_AIMS]:
                    wanted = aim[row_of_element]
                    if all(self.values.allowed(input_field, value) for value in set(wanted[matches].tolist())):
                        self._try(base, input_field, input_field.set(base.state.inputs, wanted, matches))

    def _gap(self, attempt: Attempt | None, lane: int) -> float:
        """Return how far an invocation's left operand is from the nearest value that would do, or NaN if unknown."""
        if attempt is None:
            return np.nan
        rows = np.flatnonzero(attempt.lanes == lane)
        if not rows.size or not attempt.met[rows[0], : self._component].all():
            return np.nan
        left, right = (side[rows[:1], self._component] for side in attempt.sides)
        aims = self.goal.aims(right, LEFT)
        target = aims[0] if aims else right
        return float(left[0].item() - target[0].item())

    def _descend(self, base: Attempt) -> None:
        """Follow the invocation whose operands are closest, and close its gap by changing one input at a time."""
        rows = self._candidate_rows(base)
        with np.errstate(all="ignore"):
            left, right = (side[rows, self._component].astype(np.float64) for side in base.sides)
            closest_first = np.argsort(np.abs(left - right), kind="stable")  # unlike argmin, this puts NaN last
        lane = int(base.lanes[rows[closest_first[0]]])
        input_fields = self._inputs_behind(list(self.goal.operands.values()), base)
        # Zero is the commonest operand to want, and most often comes from a zero.
        for input_field in input_fields[: int(self._runs * _SHARE_FOR_ZEROS)]:
            if input_field.role != "spec":
                self._try(base, input_field, input_field.set(base.state.inputs, 0))
        for direction in _directions(input_fields):
            closest = self._search_along(base, direction, lane)
            if closest and _is_progress(self._gap(base, lane), self._gap(closest, lane)):
                base = closest

    def _search_along(self, base: Attempt, direction: _Direction, lane: int) -> Attempt | None:
        """Search for the value in one direction that closes an invocation's gap. Return the closest miss."""
        dtype = np.dtype(direction.whole.field.dtype)
        attempts: dict[float, Attempt | None] = {}

        def measure(value: float) -> float | None:
            if not self.values.allowed(direction.whole, value):
                return None
            inputs = direction.part.set(base.state.inputs, dtype.type(value), direction.elements)
            attempts[value] = self._try(base, direction.whole, inputs)
            return self._gap(attempts[value], lane)

        start = direction.part.get(base.state.inputs).flat[0].item()
        if not np.isfinite(start):
            start = 1.0
        left, right = (side[base.lanes == lane, self._component] for side in base.sides)
        # The input may be either side itself, so the best aim for each is worth trying as its value.
        best_aims = self.goal.aims(right, LEFT)[:1] + self.goal.aims(left, RIGHT)[:1]
        aims = [aim[0].item() for aim in best_aims]

        finder = ZeroFinder(dtype, measure)
        if not finder.finds_effect(start, aims[:1]):
            return None
        finder.follow_secants()
        finder.try_values(self._likely_values(dtype, start, aims, left[0].item()))
        finder.follow_secants()
        finder.bisect()
        closest = finder.closest()
        return None if closest is None else attempts[closest]

    def _likely_values(self, dtype: np.dtype[Any], start: Any, aims: list[Any], operand: Any) -> list[float]:
        """Return values that often meet a goal when the operand does not follow the input smoothly."""
        if dtype.kind == "f":
            return [0, 1, -1, *aims, *_LIKELY_FLOAT_SCALES]
        as_bit_fields = []
        if aims and isinstance(aims[0], int) and isinstance(operand, int):
            aim = aims[0]
            wrong_bits = operand ^ aim  # flipping these in the input helps if the operand is a mask of it
            as_bit_fields = [start ^ wrong_bits, *(aim << shift for shift in _BIT_FIELD_STARTS)]
        largest_constants = self.values.integer_constants[::-1][:_MAX_CONSTANTS]
        return [0, 1, 2, 3, *aims, *as_bit_fields, *largest_constants, -1, np.iinfo(dtype).max]


def _is_progress(old_gap: float, new_gap: float) -> bool:
    """Tell whether a miss is worth going on from: it at least halves the gap, or a gap is unknown."""
    if np.isnan(old_gap) or np.isnan(new_gap):
        return True
    return abs(new_gap) <= abs(old_gap) / 2


def _directions(input_fields: list[InputField]) -> Iterator[_Direction]:
    """Yield whole inputs first, then their components, then every other element, for operands made of neighbours."""
    for input_field in input_fields:
        yield _Direction(input_field, input_field)
    for input_field in input_fields:
        if len(components := input_field.components()) > 1:
            yield from (_Direction(input_field, component) for component in components)
    for input_field in input_fields:
        if input_field.role == "storage" and input_field.in_array:
            odd_elements = np.indices(input_field.field.shape)[0] % 2 == 1
            yield _Direction(input_field, input_field, odd_elements)
