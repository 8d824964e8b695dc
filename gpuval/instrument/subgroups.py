"""Notes the size of the subgroup, and tells when a shuffle reads a lane that is not there.

Both instruments are part of the Tracer, and run on the device's own subgroups. In this file a lane is an invocation's
place in its subgroup. risks/subgroup_log.py emulates other sizes.
"""

from gpuval.instrument.control import Merge
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import Condition, UndefinedValues, can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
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
    """The instrument that makes a shuffle's result an undefined value where the lane that it reads is not active."""

    opcodes = SHUFFLES

    def __init__(self, copy: InstrumentedCopy, subgroup: SubgroupSize, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self._size, self._values = subgroup.size, undefined_values
        if not self.flow.opcodes.isdisjoint(SHUFFLES):
            self.emit.ctx.add_capability(Capability.GroupNonUniformBallot)
            self._own_lane = self.emit.builtin_input(BuiltIn.SubgroupLocalInvocationId, self.emit.uint)

    def after(self, visit: Visit) -> None:
        if not can_replace(self.flow.ctx, visit.original.type):
            return
        emit = self.emit
        scope, _value, source = visit.operands
        source = emit.to_uint(source)
        if opcode := SHUFFLES[visit.opcode]:
            source = emit.compute(opcode, emit.to_uint(emit.load(self._own_lane)), source)
        true = emit.constant(emit.boolean, True)
        active_lanes = emit(Op.GroupNonUniformBallot, scope, true, type=emit.vector(emit.uint, 4))
        inside = source < self._size.load()
        source = emit.select(inside, source, 0)  # to extract a bit beyond the subgroup is itself undefined
        is_active = emit(Op.GroupNonUniformBallotBitExtract, scope, active_lanes, source, type=emit.boolean)
        self._values.replace(visit, ABSENT_LANE, Condition(strict=~(inside & is_active)))
