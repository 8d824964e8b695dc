"""Records goldens from the original shader, and keeps an override only for a device that needs one."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import read_bytes
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.devices.pool import DevicePool
from gpuval.devices.settings import Settings
from gpuval.engine.differences import Difference, pictures, rows, witness_of
from gpuval.goldens import store
from gpuval.goldens.choosing import choose
from gpuval.goldens.missed_code import code_digest
from gpuval.goldens.places import VERTEX_MARKER, manifest_of
from gpuval.goldens.record import Recorded, not_recorded, record_on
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
)
from gpuval.goldens.renames import former_golden
from gpuval.goldens.staging import Staged, Stager, check_outputs
from gpuval.goldens.stored_source import bounds_of_stored
from gpuval.loaders.originals import Original, load_original
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import is_vertex_only
from gpuval.results.result import DOUBTS, Result
from gpuval.runtime.devices import Device
from gpuval.verdict.conclude import conclude
from gpuval.verdict.decide import decide
from gpuval.verdict.ledger import Ledger

PLAIN_INPUTS = 4  # ordinary values, zeros, values next to zero, and the shader's constants
_MARKER_TEXT = "Each vertex shader in this folder must have a golden.\n"
Action = Literal["recorded", "changed", "override", "removed", "kept", "failed"]


@dataclass(frozen=True)
class Policy:
    """The choices of `bless`."""

    scope: Scope = "device"  # of a new override
    fresh: bool = False  # choose new inputs
    prune: bool = False  # drop the overrides that no device of this run uses


USUAL = Policy()


@dataclass(frozen=True, kw_only=True)
class BlessTask(Task):
    """A shader or a case whose golden is to be recorded."""

    policy: Policy = USUAL
    folder: Path | None = None  # that is blessed whole, and holds it

    def prepare(self, settings: Settings) -> Plan:
        original, manifest = load_original(self.source, settings), manifest_of(self.source.key, settings)
        marker = former = None
        if original.golden is not False and not os.path.lexists(manifest):
            former = former_golden(manifest, original.modules, original.hash, settings)
        if self.folder and original.golden is not False and is_vertex_only(original.modules):
            marker = manifest.parents[len(self.source.path.relative_to(self.folder).parts)] / VERTEX_MARKER
        return BlessPlan(
            name=self.source.name,
            notes=original.modules.notes,
            original=original,
            manifest=manifest,
            policy=self.policy,
            marker=marker,
            former=former,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class BlessPlan(Plan):
    """Gives a Result for each change to the golden, with its `action`, and none for a case that wants no golden."""

    all_devices_at_once = True

    original: Original
    manifest: Path
    policy: Policy
    marker: Path | None = None
    former: Path | None = None  # its golden under an old name

    def _results(self, pool: DevicePool) -> list[Result]:
        while self.original.golden is not False:
            with suppress(_OvertakenError):
                moved = self.former and store.move(pool.settings.goldens_folder, self.former, self.manifest)
                results = _Blessing(self.original, self.manifest, pool, self.policy).carry_out()
                if self.former and moved:
                    results = [_moved_from(self.former.parent, each) for each in results[:1]] + results[1:]
                if self.marker and os.path.lexists(self.manifest):
                    store.mark(pool.settings.goldens_folder, self.marker, _MARKER_TEXT)
                return results
        return []


def _moved_from(folder: Path, result: Result) -> Result:
    if result.action == "kept":
        return replace(result, action="recorded", reason=f"moved from {folder}")
    return replace(result, notes=(*result.notes, f"its golden was moved from {folder}"))


class _OvertakenError(Exception):
    """Another process wrote the golden in the meantime. No lock is held while devices run."""


class _Blessing:
    """One try at bringing one golden up to date."""

    def __init__(self, original: Original, manifest: Path, pool: DevicePool, policy: Policy) -> None:
        self.original, self.manifest, self.pool, self.policy = original, manifest, pool, policy
        self.pairs = pairs_of(original.modules)
        self.samples: tuple[StoredInput, ...] = ()
        self.records: list[DeviceRecord] = []
        self.changes: list[Result] = []
        self._staged: Sequence[Staged] = ()  # the samples
        self._made: dict[Device, Recorded] = {}
        self._read: bytes | None = None  # the manifest, as it was at the start
        self._lost: list[DeviceScope] = []  # the devices with a record in a golden that is given up
        self._added = 0  # inputs
        self._tolerance = tolerance_of(original.modules.tolerances, pool.settings.tolerance)
        self._why_new = ""
        self._placed: list[DeviceRecord] = []  # of this run's devices

    def carry_out(self) -> list[Result]:
        old = self._stored()
        if old and old.samples and self._fits(old):
            self.samples, self.records = old.samples, list(old.records)
        elif old:
            self._lost = [record.made_on for record in old.records if not record.failure]
        edited = old is not None and (old.shader != self.original.hash or old.code not in ("", code_digest(self.pairs)))
        self._made = self._recorded()
        if old and self.records and edited:
            self._reach_new_code(old)
        self.changes += [replace(each.result, action="failed") for each in self._made.values() if each.record.failure]
        sound = {device: each.record for device, each in self._made.items() if not each.record.failure}
        if not sound:
            self._note_unblessable(old, next(iter(self._made.values())).record)
            return self.changes
        present, missed = list(sound), self._made[next(iter(sound))].missed
        if self.records and edited:
            self._start_over_if_outputs_changed(sound)
        elif old and old.samples and not self.records:
            self._compare_with_unfit(old, sound)
        for device in sorted(sound, key=lambda device: not self._made_the_base(device)):
            self._place(device, sound[device])
        if self.policy.prune:
            used = [serving(self.records, each.record.made_on) for each in self._made.values()]
            self._drop([r for r in self.records[1:] if not any(r is each for each in used)], "no device here uses it")
        for lost in (each for each in self._lost if each not in map(DeviceScope.of, present)):
            self._tell("removed", lost.device, "its record, as it was for the old golden")
        if old and old.samples == self.samples and not edited:
            self._save(self.samples, self.records, old.code, old.missed)
        else:
            self._save(self.samples, self.records, code_digest(self.pairs), missed.digests() if missed else None)
        return self.changes

    def _stored(self) -> Recording | None:
        with store.locked(self.pool.settings.goldens_folder):
            self._read = self._manifest_bytes()
            try:
                return store.load(self.manifest) if os.path.lexists(self.manifest) else None
            except store.NewerVersionError:
                raise
            except InputError as error:
                self._why_new, damage = f"in place of {error}", error
        self._lost = store.devices_in(self._read or b"")
        absent = [each.device for each in self._lost if each not in map(DeviceScope.of, self.pool.devices)]
        if absent and not self.policy.fresh:
            advice = "restore it, bless on all its devices, or give --fresh"
            raise InputError(f"{damage}; blessing would lose the record of {' and '.join(absent)}, so {advice}")
        return None

    def _manifest_bytes(self) -> bytes | None:
        with suppress(InputError):
            return read_bytes(self.manifest, store.MAX_MANIFEST_BYTES)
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
        if new := Stager(self.pairs).without_inputs(old.samples):
            self._why_new = f"as the entry point {new[0].entry.name!r} is new"
            return False
        sound = old.records[0].scope == "all" and not any(record.failure for record in old.records)
        self._why_new = "afresh" if self.policy.fresh or not sound else ""
        return not self._why_new

    def _recorded(self) -> dict[Device, Recorded]:
        try:
            self.samples = self.samples or choose(self.pairs, self.pool, PLAIN_INPUTS, portable=True)
        except GpuvalError as error:
            return {device: not_recorded(self.original.modules.name, device, error) for device in self.pool.devices}
        self._staged = staged = Stager(self.pairs).all(self.samples)
        return {device: self._record(staged, device) for device in self.pool.devices}

    def _record(self, staged: Sequence[Staged], device: Device) -> Recorded:
        return record_on(self.original.modules.name, self.pairs, staged, self.pool, device, by_choice=True)

    def _reach_new_code(self, old: Recording) -> None:
        """Adds inputs for code that an edit brought and the stored ones miss. Absent devices keep their records."""
        device, before = next(((d, each.missed) for d, each in self._made.items() if each.missed), (None, None))
        if not (device and before and before.new_places(old.missed, old.records[0].blocks)):
            return
        known = {sample.hash for sample in self.samples}
        more = tuple(each for each in choose(self.pairs, self.pool, 1, portable=True) if each.hash not in known)
        after = self._record(Stager(self.pairs).all(self.samples + more), device).missed
        if not after or len(after.digests()) >= len(before.digests()):
            return
        self.samples, self._added = self.samples + more, len(more)
        self._made = self._recorded()
        made = [each.record for each in self._made.values() if not each.record.failure]
        for at, stored in enumerate(old.records):
            served = (each for each in made if serving(old.records, each.made_on) is stored)
            best = max(served, key=lambda each: each.made_on == stored.made_on, default=None)
            answers = best.answers[-len(more) :] if best else (None,) * len(more)
            self.records[at] = replace(stored, answers=stored.answers + answers)

    def _compare_with_unfit(self, old: Recording, sound: dict[Device, DeviceRecord]) -> None:
        """The old inputs are given up, but first they show whether the outputs changed. New inputs get zeros."""
        device = next((each for each in sound if DeviceScope.of(each) == old.records[0].made_on), next(iter(sound)))
        try:
            staged = Stager(self.pairs, zero_new_inputs=True).all(old.samples)
            now = self._record(staged, device).record
        except InputError:
            return
        stored = serving(old.records, now.made_on) or old.records[0]
        if miss := self._first_miss(old.samples, staged, stored, now, shared_only=True):
            self._tell("changed", device.name, f"new inputs {self._why_new}, and other outputs on the old", miss)
            self.records = [replace(sound.pop(device), scope="all")]

    def _note_unblessable(self, old: Recording | None, record: DeviceRecord) -> None:
        """So that `check` gives the same doubt, and not the error for a golden that someone forgot."""
        worth_keeping = old.samples if old else self._why_new
        if record.failure and record.failure[0] in DOUBTS and not worth_keeping:
            self._save((), [replace(record, scope="all")], "", None)

    def _made_the_base(self, device: Device) -> bool:
        return bool(self.records) and self.records[0].made_on == DeviceScope.of(device)

    def _start_over_if_outputs_changed(self, sound: dict[Device, DeviceRecord]) -> None:
        """After an edit that changes the outputs, what absent devices gave is out of date."""
        if all(self._meets(serving(self.records, record.made_on), record) for record in sound.values()):
            return
        first = next(filter(self._made_the_base, sound), next(iter(sound)))
        self._tell("changed", first.name, "the shader was edited", miss=self._miss(self.records[0], sound[first]))
        self._drop(self.records, "it was for the old shader", present=list(sound))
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
            added = f"{self._added} more input{'s' * (self._added > 1)}, for new code"
            self._tell("recorded" if self._added else "kept", device.name, added * bool(self._added))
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
        return self._first_miss(self.samples, self._staged, stored, made)

    def _first_miss(
        self,
        samples: Sequence[StoredInput],
        staged: Sequence[Staged],
        stored: DeviceRecord,
        made: DeviceRecord,
        shared_only: bool = False,
    ) -> list[Difference]:
        pool = self.pool
        for sample, ready, expected, actual in zip(samples, staged, stored.answers, made.answers, strict=False):
            if expected and actual and sample.counts_on(made.made_on, stored.made_on, pool.settings.tolerance):
                bounds = bounds_of_stored(ready, pool, pool.devices[0])
                if any(found := list(misses(sample, expected, actual, self._tolerance, shared_only, bounds))):
                    return found
        return []

    def _meets(self, stored: DeviceRecord | None, made: DeviceRecord) -> bool:
        """What the device leaves undefined, the golden must not ask for."""
        if not stored:
            return False
        for sample, expected, actual in zip(self.samples, stored.answers, made.answers, strict=True):
            if not sample.counts_on(made.made_on, stored.made_on, self.pool.settings.tolerance):
                continue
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
                what = "record" if override.scope == "all" else "override"
                self._tell("removed", device or override.made_on.device, f"its {what}, as {why}")

    def _tell(self, action: Action, device: str, reason: str, miss: Sequence[Difference] = ()) -> None:
        """The verdict is that of the recording, and `unchanged` for a device that did not run."""
        ran = next(
            (each.result for own, each in self._made.items() if own.name == device and not each.record.failure), None
        )
        result = ran or conclude(self.original.modules.name, device, Ledger(), decide(Ledger()))
        result = replace(result, action=action, reason=reason)
        if found := [each for each in miss if each]:
            witness = replace(witness_of(found, [each.output for each in miss]), rewrite="")
            shown = pictures(found) if self.pool.settings.details else ()
            result = replace(result, witness=witness, rows=rows(found), pictures=shown)
        self.changes.append(result)

    def _save(
        self, samples: tuple[StoredInput, ...], records: list[DeviceRecord], code: str, missed: tuple[str, ...] | None
    ) -> None:
        root = self.pool.settings.goldens_folder
        name = os.fsencode(self.manifest.parent.relative_to(root)).decode(errors="replace")
        recording = Recording(
            version=RECORDING_VERSION,
            name=name,
            shader=self.original.hash,
            samples=samples,
            records=tuple(records),
            code=code,
            missed=missed,
        )
        with store.locked(root):
            if self._manifest_bytes() != self._read:
                raise _OvertakenError
            store.save(root, self.manifest, recording)
