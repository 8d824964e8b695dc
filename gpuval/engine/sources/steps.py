"""Makes the one trial of a frame's step: its own Job, with the inputs that the capturing device had.

With a reference device, that says what is right. With none, the original does if there is a rewrite, and else the step
is set against the capture.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpuval.engine.differences import Output
from gpuval.engine.fixed_jobs import FixedWorkload, find_pairs_run_by, list_kept_pairs
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.oracles.step_values import CapturedValues, ReferenceValues
from gpuval.engine.oracles.stored import classify_far_but_legal
from gpuval.engine.scenario import Scenario
from gpuval.engine.sources.base import CheckedShader, GivenTrial, InputSource, Pairs
from gpuval.engine.step_outputs import list_step_outputs
from gpuval.frames.format import CapturingDevice, StepData
from gpuval.instrument.rounding.precision import FEWEST_SUBPIXEL_BITS
from gpuval.pairs.modules import ModulePair
from gpuval.pool.settings import Settings
from gpuval.verdict.ledger import Fact


@dataclass(frozen=True, eq=False)
class StepInput(InputSource):
    """A step that has been read from its frame."""

    data: StepData
    digest: str  # it stands for `data` in the journal, as hashing all of that again takes long
    captured_on: CapturingDevice

    must_cover_code = False

    def find_pairs(self, modules: Mapping[str, ModulePair]) -> Pairs:
        return find_pairs_run_by(self.data.job, {name: list_kept_pairs(pair) for name, pair in modules.items()})

    def make_scenario(
        self, name: str, modules: Mapping[str, ModulePair], settings: Settings, other_device: bool = False
    ) -> Scenario:
        """Return the step with these modules. With no rewrite, it is screened only if some value differs."""
        job, has_rewrite = self.data.job, any(pair.changed for pair in modules.values())
        outputs = with_tolerances(list_step_outputs(job), settings, other_device)
        workload = FixedWorkload(name, job, modules, outputs, {}, screened=True)
        if not has_rewrite:
            workload.subpixel_bits = self.captured_on.subpixel_bits or FEWEST_SUBPIXEL_BITS
        return Scenario(workload, given=True, is_screened_late=not has_rewrite)

    def make_trials(self, subject: CheckedShader) -> Iterator[GivenTrial | Fact]:
        scenario = self.make_scenario(subject.name, subject.modules, subject.pool.settings)
        yield GivenTrial(scenario, list(self._make_oracles(subject, scenario.workload.outputs)))

    def _make_oracles(self, subject: CheckedShader, outputs: Sequence[Output]) -> Iterator[Oracle]:
        pool, settings = subject.pool, subject.pool.settings
        outputs = with_tolerances(outputs, settings, other_device=True)
        far_but_legal = classify_far_but_legal(settings)
        if pool.reference and pool.reference != subject.device:
            yield ReferenceValues(ScenarioRunner(pool, pool.reference), outputs, far_but_legal)
        elif not any(pair.changed for pair in subject.modules.values()):
            yield CapturedValues(self.data.captured, outputs, far_but_legal)


def with_tolerances(outputs: Sequence[Output], settings: Settings, other_device: bool) -> list[Output]:
    """Give each output the run's tolerance, or the one that the project has for its name."""

    def choose(output: Output) -> Output:
        for_images = settings.tolerances.get("") if output.field.kind == "texel" else None
        own = settings.tolerances.get(output.field.name) or settings.tolerances.get(output.label) or for_images
        return replace(output, tolerance=settings.tolerance_of(own, other_device))

    return list(map(choose, outputs))
