"""Sets two logs side by side, and judges each pair of values by the same bounds as outputs.

Each log (a `History`) has one invocation's values, a *row* for each entry. A row has the *number* of its instruction's
*slot*, and the *words* of the value. A *pair* is one row of each log, for the same run of the same instruction, and is
named by its index. A pair that differs gets a Leeway from the rounding copy: the first side's shader with random errors
as large as Vulkan allows, whose logs over many runs show which values the instruction can give.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from gpuval.compare.arrays import Array, mismatches
from gpuval.instrument.departure.history import History
from gpuval.instrument.departure.slots import BRANCHES, LogSlot, decode_words
from gpuval.instrument.rounding.bounds import Leeway, OutputBounds
from gpuval.instrument.rounding.modes import ROUNDS, Moves, run_batches
from gpuval.instrument.rounding.precision import FloatControls, find_loosest_rules
from gpuval.spirv.edit.context import Context

LogMovedRuns = Callable[[Sequence[Moves]], Iterator[History]]  # runs the first side's rounding copy
# A packed word is judged field by field, since the rounding of a high field would excuse any value of a low one.
_PACKED = "packed "  # before the dtype of the fields
_FIELDS = {
    "PackHalf2x16": "f2",
    "PackUnorm2x16": "u2",
    "PackSnorm2x16": "i2",
    "PackUnorm4x8": "u1",
    "PackSnorm4x8": "i1",
}


def _name_scalars(ctx: Context, slot: LogSlot) -> str:
    """Return the dtype by which a slot's values are judged. Bools count as bytes."""
    if fields := _FIELDS.get(ctx.mnemonic(slot.instruction)):
        return _PACKED + fields
    return slot.form.dtype.replace("?", "u1")


def _split_words(words: Array, dtype: str) -> Array:
    """Return the scalars in each of some entries, by a dtype that `_name_scalars` gave."""
    if dtype.startswith(_PACKED):
        return np.ascontiguousarray(words[:, :1]).view(dtype.removeprefix(_PACKED))
    return decode_words(words, dtype)


