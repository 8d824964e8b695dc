"""Runs the two uninstrumented modules on one input and one device, and sorts out which differences count."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from gpuval.checking.differences import Data, Difference, Output, differences, outputs_of
from gpuval.checking.entry_points import EntryPointPair
from gpuval.compare.arrays import Array, Mask
from gpuval.harness.inputs.explore import InstrumentedEntry
from gpuval.harness.resources.blocks import Inputs
from gpuval.instrument.definedness import DefinednessCheck, Screening, mark_changes
from gpuval.instrument.guards import LOOP_BUDGET, Fault
from gpuval.results.failures import run_twice
from gpuval.runner.devices import DevicePool
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Job

_PATIENT_MESA = 26  # the first that was seen to finish long loops


class Observer:
    """For one device and one InstrumentedEntry."""

    def __init__(self, pool: DevicePool, device: Device, pair: EntryPointPair, bench: InstrumentedEntry) -> None:
        self.pool, self.device, self.pair, self.bench = pool, device, pair, bench
        self.screen = DefinednessCheck(bench.tracer, pool.tracing(device))
        self.outputs = outputs_of(bench.builder, pool.settings.tolerance, pair.subject.tolerances)

    @cached_property
    def rewrite_screen(self) -> DefinednessCheck:
        return DefinednessCheck(self.bench.rewrite_tracer, self.pool.tracing(self.device))

    def vet(self, screening: Screening) -> Screening:
        """Counted loops may run past the usual budget, but an older lavapipe would end them without a word."""
        cuts_loops = (
            self.device.driver == "lavapipe" and int(self.device.driver_version.partition(".")[0]) < _PATIENT_MESA
        )
        if cuts_loops and screening.trace and screening.trace.longest > LOOP_BUDGET and not screening.fault:
            return replace(screening, fault=Fault("loop", "the loops run longer than this lavapipe lets them"))
        return screening

    def job(self, binary: bytes, inputs: Inputs) -> Job:
        return self.bench.builder.job(self.pair.runnable(self.bench.builder, binary), inputs)

    def run(self, binary: bytes, inputs: Inputs, which: str) -> Data:
        return run_twice(self.pool.worker(self.device), self.job(binary, inputs), which)

    def observe(self, screening: Screening) -> "Observation":
        subject, inputs = self.pair.subject, screening.inputs
        original = self.run(subject.original, inputs, "original")
        return Observation(
            self, screening, original, self.run(subject.rewrite.binary, inputs, "rewrite"), screening.undefined
        )

    def look(self, inputs: Inputs) -> "Observation | None":
        """Screens with every poison, and masks what the original does not repeat. None if the input will not do."""
        screening = self.vet(self.screen.screen(inputs, thorough=True))
        if screening.fault:
            return None
        seen = self.observe(screening)
        ignored = dict(screening.undefined)
        unsteady = mark_changes(ignored, seen.original, self.run(self.pair.subject.original, inputs, "original"))
        return Observation(self, screening, seen.original, seen.rewrite, ignored, unsteady)


@dataclass(frozen=True, eq=False)
class Observation:
    observer: Observer
    screening: Screening
    original: Data
    rewrite: Data
    ignored: dict[str, Array]  # by output: the bytes that the original leaves undefined
    unsteady: bool = False  # whether the original changed between two runs, where no poison explains it

    @cached_property
    def differences(self) -> list[Difference]:
        return differences(self.observer.outputs, self.original, self.rewrite, self.ignored)

    @cached_property
    def accusing(self) -> list[Difference]:
        """The differences that the pass's contract does not allow."""
        found = (each.within(~self.reach_of(self.screening.band, each.output)) for each in self.differences)
        return [difference for difference in found if difference]

    def reach_of(self, lanes: Array, output: Output) -> Mask:
        """The elements that the lanes of these records can have touched: their own pixels, or else all."""
        builder = self.observer.bench.builder
        own_pixel = any(memory.role == "target" and memory.name == output.label for memory in builder.outputs)
        if own_pixel and not (builder.derivatives or builder.pins.vertex):
            return np.broadcast_to(
                self.observer.bench.tracer.by_lane(lanes).reshape(*builder.size[::-1], 1), output.field.shape
            )
        return np.full(output.field.shape, lanes.any())
