"""An Amber script: its own Job is the only input, and its expectations the oracle."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from gpuval.base.errors import InputError
from gpuval.cases.amber.reader import Program
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.differences import Output
from gpuval.engine.fixed_jobs import MAX_SCREENED_STEPS, FixedWorkload
from gpuval.engine.oracles.script import ScriptExpectations
from gpuval.engine.scenario import EntryKey, Scenario
from gpuval.engine.sources.base import InputSource, Pairs
from gpuval.engine.step_launch import ShadedStep, shaders_of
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


@dataclass(frozen=True, eq=False)
class ScriptInput(InputSource):
    """A script that has been read and built."""

    program: Program

    def to_test(self, modules: Mapping[str, ModulePair]) -> Pairs:
        """Of each module the entry points that the script runs, or all if it runs none."""
        shaded = (step for step in self.program.job.steps if isinstance(step, ShadedStep))
        run = {(shader.module, shader.entry) for step in shaded for shader in shaders_of(step).values()}
        every = super().to_test(modules).items()
        return {name: [pair for pair in pairs if (name, pair.entry.name) in run] or pairs for name, pairs in every}

    def feed(self, check: DeviceCheck, modules: Mapping[str, ModulePair]) -> None:
        program, ledger, tolerance = self.program, check.ledger, check.pool.settings.tolerance
        ledger.asked |= bool(program.expectations)
        ledger.must_write = bool(modules)
        ledger.notes += ["a script is judged by its expectations, and not by the reference"] * bool(
            check.pool.reference
        )
        outputs = [Output(each.label, field, tolerance) for each in program.snapshots for field in each.fields()]
        workload = FixedWorkload(check.name, program.job, modules, outputs, program.given, screened=True)
        oracles = [ScriptExpectations(check.name, program.expectations)] if program.expectations else []
        try:
            check.examine(Scenario(workload, given=True), oracles)
        except VerdictError:
            _blame_script(program.job)
            raise
        ledger.add(*_limits(workload, program.job))
        if not ledger.asked:
            ledger.remarks.append("the script ran, and expects nothing")
        elif program.job.modules and all(isinstance(step, Copy | Read) for step in program.job.steps):
            ledger.add(Doubt(DoubtKind.UNREACHED, "the script runs none of its pipelines"))


def _limits(workload: FixedWorkload, job: Job) -> Iterator[Doubt]:
    if workload.unscreened:
        text = f"only the first {MAX_SCREENED_STEPS} different runs of the rewritten shaders were screened"
        yield Doubt(DoubtKind.UNTRACED, text)
    captured: dict[EntryKey, tuple[EntryPointPair, set[tuple[str, int]]]] = {}
    for use, step in workload.steps.items():
        if isinstance(step, Draw):
            places = captured.setdefault(use.entry_key, (use.pair, set()))[1]
            places.update(_shown_of_vertex(step, job) if use.pair.entry.stage == "vertex" else _shown_of_fragment(step))
    for pair, places in captured.values():
        reached = (name for place, name in outputs_reached(pair) if place[:2] not in places)
        yield from (Doubt(DoubtKind.UNOBSERVABLE, not_captured(name)) for name in dict.fromkeys(reached))


def _shown_of_fragment(draw: Draw) -> Iterator[tuple[str, int]]:
    yield from (("output", target.location) for target in draw.targets)
    yield from [("builtin", BuiltIn.FragDepth)] if draw.depth else ()


def _shown_of_vertex(draw: Draw, job: Job) -> Iterator[tuple[str, int]]:
    """A varying shows only if the fragment shader reads it."""
    builtins = (BuiltIn.Position, BuiltIn.ClipDistance, BuiltIn.CullDistance)
    yield from (("builtin", each) for each in (*builtins, *[BuiltIn.PointSize] * (draw.topology == "point_list")))
    ctx = Context(read_module(job.modules[draw.fragment.module]))
    for entry in entry_points(ctx):
        for each in (
            reflect(ctx, entry).inputs if (entry.name, entry.stage) == (draw.fragment.entry, "fragment") else ()
        ):
            yield from (("output", scalar.location) for scalar in scalars_at(Layout(ctx), each.type, each.location))


def _blame_script(job: Job) -> None:
    """A driver may die of what it was given. Looking costs time, so it is left until one has."""
    for name, binary in job.modules.items():
        if why := validate(binary):
            raise InputError(f"the shader {name} is invalid before any pass: {why}")
    for step in dict.fromkeys(step for step in job.steps if isinstance(step, ShadedStep)):
        bound = {(binding.set, binding.binding): binding for binding in step.bindings}
        for shader in shaders_of(step).values():
            for need in _descriptors(job.modules[shader.module], shader.entry):
                if not _serves(bound.get((need.set, need.binding)), need):
                    raise InputError(
                        f"the shader {shader.module} needs {need.count or 'a'} {need.kind.replace('_', ' ')} at "
                        f"DESCRIPTOR_SET {need.set} BINDING {need.binding}, which the script does not bind"
                    )


def _descriptors(binary: bytes, name: str) -> list[Resource]:
    ctx = Context(read_module(binary))
    interfaces = (reflect(ctx, entry) for entry in entry_points(ctx) if entry.name == name)
    return [resource for each in interfaces for resource in each.resources if resource.kind != "push_constant"]


def _serves(binding: Binding | None, need: Resource) -> bool:
    kinds = (need.kind, "combined_image_sampler") if need.kind in ("sampler", "sampled_image") else (need.kind,)
    return binding is not None and binding.kind in kinds and len(binding.descriptors) >= (need.count or 1)
