"""Assembles the Tracer: the instrumented copy that screens and steers inputs. No verdict rests on its outputs.

DefinednessCheck runs it. For each run, `Tracer.control` packs some Controls into the control buffer, and `Tracer.read`
unpacks what comes back into a Trace. That has a record for each lane, which is a row with a column for each counter,
and the two access logs, in which the host looks for races. protocol.py says how instruments work.
"""

from collections.abc import Collection, Hashable, Mapping
from copy import copy as shallow_copy
from functools import cache, partial
from typing import NamedTuple, Self

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.accesses import AccessLog
from gpuval.instrument.barriers import Barriers, may_diverge_at_barrier
from gpuval.instrument.block_coverage import BlockCoverage
from gpuval.instrument.coarse_derivatives import CoarseDerivatives
from gpuval.instrument.control import InvocationLog, LogRoom, Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.depth import DepthRange
from gpuval.instrument.divergence import Divergence
from gpuval.instrument.domains import Domains
from gpuval.instrument.dynamic_instances import DynamicInstances
from gpuval.instrument.flips import Flips
from gpuval.instrument.guards import Guards
from gpuval.instrument.helpers import ALL_BITS, HelperRecords
from gpuval.instrument.launch import CONTROL, FIRST_CONTROL, Launch
from gpuval.instrument.offsets import Offsets
from gpuval.instrument.opaque_factors import OpaqueFactors
from gpuval.instrument.order import Reordering
from gpuval.instrument.outside_reads import OutsideReads
from gpuval.instrument.probes import Probes
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.races import LoggedAccesses
from gpuval.instrument.records import OWN_ROWS, shares_rows
from gpuval.instrument.repeated_vertices import RepeatedVertices
from gpuval.instrument.stored_nan import StoredNan
from gpuval.instrument.subgroups import AbsentLanes, SubgroupSize
from gpuval.instrument.tolerated import ToleratedFaults
from gpuval.instrument.trace import Trace
from gpuval.instrument.undefined_values import UndefinedValues
from gpuval.instrument.uniform_operands import UniformOperands
from gpuval.instrument.uniformity import UniformIndices
from gpuval.instrument.unset_variables import UnsetVariables
from gpuval.instrument.workgroup_memory import WorkgroupFill
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_FIRST_DEPTH = 4  # the entries that each invocation has in an access log, until a run needs more


class Controls(NamedTuple):
    """What the host asks of a Tracer in one run. Each field but `logging` is the key of an instrument's parameter."""

    focus: int = 0  # for Probes: the number of the compare whose operands are kept
    # For UndefinedValues: how many of its causes, from the first on, give the stand-ins under each kind of condition.
    strict_causes: int = 0
    loose_causes: int = 0
    float_stand_in: float = 0.0
    integer_stand_in: int = 0
    flip: int = 0  # for Flips: one of its FLIPS, which force the compares near zero; 0 leaves them alone
    order: int = 0  # for Reordering: one of its ORDERS; 0 leaves each invocation its own ids
    logging: bool = False  # whether the access logs get room
    scatter: int = 0  # for Scatter: the seed from which unset values are drawn, in place of the stand-ins
    stores_nan: bool = False  # for StoredNan: store a NaN as it is, and not NAN_MARK in its place


class CopyHistory(Struct):
    """How drivers have fared with one instrumented copy, on any launch."""

    has_run: bool = False  # a run of it, or of its light version, has ended
    too_heavy: bool = False  # a driver failed on it, and then got through its light version


class UndefinedChecks(NamedTuple):
    """The instruments for undefined behaviour of which `audit` has its own versions."""

    values: UndefinedValues
    guards: Guards
    outside_reads: OutsideReads
    domains: Domains
    offsets: Offsets


