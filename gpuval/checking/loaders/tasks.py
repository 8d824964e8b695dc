"""One input of a run. Preparing it needs the host's files and tools; examining it needs only devices."""

import dataclasses
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.cases.recognise import CASE_SUFFIX, looks_like_case
from gpuval.checking.modules import paired, rewritten
from gpuval.checking.plan import FailedPlan, Plan, plan_for
from gpuval.checking.settings import DEFAULT_PASSES, Settings
from gpuval.goldens.places import KNOWN_FAILURES, manifest_of
from gpuval.results.failures import Failed, OtherStageError, failure
from gpuval.results.result import Result
from gpuval.runner.devices import DevicePool
from gpuval.spirv.tools.sources import SHADER_SUFFIXES, Input, find_inputs, load_shader

INPUT_SUFFIXES = (*SHADER_SUFFIXES, CASE_SUFFIX, ".amber")


@dataclass(frozen=True)
class Task:
    """A file that the user named, or that a folder holds."""

    source: Input
    rewrite: Path | None = None  # for `diff`

    @property
    def paths(self) -> list[Path]:
        return [self.source.path, *([self.rewrite] if self.rewrite else [])]

    def prepare(self, settings: Settings) -> Plan:
        if not os.path.lexists(settings.goldens_folder / KNOWN_FAILURES):
            return self._plan(settings)
        from gpuval.goldens.known import failures_of

        known = tuple(failures_of(self.source.path, settings))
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
            from gpuval.checking.loaders.scripts import script_plan

            return script_plan(self.source, settings)
        if path.suffix.lower() == CASE_SUFFIX and not self.rewrite:
            from gpuval.cases.toml import read_case
            from gpuval.checking.loaders.cases import case_plan

            return case_plan(read_case(path), name, path, settings)
        original = load_shader(path, settings.target_env)
        if self.rewrite:
            rewrite = load_shader(self.rewrite, settings.target_env)
            modules = paired(name, original, rewrite, (str(path), str(self.rewrite)))
        else:
            modules = rewritten(name, original, settings.passes or DEFAULT_PASSES)
        if settings.goldens:
            from gpuval.checking.loaders.cases import golden_plan

            return golden_plan(modules, path, settings)
        if os.path.lexists(manifest_of(path, settings)):
            note = f"its golden was not used; add --goldens {settings.goldens_folder}"
            return dataclasses.replace(plan_for(modules), notes=(note,), partial=True)
        return plan_for(modules)


def find_sources(paths: Sequence[str], suffixes: Sequence[str] = INPUT_SUFFIXES) -> list[Input]:
    """Of the TOML files in a folder, only the cases."""

    def wanted(source: Input) -> bool:
        try:
            return not source.from_folder or source.path.suffix.lower() != CASE_SUFFIX or looks_like_case(source.path)
        except OSError:
            return True  # to be reported when it is read

    return list(filter(wanted, find_inputs(paths, suffixes)))


def check_tasks(paths: Sequence[str]) -> list[Task]:
    return [Task(source) for source in find_sources(paths)]


def diff_tasks(original: str, rewrite: str) -> list[Task]:
    """A file that only one folder has becomes a Task too, which reports its partner as missing."""
    if Path(original).is_dir() != Path(rewrite).is_dir():
        absent = next((path for path in (original, rewrite) if not Path(path).exists()), None)
        raise InputError(f"{absent}: no such file or folder" if absent else "give two files or two folders")
    if not Path(original).is_dir():
        return [Task(Input(Path(original), original, False), Path(rewrite))]
    names = sorted({source.name for source in find_inputs([original, rewrite])})
    return [Task(Input(Path(original, name), name, True), Path(rewrite, name)) for name in names]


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
