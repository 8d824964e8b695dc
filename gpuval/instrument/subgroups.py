"""Notes the size of the subgroup, and tells when a shuffle reads a lane that is not there."""

from collections.abc import Sequence

from gpuval.instrument.domains import Undefined
from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.undefined_values import Condition
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import BuiltIn, Capability, Op, Scope
from gpuval.spirv.ir.module import Instruction

# How each works out the lane that it reads from its own and its last operand.
SHUFFLES: dict[int, int | None] = {
    Op.GroupNonUniformShuffle: None,
    Op.GroupNonUniformBroadcast: None,
    Op.GroupNonUniformShuffleXor: Op.BitwiseXor,
    Op.GroupNonUniformShuffleUp: Op.ISub,
    Op.GroupNonUniformShuffleDown: Op.IAdd,
}
MAX_SUBGROUP = 128
_WITH_SUBGROUPS = (1, 3)  # the version of SPIR-V
_LANE_NUMBERS = {("builtin", BuiltIn.SubgroupLocalInvocationId, 0), ("builtin", BuiltIn.SubgroupSize, 0)}


def is_lane_number(flow: Flow, ids: Sequence[int]) -> bool:
    """Whether these values come from nothing but constants, the lane's number and the subgroup's size."""
    sources = {place for place, _ in flow.sources(ids)}
    return bool(sources) and sources <= _LANE_NUMBERS


def subgroup_barriers(flow: Flow) -> list[Instruction]:
    barriers = (i for i in flow.code if i.opcode == Op.ControlBarrier)
    return [i for i in barriers if flow.layout.integer(i.args[0]) == Scope.Subgroup]


class Subgroups:
    """The instrument for modules that use subgroup operations."""

    def __init__(self, emit: IdEmitter, flow: Flow) -> None:
        self.emit, self.flow = emit, flow
        self.size = emit.counter()  # stays 0 in a module that has no such operations
        if subgroup_barriers(flow) and flow.ctx.module.version >= _WITH_SUBGROUPS:
            emit.ctx.add_capability(Capability.GroupNonUniform)  # which a barrier alone does not need
        used = any(map(emit.ctx.has_capability, (Capability.GroupNonUniform, Capability.SubgroupBallotKHR)))
        self._size = emit.ctx.builtin_input(BuiltIn.SubgroupSize, emit.uint) if used else 0
        if not flow.opcodes.isdisjoint(SHUFFLES):
            emit.ctx.add_capability(Capability.GroupNonUniformBallot)
            self._lane = emit.ctx.builtin_input(BuiltIn.SubgroupLocalInvocationId, emit.uint)

    def _load(self, variable: int) -> int:
        type_id = self.emit.ctx.type_of(variable).element
        return self.emit.to_uint(self.emit(Op.Load, type_id, variable), type_id)

    def begin(self) -> None:
        if self._size:
            self.emit(Op.Store, 0, self.size, self._load(self._size))

    def of(self, original: Instruction, args: list[int]) -> Undefined | None:
        if original.opcode not in SHUFFLES:
            return None
        emit, source = self.emit, self.emit.to_uint(args[2], self.flow.ctx.type_of(original.args[2]).id)
        if opcode := SHUFFLES[original.opcode]:
            source = emit(opcode, emit.uint, self._load(self._lane), source)
        active = emit(Op.GroupNonUniformBallot, emit.vector(emit.uint, 4), args[0], emit.constant(emit.bool, True))
        inside = emit(Op.ULessThan, emit.bool, source, emit(Op.Load, emit.uint, self.size))
        source = emit(Op.Select, emit.uint, inside, source, emit.word(0))
        present = emit(Op.GroupNonUniformBallotBitExtract, emit.bool, args[0], active, source)
        absent = emit(Op.LogicalNot, emit.bool, emit(Op.LogicalAnd, emit.bool, inside, present))
        return "a shuffle from a lane that is inactive or not there", Condition(absent)
