"""Defines the Plan of `bless` for one step of a frame, which records what each device makes of the step.

The golden has a base and overrides, as that of a shader has (see blessing.py). There are no inputs to choose, and in
place of an edit there is a new import of the frame, after which all records are made anew.

Nobody can give a step other inputs. So one that is undefined, unsteady or not carried is skipped, and is no failure.
"""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.deadline import require_not_cut_short
from gpuval.base.errors import UnsupportedError
from gpuval.commands.bless.blessing import OvertakenError, describe_merge, list_dropped, report_changes
from gpuval.commands.bless.changes import GoldenChange
from gpuval.commands.bless.old_golden import GoldenReader, OldGolden, read_manifest_bytes, read_old_golden
from gpuval.commands.bless.placing import RecordPlacer
from gpuval.commands.bless.plan import tell_of_move
from gpuval.commands.bless.policy import Policy
from gpuval.commands.bless.step_runs import StepRunner
from gpuval.commands.check.step_goldens import digest_step_of
from gpuval.commands.check.steps import StepPlan, step_plan
from gpuval.commands.plan import FailedPlan, Plan
from gpuval.goldens import step_store, store
from gpuval.goldens.places import find_manifest
from gpuval.goldens.record import Recorded
from gpuval.goldens.recording import DeviceRecord, Recording
from gpuval.goldens.renames import find_former_step_golden
from gpuval.goldens.step_records import get_bytes
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.failures import Failed
from gpuval.results.result import DOUBTS, Result, Verdict
from gpuval.results.written import digest_files
from gpuval.runtime.devices import Device
from gpuval.spirv.tools.sources import Input

NewRecords = Mapping[Device, DeviceRecord]  # of the devices that gave values


@dataclass(frozen=True, kw_only=True, eq=False)
class SkippedStepPlan(FailedPlan):
    """A step that the frame does not carry in full. `check` does not ask for its golden."""

    def make_results(self, pool: DevicePool) -> list[Result]:
        return [replace(result, action="skipped") for result in super().make_results(pool)]


