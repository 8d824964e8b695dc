"""Defines the Plan of `compare` for one step of a frame. Each device runs the step, and the capture is one more peer.

As in `check`, a step is screened and repeated only once its peers differ in a way that matters.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.base.errors import GpuvalError
from gpuval.commands.check.steps import StepPlan, step_plan
from gpuval.commands.compare.peers import Comparison, add_rewrite_evidence
from gpuval.commands.compare.step_voting import StepVote
from gpuval.commands.compare.voting import CAPTURE, Peer
from gpuval.commands.plan import Plan
from gpuval.engine.confirming import REPEATS, UNSTEADY
from gpuval.engine.differences import differences
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.scenario import Scenario
from gpuval.goldens.record import record_error
from gpuval.goldens.recording import DeviceRecord, DeviceScope
from gpuval.goldens.step_records import make_step_answer, make_step_sample, observe_bytes
from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.site import Rewrite
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.failures import VerdictError
from gpuval.results.result import Result, Verdict
from gpuval.runtime.devices import Device
from gpuval.spirv.tools.sources import Input

_CAPTURE_LEFT_OUT = "the capture has no vote, as it was made without the rewrite"

Outcomes = Mapping[Device, Observation | GpuvalError]  # what each device gave, or why it gave nothing


@dataclass(frozen=True, kw_only=True, eq=False)
class CompareStepPlan(Plan):
    """Runs a step, with its shaders rewritten if any pass changes them, and sets the peers against each other."""

    all_devices_at_once = True
    if_unfinished = "the comparison of the devices did not end"

    check: StepPlan  # it has the step and its modules, and sets the rewrite against the original
    trusts_capture: bool = False

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return self.check.quoted

    @property
    def _has_rewrite(self) -> bool:
        return any(pair.changed for pair in self.check.modules.values())

    @property
    def _capture_label(self) -> str:
        return f"{self.check.step.captured_on.name} ({CAPTURE})"

    def make_results(self, pool: DevicePool) -> list[Result]:
        if not self._has_rewrite:
            return self._compare(pool, {})
        results = self.check.carry_out(pool.with_reference(None))
        if len(pool.devices) > 1:
            results = self._compare(pool, dict(zip(pool.devices, results, strict=True)))
        return [replace(result, notes=(*result.notes, _CAPTURE_LEFT_OUT)) for result in results]

    def _compare(self, pool: DevicePool, against_original: Mapping[Device, Result]) -> list[Result]:
        modules = {name: _keep_only_rewrite(pair) for name, pair in self.check.modules.items()}
        scenario = self.check.step.make_scenario(self.name, modules, pool.settings, other_device=True)
        outcomes = _run_on_each(scenario, pool)
        peers, vote = self._make_vote(outcomes, pool, against_original)
        if vote.needs_second_look():
            with doing("confirming a difference"):
                peers, vote = self._make_vote(_look_again(outcomes, pool), pool, against_original)
        results = list(map(_for_one_input, Comparison(peers, vote, vote).make_results(self.name)))
        if against_original:
            views = {device.name: result.views for device, result in against_original.items()}
            return [replace(result, views=views.get(result.device)) for result in results]
        return self._add_views(results, outcomes) if pool.settings.details else results

    def _add_views(self, results: Sequence[Result], outcomes: Outcomes) -> list[Result]:
        """Give each result its pictures for the page. The capture is shown beside what the first device drew."""
        from gpuval.engine.step_views import view_step

        looks = {device.name: seen for device, seen in outcomes.items() if isinstance(seen, Observation)}
        by_look = {seen: view_step(self.check.step.data, seen) for seen in set(looks.values())}
        views = {name: by_look[seen] for name, seen in looks.items()}
        if first := next(iter(looks), None):
            views[self._capture_label] = tuple(replace(view, drawn_on=first) for view in views[first])
        return [replace(result, views=views.get(result.device)) for result in results]

    def _make_vote(
        self, outcomes: Outcomes, pool: DevicePool, against_original: Mapping[Device, Result]
    ) -> tuple[list[Peer], StepVote]:
        """Return all the peers, and the vote among those that gave values."""
        step = self.check.step
        sample = make_step_sample(step.digest)
        peers: list[Peer] = []
        looks: dict[Peer, Observation] = {}

        def add_peer(label: str, record: DeviceRecord, seen: Observation | None) -> None:
            answers = {sample.hash: (sample, make_step_answer(seen.original))} if seen else {}
            peers.append(Peer(label, replace(record, bounded_on=pool.trusted.name), answers))
            if seen:
                looks[peers[-1]] = seen

        for device, outcome in outcomes.items():
            record = DeviceRecord(scope="driver", made_on=DeviceScope.of(device))
            if isinstance(outcome, GpuvalError):
                record = record_error(self.name, device, outcome).record
            if device in against_original:
                record = add_rewrite_evidence(record, against_original[device])
            add_peer(device.name, record, outcome if isinstance(outcome, Observation) else None)
        reference = pool.reference.name if pool.reference else None
        if looks and not self._has_rewrite:
            first, captured = next(iter(looks.values())), step.data.captured
            alike = next((seen for seen in looks.values() if seen.original == captured), None)
            label = self._capture_label
            made_on = DeviceScope("", step.captured_on.name, step.captured_on.driver)
            seen = alike or observe_bytes(first.scenario, captured, first.runner)
            add_peer(label, DeviceRecord(scope="driver", made_on=made_on), seen)
            reference = label if self.trusts_capture else reference
        return peers, StepVote(looks, pool, reference, step.captured_on)


def compare_step_plan(source: Input, reference: str | None, settings: Settings) -> CompareStepPlan:
    """Return the Plan for a step. The run's passes are those of the project already, unless the user gave others."""
    check = step_plan(source, None, replace(settings, project_passes=()))
    return CompareStepPlan(name=source.name, check=check, trusts_capture=reference == CAPTURE)


