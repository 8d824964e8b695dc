"""Asks the instrumented copy whether a module is defined on an input, and which of its outputs are."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from gpuval.harness.job_builder import CONTROL
from gpuval.harness.resources.blocks import Array, Inputs
from gpuval.instrument.guards import Fault
from gpuval.instrument.probes import BAND
from gpuval.instrument.tracer import MAX_LOG_ENTRIES, Trace, Tracer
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
        """For each record, whether a watched compare had an operand inside its epsilon."""
        assert self.trace
        tracer = self.trace.tracer
        seen = {compare.origin: watch.seen for compare, watch in tracer.probes.watches.items()}
        # Where an earlier pass made the compare, the original has no operand to watch, and any run of it may differ.
        blind = [at for at, epsilon in tracer.probes.watched.items() if epsilon and at not in seen]
        ran = self.trace.bits[:, [tracer.bit_at[at] for at in blind if at in tracer.bit_at]].any(axis=1)
        return np.asarray((self.trace.records[:, list(seen.values())] & BAND).any(axis=1) | ran)


class DefinednessCheck:
    def __init__(self, tracer: Tracer, run: Run) -> None:
        self.tracer, self.run = tracer, run
        self.failures: list[str] = []

    @property
    def broken(self) -> bool:
        """Each failure costs a restart, and perhaps the whole time limit."""
        return len(self.failures) >= _MAX_FAILURES

    def _run(self, inputs: Inputs, controls: list[bytes]) -> list[Outputs]:
        tracer = self.tracer
        outputs = (
            [] if self.broken else self.run([tracer.builder.job(tracer.binary, inputs, each) for each in controls])
        )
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
        poisons = (POISONS + MORE_POISONS * thorough) * tracer.undefined_values.used
        controls = [
            tracer.control(),
            *(tracer.control(undefined_values=undefined_values, log=False) for undefined_values in poisons),
        ]
        # Large outputs are looked at one run at a time.
        batches = [[control] for control in controls] if tracer.builder.large else [controls]
        plain: dict[str, bytes] = {}
        traces, undefined = list[Trace](), dict[str, Array]()
        for batch in batches:
            if not (outputs := self._run(inputs, batch)):
                return Screening(inputs, None, Fault("driver", self.failures[-1]))
            while outputs:
                data = outputs.pop(0).data
                traces.append(tracer.read(data.pop(CONTROL)))
                plain = plain or data
                mark_changes(undefined, plain, data)
        first = traces[0]
        if fault := next(filter(None, (trace.tripped for trace in traces)), None):
            return Screening(inputs, first, fault)
        if first.accesses > tracer.capacity and tracer.capacity < MAX_LOG_ENTRIES:
            tracer.capacity = min(2 * first.accesses, MAX_LOG_ENTRIES)
            del plain, data
            return self.screen(inputs, thorough)
        if len(first.log) and (fault := tracer.log.find_fault(first.log)):
            return Screening(inputs, first, fault)
        return Screening(inputs, first, None, np.logical_and.reduce([trace.bits for trace in traces]), undefined)


def mark_changes(marks: dict[str, Array], before: Mapping[str, bytes], after: Mapping[str, bytes]) -> bool:
    """Adds to `marks` a 1 for each byte that changed. Returns whether any of those is new."""
    grew = False
    for name, data in after.items():
        if data != before[name]:
            changed = (np.frombuffer(data, np.uint8) != np.frombuffer(before[name], np.uint8)).view(np.uint8)
            grew |= bool((changed > marks.get(name, 0)).any())
            marks[name] = changed | marks.get(name, 0)
    return grew
