"""Brings one golden up to date: reads it, runs the shader on each device, decides what to keep, and saves that.

There are two ways through. If the golden's stored inputs still fit the shader, they are run again, and the old records
stay unless an edit has changed the outputs. Otherwise new inputs are chosen, and all records are made anew.

A golden's first record is its *base*, which serves every device. Any later one is an *override*, for devices that
disagree with the base. To *place* a device's new record (see placing.py) is to decide whether it needs one.
"""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.base.deadline import require_not_cut_short
from gpuval.base.errors import InputError
from gpuval.commands.bless.changes import GoldenChange, describe_input_count
from gpuval.commands.bless.comparing import RecordMiss
from gpuval.commands.bless.edit_review import review_edit
from gpuval.commands.bless.old_golden import OldGolden, find_reason_for_new_inputs, read_manifest_bytes, read_old_golden
from gpuval.commands.bless.placing import RecordPlacer
from gpuval.commands.bless.policy import Policy
from gpuval.commands.bless.runs import DeviceRuns, GoldenRunner, extend_records
from gpuval.commands.check.edits import find_edit
from gpuval.goldens import store
from gpuval.goldens.blessed_modules import list_originals, strip_for_golden
from gpuval.goldens.golden_source import GoldenInputs
from gpuval.goldens.missed_code import digest_code
from gpuval.goldens.recording import (
    RECORDING_VERSION,
    DeviceRecord,
    DeviceScope,
    ModuleRole,
    Recording,
    StoredInput,
    find_serving_record,
)
from gpuval.goldens.still_sound import list_capabilities
from gpuval.loaders.originals import Original
from gpuval.pool.devices import DevicePool
from gpuval.results.result import DOUBTS, Result, Verdict
from gpuval.runtime.devices import Device
from gpuval.verdict.conclude import make_result
from gpuval.verdict.decide import NOTHING_RAN


class OvertakenError(Exception):
    """Another process wrote the golden in the meantime. No lock is held while devices run."""


class _Update(NamedTuple):
    """The golden as it is to be saved, and how it came to be so."""

    runs: DeviceRuns
    records: Sequence[DeviceRecord] = ()  # none if no device gave values
    changes: Sequence[GoldenChange] = ()


