"""Reads a project file. Like a case it is data: it cannot name a program or a Python file to run."""

import glob
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from gpuval.base.errors import InputError
from gpuval.cases.case import check_keys
from gpuval.cases.programs import StagePair
from gpuval.cases.recognise import PYPROJECT
from gpuval.cases.toml import (
    BUILD_KEYS,
    build_options,
    leaves,
    paths_in,
    read_toml,
    refuse_programs,
    remap_in,
    texts_in,
    tolerances_in,
    typed,
)
from gpuval.cases.variants import MAX_VARIANTS, check_variant_keys, variants_of
from gpuval.compare.arrays import Tolerance
from gpuval.spirv.reflect.places import Remap
from gpuval.spirv.tools.options import BuildOptions

PROJECT_VERSION = 1
# The keys that stand for the flag of the same name.
_FLAGS: dict[str, Any] = {
    "reference": str,
    "goldens": str,
    "seed": int,
    "budget": Annotated[int, Meta(ge=0)],
    "timeout": Annotated[float, Meta(gt=0, lt=1e6)],
    "time": Annotated[float, Meta(gt=0)],
    "finite": bool,
    "strict": bool,
}
_KEYS = (
    *("version", "inputs", "exclude", "entry", "variants", "passes", "tolerance", "ranges", "devices"),
    *("remap", "programs"),
)


@dataclass(frozen=True, eq=False)
class Project:
    """What a project would otherwise repeat on each command line."""

    file: Path
    inputs: tuple[str, ...]  # files, folders and patterns, from the file's folder
    exclude: tuple[str, ...]
    build: BuildOptions
    variants: Mapping[str, Mapping[str, BuildOptions]]  # by a source's path from the folder, and then by label
    passes: tuple[str, ...]
    tolerances: Mapping[str, Tolerance]  # by output, and under "" for all
    ranges: Mapping[str, tuple[float, float]]
    remap: Remap | None
    programs: tuple[StagePair, ...]
    flags: Mapping[str, Any]  # by their names on the command line

    @property
    def folder(self) -> Path:
        return self.file.parent

    def name_of(self, path: Path) -> str:
        return Path(os.path.relpath(path, self.folder)).as_posix()

    def path_of(self, name: str | Path) -> Path:
        """From the working directory, if the file's own path is."""
        return Path(os.path.normpath(path) if (path := self.folder / name).is_absolute() else os.path.relpath(path))

    def paths(self, pattern: str) -> list[Path]:
        try:
            return list(map(self.path_of, _matching(self.folder, pattern)))
        except InputError as error:
            raise InputError(f"{self.file}: inputs: {error}") from None

    def listed_as(self, path: Path) -> str | None:
        """Its key in `variants`. Each link has its own, and one that is not listed has that of its target."""
        if (name := self.name_of(path)) in self.variants:
            return name
        return self._by_place.get(_place(path)) or self._by_place.get(os.path.realpath(path))

    @cached_property
    def _by_place(self) -> dict[str, str]:
        return {_place(self.folder / name): name for name in self.variants}

    def excludes(self, path: Path) -> bool:
        """A pattern with no / matches a name at any depth. A folder that matches takes all that it holds."""
        parts = self.name_of(path).split("/")
        for pattern in self.exclude if parts[0] != ".." else (each for each in self.exclude if each[:3] == "../"):
            names = ("/".join(parts[: at + 1]) for at in range(len(parts))) if "/" in pattern else parts
            plain = os.path.normpath(pattern).lstrip("/")
            if any(n == plain or fnmatchcase(n, plain) or fnmatchcase(n, plain.replace("**/", "")) for n in names):
                return True
        return False


def _place(path: Path) -> str:
    """The same by whatever links its folder is reached."""
    return os.path.join(os.path.realpath(path.parent), path.name)


def read_project(file: Path) -> Project:
    def make(document: dict[str, Any]) -> Project:
        if file.name == PYPROJECT or "tool" in document:
            document = typed("tool.gpuval", typed("tool", document.get("tool", {}), dict).get("gpuval"), dict)
        return _project(document, file)

    return read_toml(file, make)


