"""Runs a scenario on one device, and returns what it saw. Nothing here says whether a value is right.

A scenario is first *screened*: an instrumented copy of the original tells whether the shader is defined on the input.
Then the two modules run as they are, since instrumenting can hide a driver's bug. A *use* is one step of the Job that
runs a shader under test. An *unset* value is one that is read before anything was written to it.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.engine.bounds import MeasuredBounds
from gpuval.engine.differences import Data, differences
from gpuval.engine.observation import Observation, first_fault, union_of
from gpuval.engine.scenario import Binaries, Scenario, Use
from gpuval.instrument.definedness import DefinednessCheck, Screening
from gpuval.instrument.faults import Fault
from gpuval.instrument.guards import LOOP_BUDGET
from gpuval.instrument.influence import ByteMasks
from gpuval.instrument.thresholds import StandIns
from gpuval.instrument.tracer import Tracer
from gpuval.instrument.undefined_values import STRICT, UNSET
from gpuval.pairs.unrolling import as_run_on
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import VerdictError
from gpuval.results.result import Verdict
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import DeviceLostError
from gpuval.runtime.job import Job, Outputs

_MAX_KEPT_CHECKS = 128
_FIRST_MESA_WITH_LONG_LOOPS = 26  # older lavapipes end all loops after 65,535 iterations


class ScenarioRunner:
    """Runs scenarios on one device, and keeps the instrumented copies that have run there."""

    def __init__(self, pool: DevicePool, device: Device) -> None:
        self.pool = pool
        self.device = device
        self.hints_dropped: dict[str, int] = {}  # how many hints to unroll were left out, by the version that ran
        self.screened_elsewhere = ""  # why the steering device ran an instrumented copy in place of this one
        self.last_version = ""  # "original" or "rewrite": the one that ran last, or that failed to
        self._checks: dict[tuple[Tracer, bool], DefinednessCheck] = {}

    def observe(self, scenario: Scenario, screenings: Sequence[Screening], repeats: int = 0) -> Observation:
        """Run both modules on a scenario that has been screened.

        With `repeats`, run the original that many times more, and ignore each buffer that does not stay the same.
        """
        workload = scenario.workload
        original = self.run(scenario, workload.originals, "original")
        rewrite = original
        if workload.rewrites != workload.originals:
            rewrite = self.run(scenario, workload.rewrites, "rewrite")
        undefined = union_of(scenario.ignored, *(screening.undefined for screening in screenings))
        unsteady: ByteMasks = {}
        for _ in range(repeats):
            again = self.run(scenario, workload.originals, "original")
            for moved in differences(workload.outputs, original, again, undefined):
                # A race shows in other elements each time, so none of a buffer that has one can be trusted.
                unsteady[moved.output.label] = np.ones(len(original[moved.output.label]), np.uint8)
        return Observation(
            scenario=scenario,
            original=original,
            rewrite=rewrite,
            ignored=undefined | unsteady,
            bounds=MeasuredBounds(self.pool, self.device, scenario),
            made_by=self,
            screenings=screenings,
            unsteady=bool(unsteady),
            thorough=repeats > 0,
        )

    def observe_thoroughly(self, scenario: Scenario, repeats: int = 1) -> Observation | None:
        """Screen a scenario afresh, with every stand-in for undefined values, and run it.

        Return None if it is a generated input on which the original turns out to be undefined.
        """
        screenings = self.screen(scenario, thorough=True)
        fault = first_fault(screenings)
        if fault and fault.kind != "order" and not scenario.given:
            return None
        return self._mark_outputs_of_unset_values(self.observe(scenario, screenings, repeats))

    def _mark_outputs_of_unset_values(self, seen: Observation) -> Observation:
        """Try random unset values too where the modules differ: fixed stand-ins can miss an output that uses one."""
        if not (any(screening.has_unset for screening in seen.screenings) and seen.unequal):
            return seen

        def count_unexplained(marks: ByteMasks) -> int:
            return sum(int((found.where & ~found.output.any_byte(marks)).sum()) for found in seen.unequal)

        screenings = []
        for screening in seen.screenings:
            if screening.trace:
                screening = self.definedness(screening.trace.tracer).scattered(screening, count_unexplained)
            screenings.append(screening)
        ignored = union_of(seen.ignored, *(screening.undefined for screening in screenings))
        return replace(seen, screenings=screenings, ignored=ignored)

    def run(self, scenario: Scenario, binaries: Binaries, which: str) -> Data:
        """Run one version of the modules, with no instruments, and return all outputs. `which` names it in errors."""
        workload, self.last_version = scenario.workload, which
        binaries, self.hints_dropped[which] = as_run_on(self.device, binaries)
        try:
            data = self.pool.run_modules(self.device, workload.job(binaries, scenario.inputs), which)
        except DeviceLostError as error:
            if which == "original":
                raise
            self.run(scenario, workload.originals, "original")  # a device that has broken down blames no rewrite
            self.last_version = which
            raise VerdictError(Verdict.CRASH, f"on the {which}, and not on the original: {error}") from None
        return {**workload.untouched(scenario.inputs), **data}

    def screen(self, scenario: Scenario, thorough: bool = False, known: Screening | None = None) -> list[Screening]:
        """Screen the original, once for each use. `known` is that of the first, if this device has made it already."""
        if scenario.is_screened_late and not thorough:
            return []
        screenings = [known] if known else []
        screenings += (self._screen_use(scenario, use, thorough) for use in scenario.workload.uses[len(screenings) :])
        return list(map(self._apply_device_limits, screenings))

    def screen_rewrite(self, scenario: Scenario, use: Use, of_original: Screening, thorough: bool) -> Screening:
        """Screen the rewrite for one use.

        It gets random unset values only if the original met nothing undefined, since each module draws its own.
        """
        screening = self._screen_use(scenario, use, thorough, of_rewrite=True)
        original_is_defined = of_original.trace and not (of_original.has_unset or of_original.trace.met_undefined)
        if screening.trace and original_is_defined:
            return self.definedness(screening.trace.tracer, of_rewrite=True).scattered(screening)
        return screening

    def _screen_use(self, scenario: Scenario, use: Use, thorough: bool, of_rewrite: bool = False) -> Screening:
        """Screen one module in one step. If no copy can be built, only a generated input's original raises."""
        try:
            tracer = use.instrumented.rewrite_tracer if of_rewrite else use.instrumented.tracer
            check = self.definedness(tracer, of_rewrite)
            if thorough and not of_rewrite:
                return check.screen(scenario.inputs, thorough, partial(_find_stand_ins_of_rewrite, use))
            return check.screen(scenario.inputs, thorough)
        except (UnsupportedError, InputError) as error:
            if not (scenario.given or of_rewrite):
                raise
            return Screening(scenario.inputs, None, Fault("driver", str(error)))

    def _apply_device_limits(self, screening: Screening) -> Screening:
        """Add a fault where the input is defined in general, but not on this device or with these settings."""
        trace = screening.trace
        if screening.fault or not trace:
            return screening
        if trace.longest > LOOP_BUDGET and _cuts_loops_short(self.device):
            return replace(screening, fault=Fault("loop", "the loops run longer than this lavapipe lets them"))
        if trace.overruns and not self.pool.settings.robust:
            return replace(screening, fault=Fault("index", "an access is outside its buffer, with no robust access"))
        return screening

    def definedness(self, tracer: Tracer, of_rewrite: bool = False) -> DefinednessCheck:
        """Return the object that runs this instrumented copy on this device."""
        if (tracer, of_rewrite) not in self._checks:
            while len(self._checks) >= _MAX_KEPT_CHECKS:
                oldest = next(iter(self._checks))
                del self._checks[oldest]
            self._checks[tracer, of_rewrite] = DefinednessCheck(tracer, self.run_instrumented, of_rewrite)
        return self._checks[tracer, of_rewrite]

    def run_instrumented(self, jobs: list[Job]) -> list[Outputs] | str:
        """Run instrumented copies here, or on the steering device if this one cannot take them.

        A copy stores what it sees, and a phone may have no storage buffer to spare, or let no vertex shader store.
        """
        try:
            return self.pool.tracing(self.device)(jobs)
        except UnsupportedError as error:
            if self.device == self.pool.steering:
                raise
            outputs = self.pool.tracing(self.pool.steering)(jobs)
            self.screened_elsewhere = str(error)
            return outputs


def _cuts_loops_short(device: Device) -> bool:
    if device.driver != "lavapipe":
        return False
    major_version = int(device.driver_version.partition(".")[0])
    return major_version < _FIRST_MESA_WITH_LONG_LOOPS


def _find_stand_ins_of_rewrite(use: Use) -> list[StandIns]:
    """Return the stand-ins that the rewrite gets, and the constants in its changed code.

    The original must be tried with them too, or they could accuse the rewrite of what is undefined in both.
    """
    if use.pair.runs_changed_code:
        with suppress(UnsupportedError, InputError):
            values = use.instrumented.rewrite_tracer.undefined_values
            return values.telling_stand_ins(STRICT | UNSET) + values.thresholds.constants_in(use.pair.rewrite.changed)
    return []
