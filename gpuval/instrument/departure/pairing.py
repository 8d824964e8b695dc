"""Sets two logs side by side, and classes each pair of values as the outputs are classed."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from gpuval.compare.arrays import Array, mismatches
from gpuval.instrument.departure.history import History
from gpuval.instrument.departure.slots import BRANCHES, typed
from gpuval.instrument.rounding.bounds import Leeway, OutputBounds
from gpuval.instrument.rounding.modes import ROUNDS, Moves, by_trial
from gpuval.instrument.rounding.precision import FloatControls, loosest

MovedLogs = Callable[[Sequence[Moves]], Iterator[History]]  # of the first side's rounding copy


class PairedLogs:
    """The entries that both logs have, in the first one's order. `rows` has their rows in each."""

    def __init__(self, first: History, second: History, matches: Mapping[int, int] | None) -> None:
        self.first, self.second, self._matches = first, second, matches
        theirs = second.rows_of(keys := first.keys(), self._renumbered())
        self.rows, self._keys = np.stack([first.rows, theirs])[:, theirs >= 0], keys[theirs >= 0]

    def _match(self, origin: int | None) -> int | None:
        return origin if self._matches is None else self._matches.get(origin or 0)

    def _renumbered(self) -> Array:
        """The first side's number for each of the second's, or 0."""
        numbers = np.zeros(len(self.second.slots.by_number), np.int64)
        by_origin = {i.origin: slot for i, slot in self.second.slots.of.items()}
        for i, ours in self.first.slots.of.items():
            theirs = by_origin.get(self._match(i.origin))
            if theirs and (theirs.dtype, theirs.shape) == (ours.dtype, ours.shape):
                numbers[theirs.number : theirs.number + ours.entries] = ours.number + np.arange(ours.entries)
        return numbers

    def first_unequal(self) -> int | None:
        unequal = (self.first.words[self.rows[0]] != self.second.words[self.rows[1]]).any(axis=1)
        return int(unequal.argmax()) if unequal.any() else None

    def leeway(self, moved: MovedLogs) -> Array:
        """For each pair. A branch that goes another way on an equal condition is BEYOND."""
        ours, theirs = self.first.words[self.rows[0]], self.second.words[self.rows[1]]
        slots, numbers = self.first.slots.by_number, self.first.numbers[self.rows[0]]
        leeway, unequal = np.zeros(len(ours), np.uint8), {}
        dtypes = np.array([slot.dtype.replace("?", "u1") if slot else "" for slot in slots])[numbers]
        for dtype in map(str, np.unique(dtypes)):
            at = np.flatnonzero(dtypes == dtype)
            if len(at := at[mismatches(typed(ours[at], dtype), typed(theirs[at], dtype)).any(axis=1)]):
                unequal[dtype] = at
        for round_ in self._bounds(unequal, ours, moved) if unequal else ():
            for dtype, at in unequal.items():
                classed = round_[dtype].between(typed(ours[at], dtype), typed(theirs[at], dtype))
                leeway[at] = classed.leeway.max(axis=1)
            if leeway.max() < Leeway.BEYOND:
                break
        branches = np.array([bool(slot and slot.instruction.opcode in BRANCHES) for slot in slots])[numbers]
        agreed = np.flatnonzero(branches & (leeway == Leeway.EQUAL)).tolist()
        leeway[list(filter(self._parts_ways, agreed))] = Leeway.BEYOND
        return leeway

    def _parts_ways(self, at: int) -> bool:
        row, other = self.rows[:, at].tolist()
        ours, theirs = self.first.target(row), self.second.target(other)
        return bool(ours and theirs and self._match(ours.origin) not in (None, theirs.origin))

    def _bounds(self, unequal: dict[str, Array], ours: Array, moved: MovedLogs) -> Iterator[dict[str, OutputBounds]]:
        """After each round of runs, the bounds of the unequal pairs, by dtype."""

        def by_dtype(runs: Sequence[Moves]) -> Iterator[dict[str, Array]]:
            """A run that took another path has nothing to add to the first side's value."""
            for history in moved(runs):
                rows = history.rows_of(self._keys)
                words = np.where(rows[:, None] >= 0, history.words[rows], ours)
                yield {dtype: typed(words[at], dtype) for dtype, at in unequal.items()}

        controls, (plain,) = FloatControls(self.first.slots.flow), by_dtype([Moves()])
        bounds = {dtype: OutputBounds(values, loosest([controls], values)) for dtype, values in plain.items()}
        for batches in ROUNDS:
            for rounded, small, special in by_trial(batches, by_dtype):
                for dtype, each in bounds.items():
                    each.add(rounded[dtype], small[dtype] if small else None, special[dtype] if special else None)
            yield bounds
