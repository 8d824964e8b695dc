"""Changes inputs until a compare meets a goal.

First as fuzzers' compare logging does: where an operand is some input's very value, put the wanted one there. Then,
for computed operands, one input at a time: secants, likely values, and bisection.
"""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, pairwise
from typing import Any

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.goals import Goal
from gpuval.harness.inputs.values import InputGenerator
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.definedness import DefinednessCheck
from gpuval.instrument.launch import Inputs
from gpuval.instrument.probes import sides_of
from gpuval.instrument.trace import Trace

_MAX_COLUMNS = 12
_COMPILE_COST = 25
_PLAIN_SIZE = 500  # instructions, up to which a compile costs just that


class State(Struct, frozen=True, eq=False):
    """A set of inputs on the way to a goal."""

    inputs: Inputs
    held: frozenset[InputField] = frozenset()  # what steering has set


class Budget(Struct):
    """Counted in runs, not seconds, so that it ends at the same input on every machine."""

    left: float
    _compiled: set[tuple[bytes, ...]] = set()

    def charge(self, builder: JobBuilder, inputs: Inputs, trace: Trace | None) -> None:
        if trace is None:
            self.left -= 4 * _COMPILE_COST
            return
        spec = tuple(inputs[memory.name] for memory in builder.memories if memory.role == "spec")
        self.left -= trace.cost + _compile_cost(builder) * (spec not in self._compiled)
        self._compiled.add(spec)

    def affords_compiles(self, builder: JobBuilder) -> bool:
        return _compile_cost(builder) < 4 * _COMPILE_COST


def _compile_cost(builder: JobBuilder) -> float:
    return _COMPILE_COST * max(1, builder.flow.size / _PLAIN_SIZE)


class Attempt(Struct, frozen=True, eq=False):
    """One run towards a goal, with the operands that its compare saw."""

    state: State
    trace: Trace
    lanes: Array
    sides: tuple[Array, Array]  # by lane and component
    met: Array


class _DoneError(Exception):
    """Carries the Attempt that meets the goal, or None when the runs are spent."""


