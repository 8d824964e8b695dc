"""Builds `kp`, which has no wheel.

Its own build clones from GitHub, needs CMake and takes minutes. One unoptimised compile of all its sources needs
only a C++ compiler, and Kompute's own code is not where a Job's time goes.
"""

import hashlib
import os
import shlex
import shutil
import sysconfig
import tarfile
from pathlib import Path

from gpuval.base.errors import GpuvalError
from gpuval.base.files import write_atomic
from gpuval.runtime.building import pip, run, scratch
from gpuval.runtime.kompute.place import VERSION, library_path
from gpuval.runtime.toolchain import install

_SOURCE_SHA256 = "98e583dc6e9731ff6d7a3e3317817e4d93f7b2945929619e29a56325db279949"
_PYBIND11 = "pybind11==2.13.6"
_HEADERS = ("fmt==10.1.1", "libvulkan-headers==1.3.296.0")
_DEFINES = (
    "NDEBUG",
    "FMT_HEADER_ONLY",
    "KOMPUTE_BUILD_PYTHON=1",
    "KOMPUTE_DISABLE_VK_DEBUG_LAYERS=1",
    "KOMPUTE_OPT_LOG_LEVEL_DISABLED=1",
    "KOMPUTE_VK_API_MINOR_VERSION=3",  # its default of 1 would rule out SPIR-V 1.5 and 1.6
)


def build_kompute(mirror: str = "") -> bool:
    """Build it, and return whether there was anything to do. `mirror` stands in for conda-forge."""
    if library_path().is_file():
        return False
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    python_headers = Path(sysconfig.get_path("include"))
    if not shutil.which(compiler[0]) or not (python_headers / "Python.h").is_file():
        raise GpuvalError("building Kompute takes a C++ compiler and Python's headers (Debian: g++ python3-dev)")
    with scratch() as folder:
        source = _fetch_source(folder)
        pip(folder, "install", "--target", folder / "python", _PYBIND11)
        install(_HEADERS, folder / "conda", "Kompute cannot be built here", mirror)
        for header in source.glob("src/shaders/glsl/*.hpp.in"):
            shutil.copy(header, folder / header.stem)
        parts = [*sorted(source.glob("src/*.cpp")), source / "python/src/main.cpp"]
        (folder / "all.cpp").write_text("".join(f'#include "{part.relative_to(folder)}"\n' for part in parts))
        includes = (folder, source / "src/include", folder / "conda/include", folder / "python/pybind11/include")
        flags = [*(f"-I{path}" for path in (*includes, python_headers)), *(f"-D{name}" for name in _DEFINES)]
        # No loader is linked in: the worker opens the device's own first.
        flags += ["-std=c++14", "-w", "-shared", "-fPIC", "-fvisibility=hidden", "-s"]
        run("compile Kompute", *compiler, *flags, folder / "all.cpp", "-o", folder / "kp.so")
        write_atomic(library_path(), (folder / "kp.so").read_bytes())
    return True


def _fetch_source(folder: Path) -> Path:
    pip(folder, "download", "--no-deps", "--no-binary=kp", "--use-pep517", "--dest", folder, f"kp=={VERSION}")
    archive = folder / f"kp-{VERSION}.tar.gz"
    if hashlib.sha256(archive.read_bytes()).hexdigest() != _SOURCE_SHA256:
        raise GpuvalError(f"{archive.name} from PyPI is not the expected file")
    with tarfile.open(archive) as tar:
        tar.extraction_filter = lambda member, _: member  # the hash vouches for it
        tar.extractall(folder)
    return folder / f"kp-{VERSION}"
