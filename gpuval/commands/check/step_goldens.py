"""Finds the golden of a frame's step, and holds the step's Plan to it."""

import os
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from gpuval.base.errors import InputError
from gpuval.commands.check.steps import StepPlan
from gpuval.engine.sources.steps import StepInput
from gpuval.frames.reading import open_frame
from gpuval.goldens import step_store
from gpuval.goldens.golden_source import MissingGolden
from gpuval.goldens.places import find_manifest, has_golden
from gpuval.goldens.renames import find_former_step_golden
from gpuval.goldens.step_source import BlessedStep, UnblessedStep
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.sources import Input


def holding_step_to_golden(plan: StepPlan, source: Input, settings: Settings) -> StepPlan:
    """Return the Plan with the step's golden in place of the capture, if there is one or one is required."""
    if settings.goldens_ignored:
        return replace(plan, partial=has_golden(source.key, settings))
    manifest, digest = find_manifest(source.key, settings), digest_step_of(source)
    if not os.path.lexists(manifest):
        if former := find_former_step_golden(manifest, digest, settings):
            note = f"its golden is still under its old name, {former.parent}; run `gpuval bless`"
            return _add_golden(replace(plan, notes=(note,)), former, digest)
        if settings.goldens_required:
            missing = MissingGolden(f"{manifest}: no such golden; run `gpuval bless`")
            return _with_step(plan, UnblessedStep, missing=missing)
        return plan
    return _add_golden(plan, manifest, digest)


def digest_step_of(source: Input) -> str:
    """Return the digest by which a golden knows an input that is a step."""
    assert source.step
    return step_store.digest_step(open_frame(source.path).steps[source.step.event])


def _add_golden(plan: StepPlan, manifest: Path, digest: str) -> StepPlan:
    try:
        golden = step_store.load(manifest)
    except InputError as error:
        return _with_step(plan, UnblessedStep, missing=MissingGolden(str(error), blessable=False))
    if not golden.is_for(digest):
        problem = f"{manifest}: no longer fits: the frame was imported anew; run `gpuval bless`, or give --no-goldens"
        return _with_step(plan, UnblessedStep, missing=MissingGolden(problem))
    return _with_step(plan, BlessedStep, golden=golden, blessed_as=digest)


def _with_step(plan: StepPlan, kind: type[StepInput], **added: Any) -> StepPlan:
    """Return the Plan with its step made into a subclass. It then runs even where no pass changes the step."""
    step = kind(**{field.name: getattr(plan.step, field.name) for field in fields(plan.step)}, **added)
    return replace(plan, step=step, sources=(step,), is_about_rewrite=False)