def _project(table: dict[str, Any], file: Path) -> Project:
    if (version := table.get("version", PROJECT_VERSION)) != PROJECT_VERSION:
        raise InputError(f"project version {version!r} is not one that this gpuval knows; upgrade gpuval")
    check_keys(table, (*_KEYS, *BUILD_KEYS, *_FLAGS))
    refuse_programs(passes := texts_in(table, "passes"), "a project file")
    flags = {key: typed(key, table[key], kind) for key, kind in _FLAGS.items() if key in table}
    if "goldens" in flags:
        flags["goldens"] = file.parent / paths_in(table, "goldens")[0]
    if (devices := typed("devices", table.get("devices", []), str | int | list[str | int])) != []:
        flags["device"] = list(map(str, devices if isinstance(devices, list) else [devices]))
    tolerance = table.get("tolerance", {})
    return Project(
        file=file,
        inputs=tuple(paths_in({"inputs": "."} | table, "inputs")),
        exclude=tuple(paths_in(table, "exclude")),
        build=replace(build_options(table, file.parent), entry=typed("entry", table.get("entry", ""), str)),
        variants=_variants(typed("variants", table.get("variants", []), list[dict[str, Any]]), file.parent),
        passes=passes,
        tolerances=tolerances_in({"vulkan": True} if tolerance == "vulkan" else typed("tolerance", tolerance, dict)),
        ranges={name: _range(name, ends) for name, ends in leaves(typed("ranges", table.get("ranges", {}), dict))},
        remap=remap_in(table.get("remap", False)),
        programs=_programs(typed("programs", table.get("programs", []), list[dict[str, Any]]), file.parent),
        flags=flags,
    )


def _programs(tables: list[dict[str, Any]], folder: Path) -> tuple[StagePair, ...]:
    programs: dict[str, StagePair] = {}
    for table in tables:
        check_keys(table, ("vertex", "fragment", "linked"), "programs.")
        program = typed("programs", table, StagePair)
        vertex, fragment = (os.path.normpath(paths_in(table, stage)[0]) for stage in ("vertex", "fragment"))
        if absent := next((name for name in (vertex, fragment) if not os.path.isfile(folder / name)), None):
            raise InputError(f"programs: there is no file {absent!r}")
        if any(os.path.isabs(name) or name.startswith(os.pardir + os.sep) for name in (vertex, fragment)):
            raise InputError(f"programs: {vertex!r} and {fragment!r} must lie in the project's folder")
        if fragment in programs:
            raise InputError(f"programs: {fragment!r} is in two programs; write a case for the second")
        programs[fragment] = StagePair(vertex, fragment, program.linked)
    return tuple(programs.values())


def _range(name: str, ends: Any) -> tuple[float, float]:
    low, high = typed(f"ranges.{name}", ends, tuple[float, float])
    if not (low <= high and math.isfinite(high - low)):
        raise InputError(f"ranges.{name}: a range must be finite and in order, not [{low}, {high}]")
    return low, high


def _matching(folder: Path, pattern: str) -> list[str]:
    names = [pattern] if os.path.lexists(folder / pattern) else glob.glob(pattern, root_dir=folder, recursive=True)
    if not names:
        raise InputError(f"nothing matches {pattern!r}")
    return sorted(names)


def _variants(tables: list[dict[str, Any]], folder: Path) -> dict[str, dict[str, BuildOptions]]:
    found: dict[str, dict[str, BuildOptions]] = {}
    count = 0
    for table in tables:
        check_variant_keys(table)
        files = [(each, folder / name) for each in paths_in(table, "shaders") for name in _matching(folder, each)]
        for pattern, file in files:
            builds = found.setdefault(Path(os.path.relpath(file, folder)).as_posix(), {})
            for label, build in variants_of(table, pattern, file, folder):
                if builds.setdefault(label, build) != build:
                    raise InputError(f"two variants of {file.name} are both called {label!r}; give each its own name")
                if (count := count + 1) > MAX_VARIANTS:
                    raise InputError(f"the variants are over the limit of {MAX_VARIANTS:,}")
    return found
