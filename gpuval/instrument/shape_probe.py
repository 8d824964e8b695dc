"""Assembles a copy of a kernel that only works out its indices, and tells whether a shape fits it.

It stores no float, so the driver drops most of the arithmetic, and it is quick both to compile and to run.
"""

from collections.abc import Collection, Hashable, Mapping, Sequence

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.accesses import AccessLog
from gpuval.instrument.arithmetic import ArithmeticCoverage
from gpuval.instrument.barriers import Barriers
from gpuval.instrument.block_coverage import BlockCoverage
from gpuval.instrument.constants import RuntimeConstants
from gpuval.instrument.control import Merge
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.launch import Launch
from gpuval.instrument.races import LoggedAccesses
from gpuval.instrument.records import WorkgroupRecords
from gpuval.instrument.shape_measures import FloatRemoval, MeasuringGuards, ShapeTotals
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.reflect.places import Place

MAX_REACH = 4 << 20  # bytes; an index beyond them is taken for wild


class ShapeReading(Struct, frozen=True, eq=False):
    """What one run of the probe showed."""

    bits: int  # of coverage
    reach: Mapping[Place, int]  # how many bytes of each buffer it needs
    writes: int
    writers: Array  # by workgroup: the invocations that wrote an output
    iterations: int
    stuck: int  # invocations that wrote out of bounds, overran an array of fixed length, or did not end
    sloppy: int  # divisions by zero, and invocations that read before the start of a buffer
    checksum: int  # of which invocation used which element or texel
    logs: Sequence[LoggedAccesses]  # of a run that logged: that of buffers first

    def racing(self, alike_within_groups: bool) -> int:
        """Count the writes that race, and the reads of workgroup memory that nothing wrote."""
        return sum(log.racing_writes(alike_within_groups) + len(log.unset_reads) for log in self.logs)


class ShapeProbe(InstrumentedCopy):
    """The copy, for any dispatch and any values of the given specialisation constants."""

    def __init__(self, flow: Flow, launch: Launch, spec_ids: Collection[int], workgroup_memory: bool) -> None:
        """`workgroup_memory` has it log those accesses too, which keeps a kernel's inner loops alive."""
        super().__init__(flow, launch)
        self._constants, self._coverage = RuntimeConstants(self, spec_ids), BlockCoverage(self)
        self.bit_at = self._coverage.bit_at
        self.guards, barriers = MeasuringGuards(self), Barriers(self)
        self._logs = [AccessLog(self, barriers, of_workgroup=False, hashes=False)]
        if workgroup_memory:
            self._logs.append(AccessLog(self, barriers, of_workgroup=True, hashes=False))
        for log in self._logs:
            self.control_block.record(log.entries.count, Merge.MAX)
        self._depths = [1] * len(self._logs)  # what the last run needed
        self._totals = ShapeTotals(self, self.guards)
        coverage = [self._coverage, ArithmeticCoverage(self, self._coverage)]
        measures = [self.guards, barriers, *self._logs, self._totals]
        self.build([self._constants, *coverage, *measures, FloatRemoval(self)], WorkgroupRecords)

    def control(self, launch: Launch, spec: Mapping[int, int], fixed: Collection[Place], logging: bool) -> bytes:
        """Return the control buffer of one run.

        Only the buffers in `fixed` are held to their length. Robust access makes it safe to go beyond the others.
        """
        parameters: dict[Hashable, float] = {spec_id: spec[spec_id] for spec_id in self._constants.spec_ids}
        for array in self.guards.limits:
            if array.place not in fixed:
                parameters[array] = MAX_REACH // array.stride
        depths = zip(self._logs, self._depths, strict=True)
        rooms = {log.entries: log.make_room(depth, launch) for log, depth in depths} if logging else {}
        return self.pack_control(parameters, rooms, launch)

    def read(self, control: bytes) -> ShapeReading:
        """Read the control buffer after a run. The next run that logs gets as much room as this one needed."""
        reading, totals = self.unpack_control(control), self._totals
        self._depths = [1 << int(reading.counts(log.entries.count).max()).bit_length() for log in self._logs]
        reach: dict[Place, int] = {}
        for array, highest_index in self.guards.highest_indices.items():
            end = array.offset + (int(reading.counts(highest_index).max()) + 1) * array.stride
            reach[array.place] = max(reach.get(array.place, 0), end)
        bits = np.bitwise_or.reduce(reading.records[:, self._coverage.columns], axis=0).astype("<u4")
        return ShapeReading(
            bits=int.from_bytes(bits.tobytes(), "little"),
            reach=reach,
            writes=int(reading.counts(totals.writes).sum()),
            writers=reading.counts(totals.writers).astype(np.int64),
            iterations=int(reading.counts(self.guards.iterations).sum()),
            stuck=int(reading.counts(totals.stuck).sum()),
            sloppy=int(reading.counts(totals.sloppy).sum()),
            checksum=int(reading.counts(self.guards.checksum).sum()) % 2**32,
            logs=[LoggedAccesses(log, entries) for log in self._logs if len(entries := reading.entries(log.entries))],
        )
