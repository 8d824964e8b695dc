"""Defines a Task: one input of a run. Preparing it needs the host's files and tools, and gives a Plan."""

import dataclasses
import os
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.deadline import limited_to
from gpuval.base.errors import GpuvalError
from gpuval.base.not_checked import NotChecked
from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.commands.check.plan import CheckPlan, plan_for
from gpuval.commands.plan import FailedPlan, Plan, prepare_in_time
from gpuval.goldens.places import KNOWN_FAILURES, find_orphans, find_orphans_of_frame, has_golden
from gpuval.loaders.file_kinds import SCRIPT_SUFFIX, is_frame
from gpuval.loaders.search import Found
from gpuval.loaders.shaders import load_bare_shader
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.failures import Failed, OtherStageError, failure
from gpuval.results.result import Result, Verdict
from gpuval.spirv.tools.sources import VARIANT_MARK, Input


@dataclass(frozen=True)
class Task:
    """A file that the user named, or that a folder holds. Other commands than `check` and `diff` have subclasses."""

    source: Input
    rewrite: Path | None = None  # for `diff`

    @property
    def paths(self) -> list[Path]:
        return [self.source.path, self.rewrite] if self.rewrite else [self.source.path]

    @property
    def arguments(self) -> list[str]:
        """Return the words that name this input on a command line."""
        if not self.rewrite:
            return [str(self.source.key)]
        label = self.source.rewrite_label
        return [str(self.source.key), f"{self.rewrite}{VARIANT_MARK}{label}" if label else str(self.rewrite)]

    def prepare(self, settings: Settings) -> Plan:
        """Read, rewrite and validate the input, and return its Plan with the known failures that name it."""
        if not os.path.lexists(settings.goldens_folder / KNOWN_FAILURES):
            return self.make_plan(settings)
        from gpuval.goldens.known import find_known_failures

        names = self.source.key, self.source.path  # a file that is listed stands for all its variants
        known = tuple(dict.fromkeys(each for name in names for each in find_known_failures(name, settings)))
        try:
            return dataclasses.replace(self.make_plan(settings), known=known)
        except OtherStageError:
            raise
        except GpuvalError as error:
            return FailedPlan(name=self.source.name, failed=Failed.of(error), known=known)

    def make_plan(self, settings: Settings) -> Plan:
        """Return the Plan for this kind of file. The imports wait, so that a bare shader loads only what it needs."""
        if self.source.step:
            return self._make_step_plan(settings)
        if is_frame(self.source.path):
            return self._make_frame_shader_plan(settings)
        suffix = "" if self.rewrite else self.source.path.suffix.lower()
        if suffix == SCRIPT_SUFFIX:
            from gpuval.commands.check.scripts import script_plan

            return script_plan(self.source, settings)
        if suffix == CASE_SUFFIX:
            from gpuval.commands.check.cases import case_plan
            from gpuval.loaders.originals import case_of

            return case_plan(case_of(self.source), self.source.name, self.source.key, settings)
        return self._make_shader_plan(settings)

    def _make_frame_shader_plan(self, settings: Settings) -> CheckPlan:
        """Return the Plan for one shader of a frame. A frame's goldens are of its steps, so it need not have one."""
        from gpuval.loaders.frames import find_module_file, load_frame_shader

        passes = settings.passes or settings.project_passes
        plan = plan_for(load_frame_shader(self.source, self.rewrite, passes, settings))
        if not has_golden(self.source.key, settings):
            return plan
        from gpuval.cases.case import Case
        from gpuval.commands.check.goldens import holding_to_golden

        case = Case(find_module_file(self.source))
        return holding_to_golden(lambda: plan, case, self.source.key, settings, required=False)

    def _make_step_plan(self, settings: Settings) -> CheckPlan:
        from gpuval.commands.check.steps import step_plan

        plan = step_plan(self.source, self.rewrite, settings)
        if not (settings.goldens_required or os.path.lexists(settings.goldens_folder)):
            return plan
        from gpuval.commands.check.step_goldens import holding_step_to_golden

        return holding_step_to_golden(plan, self.source, settings)

    def _make_shader_plan(self, settings: Settings) -> CheckPlan:
        passes = settings.passes or settings.project_passes or settings.default_passes
        if settings.programs:
            from gpuval.commands.check.programs import program_plan

            if linked := program_plan(self.source, self.rewrite, passes, settings):
                return linked

        def make_plan() -> CheckPlan:
            return plan_for(load_bare_shader(self.source, self.rewrite, passes, settings))

        if not (settings.goldens_required or os.path.lexists(settings.goldens_folder)):
            return make_plan()
        from gpuval.cases.case import Case
        from gpuval.commands.check.goldens import holding_to_golden

        # In a `diff` against an older tree, the golden is the rewrite's, and says nothing of the original.
        is_rewrites = self.rewrite is not None and has_golden(self.rewrite.with_name(self._rewrite_key_name), settings)
        case = Case(self.source.path, build=self.source.build)
        return holding_to_golden(
            make_plan, case, self.source.key, settings, settings.goldens_required and not is_rewrites
        )

    @property
    def _rewrite_key_name(self) -> str:
        """Return the name of the rewrite's file with the label of its variant, as its golden is named."""
        assert self.rewrite
        label = self.source.rewrite_label or self.source.label
        return f"{self.rewrite.name}{VARIANT_MARK}{label}" if label else self.rewrite.name


