"""Defines a scenario: one set of inputs for one Job, whether the harness made the Job or a script brought it.

A Workload is what stays the same from one input to the next, and a Scenario adds the values. `engine/observe.py` runs
scenarios. There are two kinds of Workload: GeneratedWorkload here, and FixedWorkload for scripts and bundles.
"""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING, Self

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Array, Mask, Tolerance
from gpuval.engine.areas import Areas
from gpuval.engine.differences import Data, Output, outputs_of
from gpuval.engine.step_launch import VertexInDraw
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.module_names import SHADER, VERTEX
from gpuval.harness.options import PipelineState
from gpuval.instrument.entry import EntryVersion, InstrumentedEntry
from gpuval.instrument.influence import ByteMasks
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.rounding.bounds import Classed
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import InstrumentedRuns
from gpuval.runtime.job import Job
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.reflect.interface import EntryPoint

if TYPE_CHECKING:
    from gpuval.instrument.rounding.spread import Spread

Binaries = Mapping[str, bytes]  # one version of each module under test, by the Job's name for it
PlacedShader = tuple[EntryVersion, Launch]  # an entry point, and the dispatch or draw that runs it
EntryKey = tuple[str, str, str]  # the module, the stage and the name of an entry point


def key_of_entry(module: str, entry: EntryPoint) -> EntryKey:
    return module, entry.stage, entry.name


def entry_name(module: str, entry: EntryPoint) -> str:
    """Name an entry point for a message. Only a script's modules have names that the user knows."""
    name = f"the {entry.stage} entry point {entry.name}"
    return name if module in (SHADER, VERTEX) else f"{name} of {module}"


class Use(Struct, frozen=True, eq=False):
    """One step of a Job that runs an entry point under test, with the instrumented copies for that step."""

    module: str  # its key in the workload's `modules`
    pair: EntryPointPair  # the entry point, in the original and in the rewrite
    instrumented: InstrumentedEntry

    @property
    def entry_key(self) -> EntryKey:
        return key_of_entry(self.module, self.pair.entry)


class Workload(ABC):
    """A Job with two things left open: the values of its inputs, and which version of each module runs."""

    name: str
    modules: Mapping[str, ModulePair]  # those under test
    uses: Sequence[Use]  # the steps to screen; in a generated workload, the shader under test is first
    outputs: Sequence[Output]
    builder: JobBuilder | None = None  # if the harness made the Job; its inputs then have names, and can be shrunk
    is_lone_draw = False  # the Job is one draw that the harness did not build, as a frame's step is
    subpixel_bits = 0  # of a device that is not in the run, and whose values are judged all the same; 0 for none

    @property
    def originals(self) -> Binaries:
        return {name: pair.original for name, pair in self.modules.items()}

    @property
    def rewrites(self) -> Binaries:
        return {name: pair.rewrite.binary for name, pair in self.modules.items()}

    @property
    def states(self) -> frozenset[PipelineState]:
        """Return the pipeline states that it has beyond those of a plain draw."""
        return self.builder.options.variation.states if self.builder else frozenset()

    @property
    def outputs_read(self) -> Sequence[Output]:
        """Return the outputs that the Job reads back. A script can also expect things of a buffer that no step uses."""
        return self.outputs

    def name_in_job(self, module: str) -> str:
        """Return the key of a module under test in the Job's `modules`."""
        return module

    def cut_to(self, rows: Array, columns: Array) -> Areas | None:
        """Return the areas that hold these pixels, if the Job is a real draw that can be cut down to such."""
        return None

    def built_by(self, builder: JobBuilder) -> Self:
        """Return the workload with a builder that `JobBuilder.drawing_only` gave. It is for plain runs alone."""
        narrowed = copy(self)
        narrowed.builder = builder
        return narrowed

    @abstractmethod
    def shaders(self, of_rewrite: bool) -> list[PlacedShader]:
        """Return the user's shaders in each step that runs them, screened or not. There is at least one."""

    @abstractmethod
    def job(self, binaries: Binaries, inputs: Inputs) -> Job:
        """Build the Job that runs these versions of the modules on these inputs."""

    @abstractmethod
    def launch(self, use: Use, binaries: Binaries) -> Launch:
        """Return what runs an instrumented copy in the step of `use`, with these versions in the other steps."""

    @abstractmethod
    def untouched(self, inputs: Inputs) -> Data:
        """Return what each output holds before the Job runs. Empty bytes stand for zeros."""


