"""Brings one golden up to date: records each device, and keeps an override only for a device that needs one."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import read_bytes
from gpuval.commands.bless.comparing import RecordJudge
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.witnesses import make_pictures, make_rows, make_witness
from gpuval.goldens import store
from gpuval.goldens.choosing import InputWishes, choose_inputs
from gpuval.goldens.merging import merge_goldens
from gpuval.goldens.missed_code import digest_code
from gpuval.goldens.record import Recorded, record_error, record_on
from gpuval.goldens.recorded import JudgedRecord
from gpuval.goldens.recording import (
    RECORDING_VERSION,
    SCOPES,
    DeviceRecord,
    DeviceScope,
    Recording,
    Scope,
    StoredInput,
    find_serving_record,
)
from gpuval.goldens.staging import Staged, Stager, check_outputs
from gpuval.loaders.originals import Original
from gpuval.pairs.entry_points import pairs_of
from gpuval.pool.devices import DevicePool
from gpuval.results.result import DOUBTS, Result, Verdict
from gpuval.runtime.devices import Device
from gpuval.verdict.conclude import make_result
from gpuval.verdict.decide import NOTHING_RAN

# The four plain inputs hold ordinary values, zeros, values next to zero, and the shader's constants.
_GOLDEN_INPUTS = InputWishes(plain=4, finite=True, sloped=True)
Action = Literal["recorded", "changed", "override", "removed", "kept"]


@dataclass(frozen=True)
class Policy:
    """The choices of `bless`."""

    scope: Scope = "device"  # of a new override
    fresh: bool = False  # choose new inputs, and start again from a golden that cannot be read
    prune: bool = False  # drop the overrides that no device of this run uses
    merge: bool = False  # join the two sides of a golden that has a merge conflict


class OvertakenError(Exception):
    """Another process wrote the golden in the meantime. No lock is held while devices run."""


class Blessing:
    """One try at bringing one golden up to date. The first of its records is the base, and the rest are overrides."""

    def __init__(self, original: Original, manifest: Path, pool: DevicePool, policy: Policy) -> None:
        self._original, self._manifest, self._pool, self._policy = original, manifest, pool, policy
        self._name = original.modules.name
        self._pairs = pairs_of(original.modules)
        # The golden as it will be saved:
        self._samples: tuple[StoredInput, ...] = ()
        self._records: list[DeviceRecord] = []
        # What has happened so far:
        self._changes: list[Result] = []
        self._made: dict[Device, Recorded] = {}  # what each device of this run gave
        self._placed: list[DeviceRecord] = []  # those of its records that the golden has taken account of
        self._manifest_at_start: bytes | None = None
        self._why_new_inputs = ""
        self._added_inputs = 0
        self._edited = False
        self._judge = self._make_judge((), ())

    def carry_out(self) -> list[Result]:
        """Record, compare and save. Return a Result for each change, and for each device that could not record."""
        old = self._read_old()
        keeps_inputs = bool(old and old.samples and self._still_fits(old))
        if old and keeps_inputs:
            self._samples, self._records = old.samples, list(old.records)
        if old:
            self._edited = old.shader != self._original.hash or old.code not in ("", digest_code(self._pairs))
        self._record_all()
        if old and keeps_inputs and self._edited:
            self._add_inputs_for_new_code(old)
        sound = {device: made.record for device, made in self._made.items() if not made.record.failure}
        self._tell_of_failures(some_recorded=bool(sound))
        if not sound:
            self._save_failure(old)
            return self._changes
        missed = self._made[next(iter(sound))].missed
        if keeps_inputs and self._edited:
            self._start_over_if_outputs_changed(sound)
        elif old and old.samples and not keeps_inputs:
            self._compare_on_old_inputs(old, sound)
        for device in sorted(sound, key=lambda device: not self._made_the_base(device)):
            self._place(device, sound[device])
        if self._policy.prune:
            self._drop_unused_overrides()
        if old and not keeps_inputs:
            self._tell_of_absent(old.records, "it was for the old golden")
        if old and old.samples == self._samples and not self._edited:
            self._save(self._samples, self._records, old.code, old.missed)
        else:
            self._save(
                self._samples, self._records, digest_code(self._pairs), missed.list_digests() if missed else None
            )
        return self._changes

    # Reading the old golden

    def _read_old(self) -> Recording | None:
        """Return the golden as it is. One that cannot be read may hold other devices' records, so that is an error."""
        with store.locked(self._pool.settings.goldens_folder):
            self._manifest_at_start = self._read_manifest_bytes()
            if not os.path.lexists(self._manifest):
                return None
            try:
                return store.load(self._manifest)
            except store.NewerVersionError:
                raise
            except InputError as error:
                has_conflict = isinstance(error, store.MergeConflictError)
                if has_conflict and self._policy.merge:
                    return self._merge()
                if self._policy.fresh:
                    self._why_new_inputs = f"in place of {error}"
                    return None
                if has_conflict:
                    raise
                advice = "restore it, or give --fresh to record it anew without them"
                raise InputError(f"{error}; it may hold the records of other devices, so {advice}") from None

    def _merge(self) -> Recording:
        merged = merge_goldens(*store.load_both_sides(self._manifest), self._original.hash)
        present = set(map(DeviceScope.of, self._pool.devices))
        if unsettled := [record.made_on.device for record in merged.contested if record.made_on not in present]:
            advice = "give --merge on that device, so that it can say which are right"
            raise InputError(f"{self._manifest}: the two branches hold different values for {unsettled[0]}; {advice}")
        devices = ", ".join(record.made_on.device for record in merged.golden.records)
        self._tell("recorded", "", f"merged the two branches, with the records of {devices}")
        self._tell_of_absent(merged.outdated, "it was for the shader before the other branch's edit")
        return merged.golden

    def _read_manifest_bytes(self) -> bytes | None:
        with suppress(InputError):
            return read_bytes(self._manifest, store.MAX_MANIFEST_BYTES)
        return None

    def _still_fits(self, old: Recording) -> bool:
        """Tell whether the old inputs are to be kept. If not, note why."""
        stager = Stager(self._pairs)
        try:
            staged = stager.stage(old.samples)
            for record in old.records:
                for each, sample, answer in zip(staged, old.samples, record.answers, strict=False):
                    if answer:
                        check_outputs(each.builder, sample, answer)
        except GpuvalError as error:
            self._why_new_inputs = f"as {error}"
            return False
        if new := stager.find_pairs_without_inputs(old.samples):
            self._why_new_inputs = f"as the entry point {new[0].entry.name!r} is new"
        elif self._policy.fresh or old.records[0].scope != "all" or any(record.failure for record in old.records):
            self._why_new_inputs = "afresh"
        return not self._why_new_inputs

    # Recording

    def _record_all(self) -> None:
        """Choose inputs if there are none yet, and run them on every device."""
        try:
            self._samples = self._samples or choose_inputs(self._pairs, self._pool, _GOLDEN_INPUTS)
        except GpuvalError as error:
            self._made = {device: record_error(self._name, device, error) for device in self._pool.devices}
            return
        staged = Stager(self._pairs).stage(self._samples)
        self._judge = self._make_judge(self._samples, staged)
        self._made = {device: self._record(staged, device) for device in self._pool.devices}

    def _record(self, staged: Sequence[Staged], device: Device) -> Recorded:
        return record_on(ScenarioRunner(self._pool, device), self._name, self._pairs, staged, by_choice=True)

    def _make_judge(self, samples: Sequence[StoredInput], staged: Sequence[Staged]) -> RecordJudge:
        return RecordJudge(samples, staged, self._pool, self._original.modules.tolerances)

    def _add_inputs_for_new_code(self, old: Recording) -> None:
        """Add inputs for code that an edit brought in and the stored inputs miss. Absent devices keep their records."""
        device = next((device for device, made in self._made.items() if made.missed), None)
        before = self._made[device].missed if device else None
        if not (device and before and before.find_new_places(old.missed, old.records[0].blocks)):
            return
        known = {sample.hash for sample in self._samples}
        chosen = choose_inputs(self._pairs, self._pool, _GOLDEN_INPUTS._replace(plain=1))
        more = tuple(sample for sample in chosen if sample.hash not in known)
        after = self._record(Stager(self._pairs).stage(self._samples + more), device).missed
        if not after or len(after.list_digests()) >= len(before.list_digests()):
            return
        self._samples += more
        self._added_inputs = len(more)
        self._record_all()
        sound = [made.record for made in self._made.values() if not made.record.failure]
        for index, stored in enumerate(old.records):
            served = (record for record in sound if find_serving_record(old.records, record.made_on) is stored)
            best = max(served, key=lambda record: record.made_on == stored.made_on, default=None)
            new_answers = best.answers[-len(more) :] if best else (None,) * len(more)
            self._records[index] = replace(stored, answers=stored.answers + new_answers)

    # Deciding what the golden keeps

    def _made_the_base(self, device: Device) -> bool:
        return bool(self._records) and self._records[0].made_on == DeviceScope.of(device)

    def _start_over_if_outputs_changed(self, sound: dict[Device, DeviceRecord]) -> None:
        """After an edit that changes the outputs, drop all records, since those of absent devices are out of date.

        The device that makes the new base is taken out of `sound`.
        """
        if all(self._judge.meets(find_serving_record(self._records, made.made_on), made) for made in sound.values()):
            return
        first = next(filter(self._made_the_base, sound), next(iter(sound)))
        self._tell(
            "changed", first.name, "the shader was edited", self._judge.find_miss(self._records[0], sound[first])
        )
        self._tell_of_absent(self._records, "it was for the old shader")
        self._records = [replace(sound.pop(first), scope="all")]

    def _compare_on_old_inputs(self, old: Recording, sound: dict[Device, DeviceRecord]) -> None:
        """Before the old inputs are given up, run them once more to show whether the outputs changed.

        If they did, the device that showed it makes the new base, and is taken out of `sound`.
        """
        device = next((each for each in sound if DeviceScope.of(each) == old.records[0].made_on), next(iter(sound)))
        try:
            staged = Stager(self._pairs, zero_new_inputs=True).stage(old.samples)
            now = self._record(staged, device).record
        except InputError:
            return
        stored = find_serving_record(old.records, now.made_on) or old.records[0]
        if miss := self._make_judge(old.samples, staged).find_miss(stored, now, shared_only=True):
            self._tell("changed", device.name, f"new inputs {self._why_new_inputs}, and other outputs on the old", miss)
            self._records = [replace(sound.pop(device), scope="all")]

    def _place(self, device: Device, made: DeviceRecord) -> None:
        """Give one device's values their place in the golden: as the base, as an override, or not at all."""
        own = next((record for record in self._records if record.made_on == made.made_on), None)
        fallback = find_serving_record([record for record in self._records if record is not own], made.made_on)
        if not self._records:
            self._records = [replace(made, scope="all")]
            self._tell("recorded", device.name, f"{_count_inputs(len(self._samples))} {self._why_new_inputs}".strip())
        elif own and own.scope != "all" and self._judge.meets(fallback, made, strictly=True):
            self._records = [record for record in self._records if record is not own]
            self._tell("removed", device.name, "its override, as the device agrees without it now")
        elif own:
            self._renew(device, own, made)
        elif self._judge.meets(fallback, made):
            self._tell_of_no_change(device)
        else:
            assert fallback
            override = self._make_override(made)
            self._records.append(override)
            self._tell("override", device.name, f"for this {override.scope}", self._judge.find_miss(fallback, made))
        self._placed.append(made)

    def _renew(self, device: Device, own: DeviceRecord, made: DeviceRecord) -> None:
        """Bring the record that was made on this very device and driver up to date."""
        miss = self._judge.find_miss(own, made) or self._judge.find_miss(made, own)
        masks_moved = self._judge.leaves_more_undefined(own, made) or self._judge.leaves_more_undefined(made, own)
        if miss or masks_moved:
            renewed = replace(made, scope=own.scope)
        else:  # values within a tolerance stay as they are, so that the files do not change
            renewed = replace(own, blocks=made.blocks, uneven_barrier=made.uneven_barrier)
        self._records = [renewed if record is own else record for record in self._records]
        if miss:
            self._tell("changed", device.name, "it gives other outputs now", self._judge.find_miss(own, made))
        elif masks_moved and self._edited:
            self._tell("changed", device.name, "other outputs are undefined now")
        else:  # the masks of an unedited shader move when a later gpuval knows more of what is undefined
            self._tell_of_no_change(device)

    def _make_override(self, made: DeviceRecord) -> DeviceRecord:
        """Give a record the scope that was asked for, or a narrower one if that would take a device from its own."""
        others = [record.made_on for record in (*self._records, *self._placed) if record.made_on != made.made_on]
        for scope in SCOPES[SCOPES.index(self._policy.scope) :]:
            override = replace(made, scope=scope)
            records = [*self._records, override]
            takes_another = any(find_serving_record(records, device) is override for device in others)
            if find_serving_record(records, made.made_on) is override and not takes_another:
                break
        return override

    def _drop_unused_overrides(self) -> None:
        base, *overrides = self._records
        used = [find_serving_record(self._records, made.record.made_on) for made in self._made.values()]
        self._records = [base]
        for override in overrides:
            if any(override is record for record in used):
                self._records.append(override)
            else:
                self._tell("removed", override.made_on.device, "its override, as no device here uses it")

    # Reporting and saving

    def _tell_of_failures(self, some_recorded: bool) -> None:
        """Report each device that could not record. One that only lacks a feature is skipped, if another recorded."""
        for made in self._made.values():
            if made.record.failure:
                skipped = some_recorded and made.result.verdict is Verdict.UNSUPPORTED
                self._changes.append(replace(made.result, action="skipped" if skipped else "failed"))

    def _tell_of_no_change(self, device: Device) -> None:
        if self._added_inputs:
            self._tell("recorded", device.name, f"{_count_inputs(self._added_inputs, 'more ')}, for new code")
        else:
            self._tell("kept", device.name, "")

    def _tell_of_absent(self, dropped: Sequence[DeviceRecord], why: str) -> None:
        """Name each dropped record that this run does not make again."""
        present = {made.record.made_on for made in self._made.values() if not made.record.failure}
        for record in dropped:
            if record.made_on not in present and not record.failure:
                what = "record" if record.scope == "all" else "override"
                self._tell("removed", record.made_on.device, f"its {what}, as {why}")

    def _tell(self, action: Action, device: str, reason: str, miss: JudgedRecord | None = None) -> None:
        """Report one change. It has the verdict of that device's recording, or `unchanged` if it did not run."""
        result = make_result(self._name, device, NOTHING_RAN)
        for each, made in self._made.items():
            if each.name == device and not made.record.failure:
                result = made.result
        result = replace(result, action=action, reason=reason)
        if miss and miss.misses:
            witness = replace(make_witness(miss.misses, miss.seen.outputs), rewrite="")
            pictures = make_pictures(miss.misses) if self._pool.settings.details else ()
            result = replace(result, witness=witness, rows=make_rows(miss.misses), pictures=pictures)
        self._changes.append(result)

    def _save_failure(self, old: Recording | None) -> None:
        """Record why the shader cannot be blessed, so that `check` gives that doubt, and no error for a missing golden.

        An older golden that has values is left as it is, and so is one that cannot be read.
        """
        record = next(iter(self._made.values())).record
        has_values = bool(old.samples) if old else self._manifest_at_start is not None
        if record.failure and record.failure[0] in DOUBTS and not has_values:
            self._save((), [replace(record, scope="all")], "", None)

    def _save(
        self, samples: tuple[StoredInput, ...], records: list[DeviceRecord], code: str, missed: tuple[str, ...] | None
    ) -> None:
        root = self._pool.settings.goldens_folder
        recording = Recording(
            version=RECORDING_VERSION,
            name=os.fsencode(self._manifest.parent.relative_to(root)).decode(errors="replace"),
            shader=self._original.hash,
            samples=samples,
            records=tuple(records),
            code=code,
            missed=missed,
        )
        with store.locked(root):
            if self._read_manifest_bytes() != self._manifest_at_start:
                raise OvertakenError
            store.save(root, self._manifest, recording)


def _count_inputs(count: int, adjective: str = "") -> str:
    return f"{count} {adjective}input" if count == 1 else f"{count} {adjective}inputs"
