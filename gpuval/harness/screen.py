"""Asks the instrumented copy whether a module is defined on an input, and which of its outputs are."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from gpuval.harness.guards import Fault
from gpuval.harness.memory import Array, Inputs
from gpuval.harness.probes import BAND
from gpuval.harness.rig import CONTROL
from gpuval.harness.tracer import MAX_LOG_ENTRIES, Trace, Tracer
from gpuval.runtime.job import Job, Outputs
from gpuval.spirv.ir import Instruction

# Runs Jobs on some device. Where the driver dies or hangs, it gives the cause instead.
Run = Callable[[list[Job]], list[Outputs] | str]

POISONS = ((1234.5, 3), (-0.375, 1))
MORE_POISONS = ((float("nan"), 2), (0.0, 0), (0.625, 7))
_MAX_FAILURES = 3


@dataclass(frozen=True, eq=False)
class Screening:
    inputs: Inputs
    trace: Trace | None
    fault: Fault | None
    bits: Array = field(default_factory=lambda: np.zeros((0, 0), np.bool_))  # what ran whatever the poison, by lane
    undefined: dict[str, Array] = field(default_factory=dict)  # by output: 1 for each byte that follows the poison

    @property
    def band(self) -> Array:
        """For each lane, whether a watched compare had an operand inside its epsilon."""
        assert self.trace
        words = [watch.seen for watch in self.trace.tracer.probes.watches.values()]
        return np.asarray((self.trace.records[:, words] & BAND).any(axis=1))


class Screen:
    def __init__(self, tracer: Tracer, run: Run) -> None:
        self.tracer, self.run = tracer, run
        self.failures: list[str] = []

    @property
    def broken(self) -> bool:
        """Each failure costs a restart, and perhaps the whole time limit."""
        return len(self.failures) >= _MAX_FAILURES

    def _run(self, inputs: Inputs, controls: list[bytes]) -> list[Outputs]:
        tracer = self.tracer
        outputs = [] if self.broken else self.run([tracer.rig.job(tracer.binary, inputs, each) for each in controls])
        if isinstance(outputs, str):
            self.failures.append(outputs)
            return []
        return outputs

    def trace(self, inputs: Inputs, focus: Instruction | None = None) -> Trace | None:
        """One run, with no look for races or undefined values."""
        outputs = self._run(inputs, [self.tracer.control(focus, log=False)])
        return self.tracer.read(outputs[0].data[CONTROL]) if outputs else None

    def screen(self, inputs: Inputs, thorough: bool = False) -> Screening:
        tracer = self.tracer
        poisons = (POISONS + MORE_POISONS * thorough) * tracer.poison.used
        outputs = self._run(inputs, [tracer.control(), *(tracer.control(poison=p, log=False) for p in poisons)])
        if not outputs:
            return Screening(inputs, None, Fault("driver", self.failures[-1]))
        first, *others = traces = [tracer.read(each.data[CONTROL]) for each in outputs]
        if fault := next(filter(None, (trace.tripped for trace in traces)), None):
            return Screening(inputs, first, fault)
        if first.accesses > tracer.capacity and tracer.capacity < MAX_LOG_ENTRIES:
            tracer.capacity = min(2 * first.accesses, MAX_LOG_ENTRIES)
            return self.screen(inputs, thorough)
        if len(first.log) and (fault := tracer.log.find_fault(first.log)):
            return Screening(inputs, first, fault)
        undefined = {}
        for name, data in outputs[0].data.items():
            poisoned = [np.frombuffer(each.data[name], np.uint8) for each in outputs[1:] if each.data[name] != data]
            if poisoned and name != CONTROL:
                undefined[name] = (np.stack(poisoned) != np.frombuffer(data, np.uint8)).any(axis=0).view(np.uint8)
        bits = np.logical_and.reduce([trace.bits for trace in traces]) if others else first.bits
        return Screening(inputs, first, None, bits, undefined)
