"""Installs fixed versions of the software GPU and shader tools for this user. Only `gpuval setup` comes here."""

import asyncio
import shutil
from collections.abc import Sequence
from pathlib import Path

from filelock import FileLock

from gpuval.base.cache import cache_dir, toolchain_dir
from gpuval.base.errors import GpuvalError
from gpuval.base.files import write_atomic
from gpuval.base.installs import STAMP, damaged_file

PINS = ("mesa-lavapipe==26.2.3", "libvulkan-loader==1.4.357.0", "spirv-tools==2026.4", "shaderc==2026.3")
SYSTEM_PACKAGES = (
    "install them from the system instead (Debian, Ubuntu: mesa-vulkan-drivers libvulkan1 spirv-tools glslc; "
    "Fedora: mesa-vulkan-drivers vulkan-loader spirv-tools glslc)"
)


def install_toolchain() -> bool:
    """Returns whether there was anything to install."""
    return install(PINS, toolchain_dir(), SYSTEM_PACKAGES)


def install(specs: Sequence[str], prefix: Path, advice: str) -> bool:
    """Makes `prefix` hold these conda-forge packages. `advice` ends the message where that cannot be done."""
    stamp = prefix / STAMP
    wanted = "\n".join(specs).encode()
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(prefix.with_suffix(".lock")):
            if stamp.is_file() and stamp.read_bytes() == wanted and not damaged_file(prefix):
                return False
            # What is there, and what was downloaded for it, may be half of an earlier attempt.
            stamp.unlink(missing_ok=True)
            shutil.rmtree(cache_dir() / "downloads", ignore_errors=True)
            shutil.rmtree(prefix, ignore_errors=True)
            asyncio.run(_solve_and_link(specs, prefix, advice))
            write_atomic(stamp, wanted)
    except OSError as error:
        raise GpuvalError(f"{prefix}: cannot install: {error.strerror}") from None
    return True


async def _solve_and_link(specs: Sequence[str], prefix: Path, advice: str) -> None:
    import rattler
    from rattler.exceptions import GatewayError, InstallerError, SolverError

    downloads = cache_dir() / "downloads"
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
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
