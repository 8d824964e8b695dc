"""One input of a run. Preparing it needs the host's files and tools; examining it needs only devices."""

import dataclasses
import os
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.not_checked import NotChecked
from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.commands.check.plan import plan_for
from gpuval.commands.plan import FailedPlan, Plan
from gpuval.devices.pool import DevicePool
from gpuval.devices.settings import DEFAULT_PASSES, Settings
from gpuval.goldens.places import KNOWN_FAILURES, manifest_of, orphans
from gpuval.loaders.search import EXCLUDED, Found
from gpuval.loaders.shaders import load_bare_shader
from gpuval.results.failures import Failed, OtherStageError, failure
from gpuval.results.result import Result, Verdict
from gpuval.spirv.tools.sources import VARIANT_MARK, Input, file_named


@dataclass(frozen=True)
class Task:
    """A file that the user named, or that a folder holds."""

    source: Input
    rewrite: Path | None = None  # for `diff`

    @property
    def paths(self) -> list[Path]:
        return [self.source.path, *([self.rewrite] if self.rewrite else [])]

    @property
    def arguments(self) -> list[str]:
        """What names it on a command line."""
        label = self.source.rewrite_label
        return [str(self.source.key), *(f"{path}{VARIANT_MARK * bool(label)}{label}" for path in self.paths[1:])]

    def prepare(self, settings: Settings) -> Plan:
        if not os.path.lexists(settings.goldens_folder / KNOWN_FAILURES):
            return self._plan(settings)
        from gpuval.goldens.known import failures_of

        names = self.source.key, self.source.path  # a file that is listed stands for all its variants
        known = tuple(dict.fromkeys(each for name in names for each in failures_of(name, settings)))
        try:
            return dataclasses.replace(self._plan(settings), known=known)
        except OtherStageError:
            raise
        except GpuvalError as error:
            return FailedPlan(name=self.source.name, failed=Failed.of(error), known=known)

    def _plan(self, settings: Settings) -> Plan:
        """A bare shader, the commonest input, loads nothing that it does not need."""
        name, path = self.source.name, self.source.path
        if path.suffix.lower() == ".amber" and not self.rewrite:
            from gpuval.commands.check.scripts import script_plan

            return script_plan(self.source, settings)
        if path.suffix.lower() == CASE_SUFFIX and not self.rewrite:
            from gpuval.commands.check.cases import case_plan
            from gpuval.loaders.originals import case_of

            return case_plan(case_of(self.source), name, self.source.key, settings)
        passes = settings.passes or settings.project_passes or DEFAULT_PASSES
        modules = load_bare_shader(self.source, self.rewrite, passes, settings)
        if settings.goldens:
            from gpuval.commands.check.cases import golden_plan

            return golden_plan(modules, self.source, settings)
        if os.path.lexists(manifest_of(self.source.key, settings)):
            note = f"its golden was not used; add --goldens {settings.goldens_folder}"
            return dataclasses.replace(plan_for(modules), notes=(note,), partial=True)
        return plan_for(modules)


def pairs_in(original: str, rewrite: str, search: Callable[[str], Found]) -> tuple[list[Task], Found]:
    """The Tasks of `diff`. A file that only one folder has becomes one too, which reports its partner as missing."""
    if Path(original).is_dir() != Path(rewrite).is_dir():
        absent = next((path for path in (original, rewrite) if not Path(path).exists()), None)
        raise InputError(f"{absent}: no such file or folder" if absent else "give two files or two folders")
    found = search(original)
    if not Path(original).is_dir():
        if os.path.isfile(original) and Path(original).suffix.lower() == Path(rewrite).suffix.lower():
            ours = {_part(source) for source in found.inputs}
            added = [each for each in search(rewrite).inputs if each.label and _part(each) not in ours]
            found.not_checked += (NotChecked(each.name, "that only the rewrite has") for each in added)
        return _file_pairs(found.inputs, rewrite, search), found
    by_name, theirs = {source.name: source for source in found.inputs}, search(rewrite)
    files = {source.path.relative_to(original) for source in found.inputs}
    parts = {(source.path.relative_to(original), _part(source)) for source in found.inputs}
    for source in theirs.inputs:
        file = source.path.relative_to(rewrite)
        if file not in files or (source.label and (file, _part(source)) not in parts):
            by_name.setdefault(source.name, replace(source, path=Path(original, file)))
    excluded = {each.name for each in found.not_checked if each.reason == EXCLUDED}
    inputs = [by_name[name] for name in sorted(by_name.keys() - excluded)]
    left = [
        each
        for each in dict.fromkeys(found.not_checked + theirs.not_checked)
        if each.name not in by_name.keys() - excluded
    ]
    tasks = [Task(source, Path(rewrite, source.path.relative_to(original))) for source in inputs]
    return tasks, Found(inputs, left, found.folders)


def _part(source: Input) -> tuple[str, str]:
    return source.build.entry, source.build.array


def _file_pairs(sources: Sequence[Input], rewrite: str, search: Callable[[str], Found]) -> list[Task]:
    """Either file may name a variant, which then holds for both."""
    if file_named(rewrite) == Path(rewrite):
        if sources[1:] and sources[0].path.suffix.lower() != Path(rewrite).suffix.lower():
            raise InputError(f"{sources[0].path}: has several variants; name one, such as {sources[0].name}")
        return [Task(source, Path(rewrite)) for source in sources]
    theirs = search(rewrite).inputs[0]
    if not any(source.label for source in sources):
        build = sources[0].build.under(theirs.build)
        return [Task(replace(sources[0], build=build, rewrite_label=theirs.label), theirs.path)]
    if not (alike := [source for source in sources if source.label == theirs.label]):
        raise InputError(f"{rewrite}: is another variant than {sources[0].name}; write one out with `gpuval opt`")
    return [Task(alike[0], theirs.path)]


def not_checked(task: Task, results: Sequence[Result], settings: Settings, strict: bool) -> NotChecked | None:
    """Whether these Results only mean that the file is to be counted. One that has a golden must build."""
    source = task.source
    if not results:
        is_case = source.path.suffix.lower() == CASE_SUFFIX
        return NotChecked(source.name, f"of a stage that gpuval does not run{', or with golden = false' * is_case}")
    if strict or not source.tentative or any(result.verdict is not Verdict.ERROR for result in results):
        return None
    if os.path.lexists(manifest_of(source.key, settings)):
        return None
    if source.path.suffix.lower() == CASE_SUFFIX:
        return NotChecked(source.name, "like a case, but with a mistake", results[0].reason)
    return NotChecked(source.name, "failing to build, or with no golden", results[0].reason)


def orphaned_goldens(found: Found, settings: Settings) -> list[NotChecked]:
    gone = dict.fromkeys(each for folder in found.folders for each in orphans(folder, settings, found.inputs))
    return [NotChecked(str(manifest.parent), "with a golden, but gone") for manifest in gone]


def perform(task: Task, pool: DevicePool) -> list[Result]:
    """One Result for each device, or none for a module of another stage that a folder happened to hold."""
    started, in_driver = time.perf_counter(), pool.driver_seconds
    try:
        results = task.prepare(pool.settings).carry_out(pool)
    except GpuvalError as error:
        if isinstance(error, OtherStageError) and task.source.from_folder:
            return []
        results = [failure(task.source.name, device, error) for device in pool.devices]
    seconds, in_driver = time.perf_counter() - started, pool.driver_seconds - in_driver
    return [
        replace(result, seconds=seconds / len(results), driver_seconds=in_driver / len(results)) for result in results
    ]
