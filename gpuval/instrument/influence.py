"""Answers one question: which outputs does this change move?

A *change* is a setting of an instrumented copy for one run, such as a stand-in for undefined values, a forced compare
or a mutated value. The copy also runs once with no change, and an output is *moved* where the two runs differ. Both
runs use the same compiled copy, so a difference is never the driver's own.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property
from typing import Generic, TypeVar

import numpy as np

from gpuval.compare.arrays import Array

JobData = dict[str, bytes]  # what a Job read back, by label
ByteMasks = dict[str, Array]  # by the label of an output: 1 for each byte that is marked, and else 0
Change = TypeVar("Change")


class Influence(Generic[Change]):
    """The runs of one instrumented copy on one input."""

    def __init__(self, run: Callable[[Sequence[Change]], Iterable[JobData]], no_change: Change) -> None:
        """`run` runs the copy once for each change that it is given, and gives the outputs of each run."""
        self.outputs_with, self._no_change = run, no_change

    @cached_property
    def plain(self) -> JobData:
        """The outputs with no change."""
        (outputs,) = self.outputs_with([self._no_change])
        return outputs

    def moved_by(self, *changes: Change) -> ByteMasks:
        """Return the output bytes that any of these changes moves, each in a run of its own."""
        marks, plain = ByteMasks(), self.plain
        for outputs in self.outputs_with(changes):
            mark_changes(marks, plain, outputs)
        return marks

    def moves(self, change: Change, wanted: ByteMasks) -> bool:
        """Tell whether a change moves any of the wanted bytes."""
        marks = self.moved_by(change)
        return any((marks[label] & wanted[label]).any() for label in marks.keys() & wanted.keys())

    def find_first(self, numbers: range, change_up_to: Callable[[int], Change], wanted: ByteMasks) -> int:
        """Return the first number whose change moves a wanted byte, by bisection. With none, return `numbers.stop`.

        The change for each number must include those for all the numbers before it.
        """
        return numbers.start + bisect_left(numbers, True, key=lambda last: self.moves(change_up_to(last), wanted))


def mark_changes(marks: ByteMasks, before: Mapping[str, bytes], after: Mapping[str, bytes]) -> None:
    """Add to `marks` a 1 for each byte that changed."""
    for name, data in after.items():
        if data != before[name]:
            changed = (np.frombuffer(data, np.uint8) != np.frombuffer(before[name], np.uint8)).view(np.uint8)
            marks[name] = changed | marks[name] if name in marks else changed