@dataclass(frozen=True, kw_only=True, eq=False)
class BlessStepPlan(Plan):
    """Brings the golden of one step up to date. It gives a Result for each change."""

    all_devices_at_once = True
    if_unfinished = "no values were recorded"

    check: StepPlan  # it has the step and its modules, with no rewrite
    digest: str  # by which the golden knows the step
    manifest: Path
    policy: Policy
    former: Path | None = None  # the manifest of its golden under the frame's old name

    def make_results(self, pool: DevicePool) -> list[Result]:
        moved = self.former is not None and step_store.move(pool.settings.goldens_folder, self.former, self.manifest)
        results = None
        while results is None:  # start again whenever another process has written the golden in the meantime
            with suppress(OvertakenError):
                results = self._bless(pool)
        if self.former and moved:
            results[0] = tell_of_move(results[0], self.former.parent)
        written = digest_files(store.list_files(self.manifest)) if os.path.lexists(self.manifest) else {}
        return [replace(result, written=written) for result in results]

    def _bless(self, pool: DevicePool) -> list[Result]:
        old, runner = self._read_old_golden(pool), StepRunner(self.check, pool)
        old_records = old.recording.records if old.recording and old.recording.samples else ()
        runs: dict[Device, Recorded] = {}
        for device in pool.devices:
            runs[device] = runner.record_on(device, [*old_records, *(run.record for run in runs.values())])
        new = {device: run.record for device, run in runs.items() if not run.record.failure}
        records, changes = self._place(old, new, runner, pool) if new else ([], [])
        require_not_cut_short()
        first = next(iter(runs.values()))
        is_on_file = old.recording and old.recording.shader == self.digest
        if not (new or is_on_file) and first.result.verdict in DOUBTS:
            # Keep the reason, so that `check` gives that doubt, and no error for a missing golden. An earlier reason
            # stays, since a race may show in another way each time.
            records = [replace(first.record, scope="all")]
        if records:
            self._save(records, old, pool.settings.goldens_folder)
        failures = [run.result for run in runs.values() if run.record.failure]
        ran = {device.name: runs[device].result for device in new}
        return [
            *(_mark_failure(result, has_values=bool(new or old_records)) for result in failures),
            *report_changes(self.name, changes, ran, pool.settings.details),
        ]

    def _read_old_golden(self, pool: DevicePool) -> OldGolden:
        def unpack(golden: step_store.StepGolden) -> Recording:
            return golden.unpack(self.digest, self.check.step.data.captured)

        reader = GoldenReader(
            load=lambda manifest: unpack(step_store.load(manifest)),
            load_both_sides=lambda manifest: map(unpack, step_store.load_both_sides(manifest)),
        )
        return read_old_golden(self.manifest, self.digest, pool, self.policy, reader)

    def _place(
        self, old: OldGolden, new: NewRecords, runner: StepRunner, pool: DevicePool
    ) -> tuple[list[DeviceRecord], list[GoldenChange]]:
        """Return the records that the golden is to have, and what became of each device's."""
        golden = old.recording
        base = golden.records[0] if golden else None
        # The base must be up to date before the other devices are compared with it.
        devices = sorted(new, key=lambda device: not base or new[device].made_on != base.made_on)
        records: Sequence[DeviceRecord]
        if golden and golden.samples and not self.policy.fresh:
            records, changes = golden.records, []
        else:
            first = devices.pop(0)
            records = [replace(new[first], scope="all")]
            changes = [self._describe_new_base(old, first, new[first], runner)]
            changes += list_dropped(golden.records if golden else (), new.values(), "it was for the old golden")
        placer = RecordPlacer(records, runner, self.policy.scope, edited=False)
        changes += [placer.place(device.name, new[device]) for device in devices]
        if self.policy.prune:
            changes += placer.drop_unused_overrides(pool.devices)
        return placer.records, [*describe_merge(old, placer.records, new.values()), *changes]

    def _describe_new_base(
        self, old: OldGolden, device: Device, record: DeviceRecord, runner: StepRunner
    ) -> GoldenChange:
        golden = old.recording
        if golden and golden.samples and (miss := runner.find_miss(golden.records[0], record)):
            return GoldenChange("changed", device.name, "afresh, and it gives other outputs", miss)
        unlike = ", ".join(self._list_unlike_capture(record))
        reason = f"unlike the capture in {unlike}" if unlike else "as captured"
        if golden and golden.shader != self.digest:
            reason += ", as the frame was imported anew"
        elif old.damage:
            reason += f", in place of {old.damage}"
        return GoldenChange("recorded", device.name, reason)

    def _list_unlike_capture(self, record: DeviceRecord) -> Iterator[str]:
        (answer,) = filter(None, record.answers)
        captured = self.check.step.data.captured
        return (label for label, data in get_bytes(answer.outputs).items() if data != captured[label])

    def _save(self, records: list[DeviceRecord], old: OldGolden, root: Path) -> None:
        golden = step_store.pack(self.manifest, self.digest, self.check.step.data.captured, records)
        with store.locked(root):
            if read_manifest_bytes(self.manifest) != old.manifest_bytes:
                raise OvertakenError
            # Sound files that say the same stay, as another zlib might compress them to other bytes.
            is_sound = old.recording and not old.was_merged
            if not (is_sound and step_store.load(self.manifest).records == golden.records):
                step_store.save(root, self.manifest, golden)


def _mark_failure(result: Result, has_values: bool) -> Result:
    """Mark the Result of a device that gave no values. If the golden has some, `check` holds that device to them."""
    is_skipped = result.verdict is Verdict.UNSUPPORTED or (result.verdict in DOUBTS and not has_values)
    return replace(result, action="skipped" if is_skipped else "failed")


def bless_step_plan(source: Input, policy: Policy, settings: Settings) -> Plan:
    """Return the Plan that records a step, with its original shaders."""
    try:
        check = step_plan(source, None, replace(settings, passes=(), project_passes=()))
    except UnsupportedError as error:
        return SkippedStepPlan(name=source.name, failed=Failed.of(error))
    manifest, digest = find_manifest(source.key, settings), digest_step_of(source)
    return BlessStepPlan(
        name=source.name,
        partial=True,  # that a step can be recorded does not show that a known failure is gone
        check=check,
        digest=digest,
        manifest=manifest,
        policy=policy,
        former=None if os.path.lexists(manifest) else find_former_step_golden(manifest, digest, settings),
    )
