"""An example of an instrument, which finds float divisions by a number near zero.

To try it, run `python -m tests.instrument.small_divisors shaders/exact-zero.comp`.
"""

import sys
from pathlib import Path

from gpuval.harness.inputs.values import InputGenerator, Style
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.resources.pins import NO_PINS
from gpuval.instrument.control import LogRoom, Merge
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.entry import validated
from gpuval.instrument.launch import CONTROL
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.runtime.devices import find_devices
from gpuval.runtime.worker import Worker
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.tools.sources import load_shader


class SmallDivisors(Instrument):
    """The instrument that notes each division by less than the parameter "limit"."""

    opcodes = (Op.FDiv,)  # the instructions that `before` is called for

    def __init__(self, copy: InstrumentedCopy) -> None:
        super().__init__(copy)
        self.limit = self.control.parameter("limit", self.emit.float32)  # from the host to the shader
        self.count = self.control.counter(Merge.SUM)  # from each invocation to the host
        self.log = self.control.log(entry_words=1)
        self.divisions: list[Instruction] = []

    def before(self, visit: Visit) -> None:
        emit = self.emit
        _dividend, divisor = visit.operands
        size = abs(emit.convert(Op.FConvert, divisor, emit.float32))  # operators emit SPIR-V
        self.divisions.append(visit.original)
        with emit.if_(emit.any(size < self.limit.load())):
            self.count.add(1)
            self.log.append(len(self.divisions))  # from 1, as an entry that is never written holds 0


def report(path, device, pins=NO_PINS):
    ctx = Context(read_module(load_shader(Path(path))))
    flow = flow_of(ctx, runnable_entries(ctx)[0], pins)  # one entry point, with its analyses
    launch = JobBuilder(flow, pins)  # a dispatch or draw for it
    inputs = InputGenerator(launch, seed=0, finite=False, epsilon=0).make(Style("signed", "small"))

    copy = InstrumentedCopy(flow, launch)
    instrument = SmallDivisors(copy)
    copy.build([instrument])
    validated(copy)  # raises if the emitted code is not valid SPIR-V

    control = copy.pack_control({"limit": 0.5}, {instrument.log: LogRoom(depth=4, lanes=launch.lanes)})
    with Worker(device, timeout=60) as worker:
        outputs = worker.run(launch.job(copy.binary, inputs, control))
    reading = copy.unpack_control(outputs.data[CONTROL])

    print(reading.counts(instrument.count).sum(), "small divisors in", launch.lanes, "invocations")
    for number in sorted(set(reading.entries(instrument.log).flat) - {0}):
        print("at", flow.where(instrument.divisions[number - 1]))


if __name__ == "__main__":
    report(sys.argv[1], find_devices()[0])
