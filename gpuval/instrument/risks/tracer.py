"""The copy that `audit` runs."""

import struct
from collections.abc import Iterable, Sequence

from gpuval.instrument.accesses import LogRoom
from gpuval.instrument.copies import Renamed
from gpuval.instrument.domains import Domains
from gpuval.instrument.guards import Guards
from gpuval.instrument.launch import Launch
from gpuval.instrument.risks.checks import Risk, RiskDomains, RiskGuards, RiskValues
from gpuval.instrument.risks.subgroup_log import SubgroupLog, is_subgroup_operation
from gpuval.instrument.subgroups import SHUFFLES
from gpuval.instrument.tracer import Tracer
from gpuval.instrument.undefined_values import Condition, UndefinedValues
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Function, Instruction

_SUBGROUP_WORDS = struct.Struct("<3I")  # the size, and the start and the depth of the log
_READING_A_LANE = (Op.SubgroupReadInvocationKHR, Op.GroupNonUniformRotateKHR, *SHUFFLES)
_OF_BALLOTS = (Op.GroupNonUniformBallotFindLSB, Op.GroupNonUniformBallotFindMSB, Op.GroupNonUniformBallotBitExtract)


class RiskTracer(Tracer):
    """Notes which risks each invocation meets. `Controls.strict_causes` names the one that takes the stand-ins."""

    def __init__(self, flow: Flow, launch: Launch) -> None:
        super().__init__(flow, launch, {}, steering=False)

    def _checks(self) -> tuple[UndefinedValues, Guards, Domains]:
        emit, flow = self._emit, self.flow
        self._values = values = RiskValues(emit, flow, self.probes)
        return values, RiskGuards(emit, flow, self.launch, values), RiskDomains(emit, flow, values)

    @property
    def risks(self) -> list[Risk]:
        return self._values.risks


class SubgroupTracer(RiskTracer):
    """Also emulates subgroups. The host appends their log to the control buffer."""

    size = depth = 0  # of a subgroup, and the entries that each invocation has in the log

    def _instrument_all(self) -> None:
        self.subgroups = SubgroupLog(self._emit, self.flow)
        self.operations_word = self.probes.add_word(self.subgroups.count)
        super()._instrument_all()
        self.subgroups.emit_function(self._wrapper.control)

    def _begin_function(self, function: Function, renamed: Renamed) -> None:
        self.subgroups.begin_function(function)
        super()._begin_function(function, renamed)

    def _begin_block(self, block: Block) -> None:
        self.subgroups.begin_block(block)

    def _instruction(self, original: Instruction, copy: Instruction, block: Block, renamed: Renamed) -> None:
        if is_subgroup_operation(original):
            absent = self.subgroups.replace(original, copy)
            if (what := self._undefined_by(original)) and self._values.can_replace(original.type):
                renamed[original.id] = self._values.replace(original, what, Condition(absent))
            return
        self.subgroups.redirect(original, copy)
        before = self.subgroups.enter_call(original) if original.opcode == Op.FunctionCall else 0
        super()._instruction(original, copy, block, renamed)
        if before:
            self.subgroups.leave_call(before)

    def _undefined_by(self, operation: Instruction) -> str:
        if operation.opcode in _READING_A_LANE:
            return "a shuffle from a lane that is inactive or not there"
        if operation.opcode in _OF_BALLOTS:
            return "a bit that a ballot does not have"
        return "a cluster that is larger than the subgroup" if self.subgroups.sites[-1].cluster else ""

    def _lay_out(self, asked_words: int) -> None:
        self._first_word = asked_words
        super()._lay_out(asked_words + _SUBGROUP_WORDS.size // 4)

    def _begin_main(self) -> int:
        lane, wrapper = super()._begin_main(), self._wrapper
        size, start, depth = (wrapper.control.load(self._first_word + at) for at in range(3))
        self.subgroups.begin(size, start, depth, wrapper.numbering.place_by_group(lane))
        return lane

    def _control(self, asked: bytes, limits: Iterable[int], rooms: Sequence[LogRoom]) -> bytes:
        return super()._control(asked + _SUBGROUP_WORDS.pack(self.size, rooms[-1].end, self.depth), limits, rooms)
