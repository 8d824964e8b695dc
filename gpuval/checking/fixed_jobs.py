"""Lets the instruments into a Job that the harness did not make."""

import dataclasses
from collections.abc import Mapping, Sequence
from itertools import count
from math import prod

import numpy as np
from msgspec.structs import replace

from gpuval.checking.differences import Data, Output
from gpuval.checking.entry_points import EntryPointPair, pairs_of
from gpuval.checking.modules import ModulePair
from gpuval.checking.scenario import Binaries, Use, Workload
from gpuval.harness.job_builder import LARGE_BYTES
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.instrument.launch import CONTROL, FIRST_CONTROL, Inputs, Launch, RuntimeArray
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Image, Job, Read, Shader
from gpuval.spirv.reflect.places import Place

MAX_SCREENED_STEPS = 32  # each costs a compile, and a few runs of the whole Job
_TRACE = "gpuval trace"  # no script or bundle has a resource of this name
ShadedStep = Dispatch | Draw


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
        shaded = (step for step in job.steps if isinstance(step, ShadedStep) and _shader(step).module in modules)
        steps = [step for step in dict.fromkeys(shaded) if screened and all(_extent(step))]
        self.unscreened = len(steps[MAX_SCREENED_STEPS:])
        self.steps: dict[Use, ShadedStep] = {}
        for step in steps[:MAX_SCREENED_STEPS]:
            if pair := _pair_in(step, modules[_shader(step).module]):
                old, new = (_FixedLaunch(self.job(each, {}), step, pair) for each in (self.originals, self.rewrites))
                entry = InstrumentedEntry(pair.original, pair.rewrite, (old, new), steering=False)
                self.steps[Use(_shader(step).module, pair, entry)] = step
        self.uses = list(self.steps)

    def job(self, binaries: Binaries, inputs: Inputs) -> Job:
        return replace(self._job, modules={**self._job.modules, **binaries})

    def launch(self, use: Use, binaries: Binaries) -> Launch:
        return _FixedLaunch(self.job(binaries, {}), self.steps[use], use.pair)

    def untouched(self, inputs: Inputs) -> Data:
        reads = (step for step in self._job.steps if isinstance(step, Read))
        return {**self._given, **{r.label: getattr(self._job.resources[r.resource], "data", b"") for r in reads}}


def _shader(step: ShadedStep) -> Shader:
    return step.shader if isinstance(step, Dispatch) else step.fragment


def _extent(step: ShadedStep) -> tuple[int, ...]:
    return step.groups if isinstance(step, Dispatch) else step.size


def _pair_in(step: ShadedStep, modules: ModulePair) -> EntryPointPair | None:
    """With the step's specialisation constants in force, as they may size arrays and the workgroup."""
    shader, stage = _shader(step), "compute" if isinstance(step, Dispatch) else "fragment"

    def find(modules: ModulePair) -> EntryPointPair | None:
        return next(
            (each for each in pairs_of(modules) if (each.entry.name, each.entry.stage) == (shader.entry, stage)), None
        )

    if not (pair := find(modules)) or not (spec := dict(shader.spec)):
        return pair
    constants = (constant for constant in pair.original.flow.interface.spec if constant.spec_id in spec)
    values = {each.name: np.array(int.from_bytes(spec[each.spec_id], "little")) for each in constants}
    return find(dataclasses.replace(modules, pins=Pins(values=values)))


class _FixedLaunch(Launch):
    """One step of a fixed Job, however often the Job repeats it."""

    repeats = True

    def __init__(self, job: Job, step: ShadedStep, pair: EntryPointPair) -> None:
        self._job, self._step, flow = job, step, pair.original.flow
        self.compute = isinstance(step, Dispatch)
        self.groups = step.groups if isinstance(step, Dispatch) else (1, 1, 1)
        x, y, z = (n * size for n, size in zip(self.groups, flow.interface.local_size, strict=True))
        self.grid = (x, y, z) if isinstance(step, Dispatch) else (*step.size, 1)
        self.lanes = prod(self.grid)
        self._sizes: dict[Place, int] = {
            ("binding", each.set, each.binding): self._size(each) for each in step.bindings
        }
        taken = {binding.binding for binding in step.bindings} | {each.binding for each in flow.interface.resources}
        self.control_binding = next(number for number in count() if number not in taken)
        self.total_bytes = sum(len(getattr(resource, "data", b"")) for resource in job.resources.values())
        self.large = self.total_bytes > LARGE_BYTES
        self.descriptors = max((len(binding.descriptors) for binding in step.bindings), default=1)
        self.samples = max((each.samples for each in job.resources.values() if isinstance(each, Image)), default=1)

    def _size(self, binding: Binding) -> int:
        resources = self._job.resources
        sizes = (d.size or len(getattr(resources.get(d.resource), "data", b"")) - d.offset for d in binding.descriptors)
        return max(sizes, default=0)

    def length_of(self, array: RuntimeArray) -> int:
        """Behind an address it is unknown, and no index is taken for wrong."""
        size = self._sizes.get(array.place)
        return 1 << 24 if size is None else max(1, -(-(size - array.offset) // array.stride))

    def job(self, module: bytes, inputs: Inputs, control: bytes | None = None) -> Job:
        assert control
        job, slot = self._job, "shader" if self.compute else "fragment"
        extra = Binding(0, self.control_binding, "storage_buffer", (Descriptor(_TRACE),))
        shader = replace(_shader(self._step), module=_TRACE)
        traced = replace(self._step, bindings=(*self._step.bindings, extra), **{slot: shader})
        steps = [traced if step == self._step else step for step in job.steps]
        if steps.count(traced) > 1:
            steps.insert(steps.index(traced) + 1, Read(_TRACE, FIRST_CONTROL))
        return replace(
            job,
            modules=job.modules | {_TRACE: module},
            resources=job.resources | {_TRACE: Buffer(control)},
            steps=(*steps, Read(_TRACE, CONTROL)),
            features=job.features + ("fragmentStoresAndAtomics",) * (not self.compute),
        )
