"""The reference as the oracle for one version of the modules on another device."""

from collections.abc import Callable, Iterator
from dataclasses import replace

from gpuval.compare.arrays import Mask, mismatches
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import FAR_OFF, Data, Output, differing
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation, ScenarioRunner
from gpuval.engine.oracles.base import Oracle, Sorter
from gpuval.verdict.element_class import ElementClass

IsDrift = Callable[[Observation, Elements], bool]
_DRIFT = "some sampled values drift further from the reference's than Vulkan allows, and no pass changes that"


def unequal(output: Output, right: Data, values: Data, ignored: Mask, far: bool = False) -> Mask:
    """The elements that miss the output's tolerance. With `far`, only those too far off to be rounding."""
    first, second = output.of(right), output.of(values)
    where = differing(output, first, second, ignored, replace(output.tolerance, nan_bits=False))
    return where & mismatches(first, second, FAR_OFF) if far and where.any() else where


class WithinVulkan(Oracle):
    """Accuses the values that are further from the reference's than both the tolerance and Vulkan allow."""

    def __init__(
        self, reference: ScenarioRunner, counts: Callable[[Output], bool], unlike: str, is_drift: IsDrift | None
    ) -> None:
        """`unlike` says why the two devices need not agree at all, if that is so.

        `is_drift` tells a difference that starts in a sampler, which is no accusation.
        """
        self._reference, self.device, self._counts = reference, reference.device, counts
        self._unlike, self._is_drift = unlike, is_drift
        self.met = f"agrees with {self.device.name} as far as Vulkan requires" + ", sampling aside" * bool(is_drift)

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        right = self._reference.run(seen.scenario, seen.scenario.workload.originals, "reference")
        sorter, name = Sorter(seen), self._reference.device.name
        for output in filter(self._counts, seen.outputs):
            if right[output.label] == seen.original[output.label]:
                continue
            ignored, expected = output.any_byte(seen.ignored), output.of(right)
            if not (where := unequal(output, right, seen.original, ignored)).any():
                continue
            if classed := allowance.bounds.classed(output, expected, output.of(seen.original), where):
                kind, where = ElementClass.BOTH_WRONG, classed.beyond
            else:
                kind = ElementClass.UNJUDGED if allowance.bounded else ElementClass.BOTH_WRONG
                where = unequal(output, right, seen.original, ignored, far=True)
            sorter.add(output, expected, {ElementClass.UNJUDGED if self._unlike else kind: where})
        why = self._unlike or "what Vulkan allows could not be worked out"
        reasons = {ElementClass.BOTH_WRONG: f"the original disagrees with {name}, beyond what Vulkan allows"}
        for kind, found in sorter.found.items():
            elements = Elements(kind, reasons.get(kind, f"some outputs differ from those of {name}, but {why}"), found)
            asks = allowance.bounded and kind is ElementClass.BOTH_WRONG
            if asks and self._is_drift and self._is_drift(seen, elements):
                elements = Elements(ElementClass.DRIFT, _DRIFT, found)
            yield elements
