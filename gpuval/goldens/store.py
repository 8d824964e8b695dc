"""Reads and writes a Recording on disk: a short manifest, and an archive of values that is named by its content.

The archive is written first and the manifest last, in one step, so a write that is cut short leaves the old one whole.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, read_text, write_atomic
from gpuval.goldens.archive import Archive, Contents, read_archive
from gpuval.goldens.members import MAX_RECORDING_BYTES
from gpuval.goldens.merging import has_conflict, split_conflict
from gpuval.goldens.recording import RECORDING_VERSION, DeviceRecord, Recording, StoredInput, StoredOutputs
from gpuval.goldens.version1 import ARRAY_FILE, read_version_1
from gpuval.results.run_record import RunRecord

MAX_MANIFEST_BYTES = 16 << 20
_ARCHIVE = r"values\.[0-9a-f]{16}\.xz"
# Any other file in a golden's folder is left alone.
_OWN_FILE = re.compile(rf"{_ARCHIVE}|{ARRAY_FILE}|\.[0-9a-f]+\.tmp")
_LOCK = ".lock"


class NewerVersionError(InputError):
    """A file of a later gpuval. It is not damaged, so nothing may overwrite it."""


class MergeConflictError(InputError):
    """A manifest that holds git's conflict markers."""


class _ManifestHeader(Struct):
    """The part of a manifest that every version has."""

    version: int


class ManifestSummary(Struct):
    """The part of a manifest that names its shader and its run. It can be read without the values."""

    name: str
    shader: str  # a hash of the source
    code: str = ""  # a digest of the code
    run: RunRecord | None = None


class _ArchiveName(Struct):
    """What a manifest has in place of the Recording's samples and answers."""

    values: Annotated[str, Meta(pattern=rf"\A{_ARCHIVE}\Z")]


@contextmanager
def _decoding(manifest: Path, text: str) -> Iterator[int]:
    """Give the version of a manifest, and turn any damage that is met while decoding it into an InputError."""
    try:
        version = msgspec.json.decode(text, type=_ManifestHeader).version
        if version > RECORDING_VERSION:
            raise NewerVersionError(f"{manifest}: version {version} is not one that this gpuval knows; upgrade gpuval")
        yield version
    except (ValueError, RecursionError) as error:
        if has_conflict(text):
            advice = "run `gpuval bless --merge` to keep the records of both branches"
            raise MergeConflictError(f"{manifest}: has a merge conflict; {advice}") from None
        raise InputError(f"{manifest}: damaged: {error}") from None


def read_summary(manifest: Path) -> ManifestSummary:
    text = read_text(manifest, MAX_MANIFEST_BYTES)
    with _decoding(manifest, text):
        return msgspec.json.decode(text, type=ManifestSummary)


def load(manifest: Path) -> Recording:
    """Read a golden or a saved result of any version, and check that it is whole."""
    return _decode(manifest, read_text(manifest, MAX_MANIFEST_BYTES))


def load_both_sides(manifest: Path) -> tuple[Recording, Recording]:
    """Read the two goldens that a manifest with a merge conflict stands for."""
    ours, theirs = split_conflict(read_text(manifest, MAX_MANIFEST_BYTES))
    if has_conflict(ours + theirs):
        raise InputError(f"{manifest}: its merge conflict was partly edited; restore it with `git checkout --merge`")
    return _decode(manifest, ours), _decode(manifest, theirs)


def _decode(manifest: Path, text: str) -> Recording:
    with _decoding(manifest, text) as version:
        read = read_version_1 if version == 1 else _read_version_2
        recording = read(text, manifest.parent)
        _check(recording)
    return recording


def _read_version_2(text: str, folder: Path) -> Recording:
    """Join a manifest, whose Recording is bare of samples and answers, with the archive that holds those."""
    bare = msgspec.json.decode(text, type=Recording)
    contents = _read_contents(folder / msgspec.json.decode(text, type=_ArchiveName).values)
    if [record.made_on for record in bare.records] != [device for device, _ in contents.answers]:
        raise ValueError("its records are not those whose values it names")
    records = (replace(record, answers=own) for record, (_, own) in zip(bare.records, contents.answers, strict=True))
    return replace(bare, samples=contents.samples, records=tuple(records), missed=contents.missed)


def _read_contents(archive: Path) -> Contents:
    """Read an archive, or raise a ValueError that names it."""
    _stem, digest, _ending = archive.name.split(".")
    try:
        return read_archive(read_bytes(archive, 2 * MAX_RECORDING_BYTES), digest)
    except InputError as error:
        raise ValueError(str(error)) from None
    except ValueError as error:
        raise ValueError(f"{archive.name}: {error}") from None


