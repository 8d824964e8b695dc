"""Runs the audit's instrumented copy as one shader of a frame's step, on the inputs that were captured.

A shader serves many steps. So all that is made of it, such as its analysis and its copies, is kept in a `SharedShader`,
and a further step costs only its runs.
"""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import islice
from math import prod

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.commands.audit.precision import HalfPrecisionCopies
from gpuval.commands.audit.setups import MAX_SHOWN, TrialSetup, format_values
from gpuval.commands.audit.trial import AuditTrial, Likelihood, run_trial
from gpuval.compare.arrays import Array
from gpuval.engine.differences import Data, Output
from gpuval.engine.step_launch import ShadedStep, StepLaunch, shaders_of
from gpuval.frames.texels import decode_texels
from gpuval.harness.inputs.seeded import cut_dispatch
from gpuval.harness.job_builder import flow_of, runnable_entries
from gpuval.harness.resources.blocks import InputField, view
from gpuval.harness.resources.buffer_views import BufferView
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.definedness import Run
from gpuval.instrument.entry import validated
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.risks.runs import RiskRunner, SubgroupRunner
from gpuval.instrument.risks.tracer import RiskTracer, SubgroupTracer
from gpuval.instrument.tracer import Tracer
from gpuval.runtime.job import Buffer, Descriptor, Dispatch, Image, Job, Read, Sampler, Shader
from gpuval.spirv.analysis.dependence import Source
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.interface import SpecConstant
from gpuval.spirv.reflect.places import PUSH, Place, resource_place

_KEPT_SHADERS = 32  # each keeps the Job of its first step alive
_MAX_EMULATED_LANES = 1024  # of a dispatch in which other sizes of subgroup are emulated
_MAX_SHOWN_NUMBERS = 16  # of one uniform; the range of a longer one, such as a block of words, would tell nothing
_NO_INPUTS = Inputs()  # the Job holds them


class SharedShader:
    """One entry point under the constants that size it, with all that its steps share."""

    def __init__(self, binary: bytes, flow: Flow) -> None:
        self.flow, self.half_precision = flow, HalfPrecisionCopies(binary)
        self.was_audited = False  # in some step, by this process
        self._tracers: dict[Hashable, RiskTracer] = {}

    def make_tracer(self, kind: type[RiskTracer], launch: Launch) -> RiskTracer:
        """Return the instrumented copy for a step. It is built only if none that serves it has been."""
        key = kind.__name__, Tracer.built_in(launch)
        if key not in self._tracers:
            self._tracers[key] = validated(kind(self.flow, launch))
        return self._tracers[key].on(launch)


def find_shared_shader(job: Job, stage: str, shader: Shader) -> SharedShader:
    """Return what is shared by all the steps that run this shader with arrays and a workgroup of the same sizes."""
    binary = job.modules[shader.module]
    constants: Sequence[SpecConstant] = _share(binary, stage, shader.entry, ()).flow.interface.spec
    sizing = {constant.spec_id for constant in constants if constant.structural}
    spec = tuple((spec_id, int.from_bytes(value, "little")) for spec_id, value in shader.spec if spec_id in sizing)
    return _share(binary, stage, shader.entry, spec)


@lru_cache(maxsize=_KEPT_SHADERS)
def _share(binary: bytes, stage: str, entry: str, spec: tuple[tuple[int, int], ...]) -> SharedShader:
    ctx, pins = Context(read_module(binary)), Pins(entry=entry, stage=stage, spec=dict(spec))
    if not (entries := runnable_entries(ctx, pins)):
        raise InputError(f"the step has no {stage} shader")
    return SharedShader(binary, flow_of(ctx, entries[0], pins))


class _CapturedLaunch(StepLaunch):
    """A step in which a read past the end of a buffer or an image is a hazard."""

    has_real_sizes = True


