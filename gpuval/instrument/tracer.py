"""Assembles the instrumented copy that screens and steers inputs. No verdict rests on its outputs."""

from collections.abc import Collection, Hashable, Mapping
from copy import copy as shallow_copy
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.accesses import AccessLog
from gpuval.instrument.barriers import Barriers
from gpuval.instrument.block_coverage import BlockCoverage
from gpuval.instrument.control import InvocationLog, LogRoom, Merge
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.divergence import Divergence
from gpuval.instrument.domains import Domains
from gpuval.instrument.flips import Flips
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import CONTROL, FIRST_CONTROL, Launch
from gpuval.instrument.order import Reordering
from gpuval.instrument.outside_reads import OutsideReads
from gpuval.instrument.probes import Probes
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.races import LoggedAccesses
from gpuval.instrument.records import OWN_ROWS, shares_rows
from gpuval.instrument.stored_nan import StoredNan
from gpuval.instrument.subgroups import AbsentLanes, SubgroupSize
from gpuval.instrument.suspects import Suspects
from gpuval.instrument.trace import Trace
from gpuval.instrument.undefined_values import UndefinedValues
from gpuval.instrument.unset_variables import UnsetVariables
from gpuval.instrument.workgroup_memory import WorkgroupFill
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_FIRST_DEPTH = 4  # of each access log


class Controls(NamedTuple):
    """What the host asks of a Tracer in one run. Each field but `logging` is the key of an instrument's parameter."""

    focus: int = 0  # the number of the compare whose operands are kept
    strict_causes: int = 0  # how many causes of undefined values give a stand-in
    loose_causes: int = 0
    float_stand_in: float = 0.0
    integer_stand_in: int = 0
    flip: int = 0
    order: int = 0
    suspect: int = 0
    logging: bool = False  # whether the access logs get room
    scatter: int = 0  # the seed from which unset values are drawn, in place of the stand-ins
    stores_nan: bool = False  # in a normalised image too, and no mark in its place


class CopyHistory(Struct):
    """How drivers have fared with one instrumented copy, on any launch."""

    has_run: bool = False
    too_heavy: bool = False


class UndefinedChecks(NamedTuple):
    """The instruments for undefined behaviour of which `audit` has its own versions."""

    values: UndefinedValues
    guards: Guards
    outside_reads: OutsideReads
    domains: Domains


