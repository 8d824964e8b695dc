"""Runs the copies of one *side*, which is one of the two things compared: a module on a device.

`search.py` asks each side which invocation (*lane*) wrote an element, and then for the values that it computed. A side
answers with three instrumented copies of its shader:

- the muted copy, in which only the first few lanes write outputs, finds the lane;
- the logging copy records the first `depth` values of that lane, in the *control buffer* that every copy adds;
- the logging rounding copy does so with random errors in its results, to show which values Vulkan allows.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.definedness import Run, data_from
from gpuval.instrument.departure.history import History
from gpuval.instrument.departure.log import ValueLog, build_logging_copy, make_room_for_lane
from gpuval.instrument.departure.slots import LogSlots
from gpuval.instrument.departure.writers import WRITERS, build_muted_copy, find_first_writer
from gpuval.instrument.entry import validated
from gpuval.instrument.influence import Influence, JobData
from gpuval.instrument.launch import CONTROL, Inputs, Launch
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.jobs import MovedJob
from gpuval.instrument.rounding.modes import Moves
from gpuval.instrument.rounding.precision import PrecisionBits
from gpuval.instrument.rounding.spread import values_of
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.reflect.layout import Field


class OutputElement(NamedTuple):
    """One scalar of what a Job reads back."""

    label: str
    field: Field
    at: tuple[int, ...]  # its index in the field's shape

    def read_field(self, data: JobData) -> Array:
        """Return all the values of the field that holds the element."""
        return values_of(data, self.label, self.field)


@dataclass(frozen=True, eq=False)
class ComparedSide:
    """An entry point, the dispatch or draw around it, and a device. It keeps the copies that serve every run."""

    flow: Flow
    launch: Launch
    run: Run
    run_rounding: Run | None = None  # for the rounding copy, which need not be compiled as the device compiles others
    logged_ids: Collection[int] | None = None  # the results that have a place in the log, if not all

    @cached_property
    def slots(self) -> LogSlots:
        return LogSlots(self.flow, self.logged_ids)

    @cached_property
    def _muted_copy(self) -> InstrumentedCopy:
        return validated(build_muted_copy(self.flow, self.launch))

    @cached_property
    def _logging_copy(self) -> InstrumentedCopy:
        return validated(build_logging_copy(self.slots, self.launch))

    @cached_property
    def _logging_rounding_copy(self) -> RoundingCopy:
        """The copy whose logs show what Vulkan allows for each value."""
        return validated(RoundingCopy(self.flow, self.launch, partial(ValueLog, slots=self.slots)))

    def _run_copy(self, copy: InstrumentedCopy, inputs: Inputs, control: bytes) -> JobData:
        return data_from(self.run, [self.launch.job(copy.binary, inputs, control)])[0]

    def find_writer(self, inputs: Inputs, element: OutputElement) -> int | None:
        """Return the first lane that changes the element, or None if none does."""
        if not self.launch.repeats and (lane := self.find_own_lane(element)) is not None:
            return lane

        def read_element(writer_counts: Sequence[int]) -> Iterator[JobData]:
            for writers in writer_counts:
                data = self._run_copy(self._muted_copy, inputs, self._muted_copy.pack_control({WRITERS: writers}))
                yield {element.label: element.read_field(data)[element.at].tobytes()}

        return find_first_writer(Influence(read_element, no_change=0))

    def find_own_lane(self, element: OutputElement) -> int | None:
        """Return an element's lane in a plain draw, where each lane writes only its pixel or vertex, or else None."""
        if self.flow.interface.entry.has_workgroups or self.flow.writes_resources:
            return None
        columns, rows, layers = self.launch.grid
        # The field's first `grid` axes are the place of the pixel or vertex, and lanes count those row by row.
        places = element.field.shape[: element.field.grid]
        if layers != 1 or places not in ((rows, columns), (columns,)):
            return None
        return int(np.ravel_multi_index(element.at[: len(places)], places))

    def log_values(
        self, inputs: Inputs, lane: int, depth: int, probes: Collection[int] | None
    ) -> tuple[History, JobData]:
        """Run the shader, and return the first `depth` entries of one lane's log with the run's outputs.

        `probes` are the origins of the instructions to log, if not all.
        """
        copy = self._logging_copy if probes is None else validated(build_logging_copy(self.slots, self.launch, probes))
        control = copy.pack_control(rooms=make_room_for_lane(copy, lane, depth))
        data = self._run_copy(copy, inputs, control)
        return self._read_log(copy, data, lane, depth), data

    def log_moved_values(
        self, inputs: Inputs, lane: int, depth: int, bits: PrecisionBits, runs: Sequence[Moves]
    ) -> Iterator[History]:
        """Yield one lane's log from each of these runs of the rounding copy."""
        copy = self._logging_rounding_copy
        moved = MovedJob([(copy, self.launch)], inputs, bits)
        for moves in runs:
            job = moved.make_run(moves, make_room_for_lane(copy, lane, depth))
            (data,) = data_from(self.run_rounding or self.run, [job])
            yield self._read_log(copy, data, lane, depth)

    def _read_log(self, copy: InstrumentedCopy, data: JobData, lane: int, depth: int) -> History:
        """Return the log in a run's control buffer, in which a faulty driver may have written anything anywhere."""
        rooms = make_room_for_lane(copy, lane, depth)
        # The words ahead of the records say where the log lies, so take those as they were sent.
        layout_bytes = 4 * copy.control_block.records_start
        repaired = copy.pack_control(rooms=rooms)[:layout_bytes] + bytes(data[CONTROL][layout_bytes:])
        (log,) = rooms
        (entries,) = copy.unpack_control(repaired).entries(log)
        # An entry starts with its slot's number. One with a number that no slot has is made empty.
        has_known_number = entries[:, :1] < len(self.slots.by_number)
        return History(self.slots, np.where(has_known_number, entries, 0))
