"""Runs the instrumented copies of `audit` on a device.

RiskRunner runs one as it is. SubgroupRunner emulates subgroups of another size, in rounds: the shader logs the operands
of its subgroup operations, and the host works out their results, the answers, for the shader to read in the next round.
Each round gets at least one more operation right. subgroup_log.py has the layout of the log.
"""

from math import prod

import numpy as np

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.instrument.definedness import Run, data_from
from gpuval.instrument.influence import JobData
from gpuval.instrument.launch import CONTROL, Inputs
from gpuval.instrument.risks.subgroup_answers import answer_operations
from gpuval.instrument.risks.subgroup_log import ANSWER, ENTRY, RESULT, SITE
from gpuval.instrument.risks.tracer import RiskTracer, SubgroupTracer
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Controls
from gpuval.spirv.ir.module import Instruction

_MAX_ROUNDS = 300
_MAX_ENTRIES = 1 << 17  # of the log, over all invocations
_MAX_GROWTH = 8  # the factor by which the log may get deeper in one step
_ALL_BUT_LOWEST_BIT = 0xFFFF_FFFE


class RiskRunner:
    """One copy, on one launch and one device."""

    def __init__(self, tracer: RiskTracer, run: Run) -> None:
        self.tracer, self.run_jobs = tracer, run

    def _run_job(self, inputs: Inputs, control: bytes) -> JobData:
        return data_from(self.run_jobs, [self.tracer.launch.job(self.tracer.binary, inputs, control)])[0]

    def run(self, inputs: Inputs, controls: Controls) -> tuple[Trace, JobData]:
        """Run the copy, and return its trace and the shader's outputs."""
        data = self._run_job(inputs, self.tracer.control(controls))
        return self.tracer.read(data), data

    def run_logged(self, inputs: Inputs) -> tuple[Trace, JobData]:
        """Like `run`, but log the accesses to shared memory, and repeat until the logs are deep enough."""
        while True:
            trace, data = self.run(inputs, Controls(logging=True))
            if trace.tripped or not self.tracer.deepen_logs(trace):
                return trace, data


class SubgroupRunner(RiskRunner):
    """A runner that repeats each run until every subgroup operation has read the result of its own operands."""

    tracer: SubgroupTracer

    def __init__(self, tracer: SubgroupTracer, run: Run, size: int) -> None:
        super().__init__(tracer, run)
        self.size = size
        self.flipped: tuple[Instruction, int] | None = None  # a ballot, and a word of its result to invert
        self._answers: Array = np.zeros((tracer.launch.lanes, 1, ENTRY), "<u4")  # by invocation, entry and word

    def run(self, inputs: Inputs, controls: Controls) -> tuple[Trace, JobData]:
        """Run rounds until the answers stay the same and the log has held every operation."""
        tracer, log = self.tracer, self.tracer.subgroups.entries
        for _ in range(_MAX_ROUNDS):
            data = self._run_job(inputs, tracer.control_with_answers(controls, self.size, self._answers))
            reading = tracer.unpack_control(data[CONTROL])
            answers = self._answer(reading.entries(log))
            if (answers != self._answers).any():
                self._answers = answers
                continue
            needed = int(reading.counts(log.count).max())
            if needed <= answers.shape[1]:
                return tracer.read(data), data
            self._deepen(needed)
        raise UnsupportedError(f"over {_MAX_ROUNDS} subgroup operations depend on each other, too many to emulate")

    def _deepen(self, needed: int) -> None:
        """Make the log longer, but by steps: what lay past its end had no answer, and may have looped for ever."""
        lanes, depth, _ = self._answers.shape
        most = _MAX_ENTRIES // lanes
        if depth >= most:
            raise UnsupportedError(f"an invocation runs over {most:,} subgroup operations, too many to emulate")
        added = min(needed, _MAX_GROWTH * depth, most) - depth
        self._answers = np.concatenate([self._answers, np.zeros((lanes, added, ENTRY), "<u4")], axis=1)

    def _answer(self, log: Array) -> Array:
        """Return the entries for the next run, with the results of the operations in this one's log."""
        sites, interface = self.tracer.subgroups.sites, self.tracer.flow.interface
        group_size = prod(interface.local_size) if interface.entry.has_workgroups else len(log)
        answers = answer_operations(log, sites, self.size, group_size)
        if self.flipped:
            ballot, word = self.flipped
            number = [site.at for site in sites].index(ballot) + 1
            answers[answers[..., ANSWER + SITE] == number, RESULT + word] ^= _ALL_BUT_LOWEST_BIT
        return answers
