"""Holds both modules to values that were stored beforehand: a golden's, a case's, or another device's record.

A module *misses* an element if its value is outside the tolerance around the stored one. An element is *far but legal*
if the tolerance accepts all that Vulkan allows, and the value is yet so far off that anyone would see it.
"""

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
from gpuval.pool.settings import BetweenDevices, Settings
from gpuval.verdict.element_class import ElementClass


class Expected(NamedTuple):
    """The right values of one output."""

    output: Output  # with the tolerance that holds against these values
    values: Array
    ignored: Mask  # the elements that do not count


def classify_far_but_legal(settings: Settings) -> ElementClass:
    """Return the class for a large difference between two devices that Vulkan allows."""
    counts_as_wrong = settings.between_devices is BetweenDevices.SMALL_ROUNDING
    return ElementClass.BOTH_WRONG if counts_as_wrong else ElementClass.LEGAL


@dataclasses.dataclass(eq=False)
class StoredValues(Oracle):
    """Stored values that both modules must meet."""

    what: str = dataclasses.field()  # such as "the golden"; `field()` drops the default that Oracle has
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
        """Return the elements of one output that fall into each class."""
        output, values, ignored = expected
        original, rewrite = output.of(seen.original), output.of(seen.rewrite)
        find_misses = allowance.bounds.find_misses
        restored = _find_restored(seen, expected) if self.can_cure else np.zeros_like(ignored)
        far = self._find_far_but_legal(seen, allowance, expected, original)
        far_is_wrong = self.far_but_legal is ElementClass.BOTH_WRONG

        # `find_misses` counts what it accepts, and too many of those leave a doubt. So keep from it the elements that
        # are cured or wrong in any case.
        settled = restored | far if far_is_wrong else restored
        original_misses = find_misses(output, values, original, ignored | settled)
        rewrite_misses = find_misses(output, values, rewrite, ignored) if seen.has_rewrite else original_misses
        if far_is_wrong:
            original_misses = original_misses | far
            rewrite_misses = rewrite_misses | self._find_far_but_legal(seen, allowance, expected, rewrite)

        # A pass's contract can excuse only a miss that the original does not have.
        unexcused = rewrite_misses
        if (rewrite_misses & ~original_misses).any():
            by_contract = allowance.of(output) & ~original_misses
            unexcused = rewrite_misses & find_misses(output, values, rewrite, ignored | by_contract)

        if self.can_cure:
            cured = (original_misses & ~rewrite_misses) | restored
            both_wrong = unexcused & original_misses
        else:
            cured = np.zeros_like(original_misses)
            both_wrong = original_misses
        return {
            ElementClass.BOTH_WRONG: both_wrong,
            ElementClass.BROKEN: unexcused & ~original_misses,
            ElementClass.CURED: cured,
            ElementClass.ALLOWED: rewrite_misses & ~unexcused,
            ElementClass.LEGAL: far & ~original_misses & ~cured,
        }

    def _find_far_but_legal(self, seen: Observation, allowance: Allowance, expected: Expected, actual: Array) -> Mask:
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
        bounds_apply_only_to_stored = output.tolerance.vulkan and not unequal.output.tolerance.vulkan
        if unequal.output.key == output.key and bounds_apply_only_to_stored:
            restored = unequal.where & ~ignored & ~differing(output, values, unequal.rewrite, ignored)
    return restored
