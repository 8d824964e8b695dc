"""Assembles the copies that `audit` runs."""

from gpuval.compare.arrays import Array
from gpuval.instrument.control import LogRoom
from gpuval.instrument.launch import Launch
from gpuval.instrument.offsets import Offsets
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.risks.checks import Risk, RiskDomains, RiskGuards, RiskReads, RiskValues
from gpuval.instrument.risks.subgroup_log import SubgroupLog
from gpuval.instrument.tracer import Controls, Tracer, UndefinedChecks
from gpuval.spirv.analysis.flow import Flow


class RiskTracer(Tracer):
    """A Tracer that notes which risks each invocation meets. `Controls.strict_causes` names the one to spoil."""

    def __init__(self, flow: Flow, launch: Launch) -> None:
        super().__init__(flow, launch, watched={}, steering=False)

    def make_checks(self) -> UndefinedChecks:
        values = RiskValues(self, self.coverage)
        self._risk_values = values
        self.risks: list[Risk] = values.risks
        guards = RiskGuards(self, values)
        offsets = Offsets(self, values, tolerated=None)  # a constant offset is a hazard too
        return UndefinedChecks(values, guards, RiskReads(self, guards, values), RiskDomains(self, values), offsets)

    def find_bits_that_helpers_set(self) -> dict[int, int]:
        bits = super().find_bits_that_helpers_set()
        for risk in self.risks:
            if risk.bit is not None:
                column, mask = self._risk_values.locate_bit(risk.bit)
                bits[column] = bits.get(column, 0) | mask
        return bits


class SubgroupTracer(RiskTracer):
    """A RiskTracer that emulates subgroups of any size."""

    def make_subgroup_check(self) -> Instrument:
        self.subgroups = SubgroupLog(self, self.undefined_values)
        return self.subgroups

    def list_uniformity_checks(self) -> list[Instrument]:
        """Return none: they ask the device's own subgroups, which are not those that the shader is told of."""
        return []

    def control_with_answers(self, controls: Controls, size: int, answers: Array) -> bytes:
        """Return the control buffer of one run with subgroups of this size. `answers` is what their log starts with."""
        lanes, depth, _ = answers.shape
        rooms = self.make_rooms(controls.logging)
        rooms[self.subgroups.entries] = LogRoom(depth, lanes, contents=answers.tobytes())
        return self.pack_control(self.choose_parameters(controls) | {"subgroup_size": size}, rooms)
