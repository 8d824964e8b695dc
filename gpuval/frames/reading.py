"""Opens a stored frame. It may come from anyone, so each size, name and module is checked before a driver sees it."""

import hashlib
from functools import cached_property, lru_cache
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.blobs import MAX_BLOB_BYTES, BlobReader
from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import read_bytes, read_text
from gpuval.frames.format import FRAME_VERSION, MAX_STEP_BYTES, Manifest, StepData, StoredStep
from gpuval.frames.names import BLOBS, MANIFEST, SHADERS
from gpuval.runtime.job import Buffer, Dispatch, Draw, Image, Read
from gpuval.runtime.registry import read_size
from gpuval.runtime.shapes import shape_of
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES

_MAX_PACKED_BYTES = MAX_BLOB_BYTES + (1 << 20)  # zlib makes noise a little larger


class _Header(Struct):
    """The part of a manifest that every version has."""

    version: int


class StoredFrame:
    """A frame's folder. Its blobs and modules are read when a step asks for them."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        path = folder / MANIFEST
        text = read_text(path)
        try:
            if (version := msgspec.json.decode(text, type=_Header).version) != FRAME_VERSION:
                raise InputError(f"{path}: frame version {version} is not one that this gpuval knows; upgrade gpuval")
            self.manifest = msgspec.json.decode(text, type=Manifest)
        except (msgspec.DecodeError, RecursionError) as error:
            raise InputError(f"{path}: not a whole gpuval frame: {error}") from None
        self.steps = {step.event: step for step in self.manifest.steps}
        if list(self.steps) != sorted(step.event for step in self.manifest.steps):
            raise InputError(f"{path}: its steps are not in the order of their events, each once")
        self.blobs = BlobReader(self.manifest.blobs, self._read_blob, str(folder))

    @cached_property
    def shaders(self) -> list[str]:
        """The names of all modules, in the order of their first use."""
        return list(dict.fromkeys(name for step in self.manifest.steps for name in step.shaders))

    def _read_blob(self, name: str) -> bytes:
        return read_bytes(self.folder / BLOBS / name, _MAX_PACKED_BYTES)

    def read_shader(self, name: str) -> bytes:
        """Return a module as it was captured. The caller validates it, as the user may waive some rules."""
        path = self.folder / SHADERS / name
        binary = read_bytes(path, MAX_MODULE_BYTES)
        if not hashlib.sha256(binary).hexdigest().startswith(name.partition(".")[0]):
            raise InputError(f"{path}: not the module that was captured; to try an edited one, use `gpuval diff`")
        return binary

    def read_step(self, step: StoredStep) -> StepData:
        """Return the Job of a step that misses nothing, with its modules, and what the capturing device wrote."""
        data = self.blobs.put_bytes_into(step.data, StepData, MAX_STEP_BYTES)
        modules = {name: self.read_shader(name) for name in step.shaders}
        data = replace(data, job=replace(data.job, modules=modules, is_captured=True))
        try:
            check_step(data)
        except GpuvalError as error:
            raise InputError(f"{self.folder}: step {step.event}: {error}") from None
        return data


def check_step(data: StepData) -> None:
    """Raise a GpuvalError if a step is malformed. Its Job must have its modules."""
    job = data.job
    shape_of(job)  # called for its checks: it raises if the Job is malformed
    reads = [step for step in job.steps if isinstance(step, Read)]
    if len(job.steps) != len(reads) + 1 or not isinstance(job.steps[0], Dispatch | Draw):
        raise InputError("its Job is not one dispatch or draw, followed by reads")
    for read in reads:
        resource = job.resources[read.resource]
        assert isinstance(resource, Buffer | Image)
        size = read_size(resource, read) if isinstance(resource, Image) else len(resource.data)
        if len(data.captured.get(read.label, b"")) != size:
            raise InputError(f"the captured {read.label!r} does not fit what the Job reads")


def open_frame(folder: Path) -> StoredFrame:
    """Return the frame in a folder. Its steps are read one after another, so the last frame stays open."""
    try:
        status = (folder / MANIFEST).stat()
    except OSError as error:
        raise InputError(f"{folder / MANIFEST}: cannot read: {error.strerror}") from None
    return _open_once(folder, (status.st_ino, status.st_mtime_ns, status.st_size))


@lru_cache(maxsize=1)
def _open_once(folder: Path, stamp: tuple[int, int, int]) -> StoredFrame:
    return StoredFrame(folder)
