"""Compares what one version of the modules gives on the device under test with what it gives on the sound device.

The *sound* device is the one whose results `cure` takes as right. The version, be it the original or a candidate, runs
in the original's place with no rewrite beside it. So its outputs are `seen.original`, and a wrong element has the class
BOTH_WRONG. To *accuse* an element is to give it that class.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from gpuval.compare.arrays import Mask, Tolerance, mismatches
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import FAR_OFF, Data, Output, differing
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.base import Oracle, Sorter
from gpuval.verdict.element_class import ElementClass

_DRIFT = "some sampled values drift further from the reference's than Vulkan allows, and no pass changes that"


def find_unequal(output: Output, right: Data, values: Data, ignored: Mask, only_far: bool = False) -> Mask:
    """Return the elements that miss the output's tolerance. With `only_far`, just those too far off to be rounding."""
    first, second = output.of(right), output.of(values)
    where = differing(output, first, second, ignored, replace(output.tolerance, nan_bits=False))
    return where & mismatches(first, second, FAR_OFF) if only_far and where.any() else where


@dataclass(frozen=True, eq=False)
class LegalFault:
    """Elements that differ only as Vulkan allows, but that some pass mends. See legal_faults.py."""

    output: Output
    where: Mask
    only_far: bool  # the pass brings them near the sound device's values, and not to those very values
    slack: Tolerance | None = None  # a difference within this is left alone too


@dataclass(eq=False)
class HeldToSoundDevice(Oracle):
    """An oracle that accuses values further from the sound device's than both the tolerance and Vulkan allow."""

    runner: ScenarioRunner  # of the sound device
    counts: Callable[[Output], bool]  # whether an output is held to it at all
    why_unlike: str = ""  # why the two devices need not agree, if that is so
    is_drift: Callable[[Observation, Elements], bool] | None = None  # tells a difference that starts in a sampler
    legal_faults: Sequence[LegalFault] = ()  # these are accused too

    def __post_init__(self) -> None:
        self.device = self.runner.device
        self.met = f"agrees with {self.runner.device.name} as far as Vulkan requires"
        if self.is_drift:
            self.met += ", sampling aside"

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        yield from self._rule_by_bounds(seen, allowance, self._run_on_sound_device(seen))
        yield from self.rule_on_legal_faults(seen)

    def _run_on_sound_device(self, seen: Observation) -> Data:
        return self.runner.run(seen.scenario, seen.scenario.workload.originals, which="reference")

    def rule_on_legal_faults(self, seen: Observation) -> Iterator[Elements]:
        """Accuse the elements of known legal faults that still differ from the sound device's."""
        if not self.legal_faults:
            return
        right = self._run_on_sound_device(seen)
        sorter = Sorter(seen)  # gathers elements by their class
        for fault in self.legal_faults:
            ignored = fault.output.any_byte(seen.ignored)
            unequal = find_unequal(fault.output, right, seen.original, ignored, only_far=fault.only_far)
            if fault.slack:
                unequal = unequal & mismatches(fault.output.of(right), fault.output.of(seen.original), fault.slack)
            sorter.add(fault.output, fault.output.of(right), {ElementClass.BOTH_WRONG: unequal & fault.where})
        for kind, found in sorter.found.items():
            yield Elements(kind, f"the original disagrees with {self.runner.device.name}", found)

    def _rule_by_bounds(self, seen: Observation, allowance: Allowance, right: Data) -> Iterator[Elements]:
        """Yield the elements that differ by more than Vulkan allows, as wrong, as drift, or as not to be judged."""
        sorter, name = Sorter(seen), self.runner.device.name
        for output in filter(self.counts, seen.outputs):
            if right[output.label] != seen.original[output.label]:
                kind, where = self._classify(seen, allowance, output, right)
                if self.why_unlike:
                    kind = ElementClass.UNJUDGED
                sorter.add(output, output.of(right), {kind: where})
        for kind, found in sorter.found.items():
            if kind is ElementClass.UNJUDGED:
                why = self.why_unlike or "what Vulkan allows could not be worked out"
                yield Elements(kind, f"some outputs differ from those of {name}, but {why}", found)
                continue
            wrong = Elements(kind, f"the original disagrees with {name}, beyond its bound", found)
            if allowance.bounded and self.is_drift and self.is_drift(seen, wrong):
                yield Elements(ElementClass.DRIFT, _DRIFT, found)
            else:
                yield wrong

    def _classify(
        self, seen: Observation, allowance: Allowance, output: Output, right: Data
    ) -> tuple[ElementClass, Mask]:
        """Return the elements of one output that differ too much, with the class that they get."""
        ignored = output.any_byte(seen.ignored)
        unequal = find_unequal(output, right, seen.original, ignored)
        if not unequal.any():
            return ElementClass.BOTH_WRONG, unequal  # an empty mask, so the class is of no account
        if classed := allowance.bounds.classify(output, output.of(right), output.of(seen.original), unequal):
            return ElementClass.BOTH_WRONG, classed.beyond
        # With no bounds, only gross differences count. They are a doubt if there should have been bounds.
        far = find_unequal(output, right, seen.original, ignored, only_far=True)
        kind = ElementClass.UNJUDGED if allowance.bounded else ElementClass.BOTH_WRONG
        return kind, far
