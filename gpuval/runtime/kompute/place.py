"""Where the built `kp` lives."""

import sysconfig
from pathlib import Path

from gpuval.base.cache import cache_dir
from gpuval.base.errors import GpuvalError

VERSION = "0.9.0"


def library_path() -> Path:
    return cache_dir() / f"kompute-{VERSION}" / f"kp{sysconfig.get_config_var('EXT_SUFFIX')}"


def require_library() -> None:
    if not library_path().is_file():
        raise GpuvalError("the Kompute back end is not built for this Python; run `gpuval setup --kompute`")
