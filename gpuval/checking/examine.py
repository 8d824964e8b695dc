"""Checks one ModulePair on every device of a DevicePool, on inputs that are steered once."""

import difflib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.checking import reference
from gpuval.checking.entry_points import EntryPointPair, pairs_of
from gpuval.checking.judge import Judge
from gpuval.checking.modules import ModulePair
from gpuval.harness.inputs.explore import Explorer, ScreenedInput
from gpuval.results.failures import failure
from gpuval.results.result import FINDINGS, Result, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device
from gpuval.spirv.tools import disassemble

_ENOUGH_RUNS = 4  # where there is no site to test
_MAX_DIFF_LINES = 400
_MAX_DIFFED_BYTES = 1 << 20


def examine(subject: ModulePair, pool: DevicePool) -> list[Result]:
    """One Result for each device."""
    if not subject.changed:
        return [Result(name=subject.name, device=device.name, verdict=Verdict.UNCHANGED) for device in pool.devices]
    try:
        pairs = pairs_of(subject, pool.reference is not None)
    except GpuvalError as error:
        results = [failure(subject.name, device, error) for device in pool.devices]
    else:
        results = _judge(subject, pairs, pool, pool.devices, pool.steering)
    if pool.settings.details and (subject.rewrite.sites or any(result.verdict in FINDINGS for result in results)):
        text = disassembly_diff(subject)
        results = [replace(result, disassembly_diff=text) for result in results]
    return results


def _judge(
    subject: ModulePair, pairs: list[EntryPointPair], pool: DevicePool, devices: Sequence[Device], steering: Device
) -> list[Result]:
    judges = [Judge(subject, pairs, pool, device) for device in devices]
    referee = Judge(subject, pairs, pool, pool.reference) if pool.reference else None
    for pair in pairs:
        explorer = Explorer(pair.original, pair.rewrite, pool.tracing(steering), pool.settings.search, subject.pins)
        try:
            _explore(pair, explorer, judges, referee, steering)
            stuck = bool(explorer.dropped) and {fault.kind for fault in explorer.dropped} == {"driver"}
        except GpuvalError as error:
            stuck = isinstance(error, UnsupportedError)
            for judge in _undecided(judges):
                judge.fail(error)
        if stuck and steering == pool.steering and any(device != steering for device in devices):
            # What the steering driver cannot run, another device may.
            others = {
                device: _judge(subject, pairs, pool, [device], device)[0] for device in devices if device != steering
            }
            return [others.get(device) or _judge(subject, pairs, pool, [device], device)[0] for device in devices]
        for judge in _undecided(judges):
            with _blaming(judge.fail):
                judge.close_entry(pair, explorer)
    return [judge.result() for judge in judges]


def _explore(
    pair: EntryPointPair, explorer: Explorer, judges: list[Judge], referee: Judge | None, steering: Device
) -> None:
    def try_(trial: ScreenedInput) -> None:
        if referee:
            _try_with_reference(pair, trial, _undecided(judges), referee, steering)
        for judge in () if referee else _undecided(judges):
            with _blaming(judge.fail):
                if seen := judge.observe(pair, trial, judge.device == steering):
                    judge.weigh(seen)

    # Through map, so that no trial outlives its turn: its buffers may be large.
    for runs, _ in enumerate(map(try_, explorer.trials() if _undecided(judges) else ()), 1):
        if all(judge.satisfied and runs >= _ENOUGH_RUNS for judge in _undecided(judges)):
            return


def _try_with_reference(
    pair: EntryPointPair, trial: ScreenedInput, judges: list[Judge], referee: Judge, steering: Device
) -> None:
    right = None
    with _blaming(referee.fail):
        if right := referee.observe(pair, trial, referee.device == steering):
            referee.weigh(right)
    for judge in judges:
        if told := referee.decided:
            wrong = reference.PASS_IS_WRONG if told.verdict is Verdict.DIFFERS else ""
            reason = f"on the reference, {told.device}: {told.reason}"
            judge.decided = replace(told, device=judge.device.name, reason=reason, workaround=wrong)
        elif right:
            with _blaming(judge.fail):
                if seen := judge.observe(pair, trial, judge.device == steering):
                    judge.weigh_against(seen, right)


def _undecided(judges: list[Judge]) -> list[Judge]:
    return [judge for judge in judges if not judge.decided]


@contextmanager
def _blaming(fail: Callable[[GpuvalError], None]) -> Iterator[None]:
    """One device's failure is that device's result, and the others go on."""
    try:
        yield
    except GpuvalError as error:
        fail(error)


def disassembly_diff(subject: ModulePair) -> str:
    if len(subject.original) > _MAX_DIFFED_BYTES:
        return ""
    old, new = (disassemble(binary).splitlines() for binary in (subject.original, subject.rewrite.binary))
    lines = list(difflib.unified_diff(old, new, "original", "rewrite", lineterm=""))
    return "\n".join(
        lines[:_MAX_DIFF_LINES] + [f"... {len(lines) - _MAX_DIFF_LINES} more lines"] * (len(lines) > _MAX_DIFF_LINES)
    )
