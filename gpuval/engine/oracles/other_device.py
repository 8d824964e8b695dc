"""One other device as the oracle, for a shader with no rewrite."""

from collections.abc import Iterator

from gpuval.engine.contracts import Allowance
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation, ScenarioRunner
from gpuval.engine.oracles.base import Oracle, Sorter
from gpuval.verdict.element_class import ElementClass


class OtherDevice(Oracle):
    """Takes what it gives for the same scenario as right."""

    def __init__(self, runner: ScenarioRunner) -> None:
        self._runner, self.device = runner, runner.device

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        right = self._runner.run(seen.scenario, seen.scenario.workload.originals, "original")
        sorter = Sorter(seen)
        for output in seen.outputs:
            expected, ignored = output.of(right), output.any_byte(seen.ignored)
            wrong = allowance.bounds.differing(output, expected, output.of(seen.original), ignored)
            sorter.add(output, expected, {ElementClass.BOTH_WRONG: wrong})
        reason = f"disagrees with {self._runner.device.name}"
        return (Elements(kind, reason, found) for kind, found in sorter.found.items())
