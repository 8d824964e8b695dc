"""One input of an audit, with what the instrumented copy made of it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cached_property
from typing import Protocol

import numpy as np

from gpuval.commands.audit.setups import GeneratedSetup, TrialSetup
from gpuval.compare.arrays import Mask
from gpuval.engine.differences import Data, Output
from gpuval.instrument.definedness import Run
from gpuval.instrument.influence import Influence, JobData
from gpuval.instrument.launch import Inputs
from gpuval.instrument.risks.checks import Risk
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
class AuditTrial:
    """One input, and what the instrumented copy made of it."""

    setup: TrialSetup
    inputs: Inputs
    trace: Trace
    data: Data
    likelihood: Likelihood
    undefined: dict[Output, Mask] = field(default_factory=dict)  # filled in as risks are found to reach outputs
    reached_by: dict[int, dict[Output, Mask]] = field(default_factory=dict)  # the same, by the number of each risk

    @property
    def flow(self) -> Flow:
        return self.setup.flow

    @property
    def generated(self) -> GeneratedSetup:
        """Its setup, for the code that makes or changes inputs, which no step of a frame gets to."""
        assert isinstance(self.setup, GeneratedSetup)
        return self.setup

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


class Repeater(Protocol):
    """What runs the input of a trial again."""

    def again(self, trial: AuditTrial, size: int = 0, run: Run | None = None) -> AuditTrial:
        """Run it with subgroups of `size` emulated, or else through `run` on another device.

        If the order of invocations decides a kernel's outputs, only one workgroup runs, so that they are repeatable.
        """


def run_trial(setup: TrialSetup, inputs: Inputs, likelihood: Likelihood) -> AuditTrial:
    """Run the instrumented copy on one input, with its accesses logged."""
    trace, data = setup.runner.run_logged(inputs)
    return AuditTrial(setup, inputs, trace, data, likelihood)
