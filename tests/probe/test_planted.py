import msgspec
import pytest

from gpuval.probe.advice import advice
from gpuval.probe.findings import checks, departures
from gpuval.probe.floats import Precision
from gpuval.probe.measure import PATIENCE, probe_device
from gpuval.probe.questions import Compare, Options, Question, Stage, Subject
from gpuval.probe.sweep import sweep
from gpuval.report.probe import print_probe, probe_results
from gpuval.results.result import exit_code
from gpuval.runtime.errors import CrashError, DeviceTimeoutError
from gpuval.runtime.worker import Worker
from gpuval.spirv.enums import Op
from tests.probe import faulty
from tests.probe.faulty import Faulty

SMALL = Options(stages=(Stage.COMPUTE,), precisions=(Precision.SINGLE,))
EVERY = Question(Stage.COMPUTE, Precision.SINGLE, Subject.EVERY, Compare.ORD_EQUAL)


@pytest.fixture(scope="module")
def honest(swiftshader):
    """SwiftShader compiles quickest."""
    with Worker(swiftshader, timeout=60) as worker:
        yield worker


def probed(worker, *faults, options=SMALL):
    record = probe_device(Faulty(worker, *faults), options)
    by_subject = {check.subject: check for check in checks(record)}
    return record, by_subject, "\n".join(advice([record])), exit_code(probe_results([record], options))


@pytest.mark.parametrize("stage", [Stage.COMPUTE, Stage.FRAGMENT])
def test_a_wrong_negative_zero_is_a_bug_that_the_exact_form_cures(honest, stage, capsys):
    record, found, said, code = probed(
        honest, faulty.compares_bits, options=msgspec.structs.replace(SMALL, stages=(stage,))
    )
    assert (found[Subject.LOADED].status, code) == ("cured", 0)
    assert "is needed, and -p eliminate-float-equals-zero:epsilon=0 cures it" in said
    (bug,) = [each for each in departures(record) if not each.liberty]
    assert (bug.kind, bug.compares, bug.places) == ("-0", (Compare.ORD_EQUAL,), ((stage, "f32"),))
    print_probe([record])
    assert "f32 x == 0 (OpFOrdEqual): x = -0 (0x80000000) gave false" in capsys.readouterr().out


def test_where_the_exact_form_is_folded_back_the_least_epsilon_cures(honest):
    _, found, said, _ = probed(honest, faulty.folds_exact_form, faulty.compares_bits)
    assert found[Subject.LOADED].cure == "eliminate-float-equals-zero:epsilon=1.1754944e-38"
    assert "epsilon=1.1754944e-38 cures it" in said


def test_a_rewrite_that_breaks_a_sound_device(honest):
    _, found, said, code = probed(honest, faulty.ignores_abs)
    assert (found[Subject.LOADED].status, code) == ("bug", 1)
    assert "is not needed, and -p eliminate-float-equals-zero:epsilon=0 breaks it" in said


def test_a_bug_that_no_form_cures(honest):
    _, found, said, code = probed(honest, faulty.compares_bits, faulty.ignores_abs)
    assert (found[Subject.LOADED].status, code) == ("bug", 1)
    assert "does not cure it" in said


def test_unifying_cures_a_fault_in_duplicated_constants(honest):
    _, found, said, _ = probed(honest, faulty.zeroes_second_copies)
    assert (found[Subject.CONSTANTS].status, found[Subject.LOADED].status) == ("cured", "permitted")
    assert "unify-const is needed, and -p unify-const cures it" in said


def test_a_loose_nan_is_permitted(honest):
    _, found, said, code = probed(honest, faulty.ignores_nan)
    assert (found[Subject.LOADED].status, code) == ("permitted", 0)
    assert "compares NaN or infinity loosely" in said


@pytest.mark.parametrize("seed", range(3))
def test_relaxed_precision_in_16_bits_is_no_bug(honest, seed):
    options = Options(stages=(Stage.COMPUTE,), precisions=(Precision.RELAXED,), seed=seed, epsilons=(0.25, 1e-3))
    record, found, _, _ = probed(honest, faulty.relaxes_to_halves, options=options)
    assert {check.status for check in found.values()} <= {"ok", "permitted"}
    assert any(each.kind == "normal" for each in departures(record))


@pytest.mark.slow
def test_a_shader_that_gave_no_answer_is_not_ok(honest):
    _, found, _, code = probed(honest, faulty.stores_nothing)
    assert ({check.status for check in found.values()}, code) == ({"crash"}, 1)
    with pytest.raises(CrashError, match="ran 0 of 256 invocations"):
        sweep(Faulty(honest, faulty.stores_nothing), EVERY, [range(1, 9)], lambda: None)


def test_a_crash_that_the_rewrite_avoids(honest):
    def dies(ctx, inst):
        if inst.opcode == Op.FOrdEqual:
            raise CrashError("the driver died")

    _, found, said, _ = probed(honest, dies)
    assert found[Subject.RESIDUE].status == "cured"
    assert "the driver died" in said


def test_a_device_that_hangs_on_everything_is_given_up(honest):
    tries = []

    def hangs(ctx, inst):
        tries.append(inst)
        raise DeviceTimeoutError("too slow")

    _, found, said, code = probed(honest, hangs)
    assert (len(tries), found[Subject.CONSTANTS].status, code) == (PATIENCE, "error", 1)
    assert "unify-const could not be judged: given up" in said
    assert "not needed" not in said


def test_a_sweep_finds_and_names_one_wrong_float(honest):
    device = Faulty(honest, faulty.takes_for_zero(0x3F812345))
    (tally,) = sweep(device, EVERY, [range(0x3F800000, 0x3F820001)], lambda: None)
    assert (tally.wrong, tally.liberty) == (1, None)
    assert tally.example == "x = 1.0088888 (0x3f812345) gave true"
