"""Records goldens from the original shader, and keeps an override only for a device that needs one."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.checking.differences import Difference, pictures, rows
from gpuval.checking.entry_points import pairs_of
from gpuval.goldens import store
from gpuval.goldens.loading import Original, load_original
from gpuval.goldens.places import manifest_of
from gpuval.goldens.recorder import Recorder, choose, failed_record
from gpuval.goldens.recording import (
    RECORDING_VERSION,
    SCOPES,
    DeviceRecord,
    DeviceScope,
    Recording,
    Scope,
    StoredInput,
    misses,
    serving,
    tolerance_of,
    witness_of_miss,
)
from gpuval.goldens.staging import Stager, check_outputs
from gpuval.results.failures import OtherStageError, failure
from gpuval.results.result import DOUBTS, Result, Verdict
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device
from gpuval.spirv.tools.sources import Input

PLAIN_INPUTS = 4  # ordinary values, zeros, values next to zero, and the shader's constants
Action = Literal["recorded", "changed", "override", "removed", "kept", "failed"]


@dataclass(frozen=True)
class Policy:
    scope: Scope = "device"  # of a new override
    fresh: bool = False  # choose new inputs
    prune: bool = False  # drop the overrides that no device of this run uses


USUAL = Policy()


@dataclass(frozen=True)
class GoldenChange:
    action: Action
    result: Result  # `same` where the golden now holds what the device gives


def bless(source: Input, pool: DevicePool, policy: Policy = USUAL) -> list[GoldenChange] | None:
    """None for a module of another stage in a folder, and for a case that wants no golden."""
    try:
        original = load_original(source, pool.settings)
        if original.golden is False:
            return None
        with store.locked(pool.settings.goldens_folder):
            return _Blessing(original, manifest_of(source.path, pool.settings), pool, policy).carry_out()
    except GpuvalError as error:
        if isinstance(error, OtherStageError) and source.from_folder:
            return None
        return [GoldenChange("failed", failure(source.name, device, error)) for device in pool.devices]


class _Blessing:
    def __init__(self, original: Original, manifest: Path, pool: DevicePool, policy: Policy) -> None:
        self.original, self.manifest, self.pool, self.policy = original, manifest, pool, policy
        self.pairs = pairs_of(original.subject)
        self.samples: tuple[StoredInput, ...] = ()
        self.records: list[DeviceRecord] = []
        self.changes: list[GoldenChange] = []
        self._tolerance = tolerance_of(original.subject.tolerances, pool.settings.tolerance)
        self._why_new = ""
        self._placed: list[DeviceRecord] = []  # of this run's devices

    def carry_out(self) -> list[GoldenChange]:
        old = self._stored()
        if old and old.samples and self._fits(old):
            self.samples, self.records = old.samples, list(old.records)
        made = self._recorded()
        for device, record in made.items():
            if record.failure:
                self._tell("failed", device.name, record.failure[1], record.failure[0])
        sound = {device: record for device, record in made.items() if not record.failure}
        if not sound:
            self._note_unblessable(old, next(iter(made.values())))
            return self.changes
        if self.records and old and old.shader != self.original.hash:
            self._start_over_if_outputs_changed(sound)
        for device in sorted(sound, key=lambda device: not self._made_the_base(device)):
            self._place(device, sound[device])
        if self.policy.prune:
            used = [serving(self.records, record.made_on) for record in made.values()]
            self._drop([r for r in self.records[1:] if not any(r is each for each in used)], "no device here uses it")
        if old and self._why_new:
            self._drop(old.records[1:], "it was for the old golden", present=list(sound))
        self._save(self.samples, self.records)
        return self.changes

    def _stored(self) -> Recording | None:
        try:
            return store.load(self.manifest) if os.path.lexists(self.manifest) else None
        except store.NewerVersionError:
            raise
        except InputError as error:
            self._why_new = f"in place of {error}"
            return None

    def _fits(self, old: Recording) -> bool:
        try:
            staged = Stager(self.pairs).all(old.samples)
            for record in old.records:
                for each, sample, answer in zip(staged, old.samples, record.answers, strict=False):
                    if answer:
                        check_outputs(each.builder, sample, answer)
        except GpuvalError as error:
            self._why_new = f"as {error}"
            return False
        sound = old.records[0].scope == "all" and not any(record.failure for record in old.records)
        self._why_new = "afresh" if self.policy.fresh or not sound else ""
        return not self._why_new

    def _recorded(self) -> dict[Device, DeviceRecord]:
        try:
            self.samples = self.samples or choose(self.pairs, self.pool, PLAIN_INPUTS, portable=True)
        except GpuvalError as error:
            return {device: failed_record(device, error) for device in self.pool.devices}
        recorder = Recorder(Stager(self.pairs).all(self.samples), self.pool)
        return {device: recorder.record(device) for device in self.pool.devices}

    def _note_unblessable(self, old: Recording | None, record: DeviceRecord) -> None:
        """So that `check` gives the same doubt, and not the error for a golden that someone forgot."""
        worth_keeping = old.samples if old else self._why_new
        if record.failure and record.failure[0] in DOUBTS and not worth_keeping:
            self._save((), [replace(record, scope="all")])

    def _made_the_base(self, device: Device) -> bool:
        return bool(self.records) and self.records[0].made_on == DeviceScope.of(device)

    def _start_over_if_outputs_changed(self, sound: dict[Device, DeviceRecord]) -> None:
        """After an edit that changes the outputs, what absent devices gave is out of date."""
        if all(self._meets(serving(self.records, record.made_on), record) for record in sound.values()):
            return
        first = next(filter(self._made_the_base, sound), next(iter(sound)))
        self._tell("changed", first.name, "the shader was edited", miss=self._miss(self.records[0], sound[first]))
        self._drop(self.records[1:], "it was for the old shader", present=list(sound))
        self.records = [replace(sound.pop(first), scope="all")]

    def _place(self, device: Device, record: DeviceRecord) -> None:
        own = next((each for each in self.records if each.made_on == record.made_on), None)
        others = [each for each in self.records if each is not own]
        fallback = serving(others, record.made_on)
        if not self.records:
            self.records = [replace(record, scope="all")]
            count = len(self.samples)
            self._tell("recorded", device.name, f"{count} input{'s' * (count > 1)} {self._why_new}".strip())
        elif own and own.scope != "all" and self._meets(fallback, record):
            self._drop([own], "the device agrees without it now", device.name)
        elif self._meets(own or fallback, record) and (not own or self._meets(record, own)):
            self.records = [replace(each, blocks=record.blocks) if each is own else each for each in self.records]
            self._tell("kept", device.name, "")
        elif own:
            self.records = [replace(record, scope=own.scope) if each is own else each for each in self.records]
            self._tell("changed", device.name, "it gives other outputs now", miss=self._miss(own, record))
        else:
            assert fallback
            self.records.append(override := self._override(record))
            self._tell("override", device.name, f"for this {override.scope}", miss=self._miss(fallback, record))
        self._placed.append(record)

    def _override(self, record: DeviceRecord) -> DeviceRecord:
        """As wide as was asked, but never so wide that it takes a device from the record that suits it."""
        known = [each.made_on for each in (*self.records, *self._placed) if each.made_on != record.made_on]
        for scope in SCOPES[SCOPES.index(self.policy.scope) :]:
            records = [*self.records, override := replace(record, scope=scope)]
            takes_another = any(serving(records, device) is override for device in known)
            if serving(records, record.made_on) is override and not takes_another:
                break
        return override

    def _miss(self, stored: DeviceRecord, made: DeviceRecord) -> list[Difference]:
        for sample, expected, actual in zip(self.samples, stored.answers, made.answers, strict=True):
            if expected and actual and any(found := list(misses(sample, expected, actual, self._tolerance))):
                return found
        return []

    def _meets(self, stored: DeviceRecord | None, made: DeviceRecord) -> bool:
        """What the device leaves undefined, the golden must not ask for."""
        if not stored:
            return False
        for expected, actual in zip(stored.answers, made.answers, strict=True):
            masks = actual.undefined.items() if expected and actual else ()
            if expected and (
                not actual or any((m.values > expected.mask(name, m.field.shape)).any() for name, m in masks)
            ):
                return False
        return not self._miss(stored, made)

    def _drop(
        self, overrides: Sequence[DeviceRecord], why: str, device: str = "", present: Sequence[Device] = ()
    ) -> None:
        """Those of `present` devices are made again, and told of then."""
        for override in overrides:
            self.records = [each for each in self.records if each is not override]
            if override.made_on not in map(DeviceScope.of, present):
                self._tell("removed", device or override.made_on.device, f"its override, as {why}")

    def _tell(
        self, action: Action, device: str, reason: str, verdict: Verdict = Verdict.SAME, miss: Sequence[Difference] = ()
    ) -> None:
        result = Result(name=self.original.subject.name, device=device, verdict=verdict, reason=reason)
        if found := [each for each in miss if each]:
            witness = replace(witness_of_miss(found, [each.output for each in miss]), rewrite="")
            shown = pictures(found) if self.pool.settings.details else ()
            result = replace(result, witness=witness, rows=rows(found), pictures=shown)
        self.changes.append(GoldenChange(action, result))

    def _save(self, samples: tuple[StoredInput, ...], records: list[DeviceRecord]) -> None:
        root = self.pool.settings.goldens_folder
        name = os.fsencode(self.manifest.parent.relative_to(root)).decode(errors="replace")
        recording = Recording(
            version=RECORDING_VERSION, name=name, shader=self.original.hash, samples=samples, records=tuple(records)
        )
        store.save(root, self.manifest, recording)