def _for_one_input(result: Result) -> Result:
    return replace(result, witness=replace(result.witness, counts_all_inputs=False)) if result.witness else result


def _keep_only_rewrite(pair: ModulePair) -> ModulePair:
    binary = pair.rewrite.binary
    return replace(pair, original=binary, rewrite=Rewrite(binary)) if pair.changed else pair


def _run_on_each(scenario: Scenario, pool: DevicePool) -> Outcomes:
    """Run the step once on each device. Those that give the same bytes get the same Observation."""
    outcomes: dict[Device, Observation | GpuvalError] = {}
    distinct: list[Observation] = []
    for device in pool.devices:
        try:
            seen = ScenarioRunner(pool, device).observe(scenario, ())
        except GpuvalError as error:
            outcomes[device] = error
            continue
        outcomes[device] = next((each for each in distinct if each.original == seen.original), seen)
        if outcomes[device] is seen:
            distinct.append(seen)
    return outcomes


def _look_again(outcomes: Outcomes, pool: DevicePool) -> Outcomes:
    """Screen and repeat the step. Once a device has repeated its bytes, that speaks for all that gave them."""
    confirmed: dict[Observation, Observation] = {}
    later = dict(outcomes)
    for device, first in outcomes.items():
        if isinstance(first, Observation):
            try:
                later[device] = confirmed[first] = confirmed.get(first) or _confirm(first, ScenarioRunner(pool, device))
            except GpuvalError as error:
                later[device] = error
    return later


def _confirm(first: Observation, runner: ScenarioRunner) -> Observation:
    again = runner.observe_thoroughly(first.scenario, REPEATS)
    assert again  # a given input is never rejected
    if again.unsteady or differences(first.outputs, first.original, again.original, again.ignored):
        raise VerdictError(Verdict.UNSTABLE, UNSTEADY)
    return again