class GeneratedWorkload(Workload):
    """The one dispatch or draw that the harness builds around an entry point."""

    builder: JobBuilder

    def __init__(
        self,
        pair: EntryPointPair,
        builder: JobBuilder,
        entry: InstrumentedEntry | None,
        tolerance: Tolerance,
        module: str = SHADER,
        vertex: EntryPointPair | None = None,
    ) -> None:
        """Make the workload for the entry point `pair`, whose module is called `module`.

        `entry` has its instrumented copies; with None, it is not screened. `vertex` is the vertex shader that a
        fragment shader is drawn with, if that is under test too.
        """
        self.name, self.pair, self.builder = pair.modules.name, pair, builder
        self._module, self._vertex = module, vertex
        self.outputs = outputs_of(builder, tolerance, pair.modules.tolerances)
        self.modules = {module: pair.modules}
        self.uses = [Use(module, pair, entry)] if entry else []
        if vertex:
            self.modules = {**self.modules, VERTEX: vertex.modules}
            # Both versions have the same interface, so the original's flow describes the launch of either.
            old = self._launch_vertex(vertex.original.flow, self.originals)
            new = self._launch_vertex(vertex.original.flow, self.rewrites)
            instrumented = InstrumentedEntry(vertex.original, vertex.rewrite, launches=(old, new), steering=False)
            self.uses.append(Use(VERTEX, vertex, instrumented))

    def name_in_job(self, module: str) -> str:
        return SHADER if module == self._module else module

    def job(self, binaries: Binaries, inputs: Inputs) -> Job:
        job = self.builder.job(self.pair.runnable(self.builder, binaries[self._module]), inputs)
        # The builder has put in the original vertex shader, so put the version that was asked for in its place.
        others = {name: binary for name, binary in binaries.items() if name != self._module}
        return replace(job, modules=job.modules | others) if others else job

    def launch(self, use: Use, binaries: Binaries) -> Launch:
        if use.module == self._module:
            # A JobBuilder is the Launch of the shader that it builds around.
            for_original, for_rewrite = self.builder.launches
            return for_original if binaries[self._module] == self.pair.modules.original else for_rewrite
        return self._launch_vertex(use.pair.original.flow, binaries)

    def shaders(self, of_rewrite: bool) -> list[PlacedShader]:
        main_shader = self.pair.rewrite if of_rewrite else self.pair.original
        vertex_shaders = self._unchanged_vertex_shaders
        if self._vertex:
            vertex_shaders = [self._vertex.rewrite if of_rewrite else self._vertex.original]
        binaries = self.rewrites if of_rewrite else self.originals
        placed: list[PlacedShader] = [(main_shader, self.builder.launches[of_rewrite])]
        for shader in vertex_shaders:
            placed.append((shader, self._launch_vertex(shader.flow, binaries)))
        return placed

    @cached_property
    def _unchanged_vertex_shaders(self) -> list[EntryVersion]:
        """Return the vertex shader that a case draws with, if it names one. Its rounding reaches the picture too."""
        _main_flow, *vertex_flows = self.builder.stage.flows
        return [EntryVersion(flow) for flow in vertex_flows]

    def _launch_vertex(self, vertex: Flow, binaries: Binaries) -> Launch:
        """Return what runs an instrumented copy of the vertex shader in this workload's draw."""
        blank = {block.name: block.default or bytes(block.size) for block in self.builder.blocks}
        return VertexInDraw(partial(self.job, binaries), blank, vertex)

    def untouched(self, inputs: Inputs) -> Data:
        return {block.name: inputs[block.name] for block in self.builder.blocks if block.output}


class MutantAnswer(Struct, frozen=True, array_like=True):
    """What one search with mutants found; see `engine/observed/values.py`. The cache keeps it, so it is plain data."""

    runs: int
    was_cut_short: bool
    observed: list[tuple[int, int]]  # the origin and the component of each value


MutantAnswers = dict[str, MutantAnswer]  # by a digest of all that was asked


class Measurements(Struct):
    """What has been measured for one scenario: the values that Vulkan allows, and which values are observed.

    All devices share it, and so does a second run of the scenario.
    """

    spreads: "dict[Hashable, Spread | GpuvalError]" = {}  # or why measuring failed; by what was measured
    classed: dict[Hashable, tuple[Mask, Classed]] = {}  # for a real draw: the elements asked about, and the answer
    runs: list[InstrumentedRuns] = []  # that measured them
    mutants: MutantAnswers = {}


@dataclass(frozen=True, eq=False)
class Scenario:
    """A workload with values for its inputs."""

    workload: Workload
    inputs: Inputs = field(default_factory=dict)
    given: bool = False  # by the user or a golden, so it is run even where the original is undefined
    ignored: ByteMasks = field(default_factory=dict)  # output bytes that are known beforehand not to count
    is_screened_late: bool = False  # only in a second look, as a whole picture is slow to screen and seldom differs
    replayed: bool = False  # it comes from a bundle, so a finding needs no new one
    measured: Measurements = field(default_factory=Measurements, init=False)
