"""Finds the inputs that a user means, and accounts for every other file that looks like one.

A file that the user names is always an input. A file in a folder is one only if its kind (see file_kinds.py) suits the
command. Otherwise it is *passed over*: listed in `Found.not_checked` with a reason, so that no shader goes unmentioned.
One file gives several inputs if the project lists variants for it, or if it has several entry points, stages or arrays.

`diff` searches two *trees* (see trees.py), and a file's *twin* is the file in its place in the other tree. What the
project says of a file, such as its variants or its exclusion, holds for its twin too.
"""

import os
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from gpuval.base.errors import InputError
from gpuval.base.files import read_head
from gpuval.base.not_checked import NotChecked
from gpuval.cases.recognise import PROJECT_FILE, PYPROJECT, project_file_in
from gpuval.loaders.file_kinds import (
    FileKind,
    has_build_among,
    has_shader_ending,
    is_frame,
    is_incomplete_source,
    kind_of,
    lacks_entry_point,
    names_included_by,
    parts_of,
)
from gpuval.loaders.trees import TreePair
from gpuval.spirv.tools.options import PLAIN, BuildOptions
from gpuval.spirv.tools.sources import VARIANT_MARK, Input, file_named

if TYPE_CHECKING:
    from gpuval.cases.project import Project

SHADERS = frozenset({FileKind.SHADER, FileKind.LIKELY_SHADER})
SHADERS_AND_CASES = SHADERS | {FileKind.CASE, FileKind.LIKELY_CASE}
SHADERS_CASES_AND_STEPS = SHADERS_AND_CASES | {FileKind.FRAME_STEP}
EVERYTHING = SHADERS_CASES_AND_STEPS | {FileKind.SCRIPT}
_OF_A_FRAME = {FileKind.FRAME_STEP, FileKind.FRAME_SHADER}

# Each reason ends a phrase such as "3 files ...".
_WHY_NOT = {
    FileKind.INCLUDE: "with no entry point",
    FileKind.FOREIGN: "with an unknown ending",
    FileKind.UNSEARCHED: "too large or unreadable to search for SPIR-V",
}
EXCLUDED = "excluded"
_OTHER_COMMAND = "of a kind that this command does not take"
_OTHER_PROJECT = "with the settings of another project"
_MAX_PROJECT_BYTES = 16 << 20
_CACHE_MARKS = ("pyvenv.cfg", "CACHEDIR.TAG")  # files that mark a virtual environment or a cache
_MAX_LABELS_SHOWN = 20


class Found(Struct):
    """The inputs of a run in path order, and what was passed over."""

    inputs: list[Input] = []
    not_checked: list[NotChecked] = []
    folders: list[Path] = []  # that were searched whole
    is_whole_project: bool = False


def choose_kinds_to_check(has_passes: bool) -> frozenset[FileKind]:
    """Return what `check` takes. A frame's steps may run few of a pass's sites, so then its shaders are inputs too."""
    return EVERYTHING | _OF_A_FRAME if has_passes else EVERYTHING


def find_inputs(
    paths: Sequence[str],
    kinds: Collection[FileKind] = EVERYTHING,
    project: "Project | None" = None,
    build: BuildOptions | None = None,
    trees: TreePair | None = None,
    events: Sequence[range] = (),
) -> Found:
    """Find the inputs among these files and folders, or the project's inputs if there are no paths.

    A path that is missing or unreadable is kept, to be reported when it is read. `build` holds the run's options, and
    is the project's if left out. `trees` are the two trees of a `diff`. `events` pick the steps of a frame.
    """
    search = _FileSearch(kinds, project, build or (project.build if project else PLAIN), trees, events)
    for typed in paths:
        search.add_typed(typed)
    if project and not paths:
        search.add_project(project)
    if project and trees:
        search.add_twin_of_project(project, trees)
    return search.found


