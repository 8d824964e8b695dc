"""The Plan for a case, or for a shader with a golden."""

import os
from dataclasses import replace
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.cases.case import Case
from gpuval.commands.check.plan import CheckPlan, plan_for
from gpuval.devices.settings import Settings
from gpuval.goldens import store
from gpuval.goldens.golden_source import GoldenInputs, MissingGolden, no_golden_yet
from gpuval.goldens.places import manifest_of, wants_vertex_goldens
from gpuval.goldens.renames import former_golden
from gpuval.goldens.stored_source import CaseInput
from gpuval.harness.job_builder import SHADER
from gpuval.loaders.case_binding import bind
from gpuval.loaders.originals import source_hash
from gpuval.pairs.modules import ModulePair, is_vertex_only
from gpuval.spirv.tools.sources import Input


def golden_plan(modules: ModulePair, source: Input, settings: Settings) -> CheckPlan:
    return _with_golden(plan_for(modules), Case(source.path, build=source.build), source.key, settings, required=True)


def case_plan(case: Case, name: str, path: Path | None, settings: Settings) -> CheckPlan:
    """`path` is the file that the golden is named after, if there is one."""
    case = replace(case, passes=settings.passes, rewrite=None) if settings.passes else case
    case = case if case.passes or case.rewrite else replace(case, passes=settings.project_passes)
    bound = bind(case, name, settings)
    plan = plan_for(bound.modules, *(CaseInput(expect, point) for point, expect in enumerate(bound.expect)))
    if not path or case.golden is False:
        return plan
    return _with_golden(plan, case, path, settings, required=bool(case.golden or settings.goldens))


def _with_golden(plan: CheckPlan, case: Case, path: Path, settings: Settings, required: bool) -> CheckPlan:
    manifest, notes = manifest_of(path, settings), tuple[str, ...]()
    try:
        shader = source_hash(case, settings)
        if not os.path.lexists(manifest) and (
            former := former_golden(manifest, plan.modules[SHADER], shader, settings)
        ):
            manifest, notes = former, (f"its golden is still under its old name, {former.parent}; run `gpuval bless`",)
        if not os.path.lexists(manifest):
            if not required:
                return plan
            if (
                not case.golden
                and is_vertex_only(plan.modules[SHADER])
                and not wants_vertex_goldens(manifest, settings)
            ):
                return replace(plan, notes=(no_golden_yet("this vertex shader"),), partial=True)
            raise InputError(f"{manifest}: no such golden; run `gpuval bless`")
        golden = store.load(manifest)
        edited = golden.shader != shader
        if edited and not golden.samples:
            raise InputError(f"{manifest}: holds no outputs, and the shader has changed; run `gpuval bless`")
    except InputError as error:
        missing = MissingGolden(str(error), blessable=not isinstance(error, store.NewerVersionError))
        return replace(plan, sources=(*plan.sources, missing))
    notes += ("the shader has changed since it was blessed",) * edited
    return replace(plan, sources=(*plan.sources, GoldenInputs(golden, manifest, edited)), notes=notes)
