"""Runs a scenario on one device: first the instrumented original, then the two modules as they are."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, partial

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.compare.arrays import Mask, unequal_bits
from gpuval.devices.pool import DevicePool
from gpuval.engine.bounds import MeasuredBounds
from gpuval.engine.differences import Data, Difference, Output, differences
from gpuval.engine.scenario import Binaries, Scenario, Use
from gpuval.instrument.definedness import ByteMasks, DefinednessCheck, MoreStandIns, Screening
from gpuval.instrument.faults import Fault
from gpuval.instrument.guards import LOOP_BUDGET
from gpuval.instrument.thresholds import StandIns
from gpuval.instrument.tracer import Tracer
from gpuval.instrument.undefined_values import STRICT, UNSET
from gpuval.pairs.unrolling import as_run_on
from gpuval.results.failures import VerdictError, run_twice
from gpuval.results.result import Verdict
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import DeviceLostError
from gpuval.runtime.job import Job, Outputs

_MAX_KEPT_CHECKS = 128
_PATIENT_MESA = 26  # the first lavapipe that was seen to finish long loops


class ScenarioRunner:
    """One device, and the instrumented copies that have run on it."""

    def __init__(self, pool: DevicePool, device: Device) -> None:
        self.pool, self.device = pool, device
        self._checks: dict[tuple[Tracer, bool], DefinednessCheck] = {}
        self.hints_dropped: dict[str, int] = {}  # to unroll, by which version of the modules ran
        self.screened_elsewhere = ""  # why the steering device ran an instrumented copy for this one

    def definedness(self, tracer: Tracer, of_rewrite: bool = False) -> DefinednessCheck:
        if (tracer, of_rewrite) not in self._checks:
            while len(self._checks) >= _MAX_KEPT_CHECKS:
                del self._checks[next(iter(self._checks))]
            self._checks[tracer, of_rewrite] = DefinednessCheck(tracer, self._trace, of_rewrite)
        return self._checks[tracer, of_rewrite]

    def _trace(self, jobs: list[Job]) -> list[Outputs] | str:
        """A copy stores what it sees. A phone may have no storage buffer to spare, or let no vertex shader store."""
        pool = self.pool
        try:
            return pool.tracing(self.device)(jobs)
        except UnsupportedError as error:
            if self.device == pool.steering:
                raise
            outputs, self.screened_elsewhere = pool.tracing(pool.steering)(jobs), str(error)
            return outputs

    def screen(self, scenario: Scenario, thorough: bool = False, known: Screening | None = None) -> list[Screening]:
        """Of the original, for each use. `known` is one that this device has made already."""
        found = [known] if known else [self.screen_use(scenario, use, thorough) for use in scenario.workload.uses]
        return list(map(self._vetted, found))

    def screen_use(self, scenario: Scenario, use: Use, thorough: bool, of_rewrite: bool = False) -> Screening:
        try:
            tracer = use.instrumented.rewrite_tracer if of_rewrite else use.instrumented.tracer
            also: MoreStandIns = partial(_stand_ins_of_rewrite, use) if thorough and not of_rewrite else list
            return self.definedness(tracer, of_rewrite).screen(scenario.inputs, thorough, also)
        except (UnsupportedError, InputError) as error:
            if not (scenario.given or of_rewrite):
                raise
            return Screening(scenario.inputs, None, Fault("driver", str(error)))

    def _vetted(self, screening: Screening) -> Screening:
        """Counted loops may run past the usual budget, but an older lavapipe would end them without a word."""
        device, trace = self.device, screening.trace
        cuts_loops = device.driver == "lavapipe" and int(device.driver_version.partition(".")[0]) < _PATIENT_MESA
        if cuts_loops and trace and trace.longest > LOOP_BUDGET and not screening.fault:
            return replace(screening, fault=Fault("loop", "the loops run longer than this lavapipe lets them"))
        if trace and trace.overruns and not (self.pool.settings.robust or screening.fault):
            return replace(screening, fault=Fault("index", "an access is outside its buffer, with no robust access"))
        return screening

    def run(self, scenario: Scenario, binaries: Binaries, which: str) -> Data:
        workload, inputs = scenario.workload, scenario.inputs
        binaries, self.hints_dropped[which] = as_run_on(self.device, binaries)
        try:
            data = run_twice(self.pool.worker(self.device), workload.job(binaries, inputs), which)
        except DeviceLostError as error:
            if which == "original":
                raise
            self.run(scenario, workload.originals, "original")  # a device that has broken down blames no rewrite
            raise VerdictError(Verdict.CRASH, f"on the {which}, and not on the original: {error}") from None
        return {**workload.untouched(inputs), **data}

    def observe(self, scenario: Scenario, screenings: list[Screening], repeats: int = 0) -> "Observation":
        """With `repeats`, it runs the original that many times more, to see what does not stay the same."""
        old, new = scenario.workload.originals, scenario.workload.rewrites
        original = self.run(scenario, old, "original")
        rewrite = original if new == old else self.run(scenario, new, "rewrite")
        undefined = union_of(scenario.ignored, *(screening.undefined for screening in screenings))
        again = (self.run(scenario, old, "original") for _ in range(repeats))
        moved = (each for data in again for each in differences(scenario.workload.outputs, original, data, undefined))
        # A race shows in other elements each time, so none of a buffer that has one can be trusted.
        spoilt = {each.output.label: np.ones(len(original[each.output.label]), np.uint8) for each in moved}
        return Observation(self, scenario, screenings, original, rewrite, undefined | spoilt, bool(spoilt), repeats > 0)

    def look(self, scenario: Scenario, repeats: int = 1) -> "Observation | None":
        """Afresh, and with every stand-in for undefined values. None if the input turns out not to do."""
        screenings = self.screen(scenario, thorough=True)
        fault = first_fault(screenings)
        if fault and fault.kind != "order" and not scenario.given:
            return None
        return self._with_unset_drawn(self.observe(scenario, screenings, repeats))

    def _with_unset_drawn(self, seen: "Observation") -> "Observation":
        """Where the modules differ, the original may follow unset values in a way that no fixed stand-in shows."""
        if not (any(each.has_unset for each in seen.screenings) and seen.unequal):
            return seen

        def sought(marks: ByteMasks) -> int:
            return sum(int((each.where & ~each.output.any_byte(marks)).sum()) for each in seen.unequal)

        screenings = [
            self.definedness(each.trace.tracer).scattered(each, sought) if each.trace else each
            for each in seen.screenings
        ]
        ignored = union_of(seen.ignored, *(each.undefined for each in screenings))
        return replace(seen, screenings=screenings, ignored=ignored)

    def screen_rewrite(self, scenario: Scenario, use: Use, before: Screening, thorough: bool) -> Screening:
        """Values drawn at random accuse it only if the original met nothing undefined, as each module draws its own."""
        after = self.screen_use(scenario, use, thorough, of_rewrite=True)
        if after.trace and before.trace and not (before.has_unset or before.trace.met_undefined):
            return self.definedness(after.trace.tracer, of_rewrite=True).scattered(after)
        return after


class Observation(Struct, frozen=True, eq=False, dict=True):
    """What the two modules gave for one scenario on one device."""

    runner: ScenarioRunner
    scenario: Scenario
    screenings: list[Screening]  # of the original, for each use
    original: Data
    rewrite: Data
    ignored: ByteMasks  # what the original leaves undefined, or does not repeat
    unsteady: bool = False  # whether the original changed between runs where no undefined value explains it
    thorough: bool = False

    @property
    def outputs(self) -> Sequence[Output]:
        return self.scenario.workload.outputs

    @property
    def fault(self) -> Fault | None:
        return first_fault(self.screenings)

    @cached_property
    def unequal(self) -> list[Difference]:
        return differences(self.outputs, self.original, self.rewrite, self.ignored)

    @cached_property
    def bounds(self) -> MeasuredBounds:
        """Of the original."""
        return MeasuredBounds(self.runner.pool, self.runner.device, self.scenario)

    @cached_property
    def rewrite_screenings(self) -> list[Screening | None]:
        """For each use; None where its code is that of the original."""
        return [
            self.runner.screen_rewrite(self.scenario, use, before, self.thorough)
            if use.pair.runs_changed_code
            else None
            for use, before in zip(self.scenario.workload.uses, self.screenings, strict=True)
        ]

    def written(self) -> Iterator[tuple[Output, Mask]]:
        """The defined elements that the original changed, for each output that has some."""
        untouched = self.scenario.workload.untouched(self.scenario.inputs)
        for output in self.outputs:
            data = self.original[output.label]
            if (before := untouched[output.label].ljust(len(data), b"\0")) != data:
                changed = unequal_bits(output.of(self.original), output.of({output.label: before}))
                if output.label in self.ignored:
                    changed &= ~output.any_byte(self.ignored)
                if changed.any():
                    yield output, changed


def _stand_ins_of_rewrite(use: Use) -> list[StandIns]:
    """The original must have had those that may accuse the rewrite, and the values that changed code gives."""
    if use.pair.runs_changed_code:
        with suppress(UnsupportedError, InputError):
            values = use.instrumented.rewrite_tracer.undefined_values
            return values.telling_stand_ins(STRICT | UNSET) + values.thresholds.constants_in(use.pair.rewrite.changed)
    return []


def first_fault(screenings: Sequence[Screening]) -> Fault | None:
    return next((screening.fault for screening in screenings if screening.fault), None)


def union_of(*masks: ByteMasks) -> ByteMasks:
    whole: ByteMasks = {}
    for label, marks in (item for each in masks for item in each.items()):
        whole[label] = whole[label] | marks if label in whole else marks
    return whole
