"""Writes each invocation's counters to the control buffer, once, when it ends.

A store at every point of interest would be simpler, but each takes lavapipe milliseconds to compile.
"""

from collections.abc import Collection
from typing import TYPE_CHECKING

from gpuval.instrument.control import Merge
from gpuval.instrument.launch import Launch
from gpuval.instrument.numbering import WorkgroupNumbering
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import ENDS_INVOCATION
from gpuval.spirv.edit.values import Value

if TYPE_CHECKING:
    from gpuval.instrument.copies import InstrumentedCopy

OWN_ROWS = 1 << 14  # the lanes that have a record to themselves
_SHARED_ROWS = 1 << 10  # the records that all further lanes merge into
_WORKGROUP_ROWS = 256  # further workgroups share them


def shares_rows(launch: Launch) -> bool:
    """Tell whether one lane's record may be written more than once, by another lane or by a repeated step."""
    return launch.repeats or launch.lanes > OWN_ROWS + _SHARED_ROWS


class LaneRecords(Instrument):
    """The instrument that writes a record for each lane. It comes last in a copy."""

    opcodes: Collection[int] = ENDS_INVOCATION

    def __init__(self, copy: "InstrumentedCopy") -> None:
        super().__init__(copy)
        self._write_record = self.emit.declare_function()

    def count_rows(self, launch: Launch) -> int:
        return min(launch.lanes, OWN_ROWS + _SHARED_ROWS)

    def before(self, visit: Visit) -> None:
        self.emit.call(self._write_record)

    def end_invocation(self) -> None:
        self.emit.call(self._write_record)
        with self.emit.define(self._write_record):
            if self.control.counters:
                self._emit_write()

    def _emit_write(self) -> None:
        row = self.copy.lane.load()
        if shares_rows(self.copy.launch):
            self._merge_into(row.at_most(row % _SHARED_ROWS | OWN_ROWS), skip_zeros=True)
            return
        record = row * len(self.control.counters)
        for offset, value in self.control.iterate(self._load_counters()):
            self.control.buffer.store(record + offset, value)

    def _load_counters(self, only: Merge | None = None) -> dict[int, Value]:
        """Emit the loads of the counters, and return them by their place in the buffer for row 0."""
        start = self.control.records_start
        return {start + word.column: word.load() for word, merge in self.control.counters if only in (None, merge)}

    def _merge_into(self, row: Value, skip_zeros: bool) -> None:
        """Emit atomics that merge the counters into a record which invocations share."""
        emit, record = self.emit, row * len(self.control.counters)
        for merge in Merge:
            for offset, value in self.control.iterate(self._load_counters(merge)):
                pointer = self.control.buffer.point_at(record + offset)
                if skip_zeros:
                    with emit.if_(value.differs(0)):
                        emit.atomic(merge.value, pointer, value)
                else:
                    emit.atomic(merge.value, pointer, value)


class WorkgroupRecords(LaneRecords):
    """The instrument that merges the counters of a kernel into one record for each workgroup."""

    def count_rows(self, launch: Launch) -> int:
        return _WORKGROUP_ROWS

    def _emit_write(self) -> None:
        numbering = self.copy.numbering
        assert isinstance(numbering, WorkgroupNumbering)
        self._merge_into(numbering.emit_group() % _WORKGROUP_ROWS, skip_zeros=False)