class Tracer(InstrumentedCopy):
    """A copy of one entry point with the instruments that a check needs, and the launch that it is for."""

    def __init__(
        self,
        flow: Flow,
        launch: Launch,
        watched: Mapping[int, float],
        steering: bool,
        suspects: Mapping[int, int] | None = None,
        aimed_at: Collection[Instruction] = (),
        light: bool = False,
    ) -> None:
        """`watched`, `steering` and `aimed_at` are for Probes, and `suspects` is for Suspects.

        A `light` one looks for neither races nor undefined operations. Its records have the same columns.
        """
        super().__init__(flow, launch)
        self.aimed_at, self.light, self.history = aimed_at, light, CopyHistory()
        self._make_lighter = cache(partial(Tracer, flow, launch, watched, steering, suspects, aimed_at, light=True))
        self.coverage = BlockCoverage(self)
        self.bit_at = self.coverage.bit_at
        self.probes = Probes(self, self.coverage, watched, steering, aimed_at)
        self._checks = self.make_checks()
        self.undefined_values, self.guards = self._checks.values, self._checks.guards
        self.subgroup = SubgroupSize(self)
        self.reordering = Reordering(self)
        self.suspects = Suspects(self, self.undefined_values, suspects or {})
        self.stored_nan = StoredNan(self)
        self.barriers = Barriers(self)
        self.logs = [AccessLog(self, self.barriers, of_workgroup) for of_workgroup in (False, True)]
        self.workgroup_fill = WorkgroupFill(self, self.undefined_values, self.logs[1])
        self.depths = [_FIRST_DEPTH] * len(self.logs)  # of each log; they grow to what the shader needs
        self._record_what_the_host_reads()
        self.build(self.list_instruments())

    def make_checks(self) -> UndefinedChecks:
        values, guards = UndefinedValues(self), Guards(self)
        return UndefinedChecks(values, guards, OutsideReads(self, guards, values), Domains(self, values))

    def make_subgroup_check(self) -> Instrument:
        return AbsentLanes(self, self.subgroup, self.undefined_values)

    def list_instruments(self) -> list[Instrument]:
        """Return the instruments in order. One that replaces a result or an operand comes before those that use it."""
        values = self.undefined_values
        instruments = [self.coverage, self.subgroup, self.probes, Flips(self, self.probes.watched), self.reordering]
        instruments += [UnsetVariables(self, values), self.guards, self._checks.outside_reads]
        if not self.light:
            instruments += [self._checks.domains, Divergence(self, values), self.make_subgroup_check()]
        instruments += [self.suspects, self.stored_nan, self.barriers]
        if not (self.light or self.launch.serial):
            instruments += [*self.logs, self.workgroup_fill]
        return instruments

    def _record_what_the_host_reads(self) -> None:
        """Add to the records those private words that other copies keep to themselves."""
        record = self.control_block.record
        self.met_word = self.undefined_values.met.column
        self.tripped_word = record(self.guards.tripped, Merge.MAX)
        self.overran_word = record(self.guards.overran, Merge.MAX)
        self.iterations_word = record(self.guards.iterations, Merge.MAX)
        if Op.ControlBarrier in self.flow.opcodes:
            record(self.barriers.passed, Merge.OR)
            record(self.barriers.last, Merge.OR)
        for log in self.logs:
            if log.has_memory:
                record(log.entries.count, Merge.MAX)

    @staticmethod
    def built_in(launch: Launch) -> Hashable:
        """Return what a copy takes from its launch when it is made. It serves any launch that is alike in this."""
        return (
            launch.multiview,
            launch.serial,
            shares_rows(launch),
            launch.control_binding,
            launch.descriptors,
            launch.samples,
        )

    def on(self, launch: Launch) -> Self:
        """Return the same copy for another launch, which must have the same `built_in`."""
        other = shallow_copy(self)
        other.launch, other.depths = launch, list(self.depths)
        return other

    def lighten(self) -> "Tracer":
        """Return the light version of this copy."""
        return self._make_lighter().on(self.launch)

    @property
    def misses_accesses(self) -> bool:
        """Whether the logs may lack some access to shared memory, so that finding no race proves nothing."""
        return self.light or any(log.unfollowed for log in self.logs)

    def by_lane(self, by_row: Array) -> Array:
        """Expand an array with an element for each record to one for each lane."""
        if self.rows == self.launch.lanes:
            return by_row
        return np.concatenate([by_row[:OWN_ROWS], np.resize(by_row[OWN_ROWS:], self.launch.lanes - OWN_ROWS)])

    def choose_parameters(self, controls: Controls) -> dict[Hashable, float]:
        """Return those of the controls that this copy has a use for."""
        return {key: value for key, value in controls._asdict().items() if key in self.control_block.parameters}

    def make_rooms(self, logging: bool) -> dict[InvocationLog, LogRoom]:
        if not logging:
            return {}
        depths = zip(self.logs, self.depths, strict=True)
        return {log.entries: log.make_room(depth, self.launch) for log, depth in depths}

    def control(self, controls: Controls) -> bytes:
        """Return the control buffer of one run."""
        return self.pack_control(self.choose_parameters(controls), self.make_rooms(controls.logging))

    def read(self, data: dict[str, bytes]) -> Trace:
        """Take the control buffer out of what a Job read back, which leaves the shader's outputs."""
        control = data.pop(CONTROL)
        # The log of a step that runs again would show races between its runs.
        first_run = self.unpack_control(data.pop(FIRST_CONTROL, control))
        logs = [LoggedAccesses(log, entries) for log in self.logs if len(entries := first_run.entries(log.entries))]
        return Trace(self, self.unpack_control(control).records, logs)

    def deepen_logs(self, trace: Trace) -> bool:
        """Make the logs as deep as this run needed, and return whether that gives them more room."""
        before = self.make_rooms(logging=True)
        for index, log in enumerate(self.logs):
            needed = int(trace.records[:, log.entries.count.column].max()) if log.has_memory else 0
            if needed >= self.depths[index]:
                self.depths[index] = needed + needed // 4 + 1
        return self.make_rooms(logging=True) != before
