"""A contract excuses what it states, and no more."""

import pytest

from gpuval import Gpu
from gpuval.spirv.tools.programs import compile_glsl
from tests.support import ROOT

SHADERS = ROOT / "tests" / "passes" / "shaders"
SOURCE = """#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { float x[64]; };
layout(binding = 1) writeonly buffer Out { float third[64]; float root[64]; float flag[64]; };
void main() {
    uint i = gl_LocalInvocationIndex;
    third[i] = x[i] / x[i ^ 1u];
    root[i] = inversesqrt(abs(x[i]) + 1.0);
    flag[i] = x[i] == 0.0 ? 1.0 : x[i] / x[i ^ 2u];
}"""
BY_MULTIPLYING = """
from gpuval.passes import *
class ByMultiplying(PatternPass):
    contract = {contract}
    @matches(Op.FDiv)
    def rewrite(self, division, r):
        x, divisor = division.operands
        r.replace(division, r.emit(Op.FMul, x, r.emit(Op.FDiv, {factor}, divisor)))
"""
BY_DIVIDING = """
from gpuval.passes import *
class ByDividing(PatternPass):
    @matches(glsl=[Glsl.InverseSqrt])
    def rewrite(self, root, r):
        r.replace(root, r.glsl(Glsl.Sqrt, r.glsl(Glsl.Pow, *root.operands, -1)))
"""


@pytest.fixture(scope="module")
def gpu(swiftshader):
    """It divides as written, where Mesa would multiply anyway."""
    with Gpu(swiftshader) as gpu:
        yield gpu


@pytest.fixture
def saved(tmp_path):
    def save(name, text):
        (tmp_path / name).write_text(text)
        return str(tmp_path / name)

    return save


@pytest.mark.parametrize(
    ("contract", "factor", "verdict"),
    [("ROUNDING", 1, "intended"), ("EXACT", 1, "differs"), ("ROUNDING", 1.0001, "differs")],
)
def test_rounding_is_intended_only_under_its_contract_and_within_vulkans_bounds(contract, factor, verdict, gpu, saved):
    mine = saved("mine.py", BY_MULTIPLYING.format(contract=contract, factor=factor))
    result = gpu.check(compile_glsl(SOURCE, "comp"), passes=mine)
    assert result.verdict == verdict, result.reason
    assert ("rounding contract of mine" in result.reason) == (verdict == "intended")


@pytest.mark.parametrize("order", [1, -1])
def test_one_passs_contract_does_not_cover_another(order, gpu, saved):
    rounds = saved("rounds.py", BY_MULTIPLYING.format(contract="ROUNDING", factor=1))
    passes = [rounds, saved("exact.py", BY_DIVIDING)]
    result = gpu.check(compile_glsl(SOURCE, "comp"), passes=passes[::order])
    assert result.verdict == "differs" and result.witness.element.startswith("root"), result.reason


@pytest.mark.parametrize("order", [1, -1])
def test_two_contracts_add_up(order, gpu, saved):
    passes = ["eliminate-float-equals-zero", saved("rounds.py", BY_MULTIPLYING.format(contract="ROUNDING", factor=1))]
    result = gpu.check(compile_glsl(SOURCE, "comp"), passes=passes[::order])
    assert result.verdict == "intended" and "epsilon or as far as Vulkan allows" in result.reason


BAKED = SHADERS / "bake-spec-constants.comp"


def test_the_original_runs_at_the_baked_values(gpu):
    result = gpu.check(BAKED, passes="bake-spec-constants:values=COUNT:2+SCALE:-3+3:16")
    assert (result.verdict, result.doubts) == ("same", ())
    overwritten = gpu.check(BAKED, passes="bake-spec-constants:values=COUNT:2+FANCY:true")
    assert [doubt.kind for doubt in overwritten.doubts] == ["unobserved"]


def test_a_case_that_gives_a_baked_constant_another_value_differs(gpu):
    assert gpu.check(BAKED, {"SCALE": 1.5}, passes="bake-spec-constants").verdict == "same"
    assert gpu.check(BAKED, {"SCALE": 2.0}, passes="bake-spec-constants").verdict == "differs"


def test_baking_one_constant_does_not_excuse_dropping_another(gpu):
    others = "exec:spirv-opt --freeze-spec-const {in} -o {out}"
    result = gpu.check(BAKED, passes=["bake-spec-constants:sites=1", others])
    assert result.verdict == "differs" and "changes the interface" in result.reason
