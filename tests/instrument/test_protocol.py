"""The walker, the control block and the emitter, as the author of an instrument uses them."""

import re

import numpy as np
import pytest

from gpuval.harness.resources.pins import Pins
from gpuval.instrument.control import LogRoom, Merge
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.entry import validated
from gpuval.instrument.launch import CONTROL
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.rounding.spread import values_of
from gpuval.passes.pipeline import apply_passes, parse_passes
from gpuval.spirv.edit.context import GLSL
from gpuval.spirv.enums import Glsl, Op
from tests.check.pairs import binary, compute, fragment
from tests.instrument.shaders import Example
from tests.instrument.small_divisors import report


def run(example, worker, kind, parameters=None, room=None):
    """Return the instrument, the control buffer and the example's output after one run of a copy."""
    copy = InstrumentedCopy(example.flow, example.builder)
    instrument = kind(copy)
    copy.build([instrument])
    control = copy.pack_control(parameters, {instrument.log: room} if room else {})
    data = worker.run(example.builder.job(validated(copy).binary, example.inputs, control)).data
    return instrument, copy.unpack_control(data[CONTROL]), values_of(data, *example.output)


def test_the_example_instrument_runs(lavapipe, tmp_path, capsys):
    shader = tmp_path / "shader.spv"
    shader.write_bytes(binary(compute("dst[i] = x / (i % 4u == 0u ? 0.25 : 2.0) + x / float(i + 1u);")))
    report(shader, lavapipe)
    total, *places = capsys.readouterr().out.splitlines()
    small, invocations = map(int, re.findall(r"\d+", total))
    assert (4 * small, len(places)) == (invocations, 1)

    shader.write_bytes(binary(compute("dst[i] = x / p.gain;")))
    for gain, expected in (0.25, 128), (2.0, 0):
        report(shader, lavapipe, Pins(groups=(2, 1, 1), values={"p.gain": np.array(gain)}))
        total, *_ = capsys.readouterr().out.splitlines()
        assert re.findall(r"\d+", total) == [str(expected), "128"]


class Clamping(Instrument):
    """Replaces each float sum by a parameter where it is larger, behind a branch, and logs the trips of loops."""

    opcodes = (Op.FAdd,)

    def __init__(self, copy):
        super().__init__(copy)
        self.most = self.control.parameter("most", self.emit.float32)
        self.log = self.control.log(2)
        self.control.record(self.log.count, Merge.SUM)

    def begin_iteration(self, header):
        self.log.append(self.copy.lane.load(), self.log.count.load() + 100)

    def after(self, visit):
        with self.emit.if_(visit.result > self.most.load()) as branch:
            branch.give(self.most.load())
        with branch.else_():
            branch.give(visit.result)
        visit.replace_result(branch.result)


ONE_BLOCK_LOOP = "exec:spirv-opt --ssa-rewrite --merge-blocks {in} -o {out}"


def test_an_instrument_may_branch_in_a_loop_s_header_and_replace_what_its_phis_take(honest):
    source = compute("float sum = 0.0; uint k = 0u; do { sum += 2.0; k++; } while (k <= i % 4u); dst[i] = sum;")
    example = Example(apply_passes(binary(source), parse_passes([ONE_BLOCK_LOOP]), "shader").binary, "dst")
    assert Op.Phi in example.flow.opcodes
    instrument, reading, dst = run(example, honest, Clamping, {"most": 5.0}, LogRoom(depth=2, lanes=3, first=4))
    assert dst[:8].tolist() == [2, 4, 5, 5] * 2
    assert reading.counts(instrument.log.count)[:8].tolist() == [1, 2, 3, 4] * 2
    assert reading.entries(instrument.log).tolist() == [[[4, 100], [0, 0]], [[5, 100], [5, 101]], [[6, 100], [6, 101]]]


def test_a_parameter_that_nothing_declared_is_refused(honest):
    with pytest.raises(KeyError):
        run(Example(compute("dst[i] = x;"), "dst"), honest, Clamping, {"mots": 1.0})


def test_a_discarded_invocation_still_writes_its_record(honest):
    class Started(Instrument):
        def begin_invocation(self):
            self.started = self.control.counter(Merge.SUM)
            self.started.add(1)

    example = Example(fragment("if (gl_FragCoord.x > 2.0) discard; color = vec4(1.0);"), "color")
    instrument, reading, color = run(example, honest, Started)
    assert (reading.counts(instrument.started) == 1).all() and (color != 1).any()


def test_operators_follow_the_type(honest):
    class Sums(Instrument):
        def begin_invocation(self):
            emit = self.emit
            signed = emit.constant(emit.type(Op.TypeInt, 32, 1), -7) + self.control.parameter("zero").load()
            unsigned, vector = emit.to_uint(signed), emit.constant(emit.vector(emit.float32, 2), (1.5, -0.0))
            triple = emit.declare_function(emit.uint, returns=emit.uint)
            with emit.define(triple) as (value,):
                total = emit.local(emit.uint, 0)
                with emit.for_(0, 6, step=2):
                    emit.store(total, emit.load(total) + value)
                emit(Op.ReturnValue, emit.load(total))
            values = [signed >> 1, unsigned >> 28, signed // 2, abs(signed), signed.at_least(1), unsigned.at_most(9)]
            values += [emit.select(each, 1, 0) for each in (signed < 0, unsigned < 0, emit.all(vector >= 0))]
            values += [emit.call(triple, 5), *emit.components(2 * vector), emit.constant(emit.float32, 0.0)]
            for value in values:
                self.control.counter(Merge.OR).store(emit.to_uint(value))

    _, reading, _ = run(Example(compute("dst[i] = x;"), "dst"), honest, Sums)
    integers, floats = reading.records[0, :10].view("<i4"), reading.records[0, 10:]
    assert integers.tolist() == [-4, 15, -3, 7, 1, 9, 1, 0, 1, 15]
    assert floats.tobytes() == np.array([3.0, -0.0, 0.0], "<f4").tobytes()


def test_the_manual_s_way_to_keep_the_largest_operand_of_a_glsl_function(honest):
    class LargestExponent(Instrument):
        opcodes = (Op.ExtInst,)

        def __init__(self, copy):
            super().__init__(copy)
            self.peak = self.control.counter(Merge.MAX)

        def before(self, visit):
            if self.flow.ctx.extended(visit.original) == (GLSL, Glsl.Pow):
                _base, exponent = visit.operands
                self.peak.store(self.peak.load().at_least(self.emit.bitcast(abs(exponent), self.emit.uint)))

    example = Example(compute("dst[i] = pow(x, -float(i)) + pow(x, 1.5) + sin(x);"), "dst")
    instrument, reading, _ = run(example, honest, LargestExponent)
    assert reading.counts(instrument.peak).view(np.float32)[:4].tolist() == [1.5, 1.5, 2, 3]