class Tracer(InstrumentedCopy):
    """A copy of one entry point with the instruments that a check needs, and the launch that it is for."""

    def __init__(
        self,
        flow: Flow,
        launch: Launch,
        watched: Mapping[int, float],
        steering: bool,
        aimed_at: Collection[Instruction] = (),
        light: bool = False,
    ) -> None:
        """Build the copy.

        `watched` has the rewritten compares whose outcomes are recorded: the epsilon of each, by its origin.
        With `steering`, the host can ask for the operands of any compare, and of the instructions in `aimed_at`.
        A `light` copy looks for neither races nor undefined operations. It is for a driver that fails on the full one,
        and its records have the same columns.
        """
        super().__init__(flow, launch)
        self.aimed_at, self.light, self.history = aimed_at, light, CopyHistory()
        # The light version is built on first use, and once for all the Tracers that `on` makes of this one.
        self._make_lighter = cache(partial(Tracer, flow, launch, watched, steering, aimed_at, light=True))
        self.coverage = BlockCoverage(self)
        self.bit_at = self.coverage.bit_at
        self.probes = Probes(self, self.coverage, watched, steering, aimed_at)
        self.tolerated = ToleratedFaults(self.control_block)
        self._checks = self.make_checks()
        self.undefined_values, self.guards = self._checks.values, self._checks.guards
        self.subgroup = SubgroupSize(self)
        self.reordering = Reordering(self)
        self._instances = DynamicInstances(self)
        self.uniform_indices = UniformIndices(self, self.guards, self.tolerated, self._instances)
        self.stored_nan = StoredNan(self)
        self._tells_barriers_apart = may_diverge_at_barrier(flow)
        self.barriers = Barriers(self, self._instances if self._tells_barriers_apart else None)
        resource_log = AccessLog(self, self.barriers, of_workgroup=False)
        workgroup_log = AccessLog(self, self.barriers, of_workgroup=True)
        self.logs = [resource_log, workgroup_log]
        self.workgroup_fill = WorkgroupFill(self, self.undefined_values, workgroup_log)
        self.depths = [_FIRST_DEPTH] * len(self.logs)  # of each log; they grow to what the shader needs
        self._record_what_the_host_reads()
        if Op.DemoteToHelperInvocation in flow.opcodes:
            self.guards.is_helper = is_helper = PrivateWord(self.emit)
            records = partial(HelperRecords, is_helper=is_helper, find_live_bits=self.find_bits_that_helpers_set)
            self.build(self.list_instruments(), records)
        else:
            self.build(self.list_instruments())

    def make_checks(self) -> UndefinedChecks:
        """Make the instruments for undefined behaviour. RiskTracer overrides this."""
        values, guards = UndefinedValues(self), Guards(self)
        offsets = Offsets(self, values, self.tolerated)
        return UndefinedChecks(values, guards, OutsideReads(self, guards, values), Domains(self, values), offsets)

    def make_subgroup_check(self) -> Instrument:
        """Make the instrument for subgroup operations. SubgroupTracer overrides this."""
        return AbsentLanes(self, self.subgroup, self.undefined_values)

    def list_instruments(self) -> list[Instrument]:
        """Return the instruments in order. One that replaces a result or an operand comes before those that use it."""
        values = self.undefined_values
        instruments = [self.coverage, self.subgroup, self.probes, Flips(self, self.probes.watched), self.reordering]
        instruments += [UnsetVariables(self, values), self.guards, self._checks.outside_reads]
        if not self.light:
            instruments += [self._checks.domains, Divergence(self, values), self.make_subgroup_check()]
            instruments += [self._checks.offsets, CoarseDerivatives(self, values), DepthRange(self, values)]
            instruments += [RepeatedVertices(self, values), *self.list_uniformity_checks(), OpaqueFactors(self)]
        instruments += [self.stored_nan, self.barriers]
        if self.uniform_indices.used or self._tells_barriers_apart:
            instruments.append(self._instances)
        if not (self.light or self.launch.serial):  # invocations that take turns cannot race
            instruments += [*self.logs, self.workgroup_fill]
        return instruments

    def list_uniformity_checks(self) -> list[Instrument]:
        """Return the instruments for what must be uniform, of which SubgroupTracer has none."""
        return [self.uniform_indices, UniformOperands(self, self.undefined_values, self.tolerated)]

    def find_bits_that_helpers_set(self) -> dict[int, int]:
        """Return, by column, the bits of a record that tell also of what came after a demote. RiskTracer adds some."""
        return dict.fromkeys((self.tripped_word, self.overran_word, self.iterations_word, self.met_word), ALL_BITS)

    def _record_what_the_host_reads(self) -> None:
        """Give a column of the records to each word of the guards, barriers and logs that the host reads.

        Those instruments do not do so themselves, as other copies use them too, and each column costs a store.
        The attributes that end in `_word` are column numbers.
        """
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
            launch.tests_early,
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
        """Expand an array with an element for each record to one for each lane.

        The first OWN_ROWS lanes have a record each, and further lanes share the other records in rotation.
        """
        if self.rows == self.launch.lanes:
            return by_row
        return np.concatenate([by_row[:OWN_ROWS], np.resize(by_row[OWN_ROWS:], self.launch.lanes - OWN_ROWS)])

    def choose_parameters(self, controls: Controls) -> dict[Hashable, float]:
        """Return those of the controls that this copy has a use for."""
        return {key: value for key, value in controls._asdict().items() if key in self.control_block.parameters}

    def make_rooms(self, logging: bool) -> dict[InvocationLog, LogRoom]:
        """Return the space that each access log gets in the control buffer, which is none unless `logging`."""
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
        logs = []
        for log in self.logs:
            entries = first_run.entries(log.entries)
            if len(entries):  # the log had room
                logs.append(LoggedAccesses(log, entries))
        records = self.uniform_indices.mark_faults(self.launch, self.unpack_control(control).records)
        return Trace(self, records, logs)

    def deepen_logs(self, trace: Trace) -> bool:
        """Make the logs as deep as this run needed, and return whether that gives them more room."""
        before = self.make_rooms(logging=True)
        for index, log in enumerate(self.logs):
            needed = int(trace.records[:, log.entries.count.column].max()) if log.has_memory else 0
            if needed >= self.depths[index]:
                self.depths[index] = needed + needed // 4 + 1  # with a quarter to spare for the next input
        return self.make_rooms(logging=True) != before
