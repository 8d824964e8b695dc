"""Reads a Vulkan driver's manifest, and tells a driver that will not load from one that merely has no device.

The Vulkan loader passes over a driver that it cannot load, and then answers just as it does for a sound driver whose
GPU is absent. So where a driver gives no device, its worker process loads the library itself to learn which it is.
"""

import ctypes
import os
import re
import sys
from pathlib import Path

import msgspec
from msgspec import Struct

from gpuval.base.errors import GpuvalError
from gpuval.base.files import read_bytes, read_head
from gpuval.runtime.errors import DeviceError

_ENTRY_POINTS = ("vk_icdGetInstanceProcAddr", "vk_icdNegotiateLoaderICDInterfaceVersion", "vkGetInstanceProcAddr")
# Mesa puts the architecture in a manifest's name, as in radeon_icd.i686.json.
_ARCHITECTURE_IN_NAME = re.compile(r"[._](i[3-6]86|x86_64|aarch64|armv?\d\w*|ppc64\w*|riscv64|s390x)\.json$")
_ELF_HEADER_BYTES = 20  # up to the end of e_machine


class _Icd(Struct):
    """The entry of a Vulkan driver manifest that describes the driver's library."""

    library_path: str
    api_version: str
    library_arch: str = "64"


class _Manifest(Struct):
    """A Vulkan driver's JSON manifest, as far as gpuval reads it."""

    file_format_version: str
    ICD: _Icd


def find_library(manifest: str) -> str:
    """Return the library that a manifest names: a path, or a bare name for the system to find."""
    library = _read_manifest(manifest).library_path
    return os.path.join(os.path.dirname(manifest), library) if os.sep in library else library


def is_for_another_architecture(manifest: str) -> bool:
    """Tell whether this process could never load the driver, as with a 32-bit one that is installed for games."""
    named = _ARCHITECTURE_IN_NAME.search(manifest)
    if named and named[1] != os.uname().machine:
        return True
    try:
        if _read_manifest(manifest).library_arch == "32":
            return True
        theirs = _read_elf_architecture(find_library(manifest))
    except GpuvalError:
        return False
    ours = _read_elf_architecture(sys.executable)
    return theirs is not None and ours is not None and theirs != ours


def require_loadable(manifest: str) -> None:
    """Load a driver's library into this process as the Vulkan loader does, and raise the cause if that fails."""
    library = find_library(manifest)
    # ctypes.CDLL would bind every symbol at once, and so refuse a driver that the loader accepts.
    system = ctypes.CDLL(None)
    system.dlopen.restype, system.dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
    handle = system.dlopen(os.fsencode(library), os.RTLD_LAZY)
    if not handle:
        raise DeviceError(system.dlerror().decode(errors="replace"))
    loaded = ctypes.CDLL(library, handle=handle)
    if not any(hasattr(loaded, name) for name in _ENTRY_POINTS):
        raise DeviceError(f"{library}: has no {_ENTRY_POINTS[0]}")


def _read_manifest(manifest: str) -> _Icd:
    try:
        return msgspec.json.decode(read_bytes(Path(manifest)), type=_Manifest).ICD
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise DeviceError(f"its manifest is damaged: {error}") from None


def _read_elf_architecture(path: str) -> tuple[int, bytes] | None:
    """Return the word size and the machine that an ELF file is built for, or None if it is no such file."""
    header = read_head(Path(path), _ELF_HEADER_BYTES) if os.path.isabs(path) else b""
    if len(header) < _ELF_HEADER_BYTES or not header.startswith(b"\x7fELF"):
        return None
    elf_class, machine = header[4], header[18:20]
    return elf_class, machine
