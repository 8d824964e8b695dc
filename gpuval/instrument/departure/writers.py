"""Finds the invocation that writes an output element, by letting only the first few invocations write.

A *lane* is an invocation's number in its dispatch or draw. In the *muted copy* of a shader, only the lanes below the
parameter WRITERS write to outputs. Bisecting that parameter finds the first lane with which the element changes.
"""

import numpy as np

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.guards import Guards
from gpuval.instrument.influence import Influence
from gpuval.instrument.launch import Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.positions import find_built_in_outputs
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Op

WRITERS = "writers"  # the parameter that says how many lanes may write
_LANE_COUNTS = (1 << 8, 1 << 16, 1 << 24)  # tried in turn, to bound the search


class MutedWrites(Instrument):
    """The instrument that lets the invocations from a given lane on run, but leave nothing in any output."""

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy)
        self._writers = self.control.parameter(WRITERS)
        self._writes = set(self.flow.output_writes)

    def before(self, visit: Visit) -> None:
        """Put a write to an output under an `if`. An atomic that is skipped gives zero."""
        if visit.original not in self._writes:
            return
        emit, write = self.emit, visit.copy
        result_type = emit.type_by_id(write.type) if write.id else None
        result = emit.local(result_type, 0) if result_type else None
        with emit.if_(self.copy.lane.load() < self._writers.load()):
            old_value = emit.append(write.opcode, result_type, *write.args, ids=write.id_positions)
            if result:
                emit.store(result, old_value)
        visit.drop(emit.load(result) if result else None)

    def end_invocation(self) -> None:
        if self.flow.interface.entry.stage == "fragment":  # else it would still write its depth and unset colours
            with self.emit.if_(self.copy.lane.load() >= self._writers.load()):
                self.emit(Op.Kill)
        elif self.flow.interface.entry.stage == "vertex" and self.copy.launch.repeats:
            # A compiler may take an unwritten position for the written one. A primitive with this one has no area.
            for pointer in find_built_in_outputs(self.copy, BuiltIn.Position):
                with self.emit.if_(self.copy.lane.load() >= self._writers.load()):
                    self.emit.store(pointer, self.emit.constant(self.emit.element_of(pointer.type), 0.0))


def build_muted_copy(flow: Flow, launch: Launch) -> InstrumentedCopy:
    """Return a copy in which only the first WRITERS lanes write.

    Reads of an output then give other values, so Guards keep its indices in bounds and its loops finite.
    """
    copy = InstrumentedCopy(flow, launch)
    copy.build([Guards(copy), MutedWrites(copy)])
    return copy


def find_first_writer(element: Influence[int]) -> int | None:
    """Return the first lane that changes an element, or None if none does.

    The changes of `element` are numbers of writers, and its only output is the element.
    """
    all_of_it = {label: np.ones(len(data), np.uint8) for label, data in element.plain.items()}
    for lanes in _LANE_COUNTS:
        if element.moves(lanes, all_of_it):
            return element.find_first(range(lanes - 1), lambda last_lane: last_lane + 1, all_of_it)
    return None
