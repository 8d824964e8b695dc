"""Names the folder of what gpuval installed and what it can rebuild, and reads, writes and trims its caches."""

import hashlib
import os
import random
import re
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from platformdirs import user_cache_path

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, write_atomic

MAX_ENTRIES = 16_384  # more than the variants of the largest project file
MAX_BYTES = 256 << 20
MAX_UNUSED_SECONDS = 60 * 24 * 3600
_KEPT_SHARE = 0.75  # of each limit after a trim, so that the next one is far off
_SAMPLED_ENTRIES = 128
_DIGEST_BYTES = 32  # an entry ends with a SHA-256 of its name and its contents
# An entry is named by a digest, and `write_atomic` may leave a draft. Any other file is not ours to remove.
_OUR_NAME = re.compile(r"[0-9a-f]{32}\.\w+|\.[0-9a-f]{12}\.tmp")


class _CachedFile(NamedTuple):
    """One entry of a cache folder."""

    unused_seconds: float
    size: int
    name: str


def cache_dir() -> Path:
    """Return gpuval's folder in the user's cache."""
    return Path(os.environ.get("GPUVAL_CACHE") or user_cache_path("gpuval")).absolute()


def toolchain_dir() -> Path:
    """Return the conda prefix that `gpuval setup` fills."""
    return cache_dir() / "toolchain"


def read_entry(entry: Path) -> memoryview | None:
    """Return what `write_entry` put there, or None if that is absent or damaged."""
    try:
        kept = memoryview(read_bytes(entry))
    except InputError:
        return None
    data = kept[:-_DIGEST_BYTES]
    if _digest(entry, data) != kept[-_DIGEST_BYTES:]:
        return None
    with suppress(OSError):  # a cache may be read-only
        os.utime(entry)  # so that `trim_cache` keeps it longest
    return data


def write_entry(entry: Path, data: bytes) -> None:
    """Write an entry whole or not at all, so that any number of processes may read and write it at once."""
    with suppress(InputError):  # a cache that cannot be written only costs time
        write_atomic(entry, data + _digest(entry, data))


def _digest(entry: Path, data: bytes | memoryview) -> bytes:
    digest = hashlib.sha256(entry.name.encode())
    digest.update(data)
    return digest.digest()


def trim_cache(folder: Path, most_bytes: int | None = None) -> None:
    """Remove the least recently used entries of a cache folder that is over a limit of number, size or age.

    A sample of the entries decides whether it is over one, as looking at all of them would slow every run.
    """
    most_bytes = most_bytes or MAX_BYTES
    try:
        names = os.listdir(folder)
    except OSError:
        return
    sample = _inspect(folder, random.Random().sample(names, min(len(names), _SAMPLED_ENTRIES)))
    estimated_bytes = sum(entry.size for entry in sample) * len(names) / max(len(sample), 1)
    has_stale_entry = any(entry.unused_seconds > MAX_UNUSED_SECONDS for entry in sample)
    if len(names) <= MAX_ENTRIES and estimated_bytes <= most_bytes and not has_stale_entry:
        return
    total_bytes = 0
    for count, entry in enumerate(sorted(_inspect(folder, names)), 1):
        total_bytes += entry.size
        shares = count / MAX_ENTRIES, total_bytes / most_bytes, entry.unused_seconds / MAX_UNUSED_SECONDS
        if max(shares) > _KEPT_SHARE:
            with suppress(OSError):
                os.unlink(folder / entry.name)


def _inspect(folder: Path, names: list[str]) -> list[_CachedFile]:
    entries, now = [], time.time()
    for name in filter(_OUR_NAME.fullmatch, names):
        with suppress(OSError):  # another process may be trimming too
            status = os.stat(os.path.join(folder, name))
            entries.append(_CachedFile(now - status.st_mtime, status.st_size, name))
    return entries
