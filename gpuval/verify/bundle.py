"""A finding saved whole, as a zip file that `gpuval replay` runs on any device. It holds data only."""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Mapping
from pathlib import Path

import msgspec
import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, write_atomic
from gpuval.harness.rig import SHADER
from gpuval.runtime.job import Job, Read
from gpuval.spirv.binary import read_module
from gpuval.spirv.tools import validate
from gpuval.verify.differences import Difference, Output
from gpuval.verify.observe import Observation
from gpuval.verify.result import Witness

BUNDLE_VERSION = 1
MAX_BUNDLE_BYTES = 512 << 20  # unpacked
_DTYPES = {f"<{kind}{size}" for kind in "fiu" for size in (1, 2, 4, 8)} - {"<f1"}


class Bundle(Struct, frozen=True, kw_only=True):
    version: int = BUNDLE_VERSION
    name: str
    device: str  # where it was found
    witness: Witness
    job: Job  # its module "shader" is the original
    rewrite: bytes
    outputs: tuple[Output, ...]
    ignored: dict[str, bytes] = {}  # by output: 1 for each byte that is undefined, or that the pass may change
    expected: dict[str, bytes] = {}  # what the rewrite gave on the reference device, if one decided

    @property
    def rewrite_job(self) -> Job:
        return replace(self.job, modules=self.job.modules | {SHADER: self.rewrite})


class _Version(Struct):
    version: int


def bundle_of(seen: Observation, found: list[Difference], witness: Witness) -> Bundle:
    observer, subject = seen.observer, seen.observer.pair.subject
    ignored = {label: bytearray(seen.ignored.get(label, len(data))) for label, data in seen.original.items()}
    expected: dict[str, bytearray] = {}
    for output in observer.outputs:
        accused = next((each for each in found if each.output is output), None)
        if accused is not None and accused.expected is not None:
            output.of({output.label: expected.setdefault(output.label, bytearray(seen.rewrite[output.label]))})[...] = (
                accused.expected
            )
        excused = seen.reach_of(seen.screening.band, output)
        if any(each.expected is not None for each in found):
            excused = np.ones(output.field.shape, np.bool_) if accused is None else ~accused.where
        marks = output.of(ignored)
        marks.view(f"u{marks.itemsize}")[...] |= excused
    return Bundle(
        name=subject.name.encode(errors="replace").decode(),
        device=observer.device.name,
        witness=witness,
        job=observer.job(subject.original, seen.screening.inputs),
        rewrite=observer.pair.runnable(observer.bench.rig, subject.rewrite.binary),
        outputs=tuple(observer.outputs),
        ignored={label: bytes(marks) for label, marks in ignored.items() if any(marks)},
        expected={label: bytes(data) for label, data in expected.items()},
    )


def pack(bundle: Bundle, extras: Mapping[str, bytes] = {}) -> bytes:
    """The two modules are files of their own, so that other tools can take them."""
    others = {name: binary for name, binary in bundle.job.modules.items() if name != SHADER}
    manifest = replace(bundle, job=replace(bundle.job, modules=others), rewrite=b"")
    files = {"bundle.json": msgspec.json.format(msgspec.json.encode(manifest))}
    files |= {"original.spv": bundle.job.modules[SHADER], "rewrite.spv": bundle.rewrite, **extras}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED)
    return packed.getvalue()


def save(packed: bytes, name: str, folder: Path) -> Path:
    stem = re.sub(r"[^\w.-]+", "_", Path(name).name)[:60].lstrip(".")
    path = folder / f"{stem}-{hashlib.sha256(packed).hexdigest()[:8]}.zip"
    write_atomic(path, packed)
    return path


def load(path: Path) -> Bundle:
    """Nothing is unpacked to disk, and all is checked before a driver sees it."""
    try:
        with zipfile.ZipFile(io.BytesIO(read_bytes(path))) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_BUNDLE_BYTES:
                raise InputError(f"{path}: unpacks to over the limit of {MAX_BUNDLE_BYTES >> 20} MiB")
            manifest, original, rewrite = (
                archive.read(name) for name in ("bundle.json", "original.spv", "rewrite.spv")
            )
        if (version := msgspec.json.decode(manifest, type=_Version).version) != BUNDLE_VERSION:
            raise InputError(f"{path}: bundle version {version} is not one that this gpuval knows; upgrade gpuval")
        bundle = msgspec.json.decode(manifest, type=Bundle)
    except (
        zipfile.BadZipFile,
        zlib.error,
        KeyError,
        ValueError,
        EOFError,
        RuntimeError,
        OSError,
        OverflowError,
    ) as error:
        raise InputError(f"{path}: not a whole gpuval bundle: {error}") from None
    modules = {
        name: _valid(binary, f"{path}: {name}") for name, binary in (bundle.job.modules | {SHADER: original}).items()
    }
    bundle = replace(bundle, job=replace(bundle.job, modules=modules), rewrite=_valid(rewrite, f"{path}: rewrite"))
    _check_outputs(bundle, path)
    return bundle


def _valid(binary: bytes, name: str) -> bytes:
    big_endian = read_module(binary, name).big_endian
    if complaint := "big-endian" if big_endian else validate(binary):
        raise InputError(f"{name}: invalid: {complaint}")
    return binary


def _check_outputs(bundle: Bundle, path: Path) -> None:
    read = {step.label: bundle.job.resources.get(step.resource) for step in bundle.job.steps if isinstance(step, Read)}
    if not bundle.outputs:
        raise InputError(f"{path}: the bundle has no output to compare")
    for output in bundle.outputs:
        field, size = output.field, len(getattr(read.get(output.label), "data", b""))
        sizes = {size, *(len(each[output.label]) for each in (bundle.ignored, bundle.expected) if output.label in each)}
        formed = (
            field.dtype in _DTYPES
            and 0 <= field.grid <= field.array_axes <= len(field.shape) == len(field.strides) <= 40
        )
        positive = min((field.offset + 1, *field.shape, *field.strides)) > 0
        if not (formed and positive and len(sizes) == 1 and field.end <= size and field.size <= size):
            raise InputError(f"{path}: the output {output.label!r} does not fit what the Job reads")
