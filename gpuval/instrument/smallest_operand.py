"""Finds the smallest operand that an epsilon would take for zero, which is the largest epsilon that is safe."""

from collections.abc import Iterable

import numpy as np

from gpuval.instrument.control import Merge
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.definedness import Run, TraceFailedError
from gpuval.instrument.entry import validated
from gpuval.instrument.launch import CONTROL, Inputs, Launch
from gpuval.instrument.probes import classify_operand
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_MAGNITUDE = 0x7FFFFFFF  # the bits of a float32 but for its sign


class SmallestOperand(Instrument):
    """The instrument that keeps the least magnitude that one compare with zero sees inside its epsilon."""

    def __init__(self, copy: InstrumentedCopy, compare: Instruction, epsilon: float) -> None:
        super().__init__(copy)
        self.opcodes = (compare.opcode,)
        self._compare, self._epsilon = compare, epsilon
        # A counter starts at 0 and merges by its maximum, so this one holds the magnitude with all its bits inverted.
        self.inverted = self.control.counter(Merge.MAX)

    def after(self, visit: Visit) -> None:
        if visit.original is not self._compare:
            return
        emit = self.emit
        for operand in classify_operand(self.flow, visit, self._epsilon, self._epsilon):
            bits = emit.bitcast(emit.convert(Op.FConvert, operand.value, emit.float32), emit.uint)
            inverted = ~(bits & _MAGNITUDE)
            self.inverted.store_if(operand.in_band & (inverted > self.inverted.load()), inverted)


def find_smallest_operand(
    flow: Flow, launch: Launch, run: Run, compare: Instruction, epsilon: float, inputs: Iterable[Inputs]
) -> float:
    """Return the least magnitude inside the epsilon that a compare sees on these inputs, or 0 if it sees none.

    The shader must be defined on them, since this copy has no guards.
    """
    copy = InstrumentedCopy(flow, launch)
    instrument = SmallestOperand(copy, compare, epsilon)
    copy.build([instrument])
    validated(copy)
    most = 0
    for each in inputs:
        outputs = run([launch.job(copy.binary, each, copy.pack_control())])
        if isinstance(outputs, str):
            raise TraceFailedError(outputs)
        most = max(most, int(copy.unpack_control(outputs[0].data[CONTROL]).counts(instrument.inverted).max()))
    return float(np.uint32(~most & _MAGNITUDE).view(np.float32)) if most else 0.0
