"""A Recording on disk: a short manifest, and an archive of the values that is named by its content.

The archive is written first and the manifest last, in one step, so a write that is cut short leaves the old one whole.
"""

import fcntl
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
from gpuval.goldens.recording import RECORDING_VERSION, DeviceScope, Recording, StoredInput, StoredOutputs
from gpuval.goldens.version1 import ARRAY_FILE, read_version_1
from gpuval.results.run_record import DeviceDetails, RunRecord

MAX_MANIFEST_BYTES = 16 << 20
_ARCHIVE = r"values\.[0-9a-f]{16}\.xz"
_LEFTOVER = re.compile(rf"{_ARCHIVE}|{ARRAY_FILE}|\.[0-9a-f]+\.tmp")


class NewerVersionError(InputError):
    """A file of a later gpuval. It is not damaged, so nothing may overwrite it."""


class _ManifestHeader(Struct):
    """The part of a manifest that every version has."""

    version: int


class _ManifestSummary(Struct):
    """The part of a manifest that names its shader and its run."""

    name: str
    shader: str
    code: str = ""
    run: RunRecord | None = None


class _ArchiveName(Struct):
    """What a manifest has in place of the Recording's samples and answers."""

    values: Annotated[str, Meta(pattern=rf"\A{_ARCHIVE}\Z")]


@contextmanager
def _opened(manifest: Path) -> Iterator[str]:
    text = read_text(manifest, MAX_MANIFEST_BYTES)
    try:
        if (version := msgspec.json.decode(text, type=_ManifestHeader).version) > RECORDING_VERSION:
            raise NewerVersionError(f"{manifest}: version {version} is not one that this gpuval knows; upgrade gpuval")
        yield text
    except (ValueError, RecursionError) as error:
        raise InputError(f"{manifest}: damaged: {error}") from None


def name_in(manifest: Path) -> str:
    with _opened(manifest) as text:
        return msgspec.json.decode(text, type=_ManifestSummary).name


def hashes_in(manifest: Path) -> tuple[str, str]:
    """Of its shader's source and code."""
    with _opened(manifest) as text:
        summary = msgspec.json.decode(text, type=_ManifestSummary)
    return summary.shader, summary.code


def details_in(manifest: Path) -> tuple[DeviceDetails, ...]:
    with _opened(manifest) as text:
        run = msgspec.json.decode(text, type=_ManifestSummary).run
    return run.devices if run else ()


def devices_in(manifest: bytes) -> list[DeviceScope]:
    """Those that it has records of, as far as its text tells, however damaged."""
    text = manifest.decode(errors="replace")
    found = re.findall(r'"made_on":\s*\{\s*"vendor":\s*"(.*?)",\s*"device":\s*"(.*?)",\s*"driver":\s*"(.*?)"', text)
    return list(dict.fromkeys(DeviceScope(*each) for each in found))


def load(manifest: Path) -> Recording:
    with _opened(manifest) as text:
        first = msgspec.json.decode(text, type=_ManifestHeader).version == 1
        recording = (read_version_1 if first else _read_version_2)(text, manifest.parent)
        _check(recording)
    return recording


def _read_version_2(text: str, folder: Path) -> Recording:
    bare = msgspec.json.decode(text, type=Recording)
    contents = _contents(folder / msgspec.json.decode(text, type=_ArchiveName).values)
    if [record.made_on for record in bare.records] != [device for device, _ in contents.answers]:
        raise ValueError("its records are not those whose values it names")
    records = (replace(one, answers=own) for one, (_, own) in zip(bare.records, contents.answers, strict=True))
    return replace(bare, samples=contents.samples, records=tuple(records), missed=contents.missed)


def _contents(path: Path) -> Contents:
    try:
        return read_archive(read_bytes(path, 2 * MAX_RECORDING_BYTES), path.suffixes[0][1:])
    except InputError as error:
        raise ValueError(str(error)) from None
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