class _FileSearch:
    """One search, over any number of files and folders."""

    def __init__(
        self,
        kinds: Collection[FileKind],
        project: "Project | None",
        build: BuildOptions,
        trees: TreePair | None,
        events: Sequence[range],
    ) -> None:
        self.found, self._events = Found(), events
        self._kinds, self._project, self._build, self._trees = kinds, project, build, trees
        self._included: dict[Path, set[str]] = {}  # by a folder, the names that its shaders include

    def add_typed(self, typed: str) -> None:
        """Add what one argument names: a folder, a file with all its variants, or one variant as `FILE@LABEL`."""
        path = Path(typed)
        file, _, label = typed.rpartition(VARIANT_MARK)
        if is_frame(path):
            self._add_frame(path, typed, from_folder=False)
        elif os.path.isdir(path):
            self._add_folder(path, lambda each: each.relative_to(path).as_posix())
        elif file_named(typed) == path:
            self.found.inputs += self._make_inputs(path, typed, from_folder=False)
        else:
            if is_frame(Path(file)):
                variants = self._list_inputs_of_frame(Path(file), file, _OF_A_FRAME, from_folder=False)
            else:
                variants = list(self._make_inputs(Path(file), file, from_folder=False))
            if not (chosen := [each for each in variants if each.label == label]):
                labels = ", ".join(each.label for each in variants[:_MAX_LABELS_SHOWN]) or "none"
                raise InputError(f"{file}: has no variant {label!r}; it has {labels}")
            self.found.inputs += chosen

    def add_project(self, project: "Project") -> None:
        """Add the project's inputs. A file that is given variants is one, even if `inputs` does not reach it."""
        self.found.is_whole_project = True
        for pattern in project.inputs:
            self._add_pattern(project, pattern)
        reached = {project.listed_as(each.path) for each in self.found.inputs}
        for name in project.variants:
            if name not in reached:
                self._add_file(project.path_of(name), name, project.folder)
        # Patterns may overlap. Keep each input once, and do not list as passed over what another pattern took.
        self.found.inputs = list({each.name: each for each in self.found.inputs}.values())
        taken = {project.name_of(each.path) for each in self.found.inputs}
        self.found.not_checked = [each for each in dict.fromkeys(self.found.not_checked) if each.name not in taken]

    def _add_pattern(self, project: "Project", pattern: str) -> None:
        """Add what one of the project's `inputs` matches. A file named outright counts as typed, unlike a glob's."""
        is_named_outright = os.path.lexists(project.folder / pattern)
        for_other_commands = EVERYTHING - set(self._kinds)
        for path in project.paths(pattern):
            if is_frame(path):
                self._add_frame(path, project.name_of(path), from_folder=not is_named_outright)
            elif os.path.isdir(path):
                self._add_folder(path, project.name_of)
            elif is_named_outright and kind_of(path) not in for_other_commands:
                self.found.inputs += self._make_inputs(path, project.name_of(path), from_folder=False)
            else:
                self._add_file(path, project.name_of(path), project.folder)

    def add_twin_of_project(self, project: "Project", trees: TreePair) -> None:
        """Account for the other tree's own project file, unless the search has met it."""
        twin = trees.twin(project.file)
        if twin and not any(twin.is_relative_to(top) for top in trees.tops):
            self._add_project_file(twin, os.path.relpath(twin))

    def _add_folder(self, top: Path, name_of: Callable[[Path], str]) -> None:
        """Add each file under a folder, in path order. `name_of` gives the name by which a report shows a path."""
        self.found.folders.append(top)
        unreadable: list[OSError] = []
        has_build: dict[Path, bool] = {}  # for each file, whether a build of it lies beside it
        for parent, folders, names in os.walk(top, onerror=unreadable.append):
            folders[:] = [name for name in sorted(folders) if self._should_enter(Path(parent, name), top, name_of)]
            for frame in [name for name in folders if is_frame(Path(parent, name))]:
                folders.remove(frame)
                self._add_frame(Path(parent, frame), name_of(Path(parent, frame)), from_folder=True)
            present = {name.lower() for name in names}
            for name in names:
                if not name.startswith("._"):  # macOS keeps a file's attributes under such a name
                    has_build[Path(parent, name)] = has_build_among(name, present)
        for path in sorted(has_build):
            self._add_file(path, name_of(path), top, has_build=has_build[path])
        for error in unreadable:  # such a folder becomes an input, so that reading it reports the error
            folder = Path(error.filename)
            self.found.inputs.append(Input(folder, name_of(folder), from_folder=True))

    def _add_frame(self, folder: Path, name: str, from_folder: bool) -> None:
        """Add the inputs that a frame gives. One that does not open becomes an input, to be reported in its turn."""
        if _OF_A_FRAME.isdisjoint(self._kinds):
            self._pass_over(name, _OTHER_COMMAND)
            return
        try:
            self.found.inputs += self._list_inputs_of_frame(folder, name, self._kinds, from_folder)
        except InputError:
            if not from_folder:
                raise
            self.found.inputs.append(Input(folder, name, from_folder))

    def _list_inputs_of_frame(
        self, folder: Path, name: str, kinds: Collection[FileKind], from_folder: bool
    ) -> list[Input]:
        from gpuval.loaders.frames import list_inputs  # most runs have no frame, and start sooner without

        return list(list_inputs(folder, name, kinds, self._events, from_folder))

    def _should_enter(self, folder: Path, top: Path, name_of: Callable[[Path], str]) -> bool:
        """Tell whether to search a folder. If not, count the shaders in it as passed over."""
        excluded, hidden = self._excludes(folder), folder.name.startswith(".")
        if folder.is_symlink():
            if not (excluded or hidden or folder.resolve().is_relative_to(top.resolve())):
                self._pass_over(name_of(folder), "linking to a folder elsewhere")
            return False
        if not (excluded or hidden):
            return True
        for path in _list_shaders_by_ending(folder):
            self._pass_over(name_of(path), EXCLUDED if excluded else "in a hidden folder")
        return False

    def _add_file(self, path: Path, name: str, top: Path, has_build: bool = False) -> None:
        """Add a file of a folder, or count it as passed over. `top` holds the shaders that may include it."""
        if not (kind := kind_of(path)):
            self._add_project_file(path, name)
            return
        variants = self._get_variants(path)
        is_case_or_script = kind in EVERYTHING - SHADERS
        if variants and not is_case_or_script:  # the project says that it is a shader, whatever its ending
            kind = FileKind.SHADER
        if self._excludes(path):
            self._pass_over(name, EXCLUDED)
        elif kind is FileKind.EMPTY_TOML:
            self._pass_over(name, "with nothing in it", "it is empty; if it was a case, restore it")
        elif kind not in self._kinds:
            self._pass_over(name, _WHY_NOT.get(kind, _OTHER_COMMAND))
        elif has_build and not variants:
            self._pass_over(name, "with a build beside it, which is checked instead")
        elif self._is_only_included(path, top) or (not variants and lacks_entry_point(path, self._build_of(path))):
            self._pass_over(name, _WHY_NOT[FileKind.INCLUDE])
        else:
            tentative = kind in (FileKind.LIKELY_SHADER, FileKind.LIKELY_CASE)  # so it need not build
            self.found.inputs += self._make_inputs(path, name, from_folder=True, tentative=tentative)

    def _add_project_file(self, path: Path, name: str) -> None:
        """Count another project's file as passed over, since a run has one. An equal copy in the other tree is fine."""
        is_project_file = path.name in (PROJECT_FILE, PYPROJECT) and project_file_in(path.parent) == path
        if not is_project_file or self._excludes(path):
            return
        if self._project:
            own = self._project.file
            if os.path.realpath(own) == os.path.realpath(path):
                return
            if self._trees and self._trees.twin(own) == Path(os.path.abspath(path)):
                if read_head(own, _MAX_PROJECT_BYTES) != read_head(path, _MAX_PROJECT_BYTES):
                    self._pass_over(name, _OTHER_PROJECT, f"{path} differs from {own}, by which both trees are built")
                return
        self._pass_over(name, _OTHER_PROJECT, f"nothing in it was used; run again with --project {path}")

    def _is_only_included(self, path: Path, top: Path) -> bool:
        """Tell whether a file is no whole shader, and some shader under `top` includes a file of its name."""
        if not is_incomplete_source(path):
            return False
        if top not in self._included:
            self._included[top] = {name for each in _list_shaders_by_ending(top) for name in names_included_by(each)}
        return path.name in self._included[top]

    def _make_inputs(self, path: Path, name: str, from_folder: bool, tentative: bool = False) -> Iterator[Input]:
        """Yield an input for each variant of a file, and for each of its entry points, stages or arrays."""
        variants = self._get_variants(path)
        if not variants and (namesake := self._find_namesake(path)):
            advice = "neither tree stands in its place; give --project a project file that lies in one of them"
            self._pass_over(namesake, "with variants that were not used", f"it has variants, but {advice}")
        for variant_label, variant in (variants or {"": PLAIN}).items():
            lenient = from_folder and not (variant.entry or variant.stage)
            parts = parts_of(path, self._build_of(path, variant), lenient)
            for part_label, part in parts.items():
                label = ",".join(filter(None, (variant_label, part_label)))
                shown = f"{name}{VARIANT_MARK}{label}" if label else name
                yield Input(path, shown, from_folder, label, build=variant.under(part), tentative=tentative)

    def _build_of(self, path: Path, variant: BuildOptions = PLAIN) -> BuildOptions:
        """Return the options that build one variant of a file. In a `diff`, it includes from its own tree."""
        build = self._build.under(variant)
        return self._trees.build_for(self._trees.side_of(path), build) if self._trees else build

    def _with_twin(self, path: Path) -> list[Path]:
        """Return a path, and its twin too if it has one with the same ending."""
        twin = self._trees.twin(path) if self._trees else None
        return [path, twin] if twin and twin.suffix.lower() == path.suffix.lower() else [path]

    def _get_variants(self, path: Path) -> Mapping[str, BuildOptions]:
        """Return the variants that the project gives to a file, and to its twin in the other tree."""
        if not (self._project and self._project.variants):
            return {}
        names = filter(None, map(self._project.listed_as, self._with_twin(path)))
        return {label: build for name in names for label, build in self._project.variants[name].items()}

    def _find_namesake(self, path: Path) -> str | None:
        """Return the source with variants that lies outside both trees, and of which this file seems to be a copy."""
        project, trees = self._project, self._trees
        if not (project and trees):
            return None
        side = trees.side_of(path)
        if side is None:
            return None
        within_tree = Path(os.path.relpath(path, trees.roots[side])).as_posix()
        for name in project.variants:
            if f"/{name}".endswith(f"/{within_tree}") and trees.side_of(project.folder / name) is None:
                return name
        return None

    def _excludes(self, path: Path) -> bool:
        """Tell whether the project excludes a path. A tree that the command line names is searched even so."""
        project = self._project
        if not project:
            return False
        if not self._trees:
            return project.excludes(path)
        # A baseline tree is often excluded as a whole. The path's place in the other tree then decides.
        tops = [top for top in self._trees.tops if not project.excludes(top)] or self._trees.tops
        places = (Path(os.path.abspath(each)) for each in self._with_twin(path))
        return any(project.excludes(each) for each in places if any(map(each.is_relative_to, tops)))

    def _pass_over(self, name: str, reason: str, detail: str = "") -> None:
        self.found.not_checked.append(NotChecked(name, reason, detail))


def _list_shaders_by_ending(top: Path) -> Iterator[Path]:
    """Yield the files with a shader's ending, and open none. What git or a tool keeps for itself is left alone."""
    for parent, folders, names in os.walk(top):
        if os.path.basename(parent) == ".git" or any(mark in names for mark in _CACHE_MARKS):
            folders.clear()
        else:
            folders.sort()
            yield from (Path(parent, name) for name in sorted(names) if has_shader_ending(name))
