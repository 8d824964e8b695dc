"""Runs one module on stored inputs and keeps what a device gives, for `bless` and `compare`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuval.base.errors import GpuvalError
from gpuval.devices.pool import DevicePool
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.differences import Output
from gpuval.engine.execute import Observation
from gpuval.findings.explain import explain
from gpuval.goldens.missed_code import MissedCode
from gpuval.goldens.recording import DeviceRecord, DeviceScope, StoredMember, StoredOutputs
from gpuval.goldens.staging import Staged, members_of
from gpuval.goldens.stored_source import scenarios_of
from gpuval.harness.job_builder import SHADER, JobBuilder
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.results.failures import Failed, failure
from gpuval.results.result import DoubtKind, Result
from gpuval.runtime.devices import Device
from gpuval.verdict.ledger import Rejected

# With any other doubt, the outputs are not worth keeping.
_TOLERABLE = (DoubtKind.UNREACHED, DoubtKind.UNTRACED)


@dataclass(frozen=True)
class Recorded:
    """What one device gave, and how the check went."""

    record: DeviceRecord
    result: Result
    missed: MissedCode | None = None


def record_on(
    name: str,
    pairs: Sequence[EntryPointPair],
    staged: Sequence[Staged],
    pool: DevicePool,
    device: Device,
    by_choice: bool = False,
) -> Recorded:
    check, missed = DeviceCheck(name, {SHADER: pairs}, pool, device), MissedCode(pairs)
    check.ledger.asked, answers = True, list[StoredOutputs | None]()
    scenarios = scenarios_of(staged, pool.settings.tolerance, traced=True, given=False, by_choice=by_choice)
    with check.failing():
        for scenario, each in zip(scenarios, staged, strict=True):
            seen = check.examine(scenario, thorough=True)
            answers.append(_answer(seen, each.builder) if seen else None)
            if seen:
                missed.add(seen.screenings[0])
        if {each.fault.kind for each in check.ledger.all(Rejected)} == {"driver"} and not any(answers):
            # The instrumented copy may have died of what the original dies of.
            check.runner.run(scenarios[0], scenarios[0].workload.originals, "original")
    result = check.result(explain)
    if check.ledger.all(Failed) or not any(answers) or any(doubt.kind not in _TOLERABLE for doubt in result.doubts):
        return _without_answers(device, result)
    kept = DeviceRecord(scope="driver", made_on=DeviceScope.of(device), answers=tuple(answers), blocks=result.blocks)
    return Recorded(kept, result, missed)


def not_recorded(name: str, device: Device, error: GpuvalError) -> Recorded:
    return _without_answers(device, failure(name, device, error))


def _without_answers(device: Device, result: Result) -> Recorded:
    failed = result.verdict, result.reason
    return Recorded(DeviceRecord(scope="driver", made_on=DeviceScope.of(device), answers=(), failure=failed), result)


def _answer(seen: Observation, builder: JobBuilder) -> StoredOutputs:
    answer = StoredOutputs({}, {})
    for name, column in members_of(builder).items():
        if not column.memory.output:
            continue
        output = Output(column.memory.name, column.field)
        values, undefined = output.of(seen.original).copy(), np.asarray(output.any_byte(seen.ignored))
        untouched = column.memory.role != "target" and values.tobytes() == output.of(seen.scenario.inputs).tobytes()
        if undefined.any():
            values[undefined] = 0
            answer.undefined[name] = StoredMember(column.field, undefined)
        if undefined.any() or not untouched:
            answer.outputs[name] = StoredMember(column.field, values)
    return answer
