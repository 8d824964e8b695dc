"""Reads and writes a Recording on disk: a short manifest, an archive of values, and a golden's modules.

The archive and the modules are named by their content. They are written first and the manifest last, in one step, so a
write that is cut short leaves the old golden whole.
"""

import lzma
import os
import re
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Annotated, TypeVar

import msgspec
import numpy as np
from msgspec import Meta, Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, read_text, write_atomic
from gpuval.goldens.archive import Archive, Contents, digest_content, read_archive, read_whole
from gpuval.goldens.members import MAX_RECORDING_BYTES
from gpuval.goldens.merging import has_conflict, split_conflict
from gpuval.goldens.recording import RECORDING_VERSION, DeviceRecord, ModuleRole, Recording, StoredInput, StoredOutputs
from gpuval.goldens.version1 import ARRAY_FILE, read_version_1
from gpuval.results.run_record import RunRecord
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES

MAX_MANIFEST_BYTES = 16 << 20
_ARCHIVE = r"values\.[0-9a-f]{16}\.xz"
_MODULE = r"module\.[0-9a-f]{16}\.xz"
_STEP_BLOB = r"values\.[0-9a-f]{16}\.z"  # see step_store.py
# Any other file in a golden's folder is left alone.
_OWN_FILE = re.compile(rf"{_ARCHIVE}|{_MODULE}|{_STEP_BLOB}|{ARRAY_FILE}|\.[0-9a-f]+\.tmp")
_LOCK = ".lock"
_Content = TypeVar("_Content")


class NewerVersionError(InputError):
    """A file of a later gpuval. It is not damaged, so nothing may overwrite it."""


class MergeConflictError(InputError):
    """A manifest that holds git's conflict markers."""


class DamagedModuleError(InputError):
    """A golden whose records are whole, and whose module cannot be read. Blessing it again loses nothing."""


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


class _ModuleNames(Struct):
    """What a manifest has in place of the Recording's modules. An earlier release neither writes nor reads it."""

    modules: dict[ModuleRole, Annotated[str, Meta(pattern=rf"\A{_MODULE}\Z")]] = {}


@contextmanager
def decoding(manifest: Path, text: str, newest: int = RECORDING_VERSION) -> Iterator[int]:
    """Give the version of a manifest, and turn any damage that is met while decoding it into an InputError."""
    try:
        version = msgspec.json.decode(text, type=_ManifestHeader).version
        if version > newest:
            raise NewerVersionError(f"{manifest}: version {version} is not one that this gpuval knows; upgrade gpuval")
        yield version
    except (ValueError, RecursionError) as error:
        if has_conflict(text):
            advice = "run `gpuval bless --merge` to keep the records of both branches"
            raise MergeConflictError(f"{manifest}: has a merge conflict; {advice}") from None
        raise InputError(f"{manifest}: damaged: {error}") from None


def read_summary(manifest: Path) -> ManifestSummary:
    text = read_text(manifest, MAX_MANIFEST_BYTES)
    with decoding(manifest, text):
        return msgspec.json.decode(text, type=ManifestSummary)


def load(manifest: Path, require_modules: bool = True) -> Recording:
    """Read a golden or a saved result of any version, and check that it is whole.

    With `require_modules` false, a golden whose modules cannot be read counts as one that keeps none.
    """
    return _decode(manifest, read_text(manifest, MAX_MANIFEST_BYTES), require_modules)


def read_both_sides(manifest: Path) -> tuple[str, str]:
    """Return the text of a manifest with a merge conflict, as each of the two branches has it."""
    ours, theirs = split_conflict(read_text(manifest, MAX_MANIFEST_BYTES))
    if has_conflict(ours + theirs):
        raise InputError(f"{manifest}: its merge conflict was partly edited; restore it with `git checkout --merge`")
    return ours, theirs


def load_both_sides(manifest: Path) -> tuple[Recording, Recording]:
    """Read the two goldens that a manifest with a merge conflict stands for."""
    ours, theirs = read_both_sides(manifest)
    # git removes a module that one branch replaced, though the other still names it.
    first, second = (_decode(manifest, text, require_modules=False, of_conflict=True) for text in (ours, theirs))
    return first, second


def _decode(manifest: Path, text: str, require_modules: bool, of_conflict: bool = False) -> Recording:
    with decoding(manifest, text) as version:
        if version == 1:
            recording = read_version_1(text, manifest.parent)
        else:
            recording = _read_version_2(text, manifest.parent, of_conflict)
        _check(recording)
        names = msgspec.json.decode(text, type=_ModuleNames).modules
    try:
        blessed = {role: _read_module(manifest.parent / name) for role, name in names.items()}
    except ValueError as error:
        if require_modules:
            raise DamagedModuleError(f"{manifest}: damaged: {error}; restore it, or run `gpuval bless`") from None
        blessed = {}
    return replace(recording, blessed=blessed)


