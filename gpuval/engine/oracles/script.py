"""The EXPECT lines of an Amber script."""

from collections.abc import Iterator, Sequence
from math import prod
from pathlib import Path

import numpy as np

from gpuval.cases.amber.expectations import Expectation, Miss
from gpuval.compare.arrays import bits
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Data, Difference
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.results.result import Row, Witness, WrongOutput
from gpuval.verdict.element_class import ElementClass

Misses = list[tuple[int, Miss]]  # each with the line of its EXPECT
_ROWS = 32
_LINES_LISTED = 10


class ScriptExpectations(Oracle):
    """Holds both versions to a script's expectations. No contract excuses a miss."""

    def __init__(self, name: str, expectations: Sequence[Expectation]) -> None:
        self._file, self._expectations = Path(name).name, expectations
        self.met = f"{len(expectations):,} of {len(expectations):,} expectations hold"

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        before = self._misses(seen.original)
        if seen.rewrite is seen.original:
            yield from [self._told(ElementClass.BOTH_WRONG, "the script misses", before, seen)] if before else ()
        elif (after := self._misses(seen.rewrite)) and before:
            yield self._told(
                ElementClass.BOTH_WRONG, "both versions miss an expectation; the rewrite misses", after, seen
            )
        elif after:
            yield self._told(ElementClass.BROKEN, "only the rewrite misses", after, seen)
        elif before:
            yield self._told(ElementClass.CURED, "only the original misses", before, seen)

    def _misses(self, data: Data) -> Misses:
        return [(expectation.line, miss) for expectation in self._expectations if (miss := expectation.miss(data))]

    def _told(self, kind: ElementClass, who: str, misses: Misses, seen: Observation) -> Elements:
        rewritten = seen.rewrite is not seen.original
        rows = tuple(
            Row(miss.element, miss.value_in(seen.original), miss.value_in(seen.rewrite) * rewritten, miss.expected)
            for _, miss in misses[:_ROWS]
        )
        (line, first), row = misses[0], rows[0]
        witness = Witness(
            element=row.element,
            original=row.original,
            rewrite=row.rewrite,
            expected=row.expected,
            differing=first.wrong,
            compared=first.compared,
            outputs={f"the EXPECT on line {at}": WrongOutput(differing=miss.wrong) for at, miss in misses},
            location=f"{self._file}:{line}",
        )
        lines = list(dict.fromkeys(line for line, _ in misses))
        more = f" and {len(lines) - _LINES_LISTED:,} more" * (len(lines) > _LINES_LISTED)
        reason = f"{who} the EXPECT on line{'s' * (len(lines) > 1)} {', '.join(map(str, lines[:_LINES_LISTED]))}{more}"
        return Elements(kind, reason, _unequal_among(misses, seen), witness=witness, rows=rows)


def _unequal_among(misses: Misses, seen: Observation) -> list[Difference]:
    """A buffer that is read again later keeps its cure, where neither version has touched the element since."""
    marks: dict[str, bytearray] = {}
    for buffer, scalar, elements in (cell for _, miss in misses for cell in miss.cells):
        wrong = marks.setdefault(buffer.label, bytearray(len(seen.original[buffer.label])))
        buffer.type.columns(wrong, prod(buffer.size))[scalar][elements] = 1
    found = []
    for each in seen.unequal:
        where = np.zeros_like(each.where)
        for earlier in seen.unequal:
            if earlier.output.label in marks and earlier.output.field == each.output.field:
                kept = (bits(earlier.original) == bits(each.original)) & (bits(earlier.rewrite) == bits(each.rewrite))
                where |= kept & (earlier.output.of(marks) != 0)
        found.append(each.within(where))
    return list(filter(None, found))
