"""Finds this machine's Vulkan drivers, and asks each for its devices in a process of its own."""

import contextlib
import os
from fnmatch import fnmatch
from functools import cache
from glob import glob

import msgspec
from msgspec import Struct

from gpuval.base.cache import cache_dir, toolchain_dir
from gpuval.base.errors import GpuvalError
from gpuval.base.files import read_bytes, write_atomic
from gpuval.runtime.errors import DriverHangError
from gpuval.runtime.manifests import find_library, is_for_another_architecture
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
_COMPILER_SETTINGS = ("LP_", "GALLIUM_", "GALLIVM_", "MESA_VK_")
_DRIVER_SETTINGS = (*_COMPILER_SETTINGS, "LD_LIBRARY_PATH", "VK_LOADER_")
_CACHE_FILE = "drivers.json"
_CACHE_VERSION = 5
# By manifest and fingerprint, the drivers that hung as they loaded. One wait for each is enough for a process.
_hung: dict[tuple[str, str], str] = {}


class _Cache(Struct):
    """The saved list of each driver's devices, which spares starting every driver on each run."""

    version: int
    drivers: dict[str, tuple[str, tuple[Identity, ...]]]  # by manifest: its fingerprint and its devices


def chosen_by_environment() -> str:
    """Return the name of the variable that decides which local drivers exist, if one is set."""
    return next((name for name in ("VK_DRIVER_FILES", "VK_ICD_FILENAMES") if os.environ.get(name)), "")


def setup_manifests() -> list[str]:
    """Return the manifests of the drivers that `gpuval setup` installed."""
    return _expand([str(toolchain_dir() / "share/vulkan/icd.d")])


def manifests() -> list[str]:
    """Return the manifest of every driver that is installed, or that the environment names."""
    if variable := chosen_by_environment():
        return _expand(os.environ[variable].split(":"), keep_missing=True)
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
    added = _expand(os.environ.get("VK_ADD_DRIVER_FILES", "").split(":"), keep_missing=True)
    system = [f"{root}/vulkan/icd.d" for root in roots.split(":")]
    return list(dict.fromkeys([*setup_manifests(), *added, *_expand(system), *_expand(_SWIFTSHADER)[:1]]))


def vulkan_loader() -> str:
    """Return the Vulkan loader of `gpuval setup`, or else the name of the system's."""
    setup_loader = toolchain_dir() / "lib/libvulkan.so.1"
    return str(setup_loader) if setup_loader.exists() else Route().loader


def has_gpu_node() -> bool:
    """Tell whether the kernel shows a GPU on this machine, be its Vulkan driver working or not."""
    return any(node.startswith(_GPU_NODES) for node in os.listdir("/dev"))


def survey(wanted: list[str]) -> tuple[list[tuple[Route, Identity]], dict[str, str]]:
    """Return the devices of the drivers with these manifests, and by manifest why each broken driver will not load.

    A driver that loads and has no device is not broken, nor is one for another architecture.
    """
    loader, has_gpu = vulkan_loader(), has_gpu_node()
    fingerprints = {icd: _fingerprint(icd, loader, has_gpu) for icd in wanted}
    cache = _load_cache()
    known = {icd: devices for icd, (mark, devices) in cache.drivers.items() if fingerprints.get(icd) == mark}
    answers, problems = _ask_drivers({icd: fingerprints[icd] for icd in wanted if icd not in known}, loader)
    known |= answers
    # Hardware comes and goes, so only what cannot involve any is remembered.
    learnt = {
        icd: (fingerprints[icd], devices)
        for icd, devices in answers.items()
        if all(device.kind == "cpu" for device in devices) and (devices or not has_gpu)
    }
    if learnt:
        still_installed = {icd: entry for icd, entry in cache.drivers.items() if os.path.exists(icd)}
        _save_cache(_Cache(_CACHE_VERSION, still_installed | learnt))
    found = [(Route(loader, icd, n), device) for icd in wanted for n, device in enumerate(known.get(icd, ()))]
    return found, problems


