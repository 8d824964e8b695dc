"""Device against device: the same inputs on each, here or on other machines."""

import os
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from msgspec import structs

from gpuval.base.errors import GpuvalError, InputError
from gpuval.checking.differences import Difference, pictures, rows
from gpuval.checking.entry_points import pairs_of
from gpuval.checking.modules import rewritten
from gpuval.checking.settings import Settings
from gpuval.goldens import store
from gpuval.goldens.loading import load_original
from gpuval.goldens.recorder import Recorder, choose, failed_record
from gpuval.goldens.recording import (
    RECORDING_VERSION,
    DeviceRecord,
    Recording,
    StoredInput,
    StoredOutputs,
    ToleranceOf,
    digest_of,
    misses,
    odd_note,
    tolerance_of,
    witness_of_miss,
)
from gpuval.goldens.staging import Stager
from gpuval.results.result import Result, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.spirv.tools.sources import Input

SAVED = "gpuval-result.json"
PLAIN_INPUTS = 12


def run_everywhere(source: Input, pool: DevicePool, earlier: Sequence[Recording] = ()) -> Recording:
    """One record for each device: of the rewrite, if the run has passes. It takes the inputs of an earlier run."""
    original, passes = load_original(source, pool.settings), pool.settings.passes
    subject = original.subject
    if passes:
        rewrite = rewritten(subject.name, subject.original, passes).rewrite.binary
        subject = replace(rewritten(subject.name, rewrite, ()), pins=subject.pins, tolerances=subject.tolerances)
    version = digest_of(original.hash.encode(), *map(os.fsencode, passes))
    pairs, samples = pairs_of(subject), next((each.samples for each in earlier if each.shader == version), ())
    try:
        samples = samples or choose(pairs, pool, PLAIN_INPUTS)
        records = tuple(map(Recorder(Stager(pairs).all(samples), pool).record, pool.devices))
    except GpuvalError as error:
        records = tuple(failed_record(device, error) for device in pool.devices)
    return Recording(
        version=RECORDING_VERSION,
        name=saved_name(source),
        shader=version,
        samples=samples,
        records=records,
        tolerances=dict(subject.tolerances),
    )


def saved_name(source: Input) -> str:
    return os.fsencode(source.name).decode(errors="backslashreplace")


def save(folder: Path, recording: Recording) -> None:
    """A folder for each shader and device, so that the saves of several machines can be copied into one."""
    stem = re.sub(r"[^\w.-]+", "_", recording.name, flags=re.ASCII)[-60:].lstrip(".")
    with store.locked(folder):
        for record in recording.records:
            unique = digest_of(recording.name.encode(), repr(record.made_on).encode())
            store.save(folder, folder / f"{stem}-{unique}" / SAVED, structs.replace(recording, records=(record,)))


@dataclass(frozen=True, eq=False)
class _Run:
    label: str
    record: DeviceRecord
    answers: dict[str, tuple[StoredInput, StoredOutputs]]  # by the hash of the sample


def judge(
    recordings: Sequence[Recording], settings: Settings, reference: str | None = None, labels: Sequence[str] = ()
) -> list[Result]:
    """Of one name. `labels` name the first records' devices."""
    by_version: dict[str, list[_Run]] = defaultdict(list)
    pairs = [(recording, record) for recording in recordings for record in recording.records]
    for label, (recording, record) in zip(_labels([record for _, record in pairs], labels), pairs, strict=True):
        answers = {s.hash: (s, answer) for s, answer in zip(recording.samples, record.answers, strict=False) if answer}
        by_version[recording.shader].append(_Run(label, record, answers))
    tolerance = tolerance_of(recordings[0].tolerances, settings.tolerance)
    jury = _Jury(recordings[0].name, tolerance, settings.details, reference)
    return [result for runs in by_version.values() for result in jury.results(runs)]


def _labels(records: Sequence[DeviceRecord], given: Sequence[str]) -> list[str]:
    """Namesakes are told apart by their driver, or else by number."""
    devices = [record.made_on for record in records]
    drivers = Counter(each.device for each in set(devices))
    labels = [each.device if drivers[each.device] == 1 else f"{each.device} [{each.driver}]" for each in devices]
    labels[: len(given)] = given
    return [f"{label} #{n + 1}" if (n := labels[:at].count(label)) else label for at, label in enumerate(labels)]


