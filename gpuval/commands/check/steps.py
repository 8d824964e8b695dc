"""Makes the Plan for one step of a frame: alone, or with its shaders rewritten."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.digests import digest_of_value
from gpuval.base.errors import UnsupportedError
from gpuval.commands.check.plan import CheckPlan
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.sources.steps import StepInput
from gpuval.findings.captured import report_step
from gpuval.frames.reading import open_frame
from gpuval.loaders.frames import load_modules
from gpuval.passes.pipeline import NO_PASS
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.result import Result
from gpuval.spirv.tools.sources import Input
from gpuval.verdict.conclude import make_result
from gpuval.verdict.decide import NOTHING_RAN


@dataclass(frozen=True, kw_only=True, eq=False)
class StepPlan(CheckPlan):
    """One draw or dispatch, with all of its modules, whether they changed or not."""

    step: StepInput
    is_about_rewrite: bool  # the user gave passes or rewrites, though they may leave this step's shaders alone

    def make_results(self, pool: DevicePool) -> list[Result]:
        has_rewrite = any(pair.changed for pair in self.modules.values())
        if self.is_about_rewrite and not (has_rewrite or pool.reference):
            return [make_result(self.name, device.name, NOTHING_RAN) for device in pool.devices]
        return [each.result for each in self._check_in_full(pool)]  # no search is made, so the cache has none to spare

    def report_checks(self, checks: Sequence[DeviceCheck], pool: DevicePool) -> list[Result]:
        results = [report_step(check, self.step.captured_on) for check in checks]
        if not pool.settings.details:
            return results
        from gpuval.engine.step_views import view_step  # only a page needs Pillow

        views = [view_step(self.step.data, check.first_seen) for check in checks]
        return [replace(result, views=own) for result, own in zip(results, views, strict=True)]


def step_plan(source: Input, rewrites: Path | None, settings: Settings) -> StepPlan:
    """Read a step, and rewrite its shaders by the run's passes, or take the `rewrites` that `diff` was given."""
    assert source.step
    frame = open_frame(source.path)
    stored = frame.steps[source.step.event]
    if stored.missing:
        raise UnsupportedError(f"the frame does not carry {', '.join(stored.missing)}, so this step was not run")
    passes = [spec for spec in settings.passes or settings.project_passes if spec != NO_PASS]
    modules = {shader: load_modules(frame, shader, rewrites, passes, settings) for shader in stored.shaders}
    step = StepInput(frame.read_step(stored), digest_of_value(stored), frame.manifest.device)
    return StepPlan(
        name=source.name,
        modules=modules,
        sources=(step,),
        generates=False,
        step=step,
        is_about_rewrite=bool(passes or rewrites),
    )
