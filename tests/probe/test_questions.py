from itertools import pairwise

import numpy as np
import pytest

from gpuval.probe.floats import Precision
from gpuval.probe.questions import Compare, Options, Question, Stage, Subject, questions
from gpuval.probe.samples import Sample, samples
from gpuval.probe.shaders import module_for, vertex_module
from gpuval.probe.sweep import CHUNK, chunks
from gpuval.probe.truth import Liberty, answer, liberty
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.ir.grammar import OP_NAMES
from gpuval.spirv.tools.validation import validate

ALL = [each for each in questions(Options(exhaustive=True)) if not each.variant]


def loaded(precision, compare=Compare.ORD_EQUAL, epsilon=None, subject=Subject.LOADED):
    return Question(Stage.COMPUTE, precision, subject, compare, epsilon)


def test_every_kind_of_shader_is_valid():
    kinds = {(each.stage, each.precision, each.subject, bool(each.rewrite)): each for each in ALL}
    assert {validate(module) for module in (vertex_module(), *map(module_for, kinds.values()))} == {None}


def test_each_expression_has_a_shader_of_its_own():
    asked = [each for each in questions(Options(epsilons=(1e-4, 1.17549435e-38, 1e-300, 0.5))) if not each.variant]
    assert len(set(map(module_for, asked))) == len(asked)
    for question in asked:
        names = [OP_NAMES[inst.opcode] for inst in read_module(module_for(question)).instructions()]
        compares = [name for name in names if name.startswith(("OpFOrd", "OpFUnord"))]
        if question.compare:
            assert len(compares) == 1
            assert (compares[0] == question.compare) == (question.epsilon is None)


@pytest.mark.parametrize("compare", Compare)
@pytest.mark.parametrize("epsilon", [None, 0.0, 1e-7, 1e-4])
def test_the_host_agrees_with_numpy(compare, epsilon):
    bits = np.arange(0, 1 << 16, 16, dtype=np.uint16)
    x = bits.view(np.float16)
    zero = np.abs(x) < np.float16(1e-4) if epsilon == 1e-4 else x == 0
    expected = np.where(np.isnan(x), "Unord" in compare, zero != ("Not" in compare))
    question = loaded(Precision.HALF, compare, epsilon)
    assert [answer(question, Sample("", (each,))) for each in bits.tolist()] == expected.tolist()


@pytest.mark.parametrize(
    ("precision", "epsilon", "value", "expected"),
    [
        (Precision.SINGLE, None, -0.0, None),
        (Precision.SINGLE, None, 1e-40, Liberty.FLUSH),
        (Precision.SINGLE, 1e-4, 1e-40, None),
        (Precision.SINGLE, None, 1e-30, None),
        (Precision.SINGLE, None, float("nan"), Liberty.NOT_FINITE),
        (Precision.SINGLE, 1e-4, 1.0001e-4, None),
        (Precision.RELAXED, 1e-4, 1.0001e-4, Liberty.RELAXED_COARSE),
        (Precision.RELAXED, None, 1e-30, Liberty.RELAXED_TINY),
        (Precision.RELAXED, None, 2.0**-14, None),
        (Precision.DOUBLE, None, 1e-40, None),
    ],
)
def test_what_vulkan_permits(precision, epsilon, value, expected):
    assert liberty(loaded(precision, epsilon=epsilon), Sample("", (precision.bits(value),))) == expected


@pytest.mark.parametrize("precision", Precision)
def test_samples_cover_every_kind_and_follow_the_seed(precision):
    chosen = samples(Subject.LOADED, precision, Options())
    assert {sample.kind for sample in chosen} == {"+0", "-0", "denormal", "normal", "infinity", "NaN"}
    assert chosen != samples(Subject.LOADED, precision, Options(seed=1))


def test_chunks_cover_every_float_once_and_give_the_known_counts():
    question = loaded(Precision.SINGLE, epsilon=1e-4, subject=Subject.EVERY)
    parts = chunks(question)
    assert (parts[0].start, parts[-1].stop) == (0, 1 << 32)
    assert all(first.stop == second.start for first, second in pairwise(parts))
    moved = {"normal": 0, "denormal": 0}
    for part in parts:
        ends = {(question.precision.kind(bits), answer(question, Sample("", (bits,)))) for bits in (part[0], part[-1])}
        ((kind, true),) = ends
        assert len(part) <= CHUNK
        if true and kind in moved:
            moved[kind] += len(part)
    assert tuple(moved.values()) == Precision.SINGLE.moved_by(1e-4) == (1_889_758_766, 16_777_214)
