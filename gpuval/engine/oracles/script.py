"""Holds both versions of the modules to the EXPECT lines of an Amber script.

`engine/sources/scripts.py` makes this oracle. A *Miss* says how one EXPECT failed. The script's Job reads a buffer back
at each moment that an EXPECT looks at it; each such *snapshot* has a label of its own, and is a separate output.
"""

from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path

import numpy as np

from gpuval.cases.amber.expectations import Expectation, Miss
from gpuval.compare.arrays import bits
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Data, Difference, not_empty
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.witnesses import MAX_ROWS
from gpuval.results.result import Row, Witness, WrongOutput
from gpuval.verdict.element_class import ElementClass

Misses = list[tuple[int, Miss]]  # each with the line of its EXPECT
_LINES_LISTED = 10  # in a reason


class ScriptExpectations(Oracle):
    """A script's expectations. No contract of a pass excuses a miss."""

    def __init__(self, name: str, expectations: Sequence[Expectation]) -> None:
        self._file, self._expectations = Path(name).name, expectations
        self.met = f"{len(expectations):,} of {len(expectations):,} expectations hold"

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        """Yield one finding for the whole script, if either version misses any expectation."""
        before = self._find_misses(seen.original)
        after = self._find_misses(seen.rewrite) if seen.has_rewrite else before
        if before and after:
            who = "both versions miss an expectation; the rewrite misses" if seen.has_rewrite else "the script misses"
            yield self._describe(ElementClass.BOTH_WRONG, who, after, seen)
        elif after:
            yield self._describe(ElementClass.BROKEN, "only the rewrite misses", after, seen)
        elif before:
            yield self._describe(ElementClass.CURED, "only the original misses", before, seen)

    def _find_misses(self, data: Data) -> Misses:
        return [(expectation.line, miss) for expectation in self._expectations if (miss := expectation.miss(data))]

    def _describe(self, kind: ElementClass, who: str, misses: Misses, seen: Observation) -> Elements:
        """Make the finding for some misses, with its own witness and rows. `who` starts the sentence of its reason."""
        rows = []
        for _, miss in misses[:MAX_ROWS]:
            in_rewrite = miss.value_in(seen.rewrite) if seen.has_rewrite else ""
            rows.append(Row(miss.element, miss.value_in(seen.original), in_rewrite, miss.expected))
        first_line, first_miss = misses[0]
        first_row = rows[0]
        witness = Witness(
            element=first_row.element,
            original=first_row.original,
            rewrite=first_row.rewrite,
            expected=first_row.expected,
            differing=first_miss.wrong,
            compared=first_miss.compared,
            outputs={f"the EXPECT on line {line}": WrongOutput(differing=miss.wrong) for line, miss in misses},
            location=f"{self._file}:{first_line}",
        )
        reason = f"{who} the EXPECT on {_list_lines(misses)}"
        return Elements(kind, reason, _find_unequal_among(misses, seen), witness=witness, rows=tuple(rows))


def _list_lines(misses: Misses) -> str:
    """Name the lines of the missed EXPECTs, as in "lines 3, 7"."""
    lines = [str(line) for line in dict.fromkeys(line for line, _ in misses)]
    if len(lines) == 1:
        return f"line {lines[0]}"
    listed = f"lines {', '.join(lines[:_LINES_LISTED])}"
    return f"{listed} and {len(lines) - _LINES_LISTED:,} more" if len(lines) > _LINES_LISTED else listed


def _mark_missed(misses: Misses, seen: Observation) -> dict[str, bytearray]:
    """Return a buffer of zeros for each snapshot that has a miss, by label, with a 1 in each scalar that is wrong."""
    missed: dict[str, bytearray] = {}
    for _, miss in misses:
        for snapshot, component, indices in miss.cells:
            marks = missed.setdefault(snapshot.label, bytearray(len(seen.original[snapshot.label])))
            views_by_component = snapshot.type.columns(marks, prod(snapshot.size))
            views_by_component[component][indices] = 1
    return missed


def _find_unequal_among(misses: Misses, seen: Observation) -> list[Difference]:
    """Return the missed elements in which the two versions differ.

    A missed element counts in every snapshot in which both versions have the same values for it as where it was missed.
    Otherwise a cure of it would be taken for a new difference when the buffer is read again.
    """
    missed = _mark_missed(misses, seen)
    with_misses = [unequal for unequal in seen.unequal if unequal.output.label in missed]
    found = []
    for unequal in seen.unequal:
        where = np.zeros_like(unequal.where)
        for snapshot in with_misses:
            if snapshot.output.field == unequal.output.field:  # the same part of the same buffer
                same_values = bits(snapshot.original) == bits(unequal.original)
                same_values &= bits(snapshot.rewrite) == bits(unequal.rewrite)
                where |= same_values & (snapshot.output.of(missed) != 0)
        found.append(unequal.within(where))
    return not_empty(found)
