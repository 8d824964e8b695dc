"""One input on any Job, whether the harness made it, or a script or a bundle brought it."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Tolerance
from gpuval.engine.differences import Data, Output, outputs_of
from gpuval.engine.step_launch import VertexInDraw
from gpuval.harness.job_builder import SHADER, JobBuilder
from gpuval.harness.options import PipelineState
from gpuval.harness.stages.fragment import VERTEX
from gpuval.instrument.definedness import ByteMasks
from gpuval.instrument.entry import EntryVersion, InstrumentedEntry
from gpuval.instrument.launch import Inputs, Launch
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.modules import ModulePair
from gpuval.runtime.job import Job
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.reflect.interface import EntryPoint

if TYPE_CHECKING:
    from gpuval.instrument.rounding.spread import Spread

Binaries = Mapping[str, bytes]  # a version of each module under test, by the Job's name for it
PlacedShader = tuple[EntryVersion, Launch]


class Use(Struct, frozen=True, eq=False):
    """One step of a Job that runs an entry point under test."""

    module: str
    pair: EntryPointPair
    instrumented: InstrumentedEntry

    @property
    def entry_key(self) -> "EntryKey":
        return key_of_entry(self.module, self.pair.entry)


EntryKey = tuple[str, str, str]  # the module, the stage and the name


def key_of_entry(module: str, entry: EntryPoint) -> EntryKey:
    return module, entry.stage, entry.name


def entry_name(module: str, entry: EntryPoint) -> str:
    return f"the {entry.stage} entry point {entry.name}" + f" of {module}" * (module not in (SHADER, VERTEX))


class Workload(ABC):
    """A Job but for the values of its inputs and the versions of its modules."""

    name: str
    modules: Mapping[str, ModulePair]
    uses: Sequence[Use]  # those to screen
    outputs: Sequence[Output]
    builder: JobBuilder | None = None  # where the inputs have names, and so can be shrunk

    @property
    def originals(self) -> Binaries:
        return {name: modules.original for name, modules in self.modules.items()}

    @property
    def rewrites(self) -> Binaries:
        return {name: modules.rewrite.binary for name, modules in self.modules.items()}

    @property
    def states(self) -> frozenset[PipelineState]:
        return self.builder.options.variation.states if self.builder else frozenset()

    @property
    def outputs_read(self) -> Sequence[Output]:
        """Those that the Job reads back."""
        return self.outputs

    def name_in_job(self, module: str) -> str:
        return module

    @abstractmethod
    def shaders(self, of_rewrite: bool) -> list[PlacedShader]:
        """The user's shaders in each step that runs them, whether or not they are screened. There is at least one."""

    @abstractmethod
    def job(self, binaries: Binaries, inputs: Inputs) -> Job: ...

    @abstractmethod
    def launch(self, use: Use, binaries: Binaries) -> Launch:
        """For an instrumented copy in this step, with these versions in the others."""

    @abstractmethod
    def untouched(self, inputs: Inputs) -> Data:
        """What each output holds before the Job runs. Empty bytes stand for zeros."""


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
        """`module` is the Plan's name for the pair's. `vertex` is the draw's vertex shader, if that is under test."""
        self.pair, self.builder, self.name, self._module = pair, builder, pair.modules.name, module
        self._vertex = vertex
        self.modules = {module: pair.modules} | ({VERTEX: vertex.modules} if vertex else {})
        self.uses = [Use(module, pair, entry)] if entry else []
        self.outputs = outputs_of(builder, tolerance, pair.modules.tolerances)
        if vertex:
            old, new = (self._in_draw(vertex.original.flow, each) for each in (self.originals, self.rewrites))
            self.uses.append(Use(VERTEX, vertex, InstrumentedEntry(vertex.original, vertex.rewrite, (old, new), False)))

    def name_in_job(self, module: str) -> str:
        return SHADER if module == self._module else module

    def job(self, binaries: Binaries, inputs: Inputs) -> Job:
        job = self.builder.job(self.pair.runnable(self.builder, binaries[self._module]), inputs)
        others = {name: binary for name, binary in binaries.items() if name != self._module}
        return replace(job, modules=job.modules | others) if others else job

    def launch(self, use: Use, binaries: Binaries) -> Launch:
        return self.builder if use.module == self._module else self._in_draw(use.pair.original.flow, binaries)

    def shaders(self, of_rewrite: bool) -> list[PlacedShader]:
        own, *vertex = (
            each.rewrite if of_rewrite else each.original for each in filter(None, (self.pair, self._vertex))
        )
        binaries = self.rewrites if of_rewrite else self.originals
        return [
            (own, self.builder),
            *((each, self._in_draw(each.flow, binaries)) for each in vertex or self._unchanged_vertex),
        ]

    @cached_property
    def _unchanged_vertex(self) -> list[EntryVersion]:
        return [EntryVersion(flow) for flow in self.builder.stage.flows[1:]]

    def _in_draw(self, vertex: Flow, binaries: Binaries) -> Launch:
        blank = {memory.name: memory.default or bytes(memory.size) for memory in self.builder.memories}
        return VertexInDraw(partial(self.job, binaries), blank, vertex)

    def untouched(self, inputs: Inputs) -> Data:
        return {memory.name: inputs[memory.name] for memory in self.builder.memories if memory.output}


@dataclass(frozen=True, eq=False)
class Scenario:
    """A workload with values for its inputs."""

    workload: Workload
    inputs: Inputs = field(default_factory=dict)
    given: bool = False  # by the user, so it is run even where the original is undefined
    ignored: ByteMasks = field(default_factory=dict)  # what is known beforehand not to count
    replayed: bool = False  # it comes from a bundle, so a finding needs no new one
    spreads: "dict[Hashable, Spread | GpuvalError]" = field(default_factory=dict, init=False)  # its bounds, so far
