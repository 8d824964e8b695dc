"""Tells when the invocations of a workgroup do not all pass the same number of barriers."""

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.control import PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, Scope
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import barrier_of

BARRIER_SHIFT = 16  # barriers are counted above this bit, so that an access log can put a number below


def workgroups_of(lanes: Array, flow: Flow, launch: Launch) -> Array:
    """Return the number of the workgroup that each of these lanes is in."""
    global_id = np.unravel_index(lanes % launch.lanes, launch.grid[::-1])
    group_id = [id // size for id, size in zip(global_id, flow.interface.local_size[::-1], strict=True)]
    return np.asarray(np.ravel_multi_index(group_id, launch.groups[::-1]))


class Barriers(Instrument):
    """The instrument that counts the workgroup barriers which each invocation passes."""

    opcodes = (Op.ControlBarrier,)

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy)
        self.found: list[Instruction] = []
        self.passed = PrivateWord(self.emit)  # their number, shifted by BARRIER_SHIFT
        self.last = PrivateWord(self.emit)  # the index in `found` of the latest

    def before(self, visit: Visit) -> None:
        barrier = barrier_of(visit.original)
        if barrier and self.flow.layout.integer(barrier.execution_scope) == Scope.Workgroup:
            self.passed.add(1 << BARRIER_SHIFT)
            self.last.store(len(self.found))
            self.found.append(visit.original)

    def find_uneven(self, launch: Launch, records: Array) -> Fault | None:
        """Return the fault if part of a workgroup missed a barrier. The records must hold `passed` and `last`."""
        if not self.found or len(records) != launch.lanes or launch.repeats:
            return None
        passed, last = records[:, self.passed.column], records[:, self.last.column]
        group = workgroups_of(np.arange(len(passed)), self.flow, launch)
        fewest = np.full(group.max() + 1, passed.max())
        np.minimum.at(fewest, group, passed)
        # Lavapipe may drop those that wait at a barrier once the others have returned, and they leave no record.
        dropped = ~records.any(axis=1)
        ahead = np.flatnonzero((passed > fewest[group]) | dropped)
        if not ahead.size:
            return None
        barrier = self.found[last[ahead[0]]]
        text = f"only some invocations of a workgroup reach the barrier at {self.flow.where(barrier)}"
        return Fault("barrier", text, location=self.flow.ctx.location(barrier))
