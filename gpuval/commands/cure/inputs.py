"""Keeps the inputs that a device is tried on. Each can run with any version of the modules in the original's place."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from gpuval.compare.arrays import EXACT
from gpuval.engine.fixed_jobs import FixedWorkload
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Binaries, GeneratedWorkload, Scenario, Workload
from gpuval.engine.step_launch import ShadedStep, shaders_of
from gpuval.harness.module_names import VERTEX
from gpuval.instrument.entry import EntryVersion, InstrumentedEntry
from gpuval.instrument.influence import ByteMasks
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.interface.layouts import LayoutChanges
from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.site import Rewrite
from gpuval.runtime.job import Job


@dataclass(eq=False)
class KeptInput:
    """One input. It has oracles if values were stored for it; otherwise the sound device says what is right."""

    scenario: Scenario
    oracles: Sequence[Oracle] = ()
    ignored: ByteMasks = field(default_factory=dict)  # what the original leaves undefined
    subgroup_size: int = 0  # on the sound device, if the shader can tell

    @property
    def original(self) -> Scenario:
        """Return a scenario with the original alone, and no rewrite beside it.

        It is a new one each time, since a scenario keeps the bounds that are measured on it, with every run's outputs.
        """
        return self.run_with(self._original_workload)

    @cached_property
    def _original_workload(self) -> Workload:
        return with_modules(self.scenario.workload, {})

    def run_with(self, workload: Workload) -> Scenario:
        """Return the scenario that gives this input to another workload."""
        return Scenario(workload, self.scenario.inputs, self.scenario.given)

    @cached_property
    def constants(self) -> dict[int, int]:
        """Return the bits that this input gives to specialisation constants, by SpecId."""
        workload = self.scenario.workload
        return find_constants(workload.job(workload.originals, self.scenario.inputs))


def find_constants(job: Job) -> dict[int, int]:
    """Return the bits that a Job gives to specialisation constants, by SpecId."""
    shaders = (each for step in job.steps if isinstance(step, ShadedStep) for each in shaders_of(step).values())
    return {id: int.from_bytes(value, "little") for shader in shaders for id, value in shader.spec}


def with_modules(workload: Workload, binaries: Binaries) -> Workload:
    """Return a workload that has these modules in place of the originals, and no rewrite.

    Its screening and its bounds are then those of these modules.
    """
    if not isinstance(workload, GeneratedWorkload):
        job = workload.job({**workload.originals, **binaries}, {})
        own = {name: job.modules[name] for name in workload.modules}
        modules = {name: ModulePair(workload.name, binary, Rewrite(binary)) for name, binary in own.items()}
        return FixedWorkload(workload.name, job, modules, workload.outputs, workload.untouched({}), screened=False)
    module, builder = next(iter(workload.modules)), workload.builder
    pair = _pair_with_itself(workload.pair, binaries.get(module))
    if workload.uses and module not in binaries:
        entry = workload.uses[0].instrumented  # its copies are compiled already
    else:
        # There is no rewrite to instrument, and one builder lays out the Job for both sides.
        entry = InstrumentedEntry(pair.original, None, (builder, builder), steering=False)
    made = GeneratedWorkload(pair, builder, entry, EXACT, module)
    made.outputs = workload.outputs
    if builder.pins.vertex and module != VERTEX and (vertex := binaries.get(VERTEX)):
        made.modules = {**made.modules, VERTEX: ModulePair(workload.name, vertex, Rewrite(vertex))}
    return made


def _pair_with_itself(pair: EntryPointPair, binary: bytes | None) -> EntryPointPair:
    """Return a pair whose two sides are both this module, or both the original if it is None."""
    version = EntryVersion(pair.flow_in(binary)) if binary else pair.original
    binary = binary or pair.modules.original
    return EntryPointPair(
        replace(pair.modules, original=binary, rewrite=Rewrite(binary)), version, version, [], LayoutChanges()
    )
