"""Values that were stored beforehand: a golden's, or a case's expectations."""

from collections.abc import Iterator, Sequence

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Output
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation
from gpuval.engine.oracles.base import Oracle, Sorter
from gpuval.verdict.element_class import ElementClass

Wanted = tuple[Output, Array, Mask]  # with the elements that do not count


class StoredValues(Oracle):
    """Holds both modules to stored values."""

    def __init__(self, what: str, wanted: Sequence[Wanted]) -> None:
        self.what, self.wanted, self.met = what, wanted, f"meets {what}"

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        sorter, differing = Sorter(seen), allowance.bounds.differing
        for output, expected, ignored in self.wanted:
            old, new = output.of(seen.original), output.of(seen.rewrite)
            before, after = (differing(output, expected, side, ignored) for side in (old, new))
            unexcused = after
            if (after & ~before).any():
                unexcused = differing(output, expected, new, ignored | (allowance.of(output) & ~before))
            classes = {
                ElementClass.BOTH_WRONG: unexcused & before,
                ElementClass.BROKEN: unexcused & ~before,
                ElementClass.CURED: before & ~after,
                ElementClass.ALLOWED: after & ~unexcused,
            }
            sorter.add(output, expected, classes)
        missing = "the shader misses" if seen.rewrite is seen.original else "both modules miss"
        reasons = {
            ElementClass.BOTH_WRONG: f"{missing} {self.what}",
            ElementClass.BROKEN: f"the rewrite misses {self.what}, which the original meets",
            ElementClass.CURED: f"the original misses {self.what}, and the rewrite meets it",
        }
        return (Elements(kind, reasons.get(kind, ""), found) for kind, found in sorter.found.items())