def not_checked(task: Task, results: Sequence[Result], settings: Settings, strict: bool) -> NotChecked | None:
    """Say why a file is only to be counted, and its Results dropped. Return None if they stand.

    A file that only looks like a shader or a case may fail to load without failing the run, unless it has a golden.
    """
    source = task.source
    is_case = source.path.suffix.lower() == CASE_SUFFIX
    if not results:
        why = "of a stage that gpuval does not run"
        return NotChecked(source.name, f"{why}, or with golden = false" if is_case else why)
    if strict or not source.tentative or any(result.verdict is not Verdict.ERROR for result in results):
        return None
    if has_golden(source.key, settings):
        return None
    why = "like a case, but with a mistake" if is_case else "failing to build, or with no golden"
    return NotChecked(source.name, why, results[0].reason)


def list_orphans(found: Found, settings: Settings) -> list[Path]:
    """Return the manifests of the goldens whose files are gone from the folders of a run, or steps from its frames."""
    gone = [each for folder in found.folders for each in find_orphans(folder, settings, found.inputs)]
    for frame in dict.fromkeys(source.path for source in found.inputs if source.step):
        gone += find_orphans_of_frame(frame, settings)
    return list(dict.fromkeys(gone))


def orphaned_goldens(found: Found, settings: Settings) -> list[NotChecked]:
    return [NotChecked(str(manifest.parent), "with a golden, but gone") for manifest in list_orphans(found, settings)]


def perform(task: Task, pool: DevicePool) -> list[Result]:
    """Prepare a Task and carry it out. A module of another stage that a folder happened to hold gives no Results."""
    started, driver_before = time.perf_counter(), pool.driver_seconds
    failures_before = pool.failures
    try:
        with limited_to(pool.seconds_per_shader):
            plan = prepare_in_time(partial(task.prepare, pool.settings), task.source.name)
            results = plan.carry_out_and_reduce(pool)
    except GpuvalError as error:
        if isinstance(error, OtherStageError) and task.source.from_folder:
            return []
        results = [failure(task.source.name, device, error) for device in pool.devices]
    seconds, in_driver = time.perf_counter() - started, pool.driver_seconds - driver_before
    if pool.failures > failures_before:
        results = [replace(each, driver_failed=True) for each in results]
    return [replace(each, seconds=seconds / len(results), driver_seconds=in_driver / len(results)) for each in results]
