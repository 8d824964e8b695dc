"""One of the two things compared, a module on a device, and the runs of its copies."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.definedness import JobData, Run, data_from
from gpuval.instrument.departure.copies import LoggedRounding, LoggingCopy
from gpuval.instrument.departure.history import History
from gpuval.instrument.departure.log import with_log
from gpuval.instrument.departure.slots import LogSlots
from gpuval.instrument.departure.writers import MutedCopy, first_writer
from gpuval.instrument.entry import validated
from gpuval.instrument.launch import Inputs, Launch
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
    at: tuple[int, ...]

    def among(self, data: JobData) -> Array:
        """All the values of its field."""
        return values_of(data, self.label, self.field)


@dataclass(frozen=True, eq=False)
class ComparedSide:
    """An entry point, the dispatch or draw around it, and a device. It keeps the copies that do not vary."""

    flow: Flow
    launch: Launch
    run: Run

    @cached_property
    def slots(self) -> LogSlots:
        return LogSlots(self.flow)

    @cached_property
    def _muted(self) -> MutedCopy:
        return validated(MutedCopy(self.flow, self.launch))

    @cached_property
    def _logging(self) -> LoggingCopy:
        return validated(LoggingCopy(self.slots, self.launch))

    @cached_property
    def _rounding(self) -> LoggedRounding:
        return validated(LoggedRounding(self.slots, self.launch))

    def _data(self, binary: bytes, inputs: Inputs, control: bytes) -> JobData:
        return data_from(self.run, [self.launch.job(binary, inputs, control)])[0]

    def writer(self, inputs: Inputs, element: OutputElement) -> int | None:
        """The first lane that changes the element."""
        launch, (_, field, at) = self.launch, element
        generated_draw = not (self.flow.interface.entry.has_workgroups or launch.repeats or self.flow.writes_resources)
        if (
            generated_draw
            and field.shape[: field.grid] in (launch.grid[1::-1], launch.grid[:1])
            and launch.grid[2] == 1
        ):
            return int(np.ravel_multi_index(at[: field.grid], field.shape[: field.grid]))  # its own pixel or vertex

        def element_with(writers: int) -> bytes:
            data = self._data(self._muted.binary, inputs, self._muted.control_bytes(self.launch, writers))
            return bytes(element.among(data)[element.at].tobytes())

        return first_writer(element_with)

    def logged(self, inputs: Inputs, lane: int, room: int, probes: Collection[int] | None) -> tuple[History, JobData]:
        copy = self._logging if probes is None else validated(LoggingCopy(self.slots, self.launch, probes))
        data = self._data(copy.binary, inputs, with_log(copy.control_bytes(self.launch), lane, room))
        return History.read(self.slots, data, room), data

    def moved(
        self, inputs: Inputs, lane: int, room: int, bits: PrecisionBits, runs: Sequence[Moves]
    ) -> Iterator[History]:
        moved = MovedJob([(self._rounding, self.launch)], inputs, bits)
        for moves in runs:
            job = moved.with_moves(moves, partial(with_log, lane=lane, room=room))
            yield History.read(self.slots, data_from(self.run, [job])[0], room)
