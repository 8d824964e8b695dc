"""One shader on one input, ready to be run, bounded and logged on real drivers."""

import numpy as np

from gpuval.harness.inputs.values import InputGenerator, Style
from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.options import PLAIN, DispatchOptions
from gpuval.harness.resources.pins import Pins
from gpuval.instrument.entry import validated
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.precision import USUAL_BITS
from gpuval.instrument.rounding.spread import Spread, values_of
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from tests.check.pairs import binary

SIGNED = Style("signed", "small")


def flow_in(module):
    ctx = Context(read_module(module))
    return flow_of(ctx, runnable_entries(ctx)[0])


class Example:
    """`output` names what is looked at. Inputs that `values` leaves out are generated."""

    def __init__(self, source, output, values=(), style=SIGNED, variation=PLAIN, **pins):
        self.module = source if isinstance(source, bytes) else binary(source)
        self.flow = flow_in(self.module)
        pins = Pins(values={name: np.asarray(value) for name, value in dict(values).items()}, **pins)
        self.builder = JobBuilder(self.flow, pins, DispatchOptions(variation=variation))
        self.inputs = InputGenerator(self.builder, 0, False, 0).make(style)
        fields = ((memory.name, field) for memory in self.builder.outputs for field in memory.fields)
        self.output = next(each for each in fields if each[1].name == output)

    def on(self, worker, module=None):
        job = self.builder.job(module or self.module, self.inputs)
        return values_of(worker.run(job).data, *self.output).copy()

    def spread(self, worker, bits=USUAL_BITS):
        copy = validated(RoundingCopy(self.flow, self.builder))
        return Spread(copy, worker.run_all, self.inputs, [self.output], bits=bits)

    def judge(self, worker, bits=USUAL_BITS):
        """A function that classes the difference between two arrays, with more runs before it says BEYOND."""
        spread = self.spread(worker, bits)

        def between(first, second):
            first, second = (np.asarray(each, self.output[1].dtype) for each in (first, second))
            while (classed := spread[self.output].between(first, second)).beyond.any() and spread.widen():
                pass
            return classed

        return between


def worst(classed):
    return Leeway(classed.leeway.max())
