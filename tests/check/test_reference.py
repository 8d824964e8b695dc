"""With a reference device: which of the five answers holds. Faults are planted on the way to a real driver."""

import pytest
from msgspec.structs import replace

from gpuval.pairs.modules import rewritten
from gpuval.pool.devices import DevicePool
from gpuval.spirv.tools.sources import load_shader
from tests.check.pairs import binary, compute, diff, examine, pool_for
from tests.probe.faulty import Miscompiling, compares_bits, folds_exact_form, ignores_abs
from tests.support import ROOT

EXACT, EPSILON = "eliminate-float-equals-zero:epsilon=0", "eliminate-float-equals-zero"
IS_ZERO = compute("dst[i] = x == 0.0 ? 1.0 : 2.0;")


def faulty_pool(device, *faults):
    class FaultyLab(DevicePool):
        def worker(self, wanted, backend=None):
            worker = super().worker(device, backend)
            return Miscompiling(worker, *faults, only="shader") if wanted.name == "faulty" else worker

    return pool_for(replace(device, name="faulty", model="faulty"), reference=device, kind=FaultyLab)


def check(data, pool, *passes):
    return examine(rewritten("shader", data, passes), pool)[0]


@pytest.mark.parametrize(
    ("faults", "spec", "verdict", "answer"),
    [
        ((), EXACT, "same", "not needed here"),
        ((), EPSILON, "intended", "not needed here"),
        ((compares_bits,), EXACT, "fixed", "fixes it"),
        ((compares_bits,), EPSILON, "fixed", "fixes it"),
        ((ignores_abs,), EXACT, "differs", "breaks it"),
        ((ignores_abs,), EPSILON, "differs", "breaks it"),
        ((folds_exact_form, compares_bits), EXACT, "differs", "does not fix it"),
        ((folds_exact_form, compares_bits), EPSILON, "fixed", "fixes it"),
    ],
)
@pytest.mark.sampled
def test_each_answer(faults, spec, verdict, answer, lavapipe):
    with faulty_pool(lavapipe, *faults) as pool:
        result = check(binary(IS_ZERO), pool, spec)
    assert (result.verdict, result.workaround) == (verdict, answer)
    if compares_bits in faults:
        assert (result.witness.original, result.witness.expected) == ("2.0", "1.0")
        assert "-0.0" in "".join(result.witness.inputs.values())


def test_a_wrong_pass_is_blamed_and_not_the_device(lavapipe, swiftshader):
    with pool_for(swiftshader, reference=lavapipe) as pool:
        result = diff(compute("dst[i] = <<x != 0.0|abs(x) > 0.0>> ? 1.0 : 2.0;"), pool)
    assert (result.verdict, result.workaround, result.device) == (
        "differs",
        "the pass itself is wrong",
        swiftshader.name,
    )


@pytest.mark.parametrize("name", ["fma-residue.comp", "denormal-zero.comp"])
def test_real_drivers_disagree_and_the_epsilon_cures_it(name, lavapipe, swiftshader):
    with pool_for(lavapipe, reference=swiftshader) as pool:
        result = check(load_shader(ROOT / "shaders" / name), pool, EPSILON)
    assert (result.verdict, result.workaround) == ("fixed", "fixes it")
    assert result.witness.rewrite == result.witness.expected == "1"
    assert result.witness.original == "0"
    assert result.witness.needs == (("denormal",) if "denormal" in name else ())


@pytest.mark.slow
def test_a_cure_is_not_broken_where_an_interpolated_value_is_near_zero_or_overflows(lavapipe, swiftshader):
    with pool_for(lavapipe, reference=swiftshader) as pool:
        result = check(load_shader(ROOT / "tests/data/guides/layers.frag"), pool, "switch-to-if")
    assert (result.verdict, result.workaround) == ("fixed", "fixes it"), result.reason


def test_a_rewrite_that_changes_only_the_references_result_fixes_nothing_here(lavapipe, swiftshader):
    with pool_for(swiftshader, reference=lavapipe) as pool:
        result = check(load_shader(ROOT / "shaders" / "fma-residue.comp"), pool, EPSILON)
    assert (result.verdict, result.workaround) == ("same", "not needed here")


def test_the_exact_form_does_not_cure_a_fused_multiply(lavapipe, swiftshader):
    with pool_for(lavapipe, reference=swiftshader) as pool:
        result = check(load_shader(ROOT / "shaders" / "fma-residue.comp"), pool, EXACT)
    assert (result.verdict, result.workaround) == ("differs", "does not fix it")


def test_honest_rounding_is_no_drift(lavapipe, swiftshader):
    source = compute("dst[i] = p.gain == 0.0 ? 0.0 : sin(x * 3000.0) * 100.0 + pow(x, 2.0);")
    with pool_for(lavapipe, reference=swiftshader, finite=True) as pool:
        result = check(binary(source), pool, EXACT)
    assert (result.verdict, result.workaround) == ("same", "not needed here")
    assert not any("drift" in note for note in result.notes)
