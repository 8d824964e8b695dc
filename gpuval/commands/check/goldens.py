"""Finds the golden of a shader or a case, and adds it to the Plan as a source of inputs."""

import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.cases.case import Case
from gpuval.commands.check.edits import find_edit
from gpuval.commands.check.golden_plan import GoldenPlan
from gpuval.commands.check.plan import CheckPlan
from gpuval.goldens import store
from gpuval.goldens.golden_source import GoldenInputs, MissingGolden
from gpuval.goldens.places import find_manifest, has_golden
from gpuval.goldens.renames import find_former_golden
from gpuval.goldens.still_sound import no_longer_runs
from gpuval.harness.module_names import SHADER
from gpuval.loaders.case_programs import has_own_triangles
from gpuval.loaders.originals import source_hash
from gpuval.passes.pipeline import split_chain
from gpuval.pool.settings import Settings


def holding_to_golden(
    make_plan: Callable[[], CheckPlan], case: Case, path: Path, settings: Settings, required: bool
) -> CheckPlan:
    """Make a Plan, and hold it to the golden that is named after `path`, if there is one.

    With `required`, a missing golden is an error. It takes a function, so that it can tell when a shader that was
    blessed can no longer even be loaded.
    """
    if settings.goldens_ignored:
        return replace(make_plan(), partial=has_golden(path, settings))
    manifest = find_manifest(path, settings)
    try:
        plan = make_plan()
    except UnsupportedError as error:
        raise (no_longer_runs(error) if _was_sound_before_an_edit(manifest, case, settings) else error) from None
    if has_own_triangles(case, plan.modules[SHADER]) and os.path.lexists(manifest):
        return _leave_golden_out(plan, manifest, required)
    try:
        return _add_golden(plan, manifest, source_hash(case, settings), settings, required)
    except InputError as error:
        # `bless` refuses to replace a golden that it cannot read, unless only the module is lost.
        missing = MissingGolden(str(error), blessable=isinstance(error, _NotBlessedError | store.DamagedModuleError))
        return replace(plan, sources=(*plan.sources, missing))


def _leave_golden_out(plan: CheckPlan, manifest: Path, required: bool) -> CheckPlan:
    """Return the Plan of a program whose draw is not the one that was blessed."""
    problem = f"{manifest}: was not used, as two stages that change together are drawn with other triangles"
    problem += "; to use it, give the case `vertices` or attributes, and run `gpuval bless`"
    if required:
        return replace(plan, sources=(*plan.sources, MissingGolden(problem, blessable=False)))
    return replace(plan, partial=True, notes=(*plan.notes, problem))


class _NotBlessedError(InputError):
    """There are no recorded outputs for a shader that needs them."""


def _add_golden(plan: CheckPlan, manifest: Path, shader: str, settings: Settings, required: bool) -> CheckPlan:
    notes = []
    if not os.path.lexists(manifest):
        former = find_former_golden(manifest, plan.modules[SHADER], shader, settings)
        if not former and required:
            raise _NotBlessedError(f"{manifest}: no such golden; run `gpuval bless`")
        if not former:
            return plan
        manifest = former
        notes.append(f"its golden is still under its old name, {former.parent}; run `gpuval bless`")
    golden = store.load(manifest)
    edited = golden.shader != shader
    if edited and not golden.samples:
        raise _NotBlessedError(f"{manifest}: holds no outputs, and the shader has changed; run `gpuval bless`")
    edit = find_edit(golden, plan.modules[SHADER])
    if edited:
        notes.append("the shader has changed since it was blessed")
    elif edit and split_chain(settings.passes or settings.project_passes)[0]:
        notes.append("the golden was blessed without the set-up passes; --no-goldens leaves it out")
    elif edit:
        notes.append("an included file or the compiler has changed the shader's code since it was blessed")
    source = GoldenInputs(golden, manifest, edited, code_edited=edit is not None if golden.blessed else None)
    sources = (*plan.sources, source)
    return GoldenPlan(
        name=plan.name, modules=plan.modules, sources=sources, notes=tuple(notes), golden=source, edit=edit
    )


def _was_sound_before_an_edit(manifest: Path, case: Case, settings: Settings) -> bool:
    with suppress(InputError):
        golden = store.load(manifest)
        return bool(golden.samples) and golden.shader != source_hash(case, settings)
    return False