def _check(recording: Recording) -> None:
    if any(sample.hashed().hash != sample.hash for sample in recording.samples):
        raise ValueError("the inputs are not those that were recorded")
    for record in recording.records:
        if not record.failure and (len(record.answers) != len(recording.samples) or not any(record.answers)):
            raise ValueError("a record does not answer the inputs")
        if not (record.failure or any(answer and answer.outputs for answer in record.answers)):
            raise ValueError("a record has no outputs")
        if record.failure and (record.answers or record.failure[0] in ("same", "fixed", "unchanged", "intended")):
            raise ValueError("a record's failure is none")
        for sample, answer in zip(recording.samples, record.answers, strict=False):
            if answer:
                _check_answer(sample, answer)


def _check_answer(sample: StoredInput, answer: StoredOutputs) -> None:
    for name, mask in answer.undefined.items():
        if name not in answer.outputs or mask.field.shape != answer.outputs[name].field.shape:
            raise ValueError(f"the mask of {name!r} fits no output")
    for name, grades in answer.grades.items():
        graded = answer.output(name, sample)
        if not graded or grades.field.shape != graded.field.shape or grades.values.dtype != np.uint8:
            raise ValueError(f"the grades of {name!r} fit no output")


def save(root: Path, manifest: Path, recording: Recording) -> None:
    """Call it with `root` locked."""
    folder = _inside(root, manifest.parent)
    answers = tuple((record.made_on, record.answers) for record in recording.records)
    try:
        archive = Archive(Contents(recording.samples, answers, recording.missed))
    except ValueError as error:
        raise InputError(f"{manifest}: cannot be stored: {error}") from None
    path = folder / f"values.{archive.digest}.xz"
    records = tuple(replace(record, answers=()) for record in recording.records)
    bare = replace(recording, version=RECORDING_VERSION, samples=(), records=records, missed=None)
    text = msgspec.json.format(msgspec.json.encode({**msgspec.to_builtins(bare), "values": path.name}), indent=1)
    added = [] if os.path.lexists(path) else [path]
    try:
        try:
            _contents(path)  # a sound file is left alone, since another xz might compress it to other bytes
        except ValueError:
            write_atomic(path, archive.compressed())
        write_atomic(manifest, text + b"\n")
    except InputError:
        _unlink(added)
        raise
    _sweep(folder, {path.name})


def mark(root: Path, path: Path, text: str) -> None:
    """Leaves a file that says something of the goldens beside it."""
    if not os.path.lexists(path):
        write_atomic(_inside(root, path.parent) / path.name, text.encode())


def move(root: Path, former: Path, manifest: Path) -> bool:
    """False if another run has come first."""
    with locked(root):
        if os.path.lexists(manifest) or not os.path.lexists(former):
            return False
        save(root, manifest, load(former))
        remove(root, former)
    return True


def remove(root: Path, manifest: Path) -> None:
    folder = _inside(root, manifest.parent)
    try:
        manifest.unlink()
    except OSError as error:
        raise InputError(f"{manifest}: cannot remove: {error.strerror}") from None
    _sweep(folder, set())
    with suppress(OSError):
        while folder != root:
            folder.rmdir()
            folder = folder.parent


def _inside(root: Path, folder: Path) -> Path:
    if not Path(os.path.realpath(folder)).is_relative_to(os.path.realpath(root)):
        raise InputError(f"{folder}: a link leads out of {root}, so nothing is written there")
    return folder


def _sweep(folder: Path, kept: set[str]) -> None:
    _unlink([path for path in folder.iterdir() if _LEFTOVER.fullmatch(path.name) and path.name not in kept])


def _unlink(paths: list[Path]) -> None:
    for path in paths:
        with suppress(OSError):
            path.unlink()


@contextmanager
def locked(root: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it leaves no file for git to see, and ends with the process."""
    try:
        root.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(root, os.O_RDONLY)
        fcntl.flock(descriptor, fcntl.LOCK_EX)
    except OSError as error:
        raise InputError(f"{root}: cannot write: {error.strerror}") from None
    try:
        yield
    finally:
        os.close(descriptor)
