"""Lets the instruments into a Job that the harness did not make."""

from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.engine.differences import Data, Output
from gpuval.engine.scenario import Binaries, PlacedShader, Use, Workload
from gpuval.engine.step_launch import ShadedStep, StepLaunch, shaders_of
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.instrument.launch import Inputs, Launch
from gpuval.pairs.entry_points import EntryPointPair, pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.runtime.job import Dispatch, Job, Read, Shader

MAX_SCREENED_STEPS = 32  # each costs a compile, and a few runs of the whole Job


class FixedWorkload(Workload):
    """A whole Job, of which some modules are under test."""

    def __init__(
        self,
        name: str,
        job: Job,
        modules: Mapping[str, ModulePair],
        outputs: Sequence[Output],
        given: Data,
        screened: bool,
    ) -> None:
        """`given` holds outputs that no step touches."""
        self.name, self._job, self.modules, self.outputs, self._given = name, job, modules, outputs, given
        steps = dict.fromkeys(step for step in job.steps if isinstance(step, ShadedStep) and all(_extent(step)))
        shaders = [(step, *each) for step in steps for each in shaders_of(step).items() if each[1].module in modules]
        self._shaders, self.unscreened = shaders[:MAX_SCREENED_STEPS], len(shaders[MAX_SCREENED_STEPS:]) * screened
        self.steps = self._steps if screened else {}
        self.uses = list(self.steps)

    @cached_property
    def _steps(self) -> dict[Use, ShadedStep]:
        steps = {}
        for step, stage, shader in self._shaders:
            if pair := _pair_in(shader, stage, self.modules[shader.module]):
                flow = pair.original.flow
                old, new = (StepLaunch(self.job(each, {}), step, flow) for each in (self.originals, self.rewrites))
                entry = InstrumentedEntry(pair.original, pair.rewrite, (old, new), steering=False)
                steps[Use(shader.module, pair, entry)] = step
        return steps

    @property
    def outputs_read(self) -> Sequence[Output]:
        labels = {step.label for step in self._job.steps if isinstance(step, Read)}
        return [output for output in self.outputs if output.label in labels]

    def shaders(self, of_rewrite: bool) -> list[PlacedShader]:
        if not self._steps:
            raise UnsupportedError("no step runs a shader under test")
        binaries = self.rewrites if of_rewrite else self.originals
        return [
            (use.pair.rewrite if of_rewrite else use.pair.original, self.launch(use, binaries)) for use in self._steps
        ]

    def job(self, binaries: Binaries, inputs: Inputs) -> Job:
        return replace(self._job, modules={**self._job.modules, **binaries})

    def launch(self, use: Use, binaries: Binaries) -> Launch:
        return StepLaunch(self.job(binaries, {}), self._steps[use], use.pair.original.flow)

    def untouched(self, inputs: Inputs) -> Data:
        reads = (step for step in self._job.steps if isinstance(step, Read))
        return {**self._given, **{r.label: getattr(self._job.resources[r.resource], "data", b"") for r in reads}}


def _extent(step: ShadedStep) -> tuple[int, ...]:
    return step.groups if isinstance(step, Dispatch) else (*step.size, step.vertices, step.instances)


def _pair_in(shader: Shader, stage: str, modules: ModulePair) -> EntryPointPair | None:
    """With the step's specialisation constants in force, as they may size arrays and the workgroup."""

    def find(modules: ModulePair) -> EntryPointPair | None:
        return next(
            (each for each in pairs_of(modules) if (each.entry.name, each.entry.stage) == (shader.entry, stage)), None
        )

    if not (pair := find(modules)) or not (spec := dict(shader.spec)):
        return pair
    constants = (constant for constant in pair.original.flow.interface.spec if constant.spec_id in spec)
    values = {each.name: np.array(int.from_bytes(spec[each.spec_id], "little")) for each in constants}
    return find(replace(modules, pins=Pins(values=values)))