@dataclass(frozen=True, eq=False)
class CapturedSetup(TrialSetup):
    """The step of a frame, with the instrumented copy in the place of one of its shaders."""

    is_captured = True

    job: Job
    step_outputs: Sequence[Output]

    @property
    def step(self) -> ShadedStep:
        assert isinstance(self.job.steps[0], ShadedStep)
        return self.job.steps[0]

    @property
    def outputs(self) -> Sequence[Output]:
        return self.step_outputs

    @cached_property
    def _reads(self) -> dict[str, Read]:
        return {each.label: each for each in self.job.steps if isinstance(each, Read)}

    @property
    def is_repeatable(self) -> bool:
        """Whether it writes only targets, as primitives reach those in their order."""
        return not any(self.find_places(output)[0] for output in self.outputs)

    def _list_descriptors(self) -> Iterator[tuple[Place, Descriptor]]:
        if self.step.push:
            yield PUSH, Descriptor(self.step.push)
        for binding in self.step.bindings:
            yield from ((("binding", binding.set, binding.binding), each) for each in binding.descriptors)

    def list_generated(self, ids: Iterable[int]) -> list[InputField]:
        return []

    def make_job(self, binary: bytes, inputs: Inputs) -> Job:
        shader = shaders_of(self.step)[self.flow.interface.entry.stage]
        return replace(self.job, modules=self.job.modules | {shader.module: binary})

    def untouched(self, inputs: Inputs) -> Data:
        data = {}
        for label, read in self._reads.items():
            before = getattr(self.job.resources[read.resource], "stencil" if read.stencil else "data")
            data[label] = before or bytes(max(each.field.end for each in self.outputs if each.label == label))
        return data

    def find_places(self, output: Output) -> tuple[set[Place], bool]:
        resource = self._reads[output.label].resource
        return {place for place, each in self._list_descriptors() if each.resource == resource}, True

    def describe_values(self, inputs: Inputs, sources: Sequence[Source], x: int, y: int) -> dict[str, str]:
        """Tell only uniforms. What reaches a pixel from the stage before is not kept."""
        return dict(islice((each for source in sources for each in self._describe_uniforms(source)), MAX_SHOWN))

    def _describe_uniforms(self, source: Source) -> Iterator[tuple[str, str]]:
        place, members = source
        bound = [descriptor for own, descriptor in self._list_descriptors() if own == place]
        for block in self.flow.interface.resources:
            if (
                block.kind not in ("uniform_buffer", "push_constant")
                or resource_place(block) != place
                or len(bound) != 1
            ):
                continue
            buffer = self.job.resources[bound[0].resource]
            assert isinstance(buffer, Buffer)
            data = buffer.data[bound[0].offset :][: bound[0].size]
            for field in BufferView(self.flow.layout, block, block.name).fields(1):
                is_shown = field.size <= _MAX_SHOWN_NUMBERS and field.end <= len(data) and field.kind != "pointer"
                if is_shown and field.members[: len(members)] == members:
                    yield field.name, format_values(view(field, data))

    def ignores_derivatives(self, lookup: Instruction) -> bool:
        """Tell whether the images have one level, and the samplers filter it alike whether it is near or far."""
        places = self.flow.places_of(lookup.operand_ids()[0])
        bound = [each for place, each in self._list_descriptors() if place in places]
        resources = [
            (each, self.job.resources[name]) for each in bound for name in (each.resource, each.sampler) if name
        ]
        samplers = [each for _, each in resources if isinstance(each, Sampler)]
        levels = [image.mips - each.base_mip for each, image in resources if isinstance(image, Image)]
        keeps_to_one_level = all(count == 1 for count in levels) or all(map(_keeps_to_first_level, samplers))
        filters_alike = all(each.min_filter == each.mag_filter and each.anisotropy <= 1 for each in samplers)
        return bool(samplers and levels) and keeps_to_one_level and filters_alike

    def read_numbers(self, output: Output, data: Data) -> Array:
        read, values = self._reads[output.label], output.of(data)
        image = self.job.resources[read.resource]
        if not isinstance(image, Image) or read.stencil or values.dtype.kind == "f":
            return values
        is_one_word = "_PACK" in image.format or output.depth_levels
        if (
            is_one_word
            and (colours := decode_texels(np.ascontiguousarray(values).view(np.uint8), image.format)) is not None
        ):
            return values if image.format.endswith("INT_PACK32") else colours
        return values / np.iinfo(values.dtype).max if image.format.endswith(("NORM", "SRGB")) else values


def _keeps_to_first_level(sampler: Sampler) -> bool:
    return sampler.max_lod <= (0.5 if sampler.mip_filter == "nearest" else 0)


class StepRepeater:
    """The runs of one shader in one step."""

    def __init__(self, shader: SharedShader, job: Job, outputs: Sequence[Output], run: Run) -> None:
        self._shader, self._job, self._outputs, self._run = shader, job, outputs, run

    def run_whole(self) -> AuditTrial:
        """Run the step as it was captured."""
        return self._run_job(self._job, size=0, run=self._run)

    def again(self, trial: AuditTrial, size: int = 0, run: Run | None = None) -> AuditTrial:
        """Do as a Repeater does. An emulation logs every operation, so a dispatch is cut to its first workgroups."""
        step, *reads = self._job.steps
        if isinstance(step, Dispatch):
            group_size = prod(self._shader.flow.interface.local_size)
            groups = cut_dispatch(step.groups, group_size, 1 if trial.by_order else _MAX_EMULATED_LANES)
            step = replace(step, groups=groups, indirect=None)
        return self._run_job(replace(self._job, steps=(step, *reads)), size, run or self._run)

    def _run_job(self, job: Job, size: int, run: Run) -> AuditTrial:
        assert isinstance(job.steps[0], ShadedStep)
        launch = _CapturedLaunch(job, job.steps[0], self._shader.flow)
        tracer = self._shader.make_tracer(SubgroupTracer if size else RiskTracer, launch)
        runner = SubgroupRunner(tracer, run, size) if isinstance(tracer, SubgroupTracer) else RiskRunner(tracer, run)
        return run_trial(CapturedSetup(runner, job, self._outputs), _NO_INPUTS, Likelihood.PLAUSIBLE)
