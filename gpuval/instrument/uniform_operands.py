"""Tells when an operand of a subgroup operation must be dynamically uniform, and differs between the active lanes.

A GPU may keep such an operand in one register for all lanes, where a software driver honours each lane's own.
uniformity.py does the same for indices, which must be uniform beyond a subgroup.
"""

from functools import reduce
from operator import or_
from typing import NamedTuple

from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.faults import Fault
from gpuval.instrument.matrices import find_matrix_lines
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.subgroups import WITH_SUBGROUPS
from gpuval.instrument.tolerated import ToleratedFaults
from gpuval.instrument.undefined_values import Condition, UndefinedValues
from gpuval.instrument.walker import Visit
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import BuiltIn, Capability, Op, Scope
from gpuval.spirv.memory import Footprint, MemoryAccess


class _UniformOperand(NamedTuple):
    """The operand of an instruction that must be uniform."""

    position: int
    what: str  # is wrong if it is not, in the words of a message


_UNEVEN_LANE = "a broadcast from a lane that is not the same for all"
_OPERANDS: dict[int, _UniformOperand] = {
    Op.GroupNonUniformBroadcast: _UniformOperand(2, _UNEVEN_LANE),
    Op.SubgroupReadInvocationKHR: _UniformOperand(1, _UNEVEN_LANE),
    Op.GroupNonUniformQuadBroadcast: _UniformOperand(2, f"{_UNEVEN_LANE} of a quad"),
    Op.GroupNonUniformRotateKHR: _UniformOperand(2, "a rotation by a distance that is not the same for all"),
    Op.GroupNonUniformInverseBallot: _UniformOperand(1, "the inverse of a ballot that is not the same for all"),
}
_UNEVEN_MATRIX = "the address or stride of a cooperative matrix is not the same in all of its subgroup"
_QUAD_DIRECTIONS = range(3)  # across, down and diagonal


class UniformOperands(Instrument):
    """The instrument that makes a result an undefined value where such an operand differs.

    For a cooperative matrix it notes a tolerated fault instead, as a kernel may be written for other subgroups.
    """

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues, tolerated: ToleratedFaults) -> None:
        super().__init__(copy)
        self._values, self._tolerated = undefined_values, tolerated
        self._matrices = {
            each.instruction: each for each in self.flow.graph.accesses if self._is_subgroups_matrix(each)
        }
        self.opcodes = {*_OPERANDS, *(instruction.opcode for instruction in self._matrices)}

    def _is_subgroups_matrix(self, access: MemoryAccess) -> bool:
        lines = find_matrix_lines(self.flow, access) if access.footprint is Footprint.MATRIX else None
        return bool(lines and lines.scope == Scope.Subgroup and self.flow.ctx.module.version >= WITH_SUBGROUPS)

    def after(self, visit: Visit) -> None:
        if visit.opcode in _OPERANDS:
            self._check_operand(visit)
        elif access := self._matrices.get(visit.original):
            self._check_matrix(access)

    def _check_matrix(self, access: MemoryAccess) -> None:
        flow, at = self.flow, access.instruction
        _variable, indices = flow.origin(access.target)
        varying = [
            id for id in (*indices, access.stride) if not (flow.ctx.constants.get(id) or flow.graph.is_uniform(id))
        ]
        if tests := [self._differs_in_subgroup(self.emit.to_uint(self.copy.walker.current(id))) for id in varying]:
            text = f"{_UNEVEN_MATRIX} at {flow.where(at)}"
            fault = Fault("index", text, location=flow.ctx.location(at), own_rule="OpCooperativeMatrixLoadKHR")
            self._tolerated.note(reduce(or_, tests), fault)

    def _check_operand(self, visit: Visit) -> None:
        position, what = _OPERANDS[visit.opcode]
        operand = visit.operand(position)
        if operand.constant or not self._values.has_stand_in(visit.result.type):
            return
        operand = self.emit.to_uint(operand)
        if visit.opcode == Op.GroupNonUniformQuadBroadcast:
            differs = self._differs_in_quad(operand)
        elif visit.opcode == Op.SubgroupReadInvocationKHR:
            differs = self._differs_by_extension(operand)
        else:
            differs = self._differs_in_subgroup(operand)
        self._values.replace(visit, what, Condition(differs))

    def _ballot(self, vote: Value) -> Value:
        emit = self.emit
        emit.ctx.add_capability(Capability.GroupNonUniformBallot)
        return emit(Op.GroupNonUniformBallot, emit.word(Scope.Subgroup), vote, type=emit.vector(emit.uint, 4))

    def _differs_in_subgroup(self, operand: Value) -> Value:
        """Emit the test of whether any active lane has another value than the first one."""
        emit = self.emit
        first = emit(Op.GroupNonUniformBroadcastFirst, emit.word(Scope.Subgroup), operand, type=operand.type)
        return emit.any(self._ballot(emit.any(operand.differs(first))).differs(0))

    def _differs_by_extension(self, operand: Value) -> Value:
        """Emit the same test with SPV_KHR_shader_ballot, whose module may be too old for the core instructions."""
        emit = self.emit
        first = emit(Op.SubgroupFirstInvocationKHR, operand, type=operand.type)
        return emit.any(emit(Op.SubgroupBallotKHR, operand.differs(first), type=emit.vector(emit.uint, 4)).differs(0))

    def _differs_in_quad(self, operand: Value) -> Value:
        """Emit the test of whether another active lane of this quad has another value. Other quads may."""
        emit, scope = self.emit, self.emit.word(Scope.Subgroup)
        active_lanes = self._ballot(emit.constant(emit.boolean, True))
        own_lane = emit.to_uint(emit.load(emit.builtin_input(BuiltIn.SubgroupLocalInvocationId, emit.uint)))
        tests = []
        for direction in _QUAD_DIRECTIONS:
            lane = own_lane ^ (direction + 1)
            is_active = emit(Op.GroupNonUniformBallotBitExtract, scope, active_lanes, lane, type=emit.boolean)
            other = emit(Op.GroupNonUniformQuadSwap, scope, operand, emit.word(direction), type=operand.type)
            tests.append(is_active & other.differs(operand))
        return reduce(or_, tests)
