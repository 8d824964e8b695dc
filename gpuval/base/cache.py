"""Where gpuval keeps what it installed and what it can rebuild."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_dir() -> Path:
    return Path(os.environ.get("GPUVAL_CACHE") or user_cache_path("gpuval")).absolute()


def toolchain_dir() -> Path:
    """The conda prefix that `gpuval setup` fills."""
    return cache_dir() / "toolchain"
