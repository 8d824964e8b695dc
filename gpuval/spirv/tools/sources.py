"""Finds the files that a user means, and turns shader files into SPIR-V."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes, read_text
from gpuval.spirv.ir.binary import MAX_MODULE_BYTES
from gpuval.spirv.tools.glsl import GlslSource, build, prebuild
from gpuval.spirv.tools.programs import DEFAULT_ENV, TARGET_ENVS, assemble

GLSL_SUFFIXES = (".comp", ".frag", ".vert", ".geom", ".tesc", ".tese")
SHADER_SUFFIXES = (".spv", ".spvasm", *GLSL_SUFFIXES)


@dataclass(frozen=True)
class Input:
    """An input file that the user named, or that was found in a folder they named."""

    path: Path
    name: str  # relative to the folder given, or the path as typed
    from_folder: bool


def find_inputs(paths: Iterable[str | Path], suffixes: Collection[str] = SHADER_SUFFIXES) -> list[Input]:
    """Folders are searched in path order. A path that is missing or unreadable is kept, to be reported when read."""
    found: list[Input] = []
    for typed in paths:
        path = Path(typed)
        if os.path.isdir(path):
            files = sorted(_walk(path, suffixes))
            found += [Input(file, file.relative_to(path).as_posix(), True) for file in files]
        else:
            found.append(Input(path, str(typed), False))
    return found


def _walk(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    unreadable: list[OSError] = []
    for parent, folders, files in os.walk(folder, onerror=unreadable.append):
        folders[:] = [name for name in folders if not name.startswith(".")]
        present = {name.lower() for name in files}
        for name in files:
            # A source beside its own build may be HLSL or Slang, and the build is what ships.
            if Path(name).suffix.lower() in suffixes and f"{name.lower()}.spv" not in present and name[:2] != "._":
                yield Path(parent, name)
    yield from (Path(error.filename) for error in unreadable)


def load_shader(path: Path, env: str = DEFAULT_ENV) -> bytes:
    if env not in TARGET_ENVS:
        raise InputError(f"unknown target environment {env!r}; choose from {', '.join(TARGET_ENVS)}")
    suffix = path.suffix.lower()
    if suffix == ".spvasm":
        return assemble(read_text(path, MAX_MODULE_BYTES), env, str(path))
    if suffix in GLSL_SUFFIXES:
        return build(_glsl(path, env), str(path))
    if os.path.isdir(path):
        raise InputError(f"{path}: cannot read this folder")
    return read_bytes(path, MAX_MODULE_BYTES)


def preload(paths: Iterable[Path], env: str = DEFAULT_ENV) -> None:
    """Compiles the GLSL among these files in few calls, so that `load_shader` finds it done."""
    sources = []
    for path in paths:
        if path.suffix.lower() in GLSL_SUFFIXES:
            with suppress(InputError):  # reported when the file's turn comes
                sources.append(_glsl(path, env))
    prebuild(sources)


def _glsl(path: Path, env: str) -> GlslSource:
    return GlslSource(
        read_text(path, MAX_MODULE_BYTES).replace("\r\n", "\n"), path.suffix.lower()[1:], env, path.parent
    )
