"""Finds this machine's Vulkan drivers, and asks each for its devices in a process of its own."""

import contextlib
import os
from glob import glob
from pathlib import Path

import msgspec
from msgspec import Struct

from gpuval.base.cache import cache_dir, toolchain_dir
from gpuval.base.errors import GpuvalError
from gpuval.base.files import read_bytes, write_atomic
from gpuval.runtime.process import Process
from gpuval.runtime.spares import list_devices_of_spare
from gpuval.runtime.wire import Hello, Identity, Route

_SWIFTSHADER = [
    f"{folder}/vk_swiftshader_icd.json"
    for folder in (
        "/usr/lib/chromium",
        "/usr/lib/chromium-browser",
        "/usr/lib64/chromium-browser",
        "/opt/google/chrome",
    )
]
_GPU_NODES = ("dri", "nvidia", "mali", "kgsl", "dxg", "galcore", "nvhost", "nvgpu", "pvr")
# These change what a software driver says of itself.
_DRIVER_SETTINGS = ("LP_", "GALLIUM_", "GALLIVM_", "MESA_VK_", "LD_LIBRARY_PATH", "VK_LOADER_")
_CACHE_VERSION = 2


class _Icd(Struct):
    """The entry of a Vulkan driver manifest that names the driver's library."""

    library_path: str


class _Manifest(Struct):
    """A Vulkan driver's JSON manifest, as far as gpuval reads it."""

    ICD: _Icd


class _Cache(Struct):
    """The saved list of each driver's devices, which spares starting every driver on each run."""

    version: int
    drivers: dict[str, tuple[str, tuple[Identity, ...]]]  # by manifest: its fingerprint and its devices


def chosen_by_environment() -> str:
    """The name of the variable that decides which local drivers exist, if one is set."""
    return next((name for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES") if os.environ.get(name)), "")


def setup_manifests() -> list[str]:
    return _expand([str(toolchain_dir() / "share/vulkan/icd.d")])


def manifests() -> list[str]:
    if variable := chosen_by_environment():
        return _expand(os.environ[variable].split(":"))
    home = os.path.expanduser("~")
    roots = ":".join(
        (
            os.environ.get("XDG_CONFIG_HOME") or f"{home}/.config",
            os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg",
            "/etc",
            os.environ.get("XDG_DATA_HOME") or f"{home}/.local/share",
            os.environ.get("XDG_DATA_DIRS") or "/usr/local/share:/usr/share",
        )
    )
    added = os.environ.get("VK_ADD_DRIVER_FILES", "").split(":")
    system = [f"{root}/vulkan/icd.d" for root in roots.split(":")]
    return _expand([*setup_manifests(), *added, *system, *_expand(_SWIFTSHADER)[:1]])


def vulkan_loader() -> str:
    setup_loader = toolchain_dir() / "lib/libvulkan.so.1"
    return str(setup_loader) if setup_loader.exists() else Route().loader


def survey(wanted: list[str]) -> tuple[list[tuple[Route, Identity]], list[str]]:
    """The devices of these drivers, and what went wrong with those that gave none."""
    loader = vulkan_loader()
    has_gpu = any(node.startswith(_GPU_NODES) for node in os.listdir("/dev"))
    prints = {icd: _fingerprint(icd, loader, has_gpu) for icd in wanted}
    cache = _load_cache()
    known = {icd: devices for icd, (mark, devices) in cache.drivers.items() if prints.get(icd) == mark}
    told = {icd: list_devices_of_spare(Hello(Route(loader, icd), "vulkan")) for icd in wanted if icd not in known}
    asked = {icd: Process(Hello(Route(loader, icd), None)) for icd, devices in told.items() if not devices}
    problems = []
    for icd, process in asked.items():
        try:
            told[icd] = process.wait_until_ready().devices
        except GpuvalError as error:
            problems.append(f"{icd}: {error}")
            del told[icd]
        finally:
            process.kill()
    known |= told
    # Hardware comes and goes, so only what cannot involve any is remembered.
    learnt = {
        icd: (prints[icd], devices)
        for icd, devices in told.items()
        if all(device.kind == "cpu" for device in devices) and (devices or not has_gpu)
    }
    if learnt:
        _save_cache(_Cache(_CACHE_VERSION, cache.drivers | learnt))
    found = [(Route(loader, icd, n), device) for icd in wanted for n, device in enumerate(known.get(icd, ()))]
    return found, problems


def _expand(paths: list[str]) -> list[str]:
    files = []
    for path in filter(None, paths):
        names = sorted(glob("*.json", root_dir=path)) if os.path.isdir(path) else []
        files += [os.path.join(path, name) for name in names] or [path]
    return list(dict.fromkeys(os.path.realpath(file) for file in files if os.path.isfile(file)))


def _fingerprint(icd: str, loader: str, has_gpu: bool) -> str:
    try:
        library = msgspec.json.decode(read_bytes(Path(icd)), type=_Manifest).ICD.library_path
    except (GpuvalError, msgspec.DecodeError):
        library = ""
    # ld.so.cache changes when a package does: it stands for a library given by name, and for the driver's LLVM.
    files = (icd, os.path.join(os.path.dirname(icd), library), loader, "/etc/ld.so.cache")
    marks = [(s.st_ino, s.st_size, s.st_ctime_ns) for s in (os.stat(file) for file in files if os.path.isfile(file))]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_DRIVER_SETTINGS))
    return ascii((marks, settings, has_gpu, os.uname().nodename))


def _load_cache() -> _Cache:
    try:
        cache = msgspec.json.decode(read_bytes(cache_dir() / "devices.json"), type=_Cache)
    except (GpuvalError, msgspec.DecodeError):
        return _Cache(_CACHE_VERSION, {})
    return cache if cache.version == _CACHE_VERSION else _Cache(_CACHE_VERSION, {})


def _save_cache(cache: _Cache) -> None:
    with contextlib.suppress(GpuvalError):  # a read-only or full disk only costs time
        write_atomic(cache_dir() / "devices.json", msgspec.json.encode(cache))
