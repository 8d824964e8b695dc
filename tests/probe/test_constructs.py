"""The probe on drivers that miscompile one construct."""

import json
from contextlib import suppress

import pytest
from msgspec.structs import replace

from gpuval.base.errors import UnsupportedError
from gpuval.instrument.mediump import in_half_precision
from gpuval.probe.advice import advice
from gpuval.probe.constructs.asking import ask_construct, written
from gpuval.probe.findings import checks, needs
from gpuval.probe.floats import Precision
from gpuval.probe.measure import probe_device
from gpuval.probe.questions import CONSTRUCTS, Options, Stage, Subject, questions
from gpuval.probe.workarounds import Rewriting, rewritten
from gpuval.report.probe import probe_results, write_probe_json
from gpuval.results.result import exit_code
from gpuval.runtime.errors import CrashError
from gpuval.runtime.worker import Worker
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.tools.validation import validate
from tests.cure import miscompiles as faults
from tests.cure.miscompiles import CURED_BY
from tests.probe.faulty import Miscompiling

ASKED = [each for each in questions(Options()) if each.variant]
SUBJECT_OF = {construct.workaround: subject for subject, construct in CONSTRUCTS.items()}


@pytest.fixture(scope="module")
def honest(lavapipe):
    with Worker(lavapipe, timeout=60) as worker:
        yield worker


@pytest.fixture(scope="module")
def quick(swiftshader):
    with Worker(swiftshader, timeout=60) as worker:
        yield worker


def probed(worker, subject, *planted, precision=None, monkeypatch):
    """Asks only about one subject, in its first stage."""
    construct = CONSTRUCTS[subject]
    place = construct.stages[0], precision or construct.precisions[0]
    own = [each for each in ASKED if (each.subject, each.stage, each.precision) == (subject, *place)]
    monkeypatch.setattr("gpuval.probe.measure.questions", lambda _: own)
    return probe_device(Miscompiling(worker, *planted), Options())


@pytest.mark.parametrize("fault", CURED_BY)
def test_each_fault_gets_its_pass(fault, quick, honest, monkeypatch):
    worker = honest if fault is faults.kill_only_returns else quick  # SwiftShader may lack demotion
    record = probed(worker, SUBJECT_OF[CURED_BY[fault]], fault, monkeypatch=monkeypatch)
    assert (needs(record), [check.status for check in checks(record)]) == ([CURED_BY[fault]], ["cured"])
    assert f"-p {CURED_BY[fault]} cures it" in advice([record])[0]


@pytest.mark.slow
@pytest.mark.parametrize("fault", CURED_BY)
def test_no_other_question_names_a_pass(fault, quick, honest):
    options = Options(precisions=(Precision.SINGLE, Precision.RELAXED), stages=(Stage.FRAGMENT, Stage.VERTEX))
    if fault is faults.atomic_store_of_zero:
        options = Options(precisions=options.precisions, stages=(Stage.COMPUTE,))
    record = probe_device(Miscompiling(honest if fault is faults.kill_only_returns else quick, fault), options)
    assert needs(record) == [CURED_BY[fault]]


def test_a_fault_at_one_width_on_one_value(honest, monkeypatch):
    def fault(ctx, inst):
        if faults.is_glsl(ctx, inst, Glsl.UMin) and faults.is_vector(ctx, inst):
            inst.args[1] = Glsl.SMin if ctx.types.scalar(inst.type).width == 8 else Glsl.UMin

    record = probed(honest, Subject.MIN_MAX, fault, precision=Precision.HALF, monkeypatch=monkeypatch)
    assert [trial.question.variant for trial in record.trials if trial.cure] == ["bytes"]


def test_a_crash_is_cured_and_listed_for_the_device(quick, monkeypatch, tmp_path):
    record = probed(quick, Subject.SELECT, faults.dies_of(Op.Select, CrashError("died")), monkeypatch=monkeypatch)
    write_probe_json(tmp_path / "p.json", [record], Options())
    report = json.loads((tmp_path / "p.json").read_text())
    assert report["devices"][0]["needs"] == report["results"][0]["cures"] == ["select-to-branch"]


def test_a_pass_that_does_not_cure_is_not_named(quick, monkeypatch):
    def fault(ctx, inst):
        if inst.opcode == Op.BitwiseXor:
            inst.opcode = Op.BitwiseOr

    record = probed(quick, Subject.BITWISE, fault, monkeypatch=monkeypatch)
    assert (needs(record), exit_code(probe_results([record], Options()))) == ([], 1)
    assert "a bug that no pass cures: f32 vector and, or, xor (integers): OpBitwiseXor of (" in advice([record])[0]


def test_half_precision_is_permitted_and_needs_no_pass(quick, monkeypatch):
    class Halving(Miscompiling):
        def run_all(self, jobs):
            return super().run_all(replace(j, modules={"probe": in_half_precision(j.modules["probe"])}) for j in jobs)

    record = probed(Halving(quick), Subject.RELAXED, monkeypatch=monkeypatch)
    assert ([(check.status, check.cure) for check in checks(record)], needs(record)) == (
        [("permitted", "full-precision")],
        [],
    )


@pytest.mark.slow
def test_every_shader_is_valid_and_is_changed_by_its_own_pass():
    for question in ASKED:
        job = written(question, 0)[0]
        after = rewritten(job, (CONSTRUCTS[question.subject].workaround,))
        assert (validate(job.modules["probe"]), validate(after)) == (None, None), question
        assert after != job.modules["probe"], question


@pytest.mark.slow
@pytest.mark.parametrize("seed", [1, 2])
def test_a_sound_driver_is_right_with_and_without_each_pass(worker, seed):
    for question in ASKED[seed::7]:
        for runner in (worker, Rewriting(worker, (CONSTRUCTS[question.subject].workaround,))):
            with suppress(UnsupportedError):
                assert not any(each.wrong and not each.liberty for each in ask_construct(runner, question, seed))
