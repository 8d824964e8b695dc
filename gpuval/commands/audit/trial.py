"""One input of an audit, with what the instrumented copy made of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property

import numpy as np

from gpuval.compare.arrays import EXACT, Mask
from gpuval.engine.differences import Data, Output, outputs_of
from gpuval.harness.inputs.plausible import PlausibleInputs
from gpuval.harness.inputs.values import InputGenerator, Style
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.resources.blocks import InputField
from gpuval.harness.shapes.kernel import ShapedInputs
from gpuval.harness.shapes.roles import Roles
from gpuval.instrument.influence import Influence, JobData
from gpuval.instrument.launch import Inputs
from gpuval.instrument.risks.checks import Risk
from gpuval.instrument.risks.runs import RiskRunner
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Controls
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.ir.module import Instruction


class Likelihood(Enum):
    """How likely an application is to give an input."""

    PLAUSIBLE = auto()
    STEERED = auto()  # plausible, but for what it took to run some code
    EXTREME = auto()


@dataclass(frozen=True, eq=False)
class TrialSetup:
    """One dispatch or draw, with the makers of its inputs."""

    runner: RiskRunner
    values: InputGenerator
    shape: ShapedInputs | None = None

    @property
    def builder(self) -> JobBuilder:
        return self.values.builder

    @cached_property
    def outputs(self) -> list[Output]:
        return outputs_of(self.builder, EXACT, {})

    @cached_property
    def held(self) -> frozenset[InputField]:
        """The inputs that the kernel's shape has set, which nothing else may change."""
        if not self.shape:
            return frozenset()
        return self.shape.held(self.values) | {*Roles(self.builder.flow, self.builder.free).index_data}

    @cached_property
    def plausible(self) -> PlausibleInputs:
        return PlausibleInputs(self.values, self.held)

    def make(self, style: Style) -> Inputs:
        """Generate inputs in a style, which fit the kernel's shape if there is one."""
        return self.shape.make(self.values, style) if self.shape else self.values.make(style)


@dataclass(frozen=True, eq=False)
class AuditTrial:
    """One input, and what the instrumented copy made of it."""

    setup: TrialSetup
    inputs: Inputs
    trace: Trace
    data: Data
    likelihood: Likelihood
    undefined: dict[Output, Mask] = field(default_factory=dict)  # filled in as risks are found to reach outputs

    @property
    def flow(self) -> Flow:
        return self.setup.builder.flow

    @property
    def risks(self) -> list[Risk]:
        return self.setup.runner.tracer.risks

    def lanes_at(self, instruction: Instruction) -> Mask:
        """Return which lanes ran an instruction."""
        return np.asarray(self.trace.bits[:, self.trace.tracer.bit_at[instruction.origin]])

    def meets(self, risk: Risk) -> bool:
        """Tell whether any lane had operands that make this risk undefined."""
        return risk.bit is not None and bool(self.trace.ran[risk.bit])

    def influence(self, against: Controls | None = None) -> Influence[Controls]:
        """Return the query for which outputs other controls move: against this trial, or a new run with `against`."""

        def run(all_controls: Sequence[Controls]) -> Iterator[JobData]:
            return (self.setup.runner.run(self.inputs, controls)[1] for controls in all_controls)

        influence = Influence(run, against or Controls())
        if not against:
            influence.plain = dict(self.data)
        return influence

    @cached_property
    def by_order(self) -> bool:
        """Whether the order of invocations decides where or what it writes."""
        faults = self.trace.faults_in_logs()
        return bool(faults.order or faults.race)


def run_trial(setup: TrialSetup, inputs: Inputs, likelihood: Likelihood) -> AuditTrial:
    """Run the instrumented copy on one input, with its accesses logged."""
    trace, data = setup.runner.run_logged(inputs)
    return AuditTrial(setup, inputs, trace, data, likelihood)
