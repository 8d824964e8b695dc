"""The inputs that a device is tried on, each of which can be run with any version of the modules."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from gpuval.compare.arrays import EXACT
from gpuval.engine.fixed_jobs import FixedWorkload
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Binaries, GeneratedWorkload, Scenario, Workload
from gpuval.engine.step_launch import ShadedStep, shaders_of
from gpuval.harness.stages.fragment import VERTEX
from gpuval.instrument.definedness import ByteMasks
from gpuval.instrument.entry import EntryVersion, InstrumentedEntry
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.site import Rewrite
from gpuval.runtime.job import Job


@dataclass(eq=False)
class Exhibit:
    """One input. It has oracles if values were stored for it; otherwise the reference says what is right."""

    scenario: Scenario
    oracles: Sequence[Oracle] = ()
    ignored: ByteMasks = field(default_factory=dict)  # what the original leaves undefined
    subgroup_size: int = 0  # on the reference, if the shader can tell

    @cached_property
    def original(self) -> Scenario:
        """With no rewrite beside the original."""
        return Scenario(alone(self.scenario.workload, {}), self.scenario.inputs, self.scenario.given)

    @cached_property
    def constants(self) -> dict[int, int]:
        workload = self.scenario.workload
        return constants_given(workload.job(workload.originals, self.scenario.inputs))


def constants_given(job: Job) -> dict[int, int]:
    """The bits that a Job gives to specialisation constants, by SpecId."""
    shaders = (each for step in job.steps if isinstance(step, ShadedStep) for each in shaders_of(step).values())
    return {id: int.from_bytes(value, "little") for shader in shaders for id, value in shader.spec}


def alone(workload: Workload, binaries: Binaries) -> Workload:
    """With these modules in place of the originals, and no rewrite. Its bounds and screening are then theirs."""
    if not isinstance(workload, GeneratedWorkload):
        job = workload.job({**workload.originals, **binaries}, {})
        return FixedWorkload(workload.name, job, {}, workload.outputs, workload.untouched({}), screened=False)
    module, builder = next(iter(workload.modules)), workload.builder
    pair = _unchanged(workload.pair, binaries.get(module))
    entry = InstrumentedEntry(pair.original, None, (builder, builder), steering=False)
    if workload.uses and module not in binaries:
        entry = workload.uses[0].instrumented  # which is compiled already
    made = GeneratedWorkload(pair, builder, entry, EXACT, module)
    made.outputs = workload.outputs
    if builder.pins.vertex and module != VERTEX and (vertex := binaries.get(VERTEX)):
        made.modules = {**made.modules, VERTEX: ModulePair(workload.name, vertex, Rewrite(vertex))}
    return made


def _unchanged(pair: EntryPointPair, binary: bytes | None) -> EntryPointPair:
    version = EntryVersion(pair.flow_in(binary)) if binary else pair.original
    binary = binary or pair.modules.original
    return EntryPointPair(replace(pair.modules, original=binary, rewrite=Rewrite(binary)), version, version, [])
