"""Runs the copies of `audit`."""

from math import prod

import numpy as np

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.instrument.definedness import Run
from gpuval.instrument.launch import CONTROL, Inputs
from gpuval.instrument.risks.subgroup_answers import answered
from gpuval.instrument.risks.subgroup_log import ANSWER, ENTRY, RESULT, SITE
from gpuval.instrument.risks.tracer import RiskTracer, SubgroupTracer
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Controls
from gpuval.instrument.untraced import data_from
from gpuval.spirv.ir.module import Instruction

Ran = tuple[Trace, dict[str, bytes]]  # and the outputs
_MAX_ROUNDS = 300
_MAX_ENTRIES = 1 << 17


class RiskRunner:
    """One copy, on one launch and one device."""

    def __init__(self, tracer: RiskTracer, run: Run) -> None:
        self.tracer, self._run = tracer, run

    def _once(self, inputs: Inputs, control: bytes) -> dict[str, bytes]:
        return data_from(self._run, [self.tracer.launch.job(self.tracer.binary, inputs, control)])[0]

    def run(self, inputs: Inputs, controls: Controls) -> Ran:
        data = self._once(inputs, self.tracer.control(controls))
        return self.tracer.read(data), data

    def logged(self, inputs: Inputs) -> Ran:
        """With the accesses to shared memory."""
        while True:
            trace, data = self.run(inputs, Controls(logging=True))
            if trace.tripped or not self.tracer.deepen_logs(trace):
                return trace, data


class SubgroupRunner(RiskRunner):
    """Repeats each run until every subgroup operation has read the result of its own operands."""

    tracer: SubgroupTracer

    def __init__(self, tracer: SubgroupTracer, run: Run, size: int) -> None:
        super().__init__(tracer, run)
        tracer.size, tracer.depth = size, 1
        self.flipped: tuple[Instruction, int] | None = None  # a ballot, and a word of it that is to be wrong
        self._answers = self._blank()

    def _blank(self) -> Array:
        return np.zeros((self.tracer.launch.lanes, self.tracer.depth + 1, ENTRY), "<u4")

    def run(self, inputs: Inputs, controls: Controls) -> Ran:
        tracer = self.tracer
        for _ in range(_MAX_ROUNDS):
            data = self._once(inputs, (control := tracer.control(controls)) + self._answers.tobytes())
            log = np.frombuffer(data[CONTROL], "<u4", offset=len(control)).reshape(self._answers.shape)
            trace, answers = tracer.read(data), self._answered(log)
            if (answers != self._answers).any():
                self._answers = answers
            elif (needed := int(trace.records[:, tracer.operations_word].max())) <= tracer.depth:
                return trace, data
            elif tracer.depth >= (most := _MAX_ENTRIES // len(log)):
                raise UnsupportedError(f"an invocation runs over {most:,} subgroup operations, too many to emulate")
            else:
                # What lay past the log's end was not answered, so it may have looped for ever.
                kept, tracer.depth = tracer.depth, min(needed, 8 * tracer.depth, most)
                self._answers = self._blank()
                self._answers[:, :kept] = answers[:, :kept]
        raise UnsupportedError(f"over {_MAX_ROUNDS} subgroup operations depend on each other, too many to emulate")

    def _answered(self, log: Array) -> Array:
        tracer, interface = self.tracer, self.tracer.flow.interface
        group = prod(interface.local_size) if interface.entry.has_workgroups else len(log)
        answers = answered(log, tracer.subgroups.sites, tracer.size, group)
        if self.flipped:
            number = [site.at for site in tracer.subgroups.sites].index(self.flipped[0]) + 1
            answers[answers[..., ANSWER + SITE] == number, RESULT + self.flipped[1]] ^= 0xFFFF_FFFE
        return answers
