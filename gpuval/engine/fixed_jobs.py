"""Makes a workload of a Job that the harness did not build, such as a script's or a bundle's."""

import operator
from collections.abc import Hashable, Mapping, Sequence
from functools import cached_property

import numpy as np
from msgspec.structs import astuple, replace

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.engine.areas import Areas, can_cut, find_lone_draw
from gpuval.engine.differences import Data, Output
from gpuval.engine.scenario import Binaries, PlacedShader, Use, Workload
from gpuval.engine.sources.base import Pairs
from gpuval.engine.step_launch import ShadedStep, StepLaunch, shaders_of
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.instrument.launch import Inputs, Launch
from gpuval.pairs.entry_points import EntryPointPair, pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.runtime.job import Dispatch, Job, Read, Shader

MAX_SCREENED_STEPS = 32  # each costs a compile, and a few runs of the whole Job
_MOST_BYTES_KEPT = 384 << 10  # of originals; their analyses and copies take some hundred times as much
_kept_pairs: dict[Hashable, tuple[ModulePair, list[EntryPointPair]]] = {}  # the least recently used first


class FixedWorkload(Workload):
    """A whole Job with all its inputs, of which some modules are under test."""

    def __init__(
        self,
        name: str,
        job: Job,
        modules: Mapping[str, ModulePair],
        outputs: Sequence[Output],
        given: Data,
        screened: bool,
    ) -> None:
        """`given` holds the outputs that no step touches. With `screened`, each step that is under test is a Use."""
        self.name, self.modules, self.outputs = name, modules, outputs
        self._job, self._given = job, given
        self.is_lone_draw = find_lone_draw(job) is not None
        distinct_steps = dict.fromkeys(step for step in job.steps if isinstance(step, ShadedStep) and _does_work(step))
        under_test = [
            (step, stage, shader)
            for step in distinct_steps
            for stage, shader in shaders_of(step).items()
            if shader.module in modules
        ]
        self._under_test = under_test[:MAX_SCREENED_STEPS]
        self.has_unscreened_steps = screened and len(under_test) > MAX_SCREENED_STEPS
        self.screened_steps = self._steps_by_use if screened else {}
        self.uses = list(self.screened_steps)

    @cached_property
    def _steps_by_use(self) -> dict[Use, ShadedStep]:
        steps = {}
        for step, stage, shader in self._under_test:
            if pair := _find_specialised_pair(shader, stage, self.modules[shader.module]):
                old = StepLaunch(self.job(self.originals, {}), step, pair.original.flow)
                new = StepLaunch(self.job(self.rewrites, {}), step, pair.original.flow)
                entry = InstrumentedEntry(pair.original, pair.rewrite, (old, new), steering=False)
                steps[Use(shader.module, pair, entry)] = step
        return steps

    @property
    def outputs_read(self) -> Sequence[Output]:
        labels = {step.label for step in self._job.steps if isinstance(step, Read)}
        return [output for output in self.outputs if output.label in labels]

    def shaders(self, of_rewrite: bool) -> list[PlacedShader]:
        if not self._steps_by_use:
            raise UnsupportedError("no step runs a shader under test")
        if of_rewrite:
            return [(use.pair.rewrite, self.launch(use, self.rewrites)) for use in self._steps_by_use]
        return [(use.pair.original, self.launch(use, self.originals)) for use in self._steps_by_use]

    @cached_property
    def _can_cut(self) -> bool:
        """Whether the Job is one draw in which no pixel can affect another."""
        flows = [use.pair.original.flow for use in self._steps_by_use]
        flows += [use.pair.rewrite.flow for use in self._steps_by_use]
        are_independent = not any(flow.writes_resources or flow.shares_values for flow in flows)
        return can_cut(self._job) and are_independent and len(self._steps_by_use) == 2  # both stages are known

    def cut_to(self, rows: Array, columns: Array) -> Areas | None:
        return Areas(self._job, rows, columns) if self._can_cut else None

    def job(self, binaries: Binaries, inputs: Inputs) -> Job:
        return replace(self._job, modules={**self._job.modules, **binaries})

    def launch(self, use: Use, binaries: Binaries) -> Launch:
        return StepLaunch(self.job(binaries, {}), self._steps_by_use[use], use.pair.original.flow)

    def untouched(self, inputs: Inputs) -> Data:
        data = dict(self._given)
        for step in self._job.steps:
            if isinstance(step, Read):
                data[step.label] = getattr(
                    self._job.resources[step.resource], "stencil" if step.stencil else "data", b""
                )
        return data


def find_pairs_run_by(job: Job, every: Pairs) -> Pairs:
    """Return the entry points that a Job runs. Of a module that it never runs, return all."""
    steps = (step for step in job.steps if isinstance(step, ShadedStep))
    run = {(shader.module, shader.entry) for step in steps for shader in shaders_of(step).values()}
    return {
        module: [pair for pair in pairs if (module, pair.entry.name) in run] or pairs for module, pairs in every.items()
    }


def _does_work(step: ShadedStep) -> bool:
    """Tell whether a step starts any invocation."""
    if isinstance(step, Dispatch):
        return all(step.groups)
    return all((*step.size, step.vertices, step.instances))


def list_kept_pairs(modules: ModulePair, pins: Pins | None = None, spec: Hashable = ()) -> list[EntryPointPair]:
    """Like `pairs_of`, but give the same pairs again for the same modules, with the instrumented copies that they have.

    A frame's shader serves many steps, and each copy of it takes some tenths of a second to build. With `pins`, those
    replace the modules' own, and `spec` must stand for them.
    """
    key = modules.name, modules.original, modules.rewrite.binary, spec
    kept = _kept_pairs.pop(key, None)
    if not (kept and all(map(operator.is_, astuple(kept[0])[2:], astuple(modules)[2:]))):  # all but name and original
        kept = modules, pairs_of(replace(modules, pins=pins) if pins else modules)
    _kept_pairs[key] = kept
    while len(_kept_pairs) > 1 and sum(len(each.original) for each, _ in _kept_pairs.values()) > _MOST_BYTES_KEPT:
        del _kept_pairs[next(iter(_kept_pairs))]
    return kept[1]


def _find_specialised_pair(shader: Shader, stage: str, modules: ModulePair) -> EntryPointPair | None:
    """Return the entry point that a step runs, under its specialisation constants, as those may size arrays."""

    def find_in(pairs: list[EntryPointPair]) -> EntryPointPair | None:
        return next((pair for pair in pairs if pair.entry.name == shader.entry and pair.entry.stage == stage), None)

    pair, bytes_by_id = find_in(list_kept_pairs(modules)), dict(shader.spec)
    if not (pair and bytes_by_id):
        return pair
    values = {
        constant.name: np.array(int.from_bytes(bytes_by_id[constant.spec_id], "little"))
        for constant in pair.original.flow.interface.spec
        if constant.spec_id in bytes_by_id
    }
    return find_in(list_kept_pairs(modules, Pins(values=values), (shader.entry, stage, shader.spec)))
