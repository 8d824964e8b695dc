"""Holds both versions of the modules to the EXPECT lines of an Amber script."""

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
_LINES_LISTED = 10


class ScriptExpectations(Oracle):
    """A script's expectations. No contract of a pass excuses a miss."""

    def __init__(self, name: str, expectations: Sequence[Expectation]) -> None:
        self._file, self._expectations = Path(name).name, expectations
        self.met = f"{len(expectations):,} of {len(expectations):,} expectations hold"

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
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
        rows = []
        for _, miss in misses[:MAX_ROWS]:
            in_rewrite = miss.value_in(seen.rewrite) if seen.has_rewrite else ""
            rows.append(Row(miss.element, miss.value_in(seen.original), in_rewrite, miss.expected))
        first_line, first = misses[0]
        witness = Witness(
            element=rows[0].element,
            original=rows[0].original,
            rewrite=rows[0].rewrite,
            expected=rows[0].expected,
            differing=first.wrong,
            compared=first.compared,
            outputs={f"the EXPECT on line {line}": WrongOutput(differing=miss.wrong) for line, miss in misses},
            location=f"{self._file}:{first_line}",
        )
        reason = f"{who} the EXPECT on {_list_lines(misses)}"
        return Elements(kind, reason, _find_unequal_among(misses, seen), witness=witness, rows=tuple(rows))


def _list_lines(misses: Misses) -> str:
    lines = [str(line) for line in dict.fromkeys(line for line, _ in misses)]
    if len(lines) == 1:
        return f"line {lines[0]}"
    listed = f"lines {', '.join(lines[:_LINES_LISTED])}"
    return f"{listed} and {len(lines) - _LINES_LISTED:,} more" if len(lines) > _LINES_LISTED else listed


def _find_unequal_among(misses: Misses, seen: Observation) -> list[Difference]:
    """Return the missed elements in which the two versions differ.

    A script may read one buffer several times. An element of a later reading counts too, if neither version has
    changed it since, so that a cure of it is not taken for a new difference.
    """
    missed: dict[str, bytearray] = {}
    for _, miss in misses:
        for buffer, scalar, elements in miss.cells:
            marks = missed.setdefault(buffer.label, bytearray(len(seen.original[buffer.label])))
            buffer.type.columns(marks, prod(buffer.size))[scalar][elements] = 1
    found = []
    for unequal in seen.unequal:
        where = np.zeros_like(unequal.where)
        for reading in seen.unequal:
            if reading.output.label in missed and reading.output.field == unequal.output.field:
                unchanged = bits(reading.original) == bits(unequal.original)
                unchanged &= bits(reading.rewrite) == bits(unequal.rewrite)
                where |= unchanged & (reading.output.of(missed) != 0)
        found.append(unequal.within(where))
    return not_empty(found)
