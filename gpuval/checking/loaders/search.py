"""Finds the inputs that a user means, and accounts for every other file that looks like one."""

import os
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

from gpuval.base.errors import InputError
from gpuval.base.not_checked import NotChecked
from gpuval.checking.loaders.file_kinds import FileKind, has_function, has_shader_ending, kind_of, parts_of
from gpuval.spirv.tools.options import PLAIN
from gpuval.spirv.tools.sources import VARIANT_MARK, Input

if TYPE_CHECKING:
    from gpuval.cases.project import Project

SHADERS = frozenset({FileKind.SHADER, FileKind.LIKELY_SHADER})
SHADERS_AND_CASES = SHADERS | {FileKind.CASE, FileKind.LIKELY_CASE}
EVERYTHING = SHADERS_AND_CASES | {FileKind.SCRIPT}

_WHY_NOT = {
    FileKind.INCLUDE: "with no entry point",
    FileKind.FOREIGN: "with an unknown ending",
}
EXCLUDED = "excluded"
_OTHER_COMMAND = "of a kind that this command does not take"
_CACHE_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG")


@dataclass
class Found:
    """The inputs of a run in path order, and what was passed over."""

    inputs: list[Input] = field(default_factory=list)
    not_checked: list[NotChecked] = field(default_factory=list)
    folders: list[Path] = field(default_factory=list)  # that were searched whole


def find_inputs(
    paths: Sequence[str], kinds: Collection[FileKind] = EVERYTHING, project: "Project | None" = None, entry: str = ""
) -> Found:
    """With no paths, the project's inputs. A path that is missing or unreadable is kept, to be reported when read."""
    search = _FileSearch(kinds, project, entry)
    for typed in paths:
        search.add_typed(typed)
    if project and not paths:
        search.add_project(project)
    return search.found


class _FileSearch:
    """One search, over any number of files and folders."""

    def __init__(self, kinds: Collection[FileKind], project: "Project | None", entry: str) -> None:
        self.found, self._kinds, self._project, self._entry = Found(), kinds, project, entry

    def add_typed(self, typed: str) -> None:
        path, (file, _, label) = Path(typed), typed.rpartition(VARIANT_MARK)
        if os.path.isdir(path):
            self._add_folder(path, lambda each: each.relative_to(path).as_posix())
        elif os.path.lexists(path) or not os.path.isfile(file):
            self.found.inputs += self._variants(path, typed, from_folder=False)
        else:
            variants = list(self._variants(Path(file), file, from_folder=False))
            if not (chosen := [each for each in variants if each.label == label]):
                labels = ", ".join(each.label for each in variants[:20]) or "none"
                raise InputError(f"{file}: has no variant {label!r}; it has {labels}")
            self.found.inputs += chosen

    def add_project(self, project: "Project") -> None:
        """A file that is given variants is an input, even if `inputs` does not reach it."""
        for pattern in project.inputs:
            for path in project.paths(pattern):
                if os.path.isdir(path):
                    self._add_folder(path, project.name_of)
                elif os.path.lexists(project.folder / pattern) and kind_of(path) not in EVERYTHING - {*self._kinds}:
                    self.found.inputs += self._variants(path, project.name_of(path), from_folder=False)
                else:
                    self._add_file(path, project.name_of(path), built=False)
        reached = {os.path.realpath(each.path) for each in self.found.inputs}
        for file in (each for each in project.variants if each not in reached):
            path = project.path_of(os.path.relpath(file, os.path.realpath(project.folder)))
            self._add_file(path, project.name_of(path), built=False)
        self.found.inputs = list({each.name: each for each in self.found.inputs}.values())
        taken = {project.name_of(each.path) for each in self.found.inputs}
        self.found.not_checked = [each for each in dict.fromkeys(self.found.not_checked) if each.name not in taken]

    def _add_folder(self, top: Path, name_of: Callable[[Path], str]) -> None:
        self.found.folders.append(top)
        unreadable: list[OSError] = []
        files: list[tuple[Path, bool]] = []
        for parent, folders, names in os.walk(top, onerror=unreadable.append):
            folders[:] = [name for name in sorted(folders) if self._enters(Path(parent, name), top, name_of)]
            present = {name.lower() for name in names}
            files += ((Path(parent, name), f"{name.lower()}.spv" in present) for name in names if name[:2] != "._")
        for path, built in sorted(files):
            self._add_file(path, name_of(path), built)
        self.found.inputs += (Input(Path(each.filename), name_of(Path(each.filename)), True) for each in unreadable)

    def _enters(self, folder: Path, top: Path, name_of: Callable[[Path], str]) -> bool:
        excluded, hidden = self._excludes(folder), folder.name.startswith(".")
        if folder.is_symlink():
            if not (excluded or hidden or folder.resolve().is_relative_to(top.resolve())):
                self._pass_over(name_of(folder), "linking to a folder elsewhere")
            return False
        for path in _shaders_by_name(folder) if excluded or hidden else ():
            self._pass_over(name_of(path), EXCLUDED if excluded else "in a hidden folder")
        return not (excluded or hidden)

    def _add_file(self, path: Path, name: str, built: bool) -> None:
        listed = self._project and os.path.realpath(path) in self._project.variants
        if not (kind := kind_of(path)):
            return
        kind = FileKind.SHADER if listed and kind not in EVERYTHING - SHADERS else kind
        # An entry point that is named need not look like one.
        if kind is FileKind.INCLUDE and self._entry and has_function(path, self._entry):
            kind = FileKind.LIKELY_SHADER
        if self._excludes(path):
            self._pass_over(name, EXCLUDED)
        elif kind not in self._kinds:
            self._pass_over(name, _WHY_NOT.get(kind, _OTHER_COMMAND))
        elif built and not listed:
            self._pass_over(name, "with a build beside it, which is checked instead")
        else:
            self.found.inputs += self._variants(
                path, name, True, kind in (FileKind.LIKELY_SHADER, FileKind.LIKELY_CASE)
            )

    def _variants(self, path: Path, name: str, from_folder: bool, tentative: bool = False) -> Iterator[Input]:
        listed = self._project.variants.get(os.path.realpath(path)) if self._project else None
        for label, build in (listed or {"": PLAIN}).items():
            for part, own in parts_of(path, build.entry or self._entry, from_folder and not build.entry).items():
                both = ",".join(filter(None, (label, part)))
                shown = f"{name}{VARIANT_MARK}{both}" if both else name
                yield Input(path, shown, from_folder, both, build.under(own), tentative)

    def _excludes(self, path: Path) -> bool:
        return bool(self._project and self._project.excludes(path))

    def _pass_over(self, name: str, reason: str) -> None:
        self.found.not_checked.append(NotChecked(name, reason))


def _shaders_by_name(top: Path) -> Iterator[Path]:
    """No file is opened, and what git or a tool keeps for itself is left alone."""
    for parent, folders, names in os.walk(top):
        if os.path.basename(parent) == ".git" or any(mark in names for mark in _CACHE_MARKS):
            folders.clear()
        else:
            folders.sort()
            yield from (Path(parent, name) for name in sorted(names) if has_shader_ending(name))
