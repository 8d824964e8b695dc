"""Makes the one trial of an Amber script: its own Job, with its expectations as the oracle."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuval.base.errors import GpuvalError, InputError
from gpuval.cases.amber.reader import Program
from gpuval.engine.differences import Output
from gpuval.engine.fixed_jobs import MAX_SCREENED_STEPS, FixedWorkload, find_pairs_run_by
from gpuval.engine.oracles.script import ScriptExpectations
from gpuval.engine.scenario import EntryKey, Scenario
from gpuval.engine.sources.base import CheckedShader, GivenTrial, InputSource, Pairs
from gpuval.engine.step_launch import ShadedStep, shaders_of
from gpuval.harness.resources.formats import count_depth_levels
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.guarantees import not_captured, outputs_reached
from gpuval.pairs.modules import ModulePair
from gpuval.results.failures import VerdictError
from gpuval.results.result import Doubt, DoubtKind
from gpuval.runtime.job import Binding, Copy, Draw, Job, Read
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import BuiltIn
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.reflect.interface import Resource, entry_points, reflect
from gpuval.spirv.reflect.layout import Layout
from gpuval.spirv.reflect.vertex_io import scalars_at
from gpuval.spirv.tools.validation import validate
from gpuval.verdict.ledger import Fact, Note, Remark

StageOutput = tuple[str, int]  # "output" and a location, or "builtin" and its number


@dataclass(frozen=True, eq=False)
class ScriptInput(InputSource):
    """A script that has been read and built."""

    program: Program

    @property
    def has_oracle(self) -> bool:
        return bool(self.program.expectations)

    def needs_output(self, modules: Mapping[str, ModulePair]) -> bool:
        return bool(modules)

    def find_pairs(self, modules: Mapping[str, ModulePair]) -> Pairs:
        return find_pairs_run_by(self.program.job, super().find_pairs(modules))

    def make_trials(self, subject: CheckedShader) -> Iterator[GivenTrial | Fact]:
        program, job, tolerance = self.program, self.program.job, subject.pool.settings.tolerance
        if subject.pool.reference:
            yield Note("a script is judged by its expectations, and not by the reference")
        outputs = [
            Output(each.label, field, tolerance, depth_levels=count_depth_levels(each.type.format))
            for each in program.snapshots
            for field in each.fields()
        ]
        workload = FixedWorkload(subject.name, job, subject.modules, outputs, program.given, screened=True)
        oracles = [ScriptExpectations(subject.name, program.expectations)] if program.expectations else []
        yield GivenTrial(Scenario(workload, given=True), oracles)
        if workload.has_unscreened_steps:
            text = f"only the first {MAX_SCREENED_STEPS} runs of rewritten shaders were checked for undefined behaviour"
            yield Doubt(DoubtKind.UNTRACED, text)
        yield from _doubt_uncaptured_outputs(workload, job)
        if not (program.expectations or subject.modules):
            yield Remark("the script ran, and expects nothing")
        elif job.modules and all(isinstance(step, Copy | Read) for step in job.steps):
            yield Doubt(DoubtKind.UNREACHED, "the script runs none of its pipelines")

    def explain_failure(self, error: GpuvalError, subject: CheckedShader) -> GpuvalError:
        """Blame the script if it gave the driver something invalid. Looking costs time, so it waits for a crash."""
        mistake = _find_mistake(self.program.job) if isinstance(error, VerdictError) else ""
        return InputError(mistake) if mistake else error


def _doubt_uncaptured_outputs(workload: FixedWorkload, job: Job) -> Iterator[Doubt]:
    """Doubt each stage output that changed code reaches, and that no draw of the script lets us see."""
    pairs: dict[EntryKey, EntryPointPair] = {}
    captured: dict[EntryKey, set[StageOutput]] = {}
    for use, step in workload.screened_steps.items():
        if isinstance(step, Draw):
            pairs.setdefault(use.entry_key, use.pair)
            is_vertex = use.pair.entry.stage == "vertex"
            visible = _list_visible_vertex_outputs(step, job) if is_vertex else _list_visible_fragment_outputs(step)
            captured.setdefault(use.entry_key, set()).update(visible)
    for key, pair in pairs.items():
        hidden = (name for place, name in outputs_reached(pair) if place[:2] not in captured[key])
        for name in dict.fromkeys(hidden):
            yield Doubt(DoubtKind.UNOBSERVABLE, not_captured(name))


def _list_visible_fragment_outputs(draw: Draw) -> Iterator[StageOutput]:
    for target in draw.targets:
        yield "output", target.location
    if draw.depth and (draw.depth_write or draw.depth_test not in ("always", "never")):
        yield "builtin", BuiltIn.FragDepth


def _list_visible_vertex_outputs(draw: Draw, job: Job) -> Iterator[StageOutput]:
    """Yield the built-ins that the rasteriser uses, and the varyings that the fragment shader reads."""
    for builtin in (BuiltIn.Position, BuiltIn.ClipDistance, BuiltIn.CullDistance):
        yield "builtin", builtin
    if draw.topology == "point_list":
        yield "builtin", BuiltIn.PointSize
    ctx = Context(read_module(job.modules[draw.fragment.module]))
    for entry in entry_points(ctx):
        if entry.name == draw.fragment.entry and entry.stage == "fragment":
            for varying in reflect(ctx, entry).inputs:
                for scalar in scalars_at(Layout(ctx), varying.type, varying.location):
                    yield "output", scalar.location


def _find_mistake(job: Job) -> str:
    """Name an invalid shader, or a descriptor that the script does not bind. Return "" if there is none."""
    for name, binary in job.modules.items():
        if why := validate(binary):
            return f"the shader {name} is invalid before any pass: {why}"
    for step in dict.fromkeys(step for step in job.steps if isinstance(step, ShadedStep)):
        bound = {(binding.set, binding.binding): binding for binding in step.bindings}
        for shader in shaders_of(step).values():
            for need in _list_descriptors(job.modules[shader.module], shader.entry):
                if not _satisfies(bound.get((need.set, need.binding)), need):
                    return (
                        f"the shader {shader.module} needs {need.count or 'a'} {need.kind.replace('_', ' ')} at "
                        f"DESCRIPTOR_SET {need.set} BINDING {need.binding}, which the script does not bind"
                    )
    return ""


def _list_descriptors(binary: bytes, entry_name: str) -> list[Resource]:
    ctx = Context(read_module(binary))
    interfaces = (reflect(ctx, entry) for entry in entry_points(ctx) if entry.name == entry_name)
    return [resource for each in interfaces for resource in each.resources if resource.kind != "push_constant"]


def _satisfies(binding: Binding | None, need: Resource) -> bool:
    kinds = (need.kind, "combined_image_sampler") if need.kind in ("sampler", "sampled_image") else (need.kind,)
    return binding is not None and binding.kind in kinds and len(binding.descriptors) >= (need.count or 1)
