"""Whether what `gpuval setup` installed is whole."""

import hashlib
import json
from pathlib import Path

from gpuval.base.cache import toolchain_dir
from gpuval.base.errors import GpuvalError

STAMP = "gpuval-pins"  # written last
_RUN_FROM = ("bin/", "lib/lib", "share/vulkan/")


def damaged_file(prefix: Path) -> Path | None:
    """A program or library that is not as its package installed it. This reads them all."""
    for record in sorted(prefix.glob("conda-meta/*.json")):
        file = record
        try:
            for entry in json.loads(record.read_bytes())["paths_data"]["paths"]:
                if entry["_path"].startswith(_RUN_FROM) and not _is_whole(file := prefix / entry["_path"], entry):
                    return file
        except (OSError, ValueError, LookupError, TypeError):
            return file
    return None


def _is_whole(file: Path, entry: dict[str, str]) -> bool:
    if entry["path_type"] != "hardlink":
        return file.exists()
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == entry.get("sha256_in_prefix", entry["sha256"])


def require_finished_setup() -> None:
    """No setup at all is fine, as the system may have what is needed."""
    prefix = toolchain_dir()
    if not (prefix / STAMP).exists() and any(prefix.glob("*")):
        raise GpuvalError(f"{prefix}: `gpuval setup` did not finish, or is still at work; run it again")


def require_whole_setup() -> None:
    """For when a tool or the driver has failed to start."""
    if file := damaged_file(toolchain_dir()):
        raise GpuvalError(f"{file} is missing or damaged; run `gpuval setup` to repair it")
