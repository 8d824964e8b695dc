"""Makes the Plan for a case."""

from dataclasses import replace
from pathlib import Path

from gpuval.cases.case import Case
from gpuval.commands.check.goldens import holding_to_golden
from gpuval.commands.check.plan import CheckPlan, plan_for
from gpuval.goldens.case_source import CaseInput
from gpuval.loaders.case_binding import bind
from gpuval.pool.settings import Settings


def case_plan(case: Case, name: str, path: Path | None, settings: Settings) -> CheckPlan:
    """Return the Plan for a case. `path` is the file that its golden is named after, or None to use no golden."""
    if settings.passes:
        case = replace(case, passes=settings.passes, rewrite=None, vertex_rewrite=None)
    elif not (case.passes or case.rewrite or case.vertex_rewrite):
        case = replace(case, passes=settings.project_passes)

    def make_plan() -> CheckPlan:
        bound = bind(case, name, settings)
        return plan_for(bound.modules, *(CaseInput(expect, point) for point, expect in enumerate(bound.expect)))

    if not path or case.golden is False:
        return make_plan()
    return holding_to_golden(make_plan, case, path, settings, required=bool(case.golden) or settings.goldens_required)
