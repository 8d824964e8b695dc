"""Writes and reads a bundle: a finding saved whole, as a zip file that `gpuval replay` runs. It holds data only.

The zip has the two modules, a report, a reproducer, and a *manifest*: the rest of the Bundle, as JSON. The manifest's
bytes are blobs (see `base/blobs.py`); in version 1 they were base64. A bundle may come from anyone, so `load` checks
each size, offset and type in it. `findings/bundling.py` makes a Bundle.
"""

import hashlib
import io
import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.blobs import BlobIndex, BlobReader, BlobWriter
from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import read_bytes, write_atomic
from gpuval.engine.differences import Output
from gpuval.harness.module_names import SHADER, VERTEX
from gpuval.results.result import Witness
from gpuval.results.run_record import RunRecord
from gpuval.runtime.job import Image, Job, Read
from gpuval.runtime.registry import read_size
from gpuval.runtime.shapes import shape_of
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.layout import Field
from gpuval.spirv.tools.validation import HARMLESS_RULES, unwaived

BUNDLE_VERSION = 2
MAX_BUNDLE_BYTES = 512 << 20  # unpacked
MAX_MODULES = 256
MAX_OUTPUTS = 65_536
_MAX_AXES = 40  # of one output: its nested arrays, and those of a matrix or an image
_STRIDE_LIMIT = 1 << 32  # a stride in SPIR-V is one word
_ULP_LIMIT = 1 << 64  # distances in ULP are 64-bit integers
_MAX_CHANNELS = 4
_LARGE_MEMBER = 4 << 20  # bytes; the usual level of compression takes seconds for a member of this kind
_MAX_STEM_LENGTH, _HASH_LENGTH = 60, 8  # the two parts of a bundle's file name, in characters
_MAX_CAUSE_LENGTH = 200  # of a library's message that an error quotes
_MANIFEST, _ORIGINAL, _REWRITE, _RUN = "bundle.json", "original.spv", "rewrite.spv", "run.json"
_BLOBS = "blobs"  # their folder in the zip, and the key of their index in the manifest
# What zipfile and msgspec raise for a file that is cut short, corrupt or of another kind.
_DAMAGE = (zipfile.BadZipFile, zlib.error, KeyError, ValueError, EOFError, RuntimeError, OSError, OverflowError)
_DTYPES = {"<f2", "<f4", "<f8", "<i1", "<i2", "<i4", "<i8", "<u1", "<u2", "<u4", "<u8"}  # as numpy spells them


class Bundle(Struct, frozen=True, kw_only=True):
    """A Job, the rewrite of one of its modules, and how to compare what they give."""

    name: str
    device: str  # where it was found
    witness: Witness
    job: Job  # with the original
    module: str = SHADER  # the Job's name for the original
    rewrite: bytes
    vertex_rewrite: bytes = b""  # the vertex shader that the rewrite is drawn with, if the two changed together
    outputs: tuple[Output, ...]
    ignored: dict[str, bytes] = {}  # by output: 1 for each byte that is undefined, or that the pass may change
    expected: dict[str, bytes] = {}  # what the rewrite gave on the reference device, if one decided
    undefined_rewrite: bool = False  # the finding is undefined behaviour, which values need not show
    reproducer: str = ""  # an Amber script
    no_reproducer: str = ""  # why there is no Amber script
    c_reproducer: str = ""  # a C program, where there is no Amber script
    report: str = ""  # a few lines to paste into a bug report

    @property
    def rewrite_job(self) -> Job:
        partner = {VERTEX: self.vertex_rewrite} if self.vertex_rewrite else {}
        return replace(self.job, modules=self.job.modules | {self.module: self.rewrite} | partner)


class _BundleHeader(Struct):
    """The part of a manifest that every version has."""

    version: int


class _BlobList(Struct):
    """The part of a manifest that lists its blobs."""

    blobs: BlobIndex


