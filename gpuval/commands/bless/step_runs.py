"""Runs a frame's step for `bless`, and judges the records that this gives against those of its golden."""

from collections.abc import Sequence
from functools import cached_property

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.bless.comparing import RecordJudge, StoredAndNew
from gpuval.commands.check.steps import StepPlan
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.judge import judge
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.scenario import Scenario
from gpuval.goldens.record import HARMLESS_DOUBTS, Recorded, record_error, record_failure
from gpuval.goldens.recorded import JudgedRecord, Strictness
from gpuval.goldens.recording import DeviceRecord, DeviceScope, StoredOutputs
from gpuval.goldens.step_records import (
    RecordedValues,
    fill_undefined,
    get_bytes,
    get_masks,
    make_step_answer,
    make_step_sample,
    observe_bytes,
)
from gpuval.pool.devices import DevicePool
from gpuval.results.result import Doubt, DoubtKind, Result
from gpuval.runtime.devices import Device
from gpuval.verdict.decide import decide_recording

# That a step writes nothing is worth recording too: the capture may have written, and so may a later driver.
_HARMLESS_DOUBTS = (*HARMLESS_DOUBTS, DoubtKind.UNWRITTEN)


class StepRunner(RecordJudge):
    """Makes the records of one step, and judges them. They share one scenario, and so its bounds."""

    def __init__(self, plan: StepPlan, pool: DevicePool) -> None:
        super().__init__([make_step_sample(plan.step.digest)], (), pool, {})
        self._plan = plan

    @cached_property
    def _scenario(self) -> Scenario:
        return self._plan.step.make_scenario(self._plan.name, self._plan.modules, self._pool.settings)

    def record_on(self, device: Device, earlier: Sequence[DeviceRecord]) -> Recorded:
        """Run the step, and record its outputs if it is defined and steady. `earlier` are other records of it."""
        try:
            seen, result = self._examine(ScenarioRunner(self._pool, device), earlier)
        except GpuvalError as error:
            return record_error(self._plan.name, device, error)
        if not seen or any(doubt.kind not in _HARMLESS_DOUBTS for doubt in result.doubts):
            return record_failure(device, result)
        record = DeviceRecord(scope="driver", made_on=DeviceScope.of(device), answers=(self._make_answer(seen),))
        return Recorded(record, result)

    def _examine(self, runner: ScenarioRunner, earlier: Sequence[DeviceRecord]) -> tuple[Observation | None, Result]:
        """Screen and repeat the step. That is slow, so leave it out if an earlier record has these very bytes."""
        answers = (answer for record in earlier for answer in record.answers if answer and not answer.undefined)
        known = [get_bytes(answer.outputs) for answer in answers]
        for thorough in (False, True) if known else (True,):
            check = DeviceCheck(self._plan.name, self._plan.inputs.find_pairs(), runner, must_cover_code=False)
            seen = check.examine(self._scenario, thorough=thorough)
            if seen and seen.original in known:
                break
        if seen and seen.fault and seen.fault.kind != "driver":
            check.ledger.add(Doubt(DoubtKind.UNDEFINED, f"the step is undefined: {seen.fault.text}"))
        result = check.make_result(decide_recording(check.close()))
        return seen, replace(result, never_ran=())  # one step is not meant to run all of its shaders' code

    def _make_answer(self, seen: Observation) -> StoredOutputs:
        """Keep the outputs of a run. Undefined bytes become the captured ones, which cost nothing and never change."""
        captured = self._plan.step.data.captured
        masks = {label: mask != 0 for label, mask in seen.ignored.items() if label in captured and mask.any()}
        data = fill_undefined({label: seen.original[label] for label in captured}, masks, captured)
        return make_step_answer(data, {label: mask.tobytes() for label, mask in masks.items()})

    def _judge(
        self, number: int, answers: StoredAndNew, strictness: Strictness, shared_only: bool, with_leeway: bool
    ) -> JudgedRecord:
        expected, actual = answers
        assert expected and actual
        # What is undefined now is not judged here; see `leaves_more_undefined`.
        data = fill_undefined(get_bytes(actual.outputs), get_masks(actual), get_bytes(expected.outputs))
        seen = observe_bytes(self._scenario, data, ScenarioRunner(self._pool, self._pool.devices[0]))
        oracle = RecordedValues("the golden", expected, self._scenario, strictness.settings, strictness.other_device)
        return JudgedRecord(self._samples[number], seen, judge(seen, [oracle], with_leeway=with_leeway))
