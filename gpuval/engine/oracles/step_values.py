"""Holds a step of a frame to what another device made of the same inputs: the capturing one, or the reference.

An application's inputs are not screened beforehand, as generated ones are, so the shader may be undefined on them. Two
devices may then differ, and neither is wrong. That is a doubt, since it may well be what makes the picture look wrong.
"""

from abc import abstractmethod
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Data, Difference, Output, differing, find_far_apart, not_empty
from gpuval.engine.elements import Elements
from gpuval.engine.far_pixels import find_far_by_shader
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.oracles.stored import Expected, StoredValues
from gpuval.engine.unmatched_pixels import find_unmatched
from gpuval.results.result import THE_CAPTURE
from gpuval.runtime.job import Draw
from gpuval.verdict.element_class import ACCUSING, ElementClass


class StepValues(Oracle):
    """Values for all the outputs of a step."""

    def __init__(self, what: str, outputs: Sequence[Output], far_but_legal: ElementClass | None) -> None:
        """`outputs` have the tolerances that hold against these values. See StoredValues for the other two."""
        self.what, self.met = what, f"meets {what}"
        self.accepts_rounding = any(output.tolerance.vulkan for output in outputs)
        self._outputs, self._far_but_legal = outputs, far_but_legal

    @abstractmethod
    def find_values(self, seen: Observation) -> Data:
        """Return the other device's outputs."""

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        values = self.find_values(seen)
        unequal = [
            Expected(output, output.of(values), output.any_byte(seen.ignored))
            for output in self._outputs
            if not values[output.label] == seen.original[output.label] == seen.rewrite[output.label]
        ]
        if seen.fault and seen.fault.kind != "driver":
            if found := not_empty(_find_unequal(seen, each) for each in unequal):
                yield Elements(ElementClass.UNJUDGED, f"it differs from {self.what}, but {seen.fault.text}", found)
            return
        stored = _DrawnValues if seen.scenario.workload.is_lone_draw else StoredValues
        classes = list(stored(self.what, unequal, far_but_legal=self._far_but_legal).rule(seen, allowance))
        yield from classes
        is_told = any(each.kind in (*ACCUSING, ElementClass.CURED, ElementClass.LEGAL) for each in classes)
        if not (is_told or allowance.bounds.left_open) and (found := not_empty(_find_unmatched(seen, unequal))):
            count, name = sum(each.count for each in found), found[0].output.field.name
            reason = f"{count:,} values of {name} plainly differ from {self.what}, though Vulkan allows each by itself"
            yield Elements(ElementClass.UNJUDGED, f"{reason}; see them with --tolerance exact", found)
        if found := not_empty(_find_far_and_undefined(seen, each) for each in unequal if each.ignored.any()):
            count, name = sum(each.count for each in found), found[0].output.field.name
            reason = f"{count:,} values of {name} plainly differ from {self.what}, where the shader is undefined"
            yield Elements(ElementClass.UNJUDGED, reason, found)


class _DrawnValues(StoredValues):
    """The pictures of a real draw. Any two devices are plainly apart in some pixels, and no shader is the cause."""

    def _find_far_but_legal(self, seen: Observation, allowance: Allowance, expected: Expected, actual: Array) -> Mask:
        output, values, ignored = expected
        if output.field.grid < 2 or not (self.far_but_legal and output.tolerance.vulkan):
            return super()._find_far_but_legal(seen, allowance, expected, actual)
        unequal = differing(output, values, actual, ignored)
        return find_far_by_shader(seen.scenario.workload, allowance.bounds, output, values, actual, unequal)


def _find_unequal(seen: Observation, expected: Expected) -> Difference:
    output, values, ignored = expected
    original = output.of(seen.original)
    return Difference(output, differing(output, values, original, ignored), original, output.of(seen.rewrite), values)


def _find_unmatched(seen: Observation, unequal: Sequence[Expected]) -> Iterator[Difference]:
    """Yield the pixels of each colour target that are plainly another picture; see `engine/unmatched_pixels.py`."""
    workload = seen.scenario.workload
    draw = workload.job(workload.originals, {}).steps[0]
    if not isinstance(draw, Draw):
        return
    colours = {target.image for target in draw.targets}
    for expected in unequal:
        output = expected.output
        if output.label in colours and output.field.grid == 2 and output.tolerance.vulkan:
            found = _find_unequal(seen, expected)
            sides = found.original, expected.values, output.of(seen.find_untouched())
            yield found.within(find_unmatched(output, *sides, found.where, draw))


def _find_far_and_undefined(seen: Observation, expected: Expected) -> Difference:
    found = _find_unequal(seen, expected._replace(ignored=~expected.ignored))
    is_nan = (found.original != found.original) | (expected.values != expected.values)
    return replace(found, where=found.where & (is_nan | find_far_apart(found.output, found.original, expected.values)))


class CapturedValues(StepValues):
    """What the capturing device wrote. Unlike a golden, that may well be the wrong side; see `findings/captured.py`."""

    def __init__(self, data: Data, outputs: Sequence[Output], far_but_legal: ElementClass | None) -> None:
        super().__init__(THE_CAPTURE, outputs, far_but_legal)
        self.data = data

    def find_values(self, seen: Observation) -> Data:
        return self.data


class ReferenceValues(StepValues):
    """What the reference device makes of the originals."""

    def __init__(self, runner: ScenarioRunner, outputs: Sequence[Output], far_but_legal: ElementClass | None) -> None:
        super().__init__(f"the values of {runner.device.name}", outputs, far_but_legal)
        self.device, self._runner = runner.device, runner

    def find_values(self, seen: Observation) -> Data:
        return self._runner.run(seen.scenario, seen.scenario.workload.originals, "reference")