def pack(bundle: Bundle) -> bytes:
    """Return the bundle as a zip file. The two modules and the texts are files of their own, for other tools."""
    others = {name: binary for name, binary in bundle.job.modules.items() if name != bundle.module}
    utf8_name = bundle.name.encode(errors="replace").decode()  # a file's name can hold bytes that JSON cannot
    manifest = replace(bundle, name=utf8_name, job=replace(bundle.job, modules=others), rewrite=b"")
    manifest = replace(manifest, reproducer="", c_reproducer="", report="")
    blobs: dict[str, bytes] = {}
    store = BlobWriter(blobs.__setitem__)
    plain = {"version": BUNDLE_VERSION, **store.take_bytes_from(manifest), _BLOBS: store.index}
    files = {_MANIFEST: msgspec.json.format(msgspec.json.encode(plain))}
    files |= {_ORIGINAL: bundle.job.modules[bundle.module], _REWRITE: bundle.rewrite}
    texts = {"report.txt": bundle.report, "reproducer.amber": bundle.reproducer, "reproducer.c": bundle.c_reproducer}
    files |= {name: text.encode() for name, text in texts.items() if text}
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, data in files.items():
            # A bare ZipInfo has a fixed date, so the same finding always gives the same bytes.
            level = zlib.Z_BEST_SPEED if len(data) > _LARGE_MEMBER else None
            archive.writestr(zipfile.ZipInfo(name), data, zipfile.ZIP_DEFLATED, level)
        for name, data in blobs.items():
            archive.writestr(zipfile.ZipInfo(f"{_BLOBS}/{name}"), data)  # the store has compressed it
    return packed.getvalue()


def save(packed: bytes, name: str, folder: Path, run: RunRecord | None = None) -> Path:
    """Write a packed bundle into a folder, with the record of the run, and return its path.

    The file is named after the finding alone, so that each run which sees it does not leave one more.
    """
    stem = re.sub(r"[^\w.-]+", "_", Path(name).name)[:_MAX_STEM_LENGTH].lstrip(".")
    path = folder / f"{stem}-{hashlib.sha256(packed).hexdigest()[:_HASH_LENGTH]}.zip"
    stream = io.BytesIO(packed)
    if run:
        with zipfile.ZipFile(stream, "a") as archive:
            archive.writestr(zipfile.ZipInfo(_RUN), msgspec.json.format(msgspec.json.encode(run)))
    write_atomic(path, stream.getvalue())
    return path


def load(path: Path, waived: Sequence[str] = ()) -> Bundle:
    """Read a bundle, and check all of it before a driver sees it. Nothing is unpacked to disk.

    `waived` names the rules of the SPIR-V validator that the user lets a module break.
    """
    return parse(read_bytes(path), path, waived)


def parse(packed: bytes, path: Path, waived: Sequence[str] = ()) -> Bundle:
    """Do what `load` does, for the bytes of a bundle. `path` names it in errors."""
    try:
        with zipfile.ZipFile(io.BytesIO(packed)) as archive:
            manifest, original, rewrite = _read_members(archive, (_MANIFEST, _ORIGINAL, _REWRITE), path)
            bundle = _decode(manifest, archive, path, other_bytes=len(original) + len(rewrite))
    except _DAMAGE as error:
        cause = " ".join(str(error).split())[:_MAX_CAUSE_LENGTH]
        raise InputError(f"{path}: not a whole gpuval bundle: {cause}") from None
    job = replace(bundle.job, modules=bundle.job.modules | {bundle.module: original})
    if len(job.modules) > MAX_MODULES:
        raise InputError(f"{path}: {len(job.modules):,} modules is over the limit of {MAX_MODULES}")
    for name, binary in (*job.modules.items(), ("rewrite", rewrite)):
        _check_module(binary, f"{path}: {name!r}", waived)
    if bundle.vertex_rewrite:
        if VERTEX not in job.modules or bundle.module == VERTEX:
            raise InputError(f"{path}: it has the rewrite of a vertex shader that its Job does not draw with")
        _check_module(bundle.vertex_rewrite, f"{path}: the vertex shader's rewrite", waived)
    bundle = replace(bundle, job=job, rewrite=rewrite)
    try:
        shape_of(job)  # called for its checks: it raises if the Job is malformed
        _check_outputs(bundle)
    except GpuvalError as error:
        raise InputError(f"{path}: {error}") from None
    return bundle


def _read_members(archive: zipfile.ZipFile, names: Sequence[str], path: Path) -> list[bytes]:
    """Return some members of the zip. Read no more of each than its stated size, since a size can lie."""
    members = [archive.getinfo(name) for name in names]
    _check_size(sum(member.file_size for member in members), path)
    if any(member.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for member in members):
        raise InputError(f"{path}: not a gpuval bundle: a member is neither stored nor deflated")
    return [archive.open(member).read(member.file_size) for member in members]


def _check_size(size: int, path: Path) -> None:
    if size > MAX_BUNDLE_BYTES:
        raise InputError(f"{path}: unpacks to over the limit of {MAX_BUNDLE_BYTES >> 20} MiB")


