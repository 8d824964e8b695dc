"""Makes a scenario's Job do the same work many times over, between timestamps.

The inputs stay those that were compared, so the shader takes the same paths and stays within the same bounds.
"""

from collections.abc import Sequence
from math import isqrt

from msgspec.structs import replace

from gpuval.engine.scenario import Binaries, GeneratedWorkload, Scenario
from gpuval.engine.step_launch import ShadedStep, shaders_of
from gpuval.harness.job_builder import SHADER, JobBuilder
from gpuval.harness.stages.base import uses_builtin
from gpuval.harness.stages.extent import ample_groups
from gpuval.runtime.job import Dispatch, Draw, Image, Job, Read, Step, Timestamp
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn

_MAX_GROUPS = 65_535  # along one axis; every device takes this many
_MAX_SIDE = 1024  # of a framebuffer
_MAX_VERTICES = 1 << 20  # in all instances
_MAX_REPEATS = 64


class TimedJobs:
    """The Jobs that time one scenario. Their timestamps come in pairs, around each step that is under test."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, workload = scenario, scenario.workload
        self._flows = [version.flow for side in (False, True) for version, _ in workload.shaders(side)]
        # A script's steps feed each other, and so do the runs of a shader that counts with an atomic.
        self._grows = workload.builder is not None and not any(map(_takes_atomic_results, self._flows))

    def make_job(self, binaries: Binaries, scale: int) -> tuple[Job, int]:
        """Return a Job with up to `scale` times the scenario's work, and how many times it really has."""
        workload = self._scenario.workload
        job, reached = self._make_plain_job(binaries), 1
        tested = set(map(workload.name_in_job, workload.modules))
        steps: list[Step] = []
        for index, step in enumerate(job.steps):
            if isinstance(step, ShadedStep) and any(each.module in tested for each in shaders_of(step).values()):
                wider = repeats = 1
                if self._grows:
                    job, step, wider = self._widen(job, step, scale)
                    repeats = min(scale // wider, _MAX_REPEATS)
                steps += [Timestamp(f"start {index}"), *[step] * repeats, Timestamp(f"end {index}")]
                reached = wider * repeats
            elif not isinstance(step, Read):
                steps.append(step)
        return replace(job, steps=tuple(steps)), reached

    def _make_plain_job(self, binaries: Binaries) -> Job:
        """Return the scenario's Job. Invocations that took turns to be compared run together to be timed."""
        workload = self._scenario.workload
        if isinstance(workload, GeneratedWorkload) and (builder := workload.builder).serial:
            builder = JobBuilder(builder.flow, builder.pins, replace(builder.options, serial=False))
            own = next(iter(workload.modules))
            job = builder.job(binaries[own], self._scenario.inputs)
            others = {name: binary for name, binary in binaries.items() if name not in (own, SHADER)}
            return replace(job, modules=job.modules | others)
        return workload.job(binaries, self._scenario.inputs)

    def _widen(self, job: Job, step: ShadedStep, scale: int) -> tuple[Job, ShadedStep, int]:
        """Give a step more invocations, along something that the shader cannot see. Also return by what factor."""
        if isinstance(step, Dispatch):
            if (axis := _find_unseen_axis(self._flows, step)) is None:
                return job, step, 1
            factor = min(scale, _MAX_GROUPS)
            x, y, z = (factor if index == axis else count for index, count in enumerate(step.groups))
            return job, replace(step, groups=(x, y, z)), factor
        if self._flows[0].interface.entry.stage == "fragment" and _can_zoom(self._flows, step):
            return _zoom(job, step, max(1, min(isqrt(scale), _MAX_SIDE // max(step.size))))
        if uses_builtin(self._flows, BuiltIn.InstanceIndex):
            return job, step, 1
        times = max(1, min(scale, _MAX_VERTICES // (step.vertices * step.instances)))
        return job, replace(step, instances=step.instances * times), times


def _takes_atomic_results(flow: Flow) -> bool:
    """Tell whether the shader uses the value that an atomic returns, which would grow with each repeat."""
    atomics = (write for write in flow.output_writes if "Atomic" in write.name and write.id)
    return any(flow.ctx.block_of(user) for atomic in atomics for user in flow.ctx.users(atomic.id))


def _find_unseen_axis(flows: Sequence[Flow], step: Dispatch) -> int | None:
    """Return an axis of the dispatch whose workgroups the shader cannot tell apart, if there is one."""
    if uses_builtin(flows, BuiltIn.NumWorkgroups):
        return None
    unseen = (
        axis for axis in range(3) if step.groups[axis] == 1 and all(ample_groups(flow)[axis] == 1 for flow in flows)
    )
    return next(unseen, None)


def _list_attachments(draw: Draw) -> list[str]:
    return [*(target.image for target in draw.targets), *filter(None, [draw.depth])]


def _can_zoom(flows: Sequence[Flow], draw: Draw) -> bool:
    """Tell whether a draw can get more pixels. That beats more instances, as a tiler may skip what later ones cover."""
    reads_pixels = any(binding.kind == "input_attachment" for binding in draw.bindings)
    plain = draw.topology != "point_list" and draw.depth_test == "always" and not reads_pixels
    return plain and not uses_builtin(flows, BuiltIn.FragCoord)


def _zoom(job: Job, draw: Draw, zoom: int) -> tuple[Job, Draw, int]:
    width, height = draw.size[0] * zoom, draw.size[1] * zoom
    larger = {
        name: replace(image, size=(width, height, 1), data=b"")
        for name in _list_attachments(draw)
        if isinstance(image := job.resources[name], Image)
    }
    job = replace(job, resources=job.resources | larger)
    return job, replace(draw, size=(width, height)), zoom * zoom
