"""Holds a shader that has no rewrite to what another device of this run gives."""

from collections.abc import Iterator

from gpuval.engine.contracts import Allowance
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.oracles.stored import Expected, StoredValues


class OtherDevice(Oracle):
    """Another device, which is run on each scenario. Unlike its stored record, it can judge a shrunk input too."""

    def __init__(self, runner: ScenarioRunner) -> None:
        self._runner = runner
        self.device = runner.device

    def rule(self, seen: Observation, allowance: Allowance) -> Iterator[Elements]:
        right = self._runner.run(seen.scenario, seen.scenario.workload.originals, "original")
        expected = [Expected(output, output.of(right), output.any_byte(seen.ignored)) for output in seen.outputs]
        return StoredValues(f"the values of {self._runner.device.name}", expected).rule(seen, allowance)