@dataclass(frozen=True)
class _Jury:
    name: str
    tolerance: ToleranceOf
    details: bool
    reference: str | None

    def results(self, runs: list[_Run]) -> list[Result]:
        ran = [run for run in runs if not run.record.failure]
        try:
            verdicts = dict(self._verdicts(ran, len(runs)))
        except InputError as error:
            verdicts = {run: self._result(run, Verdict.ERROR, str(error)) for run in ran}
        return [self._result(run, *run.record.failure) if run.record.failure else verdicts[run] for run in runs]

    def _result(self, run: _Run, verdict: Verdict, reason: str) -> Result:
        return Result(name=self.name, device=run.label, verdict=verdict, reason=reason, blocks=run.record.blocks)

    def _verdicts(self, ran: list[_Run], asked: int) -> Iterator[tuple[_Run, Result]]:
        if asked == 1:
            raise InputError("no other device has a result for this shader, with this source and these passes")
        if len(ran) < 2:
            yield from ((run, self._result(run, Verdict.UNSUPPORTED, "no other device could run it")) for run in ran)
            return
        groups = self._groups(ran)
        right = self._right(groups)
        for group in groups:
            for run in group:
                company = _names([other for other in group if other is not run])
                if group is not right:
                    yield run, self._miss(run, group, right or next(g for g in groups if g is not group), bool(right))
                    continue
                odd = _names([other for other in ran if other not in group])
                parts = [f"agrees with {company or 'itself, as the reference'}", *([f"not with {odd}"] * bool(odd))]
                reason = ", ".join(parts) if odd else f"all {len(ran)} devices agree"
                yield run, structs.replace(self._result(run, Verdict.SAME, reason), runs=len(run.answers))

    def _groups(self, ran: list[_Run]) -> list[list[_Run]]:
        """Largest first. Within one, every two agree."""
        groups: list[list[_Run]] = []
        for run in ran:
            agreeing = (group for group in groups if all(self._agree(other, run) for other in group))
            if group := next(agreeing, None):
                group.append(run)
            else:
                groups.append([run])
        return sorted(groups, key=len, reverse=True)

    def _agree(self, one: _Run, other: _Run) -> bool:
        """A relative tolerance is not symmetric, and either way round will do."""
        return any(not any(any(found) for _, found in self._both(*pair)) for pair in ((one, other), (other, one)))

    def _right(self, groups: list[list[_Run]]) -> list[_Run] | None:
        if not self.reference:
            return groups[0] if len(groups) == 1 or len(groups[0]) > len(groups[1]) else None
        for group in groups:
            for run in group:
                texts = (run.label, *structs.astuple(run.record.made_on))
                if any(self.reference.casefold() in text.casefold() for text in texts):
                    return group
        raise InputError(f"the reference {self.reference!r} has no result for it")

    def _both(self, expected: _Run, actual: _Run) -> list[tuple[StoredInput, list[Difference]]]:
        shared = [(*expected.answers[key], each[1]) for key, each in actual.answers.items() if key in expected.answers]
        compared = [(sample, list(misses(sample, wanted, got, self.tolerance))) for sample, wanted, got in shared]
        if not any(found for _, found in compared):
            advice = "give the saved results together with the shaders, so that their inputs are used"
            raise InputError(f"{expected.label} and {actual.label} did not run the same inputs; {advice}")
        return compared

    def _miss(self, run: _Run, group: list[_Run], others: list[_Run], outvoted: bool) -> Result:
        # Under a tolerance, it may be only a fellow that keeps the two groups apart.
        options = (self._both(other, each) for each in (run, *group) for other in others)
        compared = next(option for option in options if any(any(found) for _, found in option))
        every = [difference for _, found in compared for difference in found]
        sample, first = next((sample, [each for each in found if each]) for sample, found in compared if any(found))
        whole = witness_of_miss([each for each in every if each], [each.output for each in every])
        extent = {"differing": whole.differing, "compared": whole.compared, "max_ulp": whole.max_ulp}
        witness = structs.replace(witness_of_miss(first, []), rewrite="", **extent)
        fellows = _names([other for other in group if other is not run])
        reason = f"{'the outlier: ' * (outvoted and not fellows)}disagrees with {_names(others)}"
        reason += f", by up to {whole.max_ulp:,} ULP" if whole.max_ulp else ""
        reason += f"; agrees with {fellows}" * bool(fellows) + "; there is no majority" * (not outvoted)
        return structs.replace(
            self._result(run, Verdict.DIFFERS, reason),
            witness=witness,
            runs=len(compared),
            notes=odd_note([member.values for member in sample.inputs.values()]),
            rows=rows(first),
            pictures=pictures(first) if self.details else (),
        )


def _names(runs: Sequence[_Run]) -> str:
    return " and ".join(run.label for run in runs)
