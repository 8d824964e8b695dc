"""Tells whether a draft still gives wrong values: in the same output, between the same two runs, and as badly."""

from collections.abc import Callable

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Array, Mask, Tolerance, mismatches
from gpuval.engine.differences import Difference, differences, differing, worst_first
from gpuval.engine.judge import judge
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.other_device import OtherDevice
from gpuval.engine.oracles.reference import BREAKS
from gpuval.engine.scenario import Scenario
from gpuval.engine.sighting import Sighting
from gpuval.findings.bundle import Bundle
from gpuval.findings.reducing.draft import Draft
from gpuval.findings.reducing.symptom import Shown, Symptom
from gpuval.pairs.modules import ModulePair
from gpuval.results.result import DifferenceClass
from gpuval.verdict.element_class import ElementClass

NEARLY_EQUAL = Tolerance(rtol=1e-4, atol=1e-30)  # a cut may let the driver round otherwise, by about this much
_LEGAL_CLASSES = (DifferenceClass.ROUNDING, DifferenceClass.LIBERTY)


class WrongValues(Symptom):
    """A rewrite that differs from its original, perhaps only here, or a shader that this device gets wrong."""

    def __init__(self, bundle: Bundle, here: ScenarioRunner, there: ScenarioRunner | None) -> None:
        """Run the bundle's modules, and raise UnsupportedError unless two runs show its finding."""
        super().__init__(bundle, here, there)
        self._kind = ElementClass.BROKEN
        self._is_beyond_vulkan = bundle.witness.difference not in _LEGAL_CLASSES
        ignored = {label: np.frombuffer(marks, np.uint8) for label, marks in bundle.ignored.items()}
        first = self._find_first_difference(ignored)
        output = first.output
        self.outputs = [output]
        # A cut may move the difference to another component of the same vector or pixel.
        components = tuple(range(output.field.array_axes, first.where.ndim))
        self._counts: Mask = ~output.any_byte(ignored) | first.where.any(axis=components, keepdims=True)
        self._is_between_numbers = bool(first.between_numbers.any())
        is_plain = self._is_beyond_vulkan and mismatches(first.original, first.rewrite, NEARLY_EQUAL)[first.where].any()
        self._least_gap = NEARLY_EQUAL if is_plain else Tolerance(nan_bits=output.tolerance.nan_bits)

    def _find_first_difference(self, ignored: dict[str, Array]) -> Difference:
        """Settle which two runs the finding is between, and return its worst output."""
        start, bundle = self.start, self.bundle
        original, rewrite = self.run(start, start.original), self.run(start, start.rewrite)
        found = differences(bundle.outputs, original, rewrite, ignored)
        original_is_right = not differences(bundle.outputs, {**original, **bundle.expected}, original, ignored)
        if found and (original_is_right or not bundle.witness.between_devices):
            self.there = self.there if bundle.witness.between_devices else None
            return worst_first(found)[0]
        if not bundle.expected:
            raise UnsupportedError("the finding did not show again")
        self._kind = ElementClass.BOTH_WRONG
        right = self.run(start, start.original, self.trusted)
        if not (found := differences(bundle.outputs, right, original, ignored)):
            raise UnsupportedError("stored values do not hold for a smaller shader; give a --reference that meets them")
        return worst_first(found)[0]

    def read(self, draft: Draft, binary: bytes, runner: ScenarioRunner | None = None) -> Array:
        """Run one module of a draft, and return the output that was wrong."""
        return self.outputs[0].of(self.run(draft, binary, runner))

    def glance(self, draft: Draft, make_pair: Callable[[], ModulePair]) -> Shown | None:
        found = self.find_wrong_elements(draft)
        return Shown.in_elements([found]) if found else None

    def find_wrong_elements(self, draft: Draft) -> Difference | None:
        """Return the elements that seem as wrong in a draft as those of the finding, if any do."""
        is_rewrite_wrong, there = self._kind is ElementClass.BROKEN, self.there
        if is_rewrite_wrong and draft.original == draft.rewrite:
            return None
        right = self.read(draft, draft.original, self.here if is_rewrite_wrong else there)
        wrong = self.read(draft, draft.rewrite)
        where = self._find_gaps(right, wrong)
        if there and where.any():
            if is_rewrite_wrong:  # and right on the other device
                original, rewrite = self.read(draft, draft.original, there), self.read(draft, draft.rewrite, there)
                where &= ~mismatches(original, rewrite, NEARLY_EQUAL)
            elif draft.rewrite != draft.original:  # both modules are wrong
                where &= self._find_gaps(right, self.read(draft, draft.original))
        return Difference(self.outputs[0], where, right, wrong) if where.any() else None

    def _find_gaps(self, right: Array, wrong: Array) -> Mask:
        where = differing(self.outputs[0], right, wrong, ~self._counts) & mismatches(right, wrong, self._least_gap)
        return np.asarray(where & np.isfinite(right) & np.isfinite(wrong) if self._is_between_numbers else where)

    def confirm(self, draft: Draft, pair: ModulePair) -> Shown | None:
        seen = self._observe(self.make_scenario(draft, pair))
        if not seen or seen.fault or seen.unsteady:
            return None
        oracles = [OtherDevice(self.there)] if self.there else []
        classes = judge(seen, oracles)
        for elements in classes:
            is_alike = elements.undefined_at is None and elements.unexplained == self._is_beyond_vulkan
            if elements.kind is self._kind and is_alike:
                if self.there and self._kind is ElementClass.BROKEN:
                    elements = replace(elements, workaround=BREAKS)
                return Shown.in_sighting(Sighting(seen, elements, classes, oracles))
        return None

    def _observe(self, scenario: Scenario) -> Observation | None:
        """Screen on the trusted device, since one that is wrong may miscompile the instruments too."""
        screened = self.trusted.observe_thoroughly(scenario)
        if not (screened and self.there) or screened.fault or screened.unsteady:
            return screened
        return self.here.observe(Scenario(scenario.workload, ignored=screened.ignored), screenings=(), repeats=1)