def _check(recording: Recording) -> None:
    """Raise a ValueError if the parts of a Recording do not fit together."""
    if any(sample.with_hash().hash != sample.hash for sample in recording.samples):
        raise ValueError("the inputs are not those that were recorded")
    for record in recording.records:
        _check_record(record, len(recording.samples))
        for sample, answer in zip(recording.samples, record.answers, strict=False):
            if answer:
                _check_answer(sample, answer)


def _check_record(record: DeviceRecord, samples: int) -> None:
    """Raise a ValueError unless a record has either a real failure, or answers to this many samples."""
    if record.failure:
        verdict, _ = record.failure
        if record.answers or verdict in ("same", "fixed", "unchanged", "intended"):
            raise ValueError("a record's failure is none")
    elif len(record.answers) != samples or not any(record.answers):
        raise ValueError("a record does not answer the inputs")
    elif not any(answer and answer.outputs for answer in record.answers):
        raise ValueError("a record has no outputs")


def _check_answer(sample: StoredInput, answer: StoredOutputs) -> None:
    for name, mask in answer.undefined.items():
        if name not in answer.outputs or mask.field.shape != answer.outputs[name].field.shape:
            raise ValueError(f"the mask of {name!r} fits no output")
    for name, grades in answer.grades.items():
        graded = answer.get_output(name, sample)
        if not graded or grades.field.shape != graded.field.shape or grades.values.dtype != np.uint8:
            raise ValueError(f"the grades of {name!r} fit no output")


def save(root: Path, manifest: Path, recording: Recording) -> None:
    """Write a Recording in today's format, and remove the files that it no longer uses. `root` must be locked."""
    folder = _require_inside(root, manifest.parent)
    answers = tuple((record.made_on, record.answers) for record in recording.records)
    try:
        archive = Archive(Contents(recording.samples, answers, recording.missed))
    except ValueError as error:
        raise InputError(f"{manifest}: cannot be stored: {error}") from None
    path = folder / f"values.{archive.digest}.xz"
    records = tuple(replace(record, answers=()) for record in recording.records)
    bare = replace(recording, version=RECORDING_VERSION, samples=(), records=records, missed=None)
    text = msgspec.json.format(msgspec.json.encode({**msgspec.to_builtins(bare), "values": path.name}), indent=1)
    archive_is_new = not os.path.lexists(path)
    try:
        try:
            _read_contents(path)  # a sound file is left alone, since another xz might compress it to other bytes
        except ValueError:
            write_atomic(path, archive.compress())
        write_atomic(manifest, text + b"\n")
    except InputError:
        if archive_is_new:
            _unlink(path)
        raise
    _remove_own_files(folder, keep=path.name)


def list_files(manifest: Path) -> list[Path]:
    """Return the manifest and the files of values that lie beside it."""
    return [manifest, *sorted(path for path in manifest.parent.glob("*") if _OWN_FILE.fullmatch(path.name))]


def move(root: Path, former: Path, manifest: Path) -> bool:
    """Move a golden to its shader's new name. Return False if another run has come first."""
    with locked(root):
        if os.path.lexists(manifest) or not os.path.lexists(former):
            return False
        save(root, manifest, load(former))
        remove(root, former)
    return True


def remove(root: Path, manifest: Path) -> None:
    """Remove a golden, and each folder above it that is then empty. `root` must be locked."""
    folder = _require_inside(root, manifest.parent)
    try:
        manifest.unlink()
    except OSError as error:
        raise InputError(f"{manifest}: cannot remove: {error.strerror}") from None
    _remove_own_files(folder)
    with suppress(OSError):
        while folder != root:
            folder.rmdir()
            folder = folder.parent


def _require_inside(root: Path, folder: Path) -> Path:
    if not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(root)):
        raise InputError(f"{folder}: a link leads out of {root}, so nothing is written there")
    return folder


def _remove_own_files(folder: Path, keep: str = "") -> None:
    for path in folder.iterdir():
        if _OWN_FILE.fullmatch(path.name) and path.name != keep:
            _unlink(path)


def _unlink(path: Path) -> None:
    with suppress(OSError):
        path.unlink()


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """Keep other runs from writing in a folder of goldens or saved results. The lock ends with the process."""
    from filelock import FileLock  # it imports asyncio, which a run that only reads goldens should not wait for

    lock = FileLock(root / _LOCK)
    try:
        lock.acquire()
    except OSError as error:
        raise InputError(f"{root}: cannot write: {error.strerror}") from None
    try:
        yield
    finally:
        # Leave no file for git to see. A run that is waiting notices that its file is gone, and locks a new one.
        _unlink(root / _LOCK)
        lock.release()