def _decode(manifest: bytes, archive: zipfile.ZipFile, path: Path, other_bytes: int) -> Bundle:
    """Return what a manifest of any version says, with its bytes. `other_bytes` count towards the limit too."""
    version = msgspec.json.decode(manifest, type=_BundleHeader).version
    if version == 1:
        return msgspec.json.decode(manifest, type=Bundle)
    if version != BUNDLE_VERSION:
        raise InputError(f"{path}: bundle version {version} is not one that this gpuval knows; upgrade gpuval")
    index = msgspec.json.decode(manifest, type=_BlobList).blobs
    _check_size(other_bytes + len(manifest) + sum(entry.size for entry in index.values()), path)
    if any(entry.base for entry in index.values()):  # long chains would multiply the work of unpacking
        raise InputError(f"{path}: not a gpuval bundle: a blob is stored as its difference from another")
    packed = dict(zip(index, _read_members(archive, [f"{_BLOBS}/{name}" for name in index], path), strict=True))
    store = BlobReader(index, packed.__getitem__, str(path))
    return store.put_bytes_into(msgspec.json.decode(manifest), Bundle, MAX_BUNDLE_BYTES)


def _check_module(binary: bytes, name: str, waived: Sequence[str]) -> None:
    """Raise an InputError unless a module is valid little-endian SPIR-V."""
    if read_module(binary, name).big_endian:
        raise InputError(f"{name}: invalid: big-endian")
    if complaint := unwaived(binary, (*waived, *HARMLESS_RULES)):
        raise InputError(f"{name}: invalid: {complaint}")


def _check_outputs(bundle: Bundle) -> None:
    """Raise an InputError unless every output, mask and expected value fits the bytes that the Job reads back."""
    if not 0 < len(bundle.outputs) <= MAX_OUTPUTS:
        raise InputError(f"a bundle has 1 to {MAX_OUTPUTS:,} outputs to compare")
    sizes = _measure_reads(bundle.job)
    misfits = []
    for label, data in (*bundle.ignored.items(), *bundle.expected.items()):
        if len(data) != sizes.get(label):
            misfits.append(label)
    # The outputs of a label may not add up to more bytes than it has, which bounds the work of comparing them.
    room = dict(sizes)
    for output in bundle.outputs:
        if output.label in sizes and _fits(output, sizes[output.label]):
            room[output.label] -= output.field.size * output.field.itemsize
        else:
            misfits.append(output.label)
    misfits += [label for label, left in room.items() if left < 0]
    if misfits:
        raise InputError(f"the output {misfits[0]!r} does not fit what the Job reads")


def _measure_reads(job: Job) -> dict[str, int]:
    """Return how many bytes the Job reads back under each label."""
    sizes = {}
    for step in job.steps:
        if isinstance(step, Read):
            resource = job.resources[step.resource]
            if isinstance(resource, Image):
                sizes[step.label] = read_size(resource, step)
            else:
                sizes[step.label] = len(getattr(resource, "data", b""))
    return sizes


def _fits(output: Output, size: int) -> bool:
    """Tell whether an output is well formed, and lies within `size` bytes."""
    field = output.field
    if not _is_well_formed(field) or not 0 <= output.tolerance.ulp < _ULP_LIMIT:
        return False
    # The distance in bytes from the first element of each axis to its last. A stride may be negative.
    spans = [(count - 1) * stride for count, stride in zip(field.shape, field.strides, strict=True)]
    start = field.offset + sum(span for span in spans if span < 0)
    end = field.offset + sum(span for span in spans if span > 0) + field.itemsize
    return start >= 0 and end <= size


def _is_well_formed(field: Field) -> bool:
    """Tell whether numpy can make the strided view that a field describes, and a report can name its elements.

    Its axes are first the `grid` ones, which place a pixel, then the shader's arrays, and then those of a vector or a
    matrix. `array_axes` counts the first two kinds.
    """
    axes = len(field.shape)
    if field.dtype not in _DTYPES or axes != len(field.strides) or axes > _MAX_AXES:
        return False
    if field.grid < 0 or field.array_axes > axes:
        return False
    if any(count <= 0 for count in field.shape) or any(abs(stride) >= _STRIDE_LIMIT for stride in field.strides):
        return False
    if field.kind == "texel":  # it has one more axis, for the channels
        return axes == field.array_axes + 1 and field.shape[-1] <= _MAX_CHANNELS
    return True
