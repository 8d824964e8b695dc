"""Runs one module on stored inputs and keeps what a device gives, for `bless` and `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuval.base.errors import GpuvalError
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.goldens.missed_code import MissedCode
from gpuval.goldens.recording import DeviceRecord, DeviceScope, StoredMember, StoredOutputs
from gpuval.goldens.scenarios import find_named_outputs, make_scenarios
from gpuval.goldens.staging import Staged
from gpuval.harness.module_names import SHADER
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.results.failures import Failed, failure
from gpuval.results.result import DoubtKind, Result
from gpuval.runtime.devices import Device
from gpuval.verdict.decide import decide_recording
from gpuval.verdict.ledger import Rejected

HARMLESS_DOUBTS = (DoubtKind.UNREACHED, DoubtKind.UNTRACED)  # with any other, the outputs are not worth keeping


@dataclass(frozen=True)
class Recorded:
    """What one device gave, and how its runs went."""

    record: DeviceRecord
    result: Result
    missed: MissedCode | None = None  # None if nothing could be recorded


def record_on(
    runner: ScenarioRunner,
    name: str,
    pairs: Sequence[EntryPointPair],
    staged: Sequence[Staged],
    follows_selects: bool = False,
    must_write: bool = True,
) -> Recorded:
    """Run each input on one device, and record the outputs of those on which the shader is defined and steady.

    With `must_write`, nothing is recorded if the shader leaves every output as it was.
    """
    check, missed = DeviceCheck(name, {SHADER: pairs}, runner, must_write=must_write), MissedCode(pairs)
    scenarios = make_scenarios(
        staged, runner.pool.settings.tolerance, traced=True, given=False, follows_selects=follows_selects
    )
    answers: list[StoredOutputs | None] = []
    uneven_barrier = False
    with check.catching_failures():
        for scenario, each in zip(scenarios, staged, strict=True):
            seen = check.examine(scenario, thorough=True)
            answers.append(_make_answer(seen, each) if seen else None)
            if seen:
                missed.add(screening := seen.screenings[0])
                uneven_barrier |= bool(screening.trace and screening.trace.uneven_barrier)
        if not any(answers) and {inputs.fault.kind for inputs in check.ledger.all(Rejected)} == {"driver"}:
            # The instrumented copy may have died of what the original dies of. If so, this raises.
            runner.run(scenarios[0], scenarios[0].workload.originals, "original")
    result = check.make_result(decide_recording(check.close()))
    if check.ledger.all(Failed) or not any(answers) or any(each.kind not in HARMLESS_DOUBTS for each in result.doubts):
        return record_failure(runner.device, result)
    record = DeviceRecord(
        scope="driver",
        made_on=DeviceScope.of(runner.device),
        answers=tuple(answers),
        blocks=result.blocks,
        uneven_barrier=uneven_barrier,
    )
    return Recorded(record, result, missed)


def record_error(name: str, device: Device, error: GpuvalError) -> Recorded:
    """Return the record of a device on which nothing ran, because of this error."""
    return record_failure(device, failure(name, device, error))


def record_failure(device: Device, result: Result) -> Recorded:
    """Return the record of a device that has no values to keep. The Result says why."""
    record = DeviceRecord(scope="driver", made_on=DeviceScope.of(device), failure=(result.verdict, result.reason))
    return Recorded(record, result)


def _make_answer(seen: Observation, staged: Staged) -> StoredOutputs:
    """Keep the outputs of one run. Undefined elements become zero, so that blessing again gives the same file."""
    answer = StoredOutputs({}, {})
    targets = {block.name for block in staged.builder.outputs if block.role == "target"}
    for name, output in find_named_outputs(staged).items():
        values, undefined = output.of(seen.original).copy(), np.asarray(output.any_byte(seen.ignored))
        holds_its_input = output.label not in targets and values.tobytes() == output.of(staged.inputs).tobytes()
        if undefined.any():
            values[undefined] = 0
            answer.undefined[name] = StoredMember(output.field, undefined)
        if undefined.any() or not holds_its_input:
            answer.outputs[name] = StoredMember(output.field, values)
    return answer