class Solver:
    """Changes inputs, within a budget of runs, until one goal is met."""

    def __init__(
        self, definedness: DefinednessCheck, values: InputGenerator, budget: Budget, goal: Goal, runs: float
    ) -> None:
        self.definedness, self.values, self.budget, self.goal = definedness, values, budget, goal
        self._floor = max(budget.left - runs, 0)
        self._component = 0
        self._among: Array | None = None

    def solve(self, state: State, among: Array | None = None) -> Attempt | None:
        """A run in which some lane, of those `among` if given, meets the goal in every component."""
        self._among = among
        sample = self._sample(state)
        for component in range(sample.met.shape[1] if sample else 0):
            self._component = component
            if sample and not self._meets(sample):
                try:
                    self._substitute(sample)
                    self._descend(sample)
                    return None
                except _DoneError as done:
                    sample = done.args[0]
        return sample

    def _sample(self, state: State) -> Attempt | None:
        trace = self.definedness.trace(state.inputs, self.goal.at)
        self.budget.charge(self.values.builder, state.inputs, trace)
        if not trace or trace.tripped:
            return None
        lanes, a, b = trace.operands(self.goal.at)
        if self._among is not None:
            kept = np.isin(lanes, self._among)
            lanes, a, b = lanes[kept], a[kept], b[kept]
        if self.goal.literal is not None:
            b = np.full(a.shape, self.goal.literal, np.uint64).astype(a.dtype)
        return Attempt(state, trace, lanes, (a, b), self.goal.met(a, b)) if len(lanes) else None

    def _meets(self, sample: Attempt) -> bool:
        return bool(sample.met[:, : self._component + 1].all(axis=1).any())

    def _try(self, base: Attempt, column: InputField, inputs: Inputs) -> Attempt | None:
        if self.budget.left <= self._floor:
            raise _DoneError(None)
        sample = self._sample(State(inputs, base.state.held | {column}))
        if sample and self._meets(sample):
            raise _DoneError(sample)
        return sample

    def _open_rows(self, sample: Attempt) -> Array:
        return np.flatnonzero(sample.met[:, : self._component].all(axis=1))

    def _operands(self) -> list[int]:
        return sides_of(self.goal.at)

    def _columns(self, operands: list[int], sample: Attempt) -> list[InputField]:
        """Those that an earlier goal set come last, so as not to undo it."""
        columns = self.values.feeding(self.definedness.tracer.flow, operands)[:_MAX_COLUMNS]
        return sorted(columns, key=lambda column: (column.memory.role == "spec", column in sample.state.held))

    def _substitute(self, sample: Attempt) -> None:
        # Some lanes only, so that the other inputs stay distinct for the next compare.
        rows = self._open_rows(sample)[::5]
        for side, operand in enumerate(self._operands()):
            own, other = (sample.sides[which][rows, self._component] for which in (side, 1 - side))
            order = np.argsort(own)
            for column in self._columns([operand], sample):
                with np.errstate(all="ignore"):
                    current = column.get(sample.state.inputs).astype(own.dtype)
                row = order[np.minimum(np.searchsorted(own[order], current), len(own) - 1)]
                if not (matches := own[row] == current).any():
                    continue
                for aim in self.goal.aims(other, side)[:2]:
                    if all(self.values.allowed(column, value) for value in set(aim[row][matches].tolist())):
                        self._try(sample, column, column.set(sample.state.inputs, aim[row], matches))

    def _gap(self, sample: Attempt | None, lane: int) -> float:
        """How far one lane's first side is from the nearest value that would do; NaN if it did not get there."""
        if sample is None or not (rows := np.flatnonzero(sample.lanes == lane)).size:
            return np.nan
        if not sample.met[rows[0], : self._component].all():
            return np.nan
        a, b = (side[rows[:1], self._component] for side in sample.sides)
        aims = self.goal.aims(b, 0)
        return float(a[0].item() - (aims[0] if aims else b)[0].item())

    def _descend(self, sample: Attempt) -> None:
        rows = self._open_rows(sample)
        with np.errstate(all="ignore"):
            a, b = (side[rows, self._component].astype(np.float64) for side in sample.sides)
            lane = int(sample.lanes[rows[np.argsort(np.abs(a - b), kind="stable")[0]]])
        columns = self._columns(self._operands(), sample)
        # Zero is the commonest operand to want, and most often comes from a zero.
        for column in columns:
            if column.memory.role != "spec":
                self._try(sample, column, column.set(sample.state.inputs, 0))
        for column, part, where in _lines(columns):
            closest = self._line(sample, column, part, where, lane)
            if closest and not abs(self._gap(closest, lane)) > 0.5 * abs(self._gap(sample, lane)):
                sample = closest

    def _line(self, base: Attempt, column: InputField, part: InputField, where: Any, lane: int) -> Attempt | None:
        """Gives all of `part` one value, and searches for it. Returns the closest miss."""
        dtype = np.dtype(column.field.dtype)
        floating = dtype.kind == "f"
        tried: dict[float, tuple[float, Attempt | None]] = {}

        def at(x: float) -> None:
            with np.errstate(all="ignore"), suppress(OverflowError, ValueError):
                x = float(dtype.type(x)) if floating else round(x)
                if x not in tried and self.values.allowed(column, x):
                    sample = self._try(base, column, part.set(base.state.inputs, dtype.type(x), where))
                    tried[x] = self._gap(sample, lane), sample

        def points() -> list[tuple[float, float]]:
            return sorted((x, gap) for x, (gap, _) in tried.items() if np.isfinite(gap) and np.isfinite(x))

        start = part.get(base.state.inputs).flat[0].item()
        start = start if np.isfinite(start) else 1.0
        a, b = (side[base.lanes == lane, self._component] for side in base.sides)
        aims = [aim[0].item() for aim in self.goal.aims(b, 0)[:1] + self.goal.aims(a, 1)[:1]]
        for x in (start, start + (0.25 if floating else 1), *aims[:1]):
            at(x)
        if len({gap for _, gap in points()}) < 2:
            for x in (0, -1 - start, 16 * start + 7, 1e4 if floating else np.iinfo(dtype).max // 3):
                at(x)
            if len({gap for _, gap in points()}) < 2 and (floating or len(tried) == len(points())):
                return None
        for likely in ((), self._likely(dtype, start, aims, a[0].item())):
            for x in likely:
                at(x)
            for _ in range(4):
                best = sorted(points(), key=lambda point: abs(point[1]))[:2]
                if len(best) == 2 and best[0][1] != best[1][1]:
                    at(best[0][0] - best[0][1] * (best[1][0] - best[0][0]) / (best[1][1] - best[0][1]))
        while brackets := [(low, high) for low, high in pairwise(points()) if (low[1] < 0) != (high[1] < 0)]:
            low, high = min(brackets, key=lambda pair: abs(pair[0][1] - pair[1][1]))
            before = len(points())
            at(_between(low[0], high[0], dtype))
            if len(points()) == before:
                break
        return tried[min(points(), key=lambda point: abs(point[1]))[0]][1] if points() else None

    def _likely(self, dtype: np.dtype[Any], start: Any, aims: list[Any], operand: Any) -> list[float]:
        if dtype.kind == "f":
            return [0, 1, -1, *aims, 0.5, 4, 64, -64, 1e4]
        masks = [aim for aim in aims if isinstance(aim, int) and isinstance(operand, int)]
        bits = [
            value for aim in masks[:1] for value in (start ^ operand ^ aim, aim << 4, aim << 8, aim << 16, aim << 24)
        ]
        return [0, 1, 2, 3, *aims, *bits, *islice(reversed(self.values.integer_constants), 8), -1, np.iinfo(dtype).max]


def _lines(columns: list[InputField]) -> Iterator[tuple[InputField, InputField, Any]]:
    """Whole members first, then their components, then every other element, for operands made of neighbours."""
    yield from ((column, column, True) for column in columns)
    for column in columns:
        if len(parts := column.components()) > 1:
            yield from ((column, part, True) for part in parts)
    for column in columns:
        if column.memory.role == "storage" and column.field.array_axes:
            yield column, column, np.indices(column.field.shape)[0] % 2 == 1


def _between(low: float, high: float, dtype: np.dtype[Any]) -> float:
    """Halfway by the count of floats, so that any bracket closes in as many steps as the type has bits."""
    if dtype.kind != "f":
        return (low + high) // 2
    if low < 0 < high:
        return 0.0
    sizes = np.abs(np.array([low, high], dtype)).view(f"u{dtype.itemsize}")
    middle = float(np.array(sum(sizes.tolist()) // 2, sizes.dtype).view(dtype))
    return -middle if low < 0 else middle
