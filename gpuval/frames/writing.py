"""Writes a frame's folder, whole or not at all. It replaces an earlier frame, and nothing else."""

import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
from msgspec.structs import replace

from gpuval.base.blobs import BlobWriter
from gpuval.base.errors import InputError
from gpuval.base.files import MAX_FILE_BYTES, read_head
from gpuval.frames.format import SHADER_HASH_DIGITS, Manifest, StepData
from gpuval.frames.names import BLOBS, MANIFEST, SHADERS
from gpuval.runtime.job import Image, Read, Sampler

_HEAD_BYTES = 4096
_MOST_INLINE = 256  # bytes; each draw has its own small uniforms, and a file for each would take a block of the disk


def name_shader(binary: bytes, stage: str) -> str:
    """Return the ShaderName of a module, for the stage "vert", "frag" or "comp"."""
    return f"{hashlib.sha256(binary).hexdigest()[:SHADER_HASH_DIGITS]}.{stage}.spv"


class FrameWriter:
    """Fills an empty folder with a frame."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        (folder / BLOBS).mkdir()
        (folder / SHADERS).mkdir()
        self.blobs = BlobWriter(self._write_blob)

    def _write_blob(self, name: str, packed: bytes) -> None:
        (self._folder / BLOBS / name).write_bytes(packed)

    def add_shader(self, name: str, binary: bytes) -> None:
        if not (path := self._folder / SHADERS / name).exists():
            path.write_bytes(binary)

    def add_data(self, data: StepData) -> Any:
        """Store the bytes of a step, and return its StoredStep's `data`. Each output is stored as what changed."""
        for read in data.job.steps:
            if isinstance(read, Read) and not isinstance(resource := data.job.resources[read.resource], Sampler):
                before = resource.stencil if read.stencil and isinstance(resource, Image) else resource.data
                if before:
                    self.blobs.add(before)
                    self.blobs.add(data.captured[read.label], like=before)
        return self.blobs.take_bytes_from(replace(data, job=replace(data.job, modules={})), _MOST_INLINE)

    def finish(self, manifest: Manifest) -> None:
        text = msgspec.json.encode(manifest)
        if len(text) > MAX_FILE_BYTES:
            raise InputError(f"{manifest.capture}: its list of steps is over the limit of {MAX_FILE_BYTES >> 20} MiB")
        (self._folder / MANIFEST).write_bytes(text)


@contextmanager
def writing_frame(folder: Path) -> Iterator[FrameWriter]:
    """Give a writer whose frame takes the place of `folder` when the context ends without an error."""
    target = Path(os.path.realpath(folder))
    try:
        _require_replaceable(folder)
        if Path.cwd().is_relative_to(target):
            raise InputError(f"{folder}: a frame cannot take the place of the current folder; choose another with -o")
        target.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".gpuval-import-", dir=target.parent))
        new, old = scratch / "new", scratch / "old"
        try:
            new.mkdir()
            yield FrameWriter(new)
            _require_replaceable(folder)
            if target.exists():
                target.rename(old)
            new.rename(target)
        finally:
            if old.exists() and not target.exists():
                old.rename(target)
            shutil.rmtree(scratch, ignore_errors=True)
    except OSError as error:
        raise InputError(f"{folder}: cannot write: {error.strerror}") from None


def _require_replaceable(folder: Path) -> None:
    """Refuse a path that holds anything but the files of a frame."""
    if not os.path.lexists(folder) or (folder.is_dir() and not os.listdir(folder)):
        return
    head = read_head(folder / MANIFEST, _HEAD_BYTES)
    if not all(key in head for key in (b'"version"', b'"capture"', b'"renderdoc"')):
        raise InputError(f"{folder}: it exists, and is not a frame; choose another folder with -o")
    own = {folder / MANIFEST, folder / BLOBS, folder / SHADERS}
    others = [path for path in sorted(folder.iterdir()) if path not in own]
    others += [path for path in sorted(folder.glob(f"{SHADERS}/*")) if not _is_captured_module(path)]
    if others:
        raise InputError(f"{folder}: replacing this frame would lose {others[0]}; move that, or choose another folder")


def _is_captured_module(path: Path) -> bool:
    stage = path.stem.rpartition(".")[2]
    return path.name == name_shader(read_head(path, MAX_FILE_BYTES), stage)