class Blessing:
    """One try at bringing one golden up to date."""

    def __init__(self, original: Original, manifest: Path, pool: DevicePool, policy: Policy) -> None:
        self._original, self._manifest, self._pool, self._policy = original, manifest, pool, policy
        self._runner = GoldenRunner(original.modules, pool)
        self._code = digest_code(self._runner.pairs)
        self._old = read_old_golden(manifest, original.hash, pool, policy)
        self._edit = find_edit(self._old.recording, original.modules) if self._old.recording else None

    def carry_out(self) -> list[Result]:
        """Return a Result for each change, and for each device that could not record."""
        old = self._old.recording
        if not old:
            update = self._record_anew(f"in place of {self._old.damage}" if self._old.damage else "")
        elif not old.samples:  # it only says why the shader could not be blessed
            update = self._record_anew("")
        elif (reason := find_reason_for_new_inputs(old, self._runner.pairs, self._policy)) is not None:
            update = self._record_anew(reason)
        else:
            update = self._review_edit(self._record_again(old), old)
        require_not_cut_short()  # the review of an edit may have been, and then the user is not told all that changed
        if update.records:
            self._save_values(update)
        else:
            self._save_failure(update.runs)
        return self._report(update)

    def _is_edited(self, old: Recording) -> bool:
        """Tell whether the shader's source or its code is not what was blessed. Version 1 has no digest of the code."""
        return old.shader != self._original.hash or old.code not in ("", self._code) or self._edit is not None

    def _review_edit(self, update: _Update, old: Recording) -> _Update:
        """Compare the shader with the blessed module before that is replaced, and add what shows to the changes."""
        if not (self._edit and update.records):
            return update
        device = _choose_first_device(update.runs, old)
        golden = GoldenInputs(old, self._manifest, source_edited=False)
        pool = self._pool.only([device])
        changes = [
            review_edit(change, self._edit, golden, pool) if change.device == device.name else change
            for change in update.changes
        ]
        return update._replace(changes=changes)

    def _record_again(self, old: Recording) -> _Update:
        """Run the golden's own inputs, and any that new code needs."""
        edited = self._is_edited(old)
        may_have_new_code = self._edit is not None if old.blessed else edited
        if may_have_new_code:
            runs = self._runner.run_with_more_inputs(old.samples)
        else:
            runs = self._runner.run(old.samples, self._pool.devices)
        if not runs.new_records:
            return _Update(runs)
        added_inputs = len(runs.samples) - len(old.samples)
        records = extend_records(old.records, runs, added_inputs) if added_inputs else list(old.records)
        first = _choose_first_device(runs, old)
        if edited and not _all_meet_their_records(runs, records):
            update = self._replace_after_edit(first, runs, records)
        else:
            # The base must be up to date before the other devices are compared with it.
            others = [device for device in runs.new_records if device != first]
            update = self._place([first, *others], _Update(runs, records), edited)
        return _tell_of_added_inputs(update, added_inputs) if added_inputs else update

    def _replace_after_edit(self, first: Device, runs: DeviceRuns, old_records: Sequence[DeviceRecord]) -> _Update:
        """Drop all old records. The edit changed the outputs, so those of absent devices are out of date too."""
        old_base = old_records[0]
        miss = runs.judge.find_miss(old_base, runs.new_records[first])
        change = GoldenChange("changed", first.name, "the shader was edited", miss)
        dropped = list_dropped(old_records, runs.new_records.values(), "it was for the old shader")
        return self._start_with(first, runs, [change, *dropped])

    def _record_anew(self, reason: str) -> _Update:
        """Run new inputs, and drop any old records. `reason` says why the old inputs do not serve."""
        runs, old = self._runner.run_new_inputs(), self._old.recording
        if not runs.new_records:
            return _Update(runs)
        first = next(iter(runs.new_records))
        change = GoldenChange("recorded", first.name, f"{describe_input_count(len(runs.samples))} {reason}".strip())
        if not (old and old.samples):
            return self._start_with(first, runs, [change])
        tried_on = _choose_first_device(runs, old)
        if miss := self._find_miss_on_old_inputs(old, tried_on):
            first = tried_on
            change = GoldenChange("changed", first.name, f"new inputs {reason}, and other outputs on the old", miss)
        update = self._start_with(first, runs, [change])
        dropped = list_dropped(old.records, runs.new_records.values(), "it was for the old golden")
        return update._replace(changes=[*update.changes, *dropped])

    def _find_miss_on_old_inputs(self, old: Recording, device: Device) -> RecordMiss | None:
        """Run the old inputs once more before they are given up, to show whether the outputs have changed."""
        try:
            runs = self._runner.run(old.samples, [device], zero_new=True)
        except InputError:
            return None
        now = runs.by_device[device].record
        stored = find_serving_record(old.records, now.made_on) or old.records[0]
        return runs.judge.find_miss(stored, now, shared_only=True)

    def _start_with(self, first: Device, runs: DeviceRuns, changes: Sequence[GoldenChange]) -> _Update:
        """Make a golden whose base is the record of `first`, and place the other devices in it."""
        base = replace(runs.new_records[first], scope="all")
        others = [device for device in runs.new_records if device != first]
        return self._place(others, _Update(runs, [base], changes), edited=False)

    def _place(self, devices: Sequence[Device], so_far: _Update, edited: bool) -> _Update:
        """Place the new records of these devices among the golden's records so far."""
        runs = so_far.runs
        placer = RecordPlacer(so_far.records, runs.judge, self._policy.scope, edited)
        changes = [placer.place(device.name, runs.new_records[device]) for device in devices]
        if self._policy.prune:
            changes += placer.drop_unused_overrides(self._pool.devices)
        return _Update(runs, placer.records, [*so_far.changes, *changes])

    def _save_values(self, update: _Update) -> None:
        """Save the records, with what the golden says of the shader: its modules, its digest, and so on."""
        old, runs = self._old.recording, update.runs
        if old and old.samples == runs.samples and not self._is_edited(old):
            # What the golden says of the shader stays as it is, so that an older one's files do not change.
            code, missed, capabilities = old.code, old.missed, old.capabilities
        else:
            first = next(iter(runs.new_records))
            missed_now = runs.by_device[first].missed  # the code that no input reached
            missed = missed_now.list_digests() if missed_now else None
            code, capabilities = self._code, list_capabilities(self._original.modules.original)
        golden = self._make_golden(runs.samples, update.records)
        blessed = self._choose_modules(runs.samples)
        observed_before = old.observed if old and not self._edit else None
        observed = runs.sight.count if runs.sight else observed_before
        self._save(
            replace(golden, code=code, missed=missed, capabilities=capabilities, blessed=blessed, observed=observed)
        )

    def _choose_modules(self, samples: tuple[StoredInput, ...]) -> dict[ModuleRole, bytes]:
        """Return the modules to keep. The old ones stay while they have the same code, whatever compiler built them."""
        old, originals = self._old.recording, list_originals(self._original.modules)
        if old and old.samples == samples and old.blessed.keys() == originals.keys() and not self._edit:
            return old.blessed
        return {role: strip_for_golden(binary) for role, binary in originals.items()}

    def _save_failure(self, runs: DeviceRuns) -> None:
        """Record why the shader cannot be blessed, so that `check` gives that doubt, and no error for a missing golden.

        An older golden that has values is left as it is, and so is one that cannot be read.
        """
        old = self._old.recording
        record = next(iter(runs.by_device.values())).record  # every device failed; the first speaks for all
        may_have_values = bool(old.samples) if old else self._old.manifest_bytes is not None
        verdict, _reason = record.failure or (None, "")
        if verdict in DOUBTS and not may_have_values:
            self._save(self._make_golden((), [replace(record, scope="all")]))

    def _make_golden(self, samples: tuple[StoredInput, ...], records: Sequence[DeviceRecord]) -> Recording:
        folder = self._manifest.parent.relative_to(self._pool.settings.goldens_folder)
        return Recording(
            version=RECORDING_VERSION,
            name=os.fsencode(folder).decode(errors="replace"),
            shader=self._original.hash,
            samples=samples,
            records=tuple(records),
        )

    def _save(self, recording: Recording) -> None:
        root = self._pool.settings.goldens_folder
        with store.locked(root):
            if read_manifest_bytes(self._manifest) != self._old.manifest_bytes:
                raise OvertakenError
            store.save(root, self._manifest, recording)

    def _report(self, update: _Update) -> list[Result]:
        """Return the Results. A change has the verdict of its device's run, or `unchanged` if that is absent."""
        runs, results = update.runs, list[Result]()
        for run in runs.by_device.values():
            if run.record.failure:
                only_lacks_a_feature = runs.new_records and run.result.verdict is Verdict.UNSUPPORTED
                results.append(replace(run.result, action="skipped" if only_lacks_a_feature else "failed"))
        ran = {device.name: runs.by_device[device].result for device in runs.new_records}
        changes = [*describe_merge(self._old, update.records, runs.new_records.values()), *update.changes]
        return results + report_changes(self._original.modules.name, changes, ran, self._pool.settings.details)


