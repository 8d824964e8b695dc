"""Which stand-ins are aimed at the compares that an undefined value reaches."""

from gpuval.harness.job_builder import flow_of, runnable_entries
from gpuval.instrument.thresholds import Thresholds
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module
from tests.check.pairs import binary, compute


def test_a_cause_gets_only_the_stand_ins_for_its_own_compares():
    shader = compute("dst[i] = (sqrt(x) == 0.0 ? 1.0 : 2.0) + (log(x) > 64.0 ? 3.0 : 4.0);")
    ctx = Context(read_module(binary(shader)))
    flow = flow_of(ctx, runnable_entries(ctx)[0])
    root, logarithm = (each for each in flow.code if each.opcode == Op.ExtInst)
    thresholds = Thresholds(flow)
    for_both = thresholds.stand_ins([root, logarithm], unset=False)
    assert thresholds.keep_wanted(for_both, [root]) == [(0.0, 0)]
    assert thresholds.keep_wanted(for_both, [logarithm]) == [(65.0, 0), (63.0, 0)]