def _ask_drivers(fingerprints: dict[str, str], loader: str) -> tuple[dict[str, tuple[Identity, ...]], dict[str, str]]:
    """Load these drivers side by side. Return the devices of those that load, and why the others do not."""
    answers: dict[str, tuple[Identity, ...]] = {}
    problems: dict[str, str] = {}
    asked: dict[str, Process] = {}
    for icd, fingerprint in fingerprints.items():
        if (icd, fingerprint) in _hung:
            problems[icd] = _hung[icd, fingerprint]
        elif _is_switched_off(icd) or is_for_another_architecture(icd):
            answers[icd] = ()
        elif devices := list_devices_of_spare(Hello(Route(loader, icd), "vulkan")):
            answers[icd] = devices
        else:
            asked[icd] = Process(Hello(Route(loader, icd), None))
    for icd, process in asked.items():
        try:
            answers[icd] = process.wait_until_ready().devices
        except DriverHangError as error:
            problems[icd] = _hung[icd, fingerprints[icd]] = str(error)
        except GpuvalError as error:
            problems[icd] = str(error)
        finally:
            process.kill()
    return answers, dict(sorted(problems.items()))


def _is_switched_off(icd: str) -> bool:
    """Tell whether the Vulkan loader's filter variables leave a driver out, by the name of its manifest."""

    def is_named_in(variable: str) -> bool:
        patterns = os.environ.get(variable, "").lower().split(",")
        return any(fnmatch(os.path.basename(icd).lower(), pattern) for pattern in patterns)

    if os.environ.get("VK_LOADER_DRIVERS_SELECT"):
        return not is_named_in("VK_LOADER_DRIVERS_SELECT")
    return is_named_in("VK_LOADER_DRIVERS_DISABLE")


def _expand(paths: list[str], keep_missing: bool = False) -> list[str]:
    """Return the manifests among these files and in these folders. A dangling link is one, of a broken driver."""
    files = []
    for path in filter(None, paths):
        if os.path.isdir(path):
            files += [os.path.join(path, name) for name in sorted(glob("*.json", root_dir=path))]
        elif keep_missing or os.path.isfile(path):
            files.append(path)
    return list(dict.fromkeys(os.path.realpath(file) for file in files if not os.path.isdir(file)))


@cache
def describe_build(route: Route) -> tuple[object, ...]:
    """Return what tells apart two builds of a local driver that give one version, and the settings that it reads.

    Unlike a fingerprint, it stays the same when CI restores the driver from an archive on another machine.
    """
    if not route.icd:
        return ()
    marks = []
    with contextlib.suppress(GpuvalError, OSError):  # a library that is given by name has no path to look at
        library = os.stat(find_library(route.icd))
        marks = [library.st_size, int(library.st_mtime)]
    return *marks, *sorted(item for item in os.environ.items() if item[0].startswith(_COMPILER_SETTINGS))


def _fingerprint(icd: str, loader: str, has_gpu: bool) -> str:
    """Return a text that changes when a driver's answer might."""
    try:
        library = find_library(icd)
    except GpuvalError:
        library = ""
    # ld.so.cache changes when a package does: it stands for a library given by name, and for the driver's LLVM.
    files = (icd, library, loader, "/etc/ld.so.cache")
    marks = [(s.st_ino, s.st_size, s.st_ctime_ns) for s in (os.stat(file) for file in files if os.path.isfile(file))]
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_DRIVER_SETTINGS))
    return ascii((marks, settings, has_gpu, os.uname().nodename))


def _load_cache() -> _Cache:
    try:
        cache = msgspec.json.decode(read_bytes(cache_dir() / _CACHE_FILE), type=_Cache)
    except (GpuvalError, msgspec.DecodeError):
        return _Cache(_CACHE_VERSION, {})
    return cache if cache.version == _CACHE_VERSION else _Cache(_CACHE_VERSION, {})


def _save_cache(cache: _Cache) -> None:
    with contextlib.suppress(GpuvalError):  # a read-only or full disk only costs time
        write_atomic(cache_dir() / _CACHE_FILE, msgspec.json.encode(cache))
