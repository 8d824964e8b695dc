"""A Recording on disk: a manifest, and arrays named by their content.

Arrays are written first and the manifest last, in one step, so a write that is cut short leaves the old one whole.
"""

import fcntl
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from math import prod
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
import numpy as np
from msgspec import Meta, Struct

from gpuval.base.errors import InputError
from gpuval.base.files import MAX_FILE_BYTES, read_text, write_atomic
from gpuval.cases.datafiles import npy_bytes, png_bytes, read_array
from gpuval.compare.arrays import Array
from gpuval.goldens.recording import RECORDING_VERSION, DeviceScope, Recording, StoredInput, StoredMember, StoredOutputs
from gpuval.results.run_record import DeviceDetails, RunRecord
from gpuval.spirv.reflect.layout import Field

MAX_MANIFEST_BYTES = 16 << 20
MAX_RECORDING_BYTES = 2 << 30  # of all the arrays that a manifest names
_INLINE_BYTES = 64
_TYPE = r"(bool|float(?:16|32|64)|u?int(?:8|16|32|64))\[((?:[1-9]\d{0,8}(?:, [1-9]\d{0,8}){0,39})?)\]"
_FILE = r"[A-Za-z0-9_-]{1,48}\.([0-9a-f]{16})\.(?:npy|png)"
_LEFTOVER = re.compile(rf"{_FILE}|\.[0-9a-f]+\.tmp")


class NewerVersionError(InputError):
    """A file of a later gpuval. It is not damaged, so nothing may overwrite it."""


class _Stored(Struct, omit_defaults=True):
    """A manifest's entry for one array."""

    path: str
    type: Annotated[str, Meta(pattern=rf"\A{_TYPE}\Z")]
    kind: Literal["number", "bool", "texel"] = "number"
    grid: Annotated[int, Meta(ge=0)] = 0
    file: Annotated[str, Meta(pattern=rf"\A{_FILE}\Z")] | None = None
    hex: str = ""  # in place of a file, for a few input values


class _ManifestHeader(Struct):
    """The part of a manifest that every version has."""

    version: int


class _Name(Struct):
    """The part of a manifest that names its shader and its run."""

    name: str
    run: RunRecord | None = None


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
        return msgspec.json.decode(text, type=_Name).name


def details_in(manifest: Path) -> tuple[DeviceDetails, ...]:
    with _opened(manifest) as text:
        run = msgspec.json.decode(text, type=_Name).run
    return run.devices if run else ()


def devices_in(manifest: bytes) -> list[DeviceScope]:
    """Those that it has records of, as far as its text tells, however damaged."""
    text = manifest.decode(errors="replace")
    found = re.findall(r'"made_on":\s*\{\s*"vendor":\s*"(.*?)",\s*"device":\s*"(.*?)",\s*"driver":\s*"(.*?)"', text)
    return list(dict.fromkeys(DeviceScope(*each) for each in found))


def load(manifest: Path) -> Recording:
    with _opened(manifest) as text:
        recording = msgspec.json.decode(text, type=Recording, dec_hook=_Reader(manifest.parent).member)
        _check(recording)
    return recording


class _Reader:
    """Reads the arrays of one manifest, each once and within the limit on size."""

    def __init__(self, folder: Path) -> None:
        self._folder, self._room = folder, MAX_RECORDING_BYTES
        self._arrays: dict[tuple[str, str], Array] = {}

    def member(self, _: type, document: Any) -> StoredMember:
        stored = msgspec.convert(document, _Stored)
        name, _bracket, counts = stored.type[:-1].partition("[")
        dtype, shape = np.dtype(name), tuple(map(int, filter(None, counts.split(","))))
        size = prod(shape) * dtype.itemsize
        self._room -= size
        if size > MAX_FILE_BYTES or self._room < 0:
            raise ValueError(f"{stored.type} is over the limit on size")
        field = Field(stored.path, dtype.str, shape=shape, kind=stored.kind, grid=stored.grid)
        picture = field.kind != "texel" or (len(shape) == field.grid + 1 and shape[-1] <= 4)
        if field.array_axes > len(shape) or not picture:
            raise ValueError(f"{stored.path!r} cannot be {stored.type}")
        if not stored.file:
            return StoredMember(field, np.frombuffer(bytes.fromhex(stored.hex), dtype).reshape(shape))
        if (key := (stored.file, stored.type)) not in self._arrays:
            self._arrays[key] = _read(self._folder / stored.file, field)
        return StoredMember(field, self._arrays[key])


def _read(path: Path, field: Field) -> Array:
    try:
        values = read_array(path, 4 * field.size * field.itemsize)
    except InputError as error:
        raise ValueError(str(error)) from None
    if path.suffix == ".png" and field.shape:
        values = values[..., : field.shape[-1]]
    fits = (values.dtype.str, values.shape) == (field.dtype, field.shape)
    if not fits or StoredMember(field, values).digest != path.suffixes[0][1:]:
        raise ValueError(f"{path.name} is not what was recorded")
    return values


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
    inputs = {member for sample in recording.samples for member in sample.inputs.values()}
    files: dict[str, StoredMember] = {}

    def stored(member: StoredMember) -> _Stored:
        field = member.field
        entry = _Stored(field.path, member.type, "number" if field.kind == "pointer" else field.kind, field.grid)
        if member in inputs and member.values.nbytes <= _INLINE_BYTES:
            entry.hex = member.values.tobytes().hex()
        else:
            entry.file = _file_name(member)
            files[entry.file] = member
        return entry

    text = msgspec.json.format(msgspec.json.encode(recording, enc_hook=stored), indent=1) + b"\n"
    if len(text) > MAX_MANIFEST_BYTES:
        raise InputError(f"{manifest}: would be over the limit of {MAX_MANIFEST_BYTES >> 20} MiB")
    added = [folder / name for name in files if not os.path.lexists(folder / name)]
    try:
        for name, member in files.items():
            _write(folder / name, member)
        write_atomic(manifest, text)
    except InputError:
        _unlink(added)
        raise
    _sweep(folder, set(files))


def mark(root: Path, path: Path, text: str) -> None:
    """Leaves a file that says something of the goldens beside it."""
    if not os.path.lexists(path):
        write_atomic(_inside(root, path.parent) / path.name, text.encode())


def _file_name(member: StoredMember) -> str:
    field = member.field
    picture = field.kind == "texel" and field.grid == 2 and member.values.dtype == "u1"
    stem = re.sub(r"[^a-z0-9_]+", "-", field.name.lower())[:48].strip("-") or "values"
    return f"{stem}.{member.digest}.{'png' if picture else 'npy'}"


def _write(path: Path, member: StoredMember) -> None:
    """A sound file is left alone, since another version of Pillow would compress it to other bytes."""
    try:
        _read(path, member.field)
    except ValueError:
        write_atomic(path, (png_bytes if path.suffix == ".png" else npy_bytes)(member.values))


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