def describe_merge(
    old: OldGolden, records: Sequence[DeviceRecord], new: Iterable[DeviceRecord]
) -> Iterator[GoldenChange]:
    """Yield what a merge of two branches changed, if there was one. `records` are those that the golden has now."""
    if old.was_merged and records:
        devices = ", ".join(record.made_on.device for record in records)
        yield GoldenChange("recorded", "", f"merged the two branches, with the records of {devices}")
        yield from list_dropped(old.outdated, new, "it was for the shader before the other branch's edit")


def report_changes(
    name: str, changes: Iterable[GoldenChange], ran: Mapping[str, Result], with_pictures: bool
) -> list[Result]:
    """Return a Result for each change. `ran` has those of the devices that gave values, by name."""
    return [
        change.report(ran.get(change.device) or make_result(name, change.device, NOTHING_RAN), with_pictures)
        for change in changes
    ]


def _choose_first_device(runs: DeviceRuns, old: Recording) -> Device:
    """Return the device that made the old golden's base if it gave values now, or else the first that did."""
    base = old.records[0]
    for device in runs.new_records:
        if DeviceScope.of(device) == base.made_on:
            return device
    return next(iter(runs.new_records))


def _all_meet_their_records(runs: DeviceRuns, records: Sequence[DeviceRecord]) -> bool:
    """Tell whether each device's new values meet those of the record, among `records`, that serves it."""
    return all(runs.judge.meets(find_serving_record(records, new.made_on), new) for new in runs.new_records.values())


def _tell_of_added_inputs(update: _Update, count: int) -> _Update:
    """Report as "recorded" each record that was otherwise kept, since it now has answers to more inputs."""
    reason = f"{describe_input_count(count, 'more')}, for new code"
    changes = [
        GoldenChange("recorded", each.device, reason) if each.action == "kept" else each for each in update.changes
    ]
    return update._replace(changes=changes)


def list_dropped(dropped: Sequence[DeviceRecord], new: Iterable[DeviceRecord], why: str) -> Iterator[GoldenChange]:
    """Yield a change for each dropped record whose device has not made a new one."""
    present = {record.made_on for record in new}
    for record in dropped:
        if record.made_on not in present and not record.failure:
            what = "record" if record.scope == "all" else "override"
            yield GoldenChange("removed", record.made_on.device, f"its {what}, as {why}")
