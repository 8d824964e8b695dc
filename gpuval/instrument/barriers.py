"""Tells when the invocations of a workgroup do not all pass the same number of barriers."""

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Launch
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op, Scope
from gpuval.spirv.ir.module import Instruction

ONE_BARRIER = 1 << 16


def workgroups_of(lanes: Array, flow: Flow, launch: Launch) -> Array:
    place = np.unravel_index(lanes % launch.lanes, launch.grid[::-1])
    groups = [at // size for at, size in zip(place, flow.interface.local_size[::-1], strict=True)]
    return np.asarray(np.ravel_multi_index(groups, launch.groups[::-1]))


class Barriers:
    """The instrument that counts the barriers which each invocation passes."""

    def __init__(self, emit: IdEmitter, flow: Flow) -> None:
        self.emit, self.flow = emit, flow
        self.passed = emit.counter()  # in steps of ONE_BARRIER
        self.last = emit.counter()  # its place in `found`
        self.found: list[Instruction] = []

    def visit(self, original: Instruction) -> None:
        if original.opcode == Op.ControlBarrier and self.flow.layout.integer(original.args[0]) == Scope.Workgroup:
            self.emit.update(self.passed, Op.IAdd, self.emit.word(ONE_BARRIER))
            self.emit(Op.Store, 0, self.last, self.emit.word(len(self.found)))
            self.found.append(original)

    def uneven(self, launch: Launch, passed: Array, last: Array, *, ended: Array) -> Fault | None:
        """From each lane's two counters, and whether it came to its end."""
        if not self.found or len(passed) != launch.lanes or launch.repeats:
            return None
        group = workgroups_of(np.arange(len(passed)), self.flow, launch)
        fewest = np.full(group.max() + 1, passed.max())
        np.minimum.at(fewest, group, passed)
        # Lavapipe may drop those that wait at a barrier once the others have returned, and they leave no record.
        if not (ahead := np.flatnonzero((passed > fewest[group]) | ~ended)).size:
            return None
        at = self.found[last[ahead[0]]]
        text = f"only some invocations of a workgroup reach the barrier at {self.flow.where(at)}"
        return Fault("barrier", text, location=self.flow.ctx.location(at))
