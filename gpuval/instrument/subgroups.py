"""Notes the size of the subgroup, and tells when an operation needs a lane that is not there.

Both instruments are part of the Tracer, and run on the device's own subgroups. In this file a lane is an invocation's
place in its subgroup. risks/subgroup_log.py emulates other sizes.
"""

from gpuval.instrument.control import Merge
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import Condition, UndefinedValues, can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Capability, Op, Scope
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import barrier_of

# For each shuffle, the operation that gives the lane which it reads: ShuffleUp reads `own lane - last operand`.
# With None, the last operand is that lane itself.
SHUFFLES: dict[int, int | None] = {
    Op.GroupNonUniformShuffle: None,
    Op.GroupNonUniformBroadcast: None,
    Op.GroupNonUniformShuffleXor: Op.BitwiseXor,
    Op.GroupNonUniformShuffleUp: Op.ISub,
    Op.GroupNonUniformShuffleDown: Op.IAdd,
}
ABSENT_LANE = "a shuffle from a lane that is inactive or not there"
ABSENT_BIT = "a bit that a ballot does not have"
LARGE_CLUSTER = "a cluster that is larger than the subgroup"
_FINDING_A_BIT = (Op.GroupNonUniformBallotFindLSB, Op.GroupNonUniformBallotFindMSB)
COMBINING = range(Op.GroupNonUniformIAdd, Op.GroupNonUniformLogicalXor + 1)  # the reductions and scans
REDUCE, _CLUSTERED_REDUCE = 0, 3  # of SPIR-V's GroupOperation
_QUAD = 4
MAX_SUBGROUP = 128  # the bits of a ballot
WITH_SUBGROUPS = (1, 3)  # the first version of SPIR-V that has them


def find_subgroup_barriers(flow: Flow) -> list[Instruction]:
    """Return the barriers at which only the invocations of a subgroup wait for each other."""
    found = []
    for instruction in flow.code:
        barrier = barrier_of(instruction) if instruction.opcode == Op.ControlBarrier else None
        if barrier and flow.layout.integer(barrier.execution_scope) == Scope.Subgroup:
            found.append(instruction)
    return found


class SubgroupSize(Instrument):
    """The instrument that records the size of the subgroup, or 0 in a module that has no use for subgroups."""

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy)
        emit = self.emit
        self.size = self.control.counter(Merge.MAX)
        if find_subgroup_barriers(self.flow) and self.flow.ctx.module.version >= WITH_SUBGROUPS:
            emit.ctx.add_capability(Capability.GroupNonUniform)  # which a barrier alone does not need
        used = any(map(emit.ctx.has_capability, (Capability.GroupNonUniform, Capability.SubgroupBallotKHR)))
        self._builtin = emit.builtin_input(BuiltIn.SubgroupSize, emit.uint) if used else None

    def begin_invocation(self) -> None:
        if self._builtin:
            self.size.store(self.emit.to_uint(self.emit.load(self._builtin)))


class AbsentLanes(Instrument):
    """The instrument that makes a result an undefined value where it needs a lane that is not active, or not there."""

    def __init__(self, copy: InstrumentedCopy, subgroup: SubgroupSize, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self._size, self._values = subgroup.size, undefined_values
        self._reading_a_lane = {*SHUFFLES, Op.GroupNonUniformRotateKHR}
        if self.flow.interface.entry.has_workgroups:  # helpers serve a quad, though a ballot may leave them out
            self._reading_a_lane |= {Op.GroupNonUniformQuadSwap, Op.GroupNonUniformQuadBroadcast}
        self.opcodes = {*self._reading_a_lane, *_FINDING_A_BIT, *COMBINING}
        if not self.flow.opcodes.isdisjoint(self._reading_a_lane):
            self.emit.ctx.add_capability(Capability.GroupNonUniformBallot)
            self._own_lane = self.emit.builtin_input(BuiltIn.SubgroupLocalInvocationId, self.emit.uint)

    def after(self, visit: Visit) -> None:
        if not can_replace(self.flow.ctx, visit.original.type):
            return
        if visit.opcode in self._reading_a_lane:
            self._values.replace(visit, ABSENT_LANE, Condition(self._is_source_absent(visit)))
        elif visit.opcode in _FINDING_A_BIT:
            scope, ballot = visit.operands
            bits = self.emit(Op.GroupNonUniformBallotBitCount, scope, REDUCE, ballot, type=self.emit.uint)
            self._values.replace(visit, ABSENT_BIT, Condition(bits.equals(0)))
        else:
            _scope, operation, _value, *cluster = visit.original.args
            if operation == _CLUSTERED_REDUCE and (lanes := self.flow.layout.integer(cluster[0])) > 1:
                self._values.replace(visit, LARGE_CLUSTER, Condition(self._size.load() < lanes))

    def _is_source_absent(self, visit: Visit) -> Value:
        """Emit the test of whether the lane that an operation reads is inactive, or beyond the subgroup."""
        emit, scope, source = self.emit, visit.operand(0), self._emit_source(visit)
        true = emit.constant(emit.boolean, True)
        active_lanes = emit(Op.GroupNonUniformBallot, scope, true, type=emit.vector(emit.uint, 4))
        inside = source < self._size.load()
        source = emit.select(inside, source, 0)  # to extract a bit beyond the subgroup is itself undefined
        is_active = emit(Op.GroupNonUniformBallotBitExtract, scope, active_lanes, source, type=emit.boolean)
        return ~(inside & is_active)

    def _emit_source(self, visit: Visit) -> Value:
        """Emit the lane that an operation reads."""
        emit = self.emit
        _scope, _value, which, *cluster = visit.operands
        which, own_lane = emit.to_uint(which), emit.to_uint(emit.load(self._own_lane))
        if visit.opcode == Op.GroupNonUniformQuadSwap:  # the directions 0, 1 and 2 are across, down and diagonal
            return own_lane ^ (which + 1)
        if visit.opcode == Op.GroupNonUniformQuadBroadcast:
            return emit.select(which < _QUAD, own_lane - own_lane % _QUAD + which, MAX_SUBGROUP)
        if visit.opcode == Op.GroupNonUniformRotateKHR:
            ring = emit.to_uint(cluster[0]) if cluster else self._size.load()
            return own_lane - own_lane % ring + (own_lane + which) % ring
        opcode = SHUFFLES[visit.opcode]
        return emit.compute(opcode, own_lane, which) if opcode else which