def _read_version_2(text: str, folder: Path, of_conflict: bool) -> Recording:
    """Join a manifest, whose Recording is bare of samples and answers, with the archive that holds those.

    One side `of_conflict` may list the records as the other branch has them, where git merged those lines. It keeps
    the ones that its own archive has values for.
    """
    bare = msgspec.json.decode(text, type=Recording)
    contents = _read_contents(folder / msgspec.json.decode(text, type=_ArchiveName).values)
    answers = dict(contents.answers)
    records = [replace(each, answers=answers[each.made_on]) for each in bare.records if each.made_on in answers]
    lists_agree = [record.made_on for record in bare.records] == [device for device, _ in contents.answers]
    if not (lists_agree or (of_conflict and records)):
        raise ValueError("its records are not those whose values it names")
    return replace(bare, samples=contents.samples, records=tuple(records), missed=contents.missed)


def _read_contents(archive: Path) -> Contents:
    return _read_by_digest(archive, 2 * MAX_RECORDING_BYTES, read_archive)


def _read_module(path: Path) -> bytes:
    return _read_by_digest(path, 2 * MAX_MODULE_BYTES, partial(read_whole, max_bytes=MAX_MODULE_BYTES))


def _read_by_digest(path: Path, max_bytes: int, unpack: Callable[[bytes, str], _Content]) -> _Content:
    """Unpack a file and check it against the digest in its name, or raise a ValueError that names it."""
    _stem, digest, _ending = path.name.split(".")
    try:
        return unpack(read_bytes(path, max_bytes), digest)
    except InputError as error:
        raise ValueError(str(error)) from None
    except ValueError as error:
        raise ValueError(f"{path.name}: {error}") from None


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
    answers = tuple((record.made_on, record.answers) for record in recording.records)
    try:
        archive = Archive(Contents(recording.samples, answers, recording.missed))
    except ValueError as error:
        raise InputError(f"{manifest}: cannot be stored: {error}") from None
    values = f"values.{archive.digest}.xz"
    modules = {role: f"module.{digest_content(binary)}.xz" for role, binary in recording.blessed.items()}
    writers = {values: partial(_write_unless_sound, read=_read_contents, compress=archive.compress)}
    for role, name in modules.items():
        compress = partial(lzma.compress, recording.blessed[role])
        writers[name] = partial(_write_unless_sound, read=_read_module, compress=compress)
    write_files(root, manifest, _encode_manifest(recording, values, modules), writers)


def write_files(root: Path, manifest: Path, text: bytes, writers: Mapping[str, Callable[[Path], None]]) -> None:
    """Write the files of these names, and then the manifest's text. Remove the files that it no longer uses."""
    folder = _require_inside(root, manifest.parent)
    new_files = [folder / name for name in writers if not os.path.lexists(folder / name)]
    try:
        for name, write in writers.items():
            write(folder / name)
        write_atomic(manifest, text)
    except InputError:
        for path in new_files:
            _unlink(path)
        raise
    _remove_own_files(folder, keep=writers)


def _encode_manifest(recording: Recording, values: str, modules: dict[ModuleRole, str]) -> bytes:
    """Return the text of a manifest that names these files of values and of modules."""
    records = tuple(replace(record, answers=()) for record in recording.records)
    bare = replace(recording, version=RECORDING_VERSION, samples=(), records=records, missed=None, blessed={})
    # The modules stand far from the values, so that git can merge one branch's edit with another's new device.
    document = {"version": bare.version, "name": bare.name, "shader": bare.shader, "modules": modules}
    if not modules:
        del document["modules"]
    document |= {**msgspec.to_builtins(bare), "values": values}
    return msgspec.json.format(msgspec.json.encode(document), indent=1) + b"\n"


def _write_unless_sound(path: Path, read: Callable[[Path], object], compress: Callable[[], bytes]) -> None:
    """Write a file that is named by its content. A sound one stays, as another xz might compress it to other bytes."""
    try:
        read(path)
    except ValueError:
        write_atomic(path, compress())


def list_files(manifest: Path) -> list[Path]:
    """Return the manifest and the files of values and modules that lie beside it."""
    return [manifest, *sorted(path for path in manifest.parent.glob("*") if _OWN_FILE.fullmatch(path.name))]


def move(root: Path, former: Path, manifest: Path) -> bool:
    """Move a golden to its shader's new name. Return False if another run has come first."""
    with locked(root):
        if os.path.lexists(manifest) or not os.path.lexists(former):
            return False
        save(root, manifest, load(former, require_modules=False))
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


def _remove_own_files(folder: Path, keep: Collection[str] = ()) -> None:
    for path in folder.iterdir():
        if _OWN_FILE.fullmatch(path.name) and path.name not in keep:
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
