"""Reads the golden that `bless` is about to replace, and tells whether its stored inputs can still be used."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import read_bytes
from gpuval.commands.bless.policy import Policy
from gpuval.goldens import store
from gpuval.goldens.merging import Merged, merge_goldens
from gpuval.goldens.recording import (
    DeviceRecord,
    DeviceScope,
    Recording,
)
from gpuval.goldens.staging import Stager, check_outputs
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pool.devices import DevicePool
from gpuval.runtime.devices import Device


class OldGolden(NamedTuple):
    """A golden as `bless` found it."""

    manifest_bytes: bytes | None  # None if there is no file; if these change, another process has written it
    recording: Recording | None = None  # None if there is no file, or if --fresh gave up an unreadable one
    damage: str = ""  # why it was unreadable
    was_merged: bool = False  # it had a merge conflict, and `recording` joins the two sides
    outdated: Sequence[DeviceRecord] = ()  # the records that the merge left out


class GoldenReader(NamedTuple):
    """How one format of golden is read from its manifest."""

    load: Callable[[Path], Recording]
    load_both_sides: Callable[[Path], Iterable[Recording]]  # of a merge conflict


_OF_SHADERS = GoldenReader(partial(store.load, require_modules=False), store.load_both_sides)


def read_manifest_bytes(manifest: Path) -> bytes | None:
    """Return the bytes of a golden's manifest, or None if it cannot be read."""
    with suppress(InputError):
        return read_bytes(manifest, store.MAX_MANIFEST_BYTES)
    return None


def read_old_golden(
    manifest: Path, shader_hash: str, pool: DevicePool, policy: Policy, reader: GoldenReader = _OF_SHADERS
) -> OldGolden:
    """Read a golden. One that is unreadable may hold other devices' records, so that is an error unless a flag says."""
    with store.locked(pool.settings.goldens_folder):
        manifest_bytes = read_manifest_bytes(manifest)
        if not os.path.lexists(manifest):
            return OldGolden(manifest_bytes)
        try:
            return OldGolden(manifest_bytes, reader.load(manifest))
        except store.NewerVersionError:
            raise
        except InputError as error:
            has_conflict = isinstance(error, store.MergeConflictError)
            if has_conflict and policy.merge:
                merged = _merge_branches(manifest, reader, shader_hash, pool.devices)
                return OldGolden(manifest_bytes, merged.golden, was_merged=True, outdated=merged.outdated)
            if policy.fresh:
                return OldGolden(manifest_bytes, damage=str(error))
            if has_conflict:  # this error has its own advice
                raise
            advice = "restore it, or give --fresh to record it anew without them"
            raise InputError(f"{error}; it may hold the records of other devices, so {advice}") from None


def _merge_branches(manifest: Path, reader: GoldenReader, shader_hash: str, devices: Sequence[Device]) -> Merged:
    """Join the two sides of a conflict. Where they disagree about a device, that device must be here to run again."""
    ours, theirs = reader.load_both_sides(manifest)
    merged = merge_goldens(ours, theirs, shader_hash)
    present = set(map(DeviceScope.of, devices))
    for record in merged.contested:
        if record.made_on not in present:
            disagreement = f"the two branches hold different values for {record.made_on.device}"
            advice = "give --merge on that device, so that it can say which are right"
            raise InputError(f"{manifest}: {disagreement}; {advice}")
    return merged


def find_reason_for_new_inputs(golden: Recording, pairs: Sequence[EntryPointPair], policy: Policy) -> str | None:
    """Say why a golden's stored inputs must be replaced, in words that follow "new inputs", or return None."""
    stager = Stager(pairs)
    try:
        staged = stager.stage(golden.samples)
        for record in golden.records:
            for each, sample, answer in zip(staged, golden.samples, record.answers, strict=False):
                if answer:
                    check_outputs(each.builder, sample, answer)
    except GpuvalError as error:
        return f"as {error}"
    if new_entries := stager.find_pairs_without_inputs(golden.samples):
        return f"as the entry point {new_entries[0].entry.name!r} is new"
    # Every golden that `bless` writes starts with a record for all devices, and has values in each. Others are remade.
    is_well_formed = golden.records[0].scope == "all" and not any(record.failure for record in golden.records)
    return None if is_well_formed and not policy.fresh else "afresh"
