"""Installs fixed versions of the software GPU and shader tools for this user. Only `gpuval setup` comes here."""

import asyncio
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path
from urllib.request import getproxies

from filelock import FileLock

from gpuval.base.cache import toolchain_dir
from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.files import write_atomic
from gpuval.base.installs import STAMP, damaged_file

PINS = (
    "mesa-lavapipe==26.2.3",
    "libllvm23==23.1.3",  # lavapipe compiles with it, so it decides the bits of results as much as Mesa does
    "libllvmspirv23==23.1.1",
    "libvulkan-loader==1.4.357.0",
    "spirv-tools==2026.4",
    "shaderc==2026.3",
)
SYSTEM_PACKAGES = (
    "install them from the system instead (Debian, Ubuntu: mesa-vulkan-drivers libvulkan1 spirv-tools glslc; "
    "Fedora: mesa-vulkan-drivers vulkan-loader spirv-tools glslc)"
)
_CHANNEL = "conda-forge"
_CREDENTIALS = re.compile(r"[^/\s(']*@|(?<=/t/)[^/\s]+/")  # a user and password, or a token, in a URL


def install_toolchain(mirror: str = "") -> bool:
    """Install the toolchain, and return whether there was anything to do."""
    return install(PINS, toolchain_dir(), SYSTEM_PACKAGES, mirror)


def install(pins: Sequence[str], prefix: Path, advice: str, mirror: str = "") -> bool:
    """Make `prefix` hold these packages, each given as name==version. Return whether there was anything to do.

    `mirror` is the URL or the folder of a copy of conda-forge. `advice` ends the message where the download fails.
    """
    try:
        prefix.parent.mkdir(parents=True, exist_ok=True)
        if _belongs_to_user(prefix):
            raise GpuvalError(f"{prefix}: holds files that gpuval did not install; move them, or set GPUVAL_CACHE")
        with FileLock(prefix.with_suffix(".lock")):
            if _is_installed(pins, prefix):
                return False
            for leftover in prefix.parent.glob(f".{prefix.name}-downloads-*"):
                shutil.rmtree(leftover, ignore_errors=True)
            # Beside the prefix, so that files are linked into it and not copied.
            with tempfile.TemporaryDirectory(prefix=f".{prefix.name}-downloads-", dir=prefix.parent) as downloads:
                asyncio.run(_download_and_link(pins, prefix, Path(downloads), advice, mirror))
            write_atomic(prefix / STAMP, "\n".join(pins).encode())
    except OSError as error:
        raise GpuvalError(f"{prefix}: cannot install: {error.strerror}") from None
    return True


def _belongs_to_user(prefix: Path) -> bool:
    """Tell whether a folder holds files though no setup ever began there. GPUVAL_CACHE can name any folder."""
    marks = (prefix / STAMP, prefix.with_suffix(".lock"))
    return any(prefix.glob("*")) and not any(mark.exists() for mark in marks)


def _is_installed(pins: Sequence[str], prefix: Path) -> bool:
    """Tell whether a finished setup left these very versions, undamaged. It need not have had the same pins."""
    record_patterns = (f"conda-meta/{pin.replace('==', '-')}-*.json" for pin in pins)
    has_versions = all(any(prefix.glob(pattern)) for pattern in record_patterns)
    return (prefix / STAMP).is_file() and has_versions and not damaged_file(prefix)


async def _download_and_link(pins: Sequence[str], prefix: Path, downloads: Path, advice: str, mirror: str) -> None:
    """Replace the prefix, but only once every package is at hand. A failed download leaves what is there working."""
    import rattler
    from rattler.exceptions import GatewayError, InstallerError, InvalidChannelError, SolverError

    source = f"the mirror {_without_credentials(mirror)}" if mirror else _CHANNEL
    try:
        records = await rattler.solve(
            [rattler.Channel(_locate_channel(mirror))],
            pins,
            gateway=rattler.Gateway(cache_dir=downloads),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        # Installing is the library's way to download. Files name their prefix, so this one cannot just be moved.
        await rattler.install(records, downloads / "rehearsal", cache_dir=downloads, show_progress=False)
        (prefix / STAMP).unlink(missing_ok=True)
        shutil.rmtree(prefix, ignore_errors=True)
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)
    except InvalidChannelError:
        raise InputError(f"{source} is neither a URL nor a folder") from None
    except SolverError as error:
        raise GpuvalError(f"{source} lacks a package for this platform ({_in_one_line(error)}); {advice}") from None
    except (GatewayError, InstallerError) as error:
        cause = _explain_download_failure(_in_one_line(error))
        raise GpuvalError(f"cannot download from {source}: {cause}; give a --mirror in reach, or {advice}") from None


def _locate_channel(mirror: str) -> str:
    """Return the channel to download from. A folder becomes a URL, or it would be taken for a public channel's name."""
    if not mirror:
        return _CHANNEL
    if "://" in mirror:
        return mirror
    if not os.path.isdir(mirror):
        raise InputError(f"the mirror {_without_credentials(mirror)} is neither a URL nor a folder")
    return Path(mirror).resolve().as_uri()


def _explain_download_failure(message: str) -> str:
    """Return the library's message, with the name of the proxy in front if it is that which failed."""
    proxies = getproxies()
    scheme = "http" if "(http://" in message else "https"
    proxy = _without_credentials(proxies.get(scheme) or proxies.get("all") or "")
    if "proxy authorization" in message or "407 Proxy" in message:
        return f"the proxy {proxy} refused it for want of a valid user and password ({message})"
    if "tunnel error: unsuccessful" in message:
        return f"the proxy {proxy} refused it ({message})"
    if proxy and "://" in message and "file://" not in message:
        return f"{message} (the proxy {proxy} is set, and may be the cause)"
    return message


def _in_one_line(error: Exception) -> str:
    """Return an error with its chain of causes. The last of those is the one that tells what to mend."""
    return _without_credentials(" ".join(str(error).replace("\nCaused by:", ":").split()))


def _without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)
