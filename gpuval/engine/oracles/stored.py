"""Holds both modules to values that were stored beforehand: a golden's, a case's, or another device's record."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Output, differing, find_far_apart
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle, Sorter
from gpuval.verdict.element_class import ElementClass


class Expected(NamedTuple):
    """The right values of one output."""

    output: Output  # with the tolerance that holds against these values
    values: Array
    ignored: Mask  # the elements that do not count


@dataclasses.dataclass(eq=False)
class StoredValues(Oracle):
    """Stored values that both modules must meet."""

    what: str = dataclasses.field()  # with no default, unlike that of Oracle
    expected: Sequence[Expected]
    skips_undefined: bool = False  # an element that is undefined in this observation does not count either
    can_cure: bool = True  # the original is the shader that gave them, so a miss of its own is the device's fault
    # The class for a value that Vulkan allows, and that is far from the stored one. None passes over it in silence.
    far_but_legal: ElementClass | None = None

    def __post_init__(self) -> None:
        self.met = f"meets {self.what}"
        self.accepts_rounding = any(each.output.tolerance.vulkan for each in self.expected)

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        sorter = Sorter(seen)
        for output, values, ignored in self.expected:
            if self.skips_undefined:
                ignored = ignored | output.any_byte(seen.ignored)
            sorter.add(output, values, self._classify(seen, allowance, Expected(output, values, ignored)))
        missing = "both modules miss" if seen.has_rewrite and self.can_cure else "the shader misses"
        reasons = {
            ElementClass.BOTH_WRONG: f"{missing} {self.what}",
            ElementClass.BROKEN: f"the rewrite misses {self.what}, which the original meets",
            ElementClass.CURED: f"the original misses {self.what}, and the rewrite meets it",
        }
        for kind, found in sorter.found.items():
            yield Elements(kind, reasons.get(kind, ""), found)

    def _classify(self, seen: Observation, allowance: Allowance, expected: Expected) -> dict[ElementClass, Mask]:
        output, values, ignored = expected
        original, rewrite = output.of(seen.original), output.of(seen.rewrite)
        find_misses = allowance.bounds.find_misses
        restored = _find_restored(seen, expected) if self.can_cure else np.zeros_like(ignored)
        legal = self._find_far_but_legal(expected, original)
        # What counts as wrong or as cured in any case must not be booked as accepted, which could leave a doubt.
        settled = restored | legal if self.far_but_legal is ElementClass.BOTH_WRONG else restored
        original_misses = find_misses(output, values, original, ignored | settled)
        rewrite_misses = find_misses(output, values, rewrite, ignored) if seen.has_rewrite else original_misses
        if self.far_but_legal is ElementClass.BOTH_WRONG:
            original_misses = original_misses | legal
            rewrite_misses = rewrite_misses | self._find_far_but_legal(expected, rewrite)
        unexcused = rewrite_misses
        if (rewrite_misses & ~original_misses).any():
            by_contract = allowance.of(output) & ~original_misses
            unexcused = rewrite_misses & find_misses(output, values, rewrite, ignored | by_contract)
        cured = original_misses & ~rewrite_misses
        both_wrong = unexcused & original_misses
        if self.can_cure:
            cured = cured | restored
        else:
            cured, both_wrong = np.zeros_like(cured), original_misses
        return {
            ElementClass.BOTH_WRONG: both_wrong,
            ElementClass.BROKEN: unexcused & ~original_misses,
            ElementClass.CURED: cured,
            ElementClass.ALLOWED: rewrite_misses & ~unexcused,
            ElementClass.LEGAL: legal & ~original_misses & ~cured,
        }

    def _find_far_but_legal(self, expected: Expected, actual: Array) -> Mask:
        """Return the elements that only Vulkan's bounds can excuse, and that are far from the stored values."""
        output, values, ignored = expected
        if not (self.far_but_legal and output.tolerance.vulkan):
            return np.zeros(output.field.shape, np.bool_)
        unequal = differing(output, values, actual, ignored)
        return unequal & find_far_apart(output, values, actual) if unequal.any() else unequal


def _find_restored(seen: Observation, expected: Expected) -> Mask:
    """Return the elements that the rewrite brings to the very value that is stored, from another legal one.

    The two modules must be equal on one device, so such an element would otherwise count as broken.
    """
    output, values, ignored = expected
    restored = np.zeros(output.field.shape, np.bool_)
    for unequal in seen.unequal:
        if output.tolerance.vulkan and unequal.output.key == output.key and not unequal.output.tolerance.vulkan:
            restored = unequal.where & ~ignored & ~differing(output, values, unequal.rewrite, ignored)
    return restored
