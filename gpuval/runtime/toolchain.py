"""Installs fixed versions of the software GPU and shader tools for this user. Only `gpuval setup` comes here."""

import asyncio
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from gpuval.base.cache import toolchain_dir
from gpuval.base.errors import GpuvalError
from gpuval.base.files import write_atomic
from gpuval.base.installs import STAMP, damaged_file

PINS = ("mesa-lavapipe==26.2.3", "libvulkan-loader==1.4.357.0", "spirv-tools==2026.4", "shaderc==2026.3")
SYSTEM_PACKAGES = (
    "install them from the system instead (Debian, Ubuntu: mesa-vulkan-drivers libvulkan1 spirv-tools glslc; "
    "Fedora: mesa-vulkan-drivers vulkan-loader spirv-tools glslc)"
)


def install_toolchain() -> bool:
    """Install the toolchain, and return whether there was anything to do."""
    return install(PINS, toolchain_dir(), SYSTEM_PACKAGES)


def install(specs: Sequence[str], prefix: Path, advice: str) -> bool:
    """Make `prefix` hold these conda-forge packages. `advice` ends the message where that cannot be done."""
    stamp = prefix / STAMP
    wanted = "\n".join(specs).encode()
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        if _belongs_to_user(prefix):
            raise GpuvalError(f"{prefix}: holds files that gpuval did not install; move them, or set GPUVAL_CACHE")
        with FileLock(prefix.with_suffix(".lock")):
            if stamp.is_file() and stamp.read_bytes() == wanted and not damaged_file(prefix):
                return False
            # What is there may be half of an earlier attempt.
            stamp.unlink(missing_ok=True)
            shutil.rmtree(prefix, ignore_errors=True)
            for leftover in prefix.parent.glob(f".{prefix.name}-downloads-*"):
                shutil.rmtree(leftover, ignore_errors=True)
            # Beside the prefix, so that files are linked into it and not copied.
            with tempfile.TemporaryDirectory(prefix=f".{prefix.name}-downloads-", dir=prefix.parent) as downloads:
                asyncio.run(_solve_and_link(specs, prefix, Path(downloads), advice))
            write_atomic(stamp, wanted)
    except OSError as error:
        raise GpuvalError(f"{prefix}: cannot install: {error.strerror}") from None
    return True


def _belongs_to_user(prefix: Path) -> bool:
    """Tell whether a folder holds files though no setup ever began there. GPUVAL_CACHE can name any folder."""
    marks = (prefix / STAMP, prefix.with_suffix(".lock"))
    return any(prefix.glob("*")) and not any(mark.exists() for mark in marks)


async def _solve_and_link(specs: Sequence[str], prefix: Path, downloads: Path, advice: str) -> None:
    import rattler
    from rattler.exceptions import GatewayError, InstallerError, SolverError

    try:
        records = await rattler.solve(
            ["conda-forge"],
            specs,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)
    except SolverError:
        raise GpuvalError(f"conda-forge has no build of {', '.join(specs)} for this platform; {advice}") from None
    except (GatewayError, InstallerError) as error:
        raise GpuvalError(f"cannot download from conda-forge ({str(error).splitlines()[0]}); {advice}") from None
