"""Where the built relays live."""

import hashlib
from pathlib import Path

from gpuval.base.cache import cache_dir

SOURCES = Path(__file__).parent
MACHINES = ("aarch64", "x86_64")


def relay_path(machine: str, system: str) -> Path:
    """`system` is "android" or "linux". A relay built from other source is never found."""
    source = b"".join((SOURCES / name).read_bytes() for name in ("relay.c", "start.c"))
    return cache_dir() / "relays" / f"{hashlib.sha256(source).hexdigest()[:16]}-{machine}-{system}"
