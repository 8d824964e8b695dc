"""Counts barriers for the access logs, and tells when the invocations of a workgroup do not pass the same ones."""

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.control import Merge, PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.dynamic_instances import DynamicInstances, mix
from gpuval.instrument.faults import Fault
from gpuval.instrument.launch import Launch
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.subgroups import REDUCE, WITH_SUBGROUPS, find_subgroup_barriers
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Capability, Op, Scope
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import barrier_of

BARRIER_SHIFT = 16  # barriers are counted above this bit, so that an access log can put a number below
SUBGROUP_SHIFT = 22  # a workgroup has at most 1,024 subgroups


def may_diverge_at_barrier(flow: Flow) -> bool:
    """Tell whether the code leaves open that only part of a workgroup reaches some control barrier."""
    return any(each.opcode == Op.ControlBarrier and not flow.graph.runs_uniformly(each) for each in flow.code)


def workgroups_of(lanes: Array, flow: Flow, launch: Launch) -> Array:
    """Return the number of the workgroup that each of these lanes is in."""
    global_id = np.unravel_index(lanes % launch.lanes, launch.grid[::-1])
    group_id = [id // size for id, size in zip(global_id, flow.interface.local_size[::-1], strict=True)]
    return np.asarray(np.ravel_multi_index(group_id, launch.groups[::-1]))


class Barriers(Instrument):
    """The instrument that counts the barriers which each invocation passes: the workgroup's, and its subgroup's."""

    opcodes = (Op.ControlBarrier,)

    def __init__(self, copy: InstrumentedCopy, instances: DynamicInstances | None = None) -> None:
        """With `instances`, it also tells whether a workgroup waits at one barrier, and not at several."""
        super().__init__(copy)
        self.found: list[Instruction] = []  # the workgroup barriers
        self.passed = PrivateWord(self.emit)  # their number, shifted by BARRIER_SHIFT
        self.last = PrivateWord(self.emit)  # the index in `found` of the latest
        self._instances = instances
        self._path = self.control.counter(Merge.OR) if instances else None  # a hash of their dynamic instances
        flow = self.flow
        can_tell_subgroups = flow.interface.entry.has_workgroups and flow.ctx.module.version >= WITH_SUBGROUPS
        self._subgroup_barriers = find_subgroup_barriers(flow) if can_tell_subgroups else []
        self.counts_subgroup_barriers = bool(self._subgroup_barriers)
        if self.counts_subgroup_barriers:
            self._subgroup_phase = PrivateWord(self.emit)  # those passed since the last workgroup barrier
            self._counts_may_part = not all(map(flow.graph.runs_uniformly, self._subgroup_barriers))

    def after(self, visit: Visit) -> None:
        barrier = barrier_of(visit.original)
        if visit.original in self._subgroup_barriers:
            self._pass_subgroup_barrier()
        elif barrier and self.flow.layout.integer(barrier.execution_scope) == Scope.Workgroup:
            self._pass_workgroup_barrier(visit.original)

    def _pass_workgroup_barrier(self, barrier: Instruction) -> None:
        self.passed.add(1 << BARRIER_SHIFT)
        self.last.store(len(self.found))
        self.found.append(barrier)
        if self._path and self._instances:
            self._path.store(mix(self._path.load() + self._instances.context.load() + len(self.found)))
        if self.counts_subgroup_barriers:
            self._subgroup_phase.store(0)

    def _pass_subgroup_barrier(self) -> None:
        """Count it. Only the active invocations meet at it, so those that missed earlier ones must catch up."""
        emit, phase = self.emit, self._subgroup_phase.load()
        if self._counts_may_part:
            emit.ctx.add_capability(Capability.GroupNonUniformArithmetic)
            phase = emit(Op.GroupNonUniformUMax, emit.word(Scope.Subgroup), REDUCE, phase)
        self._subgroup_phase.store(phase + 1)

    def emit_subgroup_word(self) -> Value:
        """Emit the subgroup's id, shifted by SUBGROUP_SHIFT, plus its barriers since the last one of the workgroup."""
        emit = self.emit
        emit.ctx.add_capability(Capability.GroupNonUniform)
        subgroup = emit.to_uint(emit.load(emit.builtin_input(BuiltIn.SubgroupId, emit.uint)))
        return (subgroup << SUBGROUP_SHIFT) + self._subgroup_phase.load()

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
        if self._path and not ahead.size:  # all passed as many, but perhaps not the same
            paths = records[:, self._path.column]
            _, first_of_group = np.unique(group, return_index=True)
            ahead = np.flatnonzero(paths != paths[first_of_group[group]])
        if not ahead.size:
            return None
        barrier = self.found[last[ahead[0]]]
        text = f"only some invocations of a workgroup reach the barrier at {self.flow.where(barrier)}"
        return Fault("barrier", text, location=self.flow.ctx.location(barrier))
