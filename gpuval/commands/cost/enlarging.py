"""Makes a scenario's Job do the same work many times over, between timestamps, so that it is long enough to time.

The inputs stay those that were compared, so the shader takes the same paths and stays within the same bounds. A step
is first *widened*: it gets more workgroups, pixels or instances, where the shader cannot tell. It is then *repeated*
to make up the rest. `timing.py` picks the scale.
"""

from collections.abc import Sequence
from math import isqrt
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.engine.scenario import Binaries, GeneratedWorkload, Scenario
from gpuval.engine.step_launch import ShadedStep, shaders_of
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.module_names import SHADER
from gpuval.harness.stages.base import uses_builtin
from gpuval.harness.stages.extent import ample_groups
from gpuval.runtime.job import Dispatch, Draw, Image, Job, Read, Step, Timestamp
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn

_MAX_GROUPS = 65_535  # along one axis; every device takes this many
_MAX_SIDE = 1024  # of a framebuffer
_MAX_VERTICES = 1 << 20  # in all instances
_MAX_REPEATS = 64


class _Widened(NamedTuple):
    """A step that has been given more invocations."""

    job: Job  # with attachments that are large enough for the step
    step: ShadedStep
    factor: int  # how many times as many invocations it has


class TimedJobs:
    """The Jobs that time one scenario. Their timestamps come in pairs, around each step that is under test."""

    def __init__(self, scenario: Scenario) -> None:
        self._scenario, workload = scenario, scenario.workload
        shaders = [*workload.shaders(of_rewrite=False), *workload.shaders(of_rewrite=True)]
        self._flows = [version.flow for version, _ in shaders]
        # A script's steps feed each other, and so do the runs of a shader that counts with an atomic.
        is_generated = workload.builder is not None
        self._can_grow = is_generated and not any(map(_takes_atomic_results, self._flows))

    def make_job(self, binaries: Binaries, scale: int) -> tuple[Job, int]:
        """Return a Job with up to `scale` times the scenario's work, and how many times it really has."""
        job, real_scale = self._make_plain_job(binaries), 1
        steps: list[Step] = []
        for index, step in enumerate(job.steps):
            if isinstance(step, Read):  # the outputs are not needed
                continue
            if not (isinstance(step, ShadedStep) and self._is_under_test(step)):
                steps.append(step)
                continue
            widened, repeats = _Widened(job, step, factor=1), 1
            if self._can_grow:
                widened = self._widen(job, step, scale)
                repeats = min(scale // widened.factor, _MAX_REPEATS)
            steps += [Timestamp(f"start {index}"), *[widened.step] * repeats, Timestamp(f"end {index}")]
            job, real_scale = widened.job, widened.factor * repeats
        return replace(job, steps=tuple(steps)), real_scale

    def _is_under_test(self, step: ShadedStep) -> bool:
        workload = self._scenario.workload
        tested = set(map(workload.name_in_job, workload.modules))
        return any(shader.module in tested for shader in shaders_of(step).values())

    def _make_plain_job(self, binaries: Binaries) -> Job:
        """Return the scenario's Job. Invocations that took turns to be compared run together to be timed."""
        workload = self._scenario.workload
        if isinstance(workload, GeneratedWorkload) and (builder := workload.builder).serial:
            builder = JobBuilder(builder.flow, builder.pins, replace(builder.options, serial=False))
            own = next(iter(workload.modules))  # the module under test, which the Job calls SHADER
            job = builder.job(binaries[own], self._scenario.inputs)
            others = {name: binary for name, binary in binaries.items() if name not in (own, SHADER)}
            return replace(job, modules=job.modules | others)
        return workload.job(binaries, self._scenario.inputs)

    def _widen(self, job: Job, step: ShadedStep, scale: int) -> _Widened:
        """Give a step up to `scale` times its invocations, along something that the shader cannot see."""
        if isinstance(step, Dispatch):
            return self._add_workgroups(job, step, scale)
        is_fragment_shader = self._flows[0].interface.entry.stage == "fragment"
        if is_fragment_shader and _can_add_pixels(self._flows, step):
            return _add_pixels(job, step, scale)
        return self._add_instances(job, step, scale)

    def _add_workgroups(self, job: Job, dispatch: Dispatch, scale: int) -> _Widened:
        axis = _find_unseen_axis(self._flows, dispatch)
        if axis is None:
            return _Widened(job, dispatch, factor=1)
        factor = min(scale, _MAX_GROUPS)
        x, y, z = (factor if index == axis else count for index, count in enumerate(dispatch.groups))
        return _Widened(job, replace(dispatch, groups=(x, y, z)), factor)

    def _add_instances(self, job: Job, draw: Draw, scale: int) -> _Widened:
        if uses_builtin(self._flows, BuiltIn.InstanceIndex):
            return _Widened(job, draw, factor=1)
        factor = max(1, min(scale, _MAX_VERTICES // (draw.vertices * draw.instances)))
        return _Widened(job, replace(draw, instances=draw.instances * factor), factor)


def _takes_atomic_results(flow: Flow) -> bool:
    """Tell whether the shader uses the value that an atomic returns, which would grow with each repeat."""
    atomics = (write for write in flow.output_writes if "Atomic" in write.name and write.id)
    return any(flow.ctx.block_of(user) for atomic in atomics for user in flow.ctx.users(atomic.id))


def _find_unseen_axis(flows: Sequence[Flow], step: Dispatch) -> int | None:
    """Return an axis of the dispatch whose workgroups the shader cannot tell apart, if there is one."""
    if uses_builtin(flows, BuiltIn.NumWorkgroups):
        return None
    for axis, count in enumerate(step.groups):
        # `ample_groups` gives one workgroup along just those axes whose ids the shader does not read.
        if count == 1 and all(ample_groups(flow)[axis] == 1 for flow in flows):
            return axis
    return None


def _list_attachments(draw: Draw) -> list[str]:
    colours = [target.image for target in draw.targets]
    return [*colours, draw.depth] if draw.depth else colours


def _can_add_pixels(flows: Sequence[Flow], draw: Draw) -> bool:
    """Tell whether a draw can get more pixels. That beats more instances, as a tiler may skip what later ones cover."""
    reads_pixels = any(binding.kind == "input_attachment" for binding in draw.bindings)
    plain = draw.topology != "point_list" and draw.depth_test == "always" and not reads_pixels
    return plain and not uses_builtin(flows, BuiltIn.FragCoord)


def _add_pixels(job: Job, draw: Draw, scale: int) -> _Widened:
    """Draw on a larger framebuffer. Each side grows by the root of `scale`, so that the area grows by about `scale`."""
    zoom = max(1, min(isqrt(scale), _MAX_SIDE // max(draw.size)))
    width, height = draw.size[0] * zoom, draw.size[1] * zoom
    larger = {
        name: replace(image, size=(width, height, 1), data=b"")
        for name in _list_attachments(draw)
        if isinstance(image := job.resources[name], Image)
    }
    job = replace(job, resources=job.resources | larger)
    return _Widened(job, replace(draw, size=(width, height)), factor=zoom * zoom)