class PairedLogs:
    """The entries that two logs share, in the first one's order. A pair is the same visit of the same instruction."""

    def __init__(self, first: History, second: History, matches: Mapping[int, int] | None) -> None:
        """`matches` gives the second module's origins by the first's, and is None if both logs are of one module."""
        self.first, self.second, self._matches = first, second, matches
        keys = first.make_keys()
        second_rows = second.find_rows(keys, self._translate_numbers())
        is_shared = second_rows >= 0
        # These are all indexed by pair.
        self.first_rows, self.second_rows, self._keys = first.rows[is_shared], second_rows[is_shared], keys[is_shared]
        self._first_words, self._second_words = first.words[self.first_rows], second.words[self.second_rows]
        self._numbers = first.numbers[self.first_rows]

    def _find_counterpart(self, origin: int | None) -> int | None:
        """Return the origin in the second module of the instruction that has this one in the first."""
        return origin if self._matches is None else self._matches.get(origin or 0)

    def _translate_numbers(self) -> Array:
        """Return the first log's slot number for each of the second's, or 0 where there is none of the same form."""
        numbers = np.zeros(len(self.second.slots.by_number), np.int64)
        by_origin = {instruction.origin: slot for instruction, slot in self.second.slots.by_instruction.items()}
        for instruction, ours in self.first.slots.by_instruction.items():
            theirs = by_origin.get(self._find_counterpart(instruction.origin))
            if theirs and theirs.form == ours.form:
                numbers[theirs.number : theirs.number + ours.entries] = ours.number + np.arange(ours.entries)
        return numbers

    def find_first_unequal(self) -> int | None:
        """Return the first pair whose bits differ, if one does."""
        unequal = (self._first_words != self._second_words).any(axis=1)
        return int(unequal.argmax()) if unequal.any() else None

    def judge(self, log_moved_runs: LogMovedRuns) -> Array:
        """Return the Leeway of each pair. A branch that goes another way on an equal condition is BEYOND."""
        leeway = self._judge_values(log_moved_runs)
        slots = self.first.slots.by_number
        is_branch_by_number = np.array([bool(slot and slot.instruction.opcode in BRANCHES) for slot in slots])
        equal_branches = np.flatnonzero(is_branch_by_number[self._numbers] & (leeway == Leeway.EQUAL))
        for pair in equal_branches.tolist():
            if self._goes_another_way(pair):
                leeway[pair] = Leeway.BEYOND
        return leeway

    def _judge_values(self, log_moved_runs: LogMovedRuns) -> Array:
        """Return the Leeway of each pair's worst scalar. While any is BEYOND, more runs may widen the bounds."""
        leeway = np.zeros(len(self._numbers), np.uint8)
        unequal = self._group_unequal_by_dtype()
        if not unequal:
            return leeway
        for bounds in self._widen_bounds(unequal, log_moved_runs):
            for dtype, pairs in unequal.items():
                first_scalars, second_scalars = self._decode(pairs, dtype)
                leeway[pairs] = bounds[dtype].between(first_scalars, second_scalars).leeway.max(axis=1)
            if leeway.max() < Leeway.BEYOND:
                break
        return leeway

    def _decode(self, pairs: Array, dtype: str) -> tuple[Array, Array]:
        """Return the scalars of these pairs in each log."""
        return _split_words(self._first_words[pairs], dtype), _split_words(self._second_words[pairs], dtype)

    def _group_unequal_by_dtype(self) -> dict[str, Array]:
        """Return the pairs whose values differ, by the type of their scalars."""
        ctx, slots = self.first.slots.flow.ctx, self.first.slots.by_number
        dtype_by_number = np.array([_name_scalars(ctx, slot) if slot else "" for slot in slots])
        dtypes = dtype_by_number[self._numbers]
        unequal = {}
        for dtype in map(str, np.unique(dtypes)):
            pairs = np.flatnonzero(dtypes == dtype)
            differs = mismatches(*self._decode(pairs, dtype)).any(axis=1)
            if differs.any():
                unequal[dtype] = pairs[differs]
        return unequal

    def _goes_another_way(self, pair: int) -> bool:
        """Tell whether a pair of branches went to blocks that do not match."""
        ours = self.first.find_branch_target(int(self.first_rows[pair]))
        theirs = self.second.find_branch_target(int(self.second_rows[pair]))
        if not ours or not theirs:
            return False
        expected = self._find_counterpart(ours.origin)
        return expected is not None and expected != theirs.origin

    def _widen_bounds(
        self, unequal: dict[str, Array], log_moved_runs: LogMovedRuns
    ) -> Iterator[dict[str, OutputBounds]]:
        """Yield the bounds of the unequal pairs, by dtype, after each further round of runs."""

        def run(runs: Sequence[Moves]) -> Iterator[dict[str, Array]]:
            """Yield the values that each run of the rounding copy gives for the unequal pairs, by dtype."""
            for history in log_moved_runs(runs):
                rows = history.find_rows(self._keys)
                # A run that took another path has nothing to add to the first side's value.
                words = np.where(rows[:, None] >= 0, history.words[rows], self._first_words)
                yield {dtype: _split_words(words[pairs], dtype) for dtype, pairs in unequal.items()}

        controls = [FloatControls(self.first.slots.flow)]
        (unmoved,) = run([Moves()])
        bounds = {
            dtype: OutputBounds(values, find_loosest_rules(controls, values)) for dtype, values in unmoved.items()
        }
        for batches in ROUNDS:
            # A trial is a run that only rounds, and perhaps runs that also replace denormals, or NaN and infinity.
            for rounded, denormal, non_finite in run_batches(batches, run):
                for dtype, each in bounds.items():
                    each.add_trial(
                        rounded[dtype], denormal[dtype] if denormal else None, non_finite[dtype] if non_finite else None
                    )
            yield bounds
