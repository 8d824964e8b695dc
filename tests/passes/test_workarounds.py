"""Each workaround removes its construct, raises no alarm, and is caught when a bug is planted in it."""

import inspect
from functools import cache

import pytest

from gpuval import Gpu
from gpuval.base.errors import InputError
from gpuval.passes.base import PassError
from gpuval.passes.registry import WORKAROUNDS, built_in
from gpuval.spirv.enums import BuiltIn, Capability, Decoration, Op
from gpuval.spirv.tools.programs import compile_glsl
from gpuval.spirv.tools.validation import validate
from tests.spirv.modules import Named, compute, module, rewrite
from tests.support import ROOT

SHADERS = {path.stem: path for path in (ROOT / "tests" / "passes" / "shaders").iterdir()}
OPTIMISE = "exec:spirv-opt -O {in} -o {out}"


@cache
def shader(name):
    return compile_glsl(SHADERS[name].read_text(), SHADERS[name].suffix[1:])


def after(binary, *specs):
    made = rewrite(binary, *specs).binary
    assert validate(made) is None
    return Named.of(made)


def mnemonics(ctx):
    return [ctx.mnemonic(inst) for inst in ctx.module.instructions()]


@pytest.fixture(scope="module")
def gpu(device):
    with Gpu(device) as gpu:
        yield gpu


def test_every_workaround_has_a_shader_and_a_planted_bug():
    assert set(WORKAROUNDS[1:]) == SHADERS.keys() == {name for name, _, _ in BUGS}


@pytest.mark.parametrize(
    ("name", "sites", "gone"),
    [
        ("scalarize-min-max-clamp", 5, []),
        ("scalarize-bitwise", 3, []),
        ("expand-pack-4x8", 4, ["PackUnorm4x8", "PackSnorm4x8", "UnpackUnorm4x8", "UnpackSnorm4x8"]),
        ("expand-matrix-times-vector", 2, ["OpMatrixTimesVector"]),
        ("switch-to-if", 4, ["OpSwitch"]),
        ("select-to-branch", 2, ["OpSelect"]),
        ("float-sign-by-bits", 3, ["OpFNegate", "FAbs"]),
        ("unsigned-equals-zero", 2, ["OpINotEqual"]),
        ("atomic-store-to-exchange", 2, []),
        ("load-whole-vectors", 3, []),
        ("discard-to-demote", 2, ["OpKill"]),
        ("bake-spec-constants", None, ["OpSpecConstant", "OpSpecConstantOp", "OpSpecConstantComposite"]),
    ],
)
def test_it_rewrites_its_construct_and_nothing_like_it(name, sites, gone):
    result = rewrite(shader(name), name)
    assert sites in (None, sum(not site.is_branch for site in result.sites))
    assert set(gone) <= set(mnemonics(Named.of(shader(name)))) - set(mnemonics(after(shader(name), name)))
    assert rewrite(result.binary, name).binary == result.binary
    after(shader(name), OPTIMISE, name)


@pytest.mark.table
@pytest.mark.sampled
@pytest.mark.parametrize("name", SHADERS)
def test_no_alarm(name, gpu):
    result = gpu.check(shader(name), passes=name)
    assert result.verdict in ("same", "intended" if built_in(name).contract.rounding else ""), result.reason
    assert result.sites and not result.doubts


# Each pass, a text in its source, and a mistake to put there.
BUGS = [
    (
        "scalarize-min-max-clamp",
        "r.by_component(call)",
        "r.construct(call.type, r.components(r.by_component(call))[::-1])",
    ),
    ("scalarize-bitwise", "r.by_component(operation)", "r.emit(Op.BitwiseAnd, r.by_component(operation), 0x7FFFFFFF)"),
    ("expand-pack-4x8", "Glsl.RoundEven", "Glsl.Floor"),
    ("expand-pack-4x8", "r.glsl(Glsl.FClamp, scaled, -1, 1) if signed else scaled", "scaled"),
    ("expand-matrix-times-vector", "reduce(add, terms)", "reduce(add, terms[:3])"),
    ("switch-to-if", "conditions[at - 1]", "conditions[0]"),
    ("select-to-branch", "_choose(r, condition, if_true, if_false)", "_choose(r, condition, if_true, if_true)"),
    ("float-sign-by-bits", "bits ^ mask", "bits | mask"),
    ("unsigned-equals-zero", "else x >= 1", "else r.emit(Op.SGreaterThanEqual, x, 1)"),
    ("atomic-store-to-exchange", "Op.AtomicExchange", "Op.AtomicOr"),
    ("load-whole-vectors", "whole, fixed.bits", "whole, min(fixed.bits, 1)"),
    ("discard-to-demote", "r.emit(Op.DemoteToHelperInvocation)", "pass"),
    ("full-precision", "== Decoration.RelaxedPrecision", "in (Decoration.RelaxedPrecision, Decoration.NoPerspective)"),
    (
        "bake-spec-constants",
        "specialise(ctx, self._choose_bits(ctx))",
        "specialise(ctx, {i: bits ^ (bits > 99) for i, bits in self._choose_bits(ctx).items()})",
    ),
    ("invariant-position", "Decoration.Invariant, member=member", "Decoration.RelaxedPrecision, member=member"),
]


def test_each_planted_bug_has_its_place():
    assert [
        name for name, right, _ in BUGS if inspect.getsource(inspect.getmodule(built_in(name))).count(right) != 1
    ] == []


@pytest.mark.table
@pytest.mark.sampled
@pytest.mark.parametrize(("name", "right", "wrong"), BUGS, ids=[name for name, _, _ in BUGS])
def test_a_planted_bug_is_caught(name, right, wrong, gpu, tmp_path):
    source = inspect.getsource(inspect.getmodule(built_in(name)))
    (path := tmp_path / "planted.py").write_text(source.replace(right, wrong))
    result = gpu.check(shader(name), passes=str(path))
    # A decoration that no driver here acts on cannot change a value, so that one is read from the module.
    assert result.verdict == ("unexercised" if name == "invariant-position" else "differs"), result.reason


@pytest.mark.table
def test_a_switch_keeps_its_phis(gpu):
    binary = rewrite(shader("switch-to-if"), OPTIMISE).binary
    assert gpu.check(binary, passes="switch-to-if").verdict == "same"


WIDTHS = """#version 450
#extension GL_EXT_shader_explicit_arithmetic_types : require
layout(binding = 0) buffer Data { dvec2 d; double e; f16vec3 h; float16_t g; i16vec2 s; };
void main() {
    d = -d; e = abs(e); h = abs(h); g = -g; s = max(s & s.yx, i16vec2(-5));
}"""


def test_other_widths(lavapipe):
    passes = ["float-sign-by-bits", "scalarize-bitwise", "scalarize-min-max-clamp"]
    ctx = after(binary := compile_glsl(WIDTHS, "comp"), *passes)
    assert {"OpFNegate", "FAbs"}.isdisjoint(mnemonics(ctx)) and not ctx.has_capability(Capability.Int64)
    with Gpu(lavapipe) as gpu:
        assert gpu.check(binary, passes=passes).verdict in ("same", "intended")


def test_a_switch_on_64_bits_compares_both_words():
    body = "OpSelectionMerge %m None; OpSwitch %key %m 4294967298 %a; %a = OpLabel; OpBranch %m; %m = OpLabel"
    ctx = after(module(body, "%long = OpTypeInt 64 1; %key = OpUndef %long", head="OpCapability Int64"), "switch-to-if")
    (compare,) = (inst for inst in ctx.main.instructions() if inst.opcode == Op.IEqual)
    assert ctx.constants.get(compare.args[1]).value == 4294967298


@pytest.mark.table
def test_a_demoted_pixel_goes_on_to_serve_its_neighbours_derivatives(gpu):
    source = """#version 450
    layout(location = 0) out vec4 c;
    void main() { if ((int(gl_FragCoord.x) & 1) == 1) discard; c = vec4(dFdx(gl_FragCoord.x * 3.0)); }"""
    ctx = after(binary := compile_glsl(source, "frag"), "discard-to-demote")
    (demote,) = (inst for inst in ctx.main.instructions() if inst.opcode == Op.DemoteToHelperInvocation)
    assert ctx.block_of(demote).terminator.opcode == Op.Branch
    assert (gpu.run(binary, passes="discard-to-demote")["c"][:, ::2] == 3).all()


def relaxed(ctx):
    ids = (
        i.args[0]
        for i in ctx.module.annotations
        if i.opcode == Op.Decorate and i.args[1] == Decoration.RelaxedPrecision
    )
    return [ctx.name(id) or ctx.mnemonic(ctx.definition(id)) for id in ids]


def test_full_precision_by_name():
    binary = shader("full-precision")
    every = relaxed(Named.of(binary))
    assert relaxed(after(binary, "full-precision")) == []
    left = relaxed(after(binary, "full-precision:names=depth"))
    assert "depth" not in left and {"uv", "colour", "OpFDiv"} <= set(left)
    assert left.count("OpFMul") == every.count("OpFMul") - 1
    assert "OpFDiv" not in relaxed(after(binary, "full-precision:names=falloff"))
    ctx = after(binary, "full-precision:names=start")
    assert [ctx.decoration(ctx["Fog"], Decoration.RelaxedPrecision, at) for at in (0, 1)] == [(), None]
    assert relaxed(ctx).count("OpLoad") == every.count("OpLoad") - 1
    with pytest.raises(PassError, match="nothing in the module is named 'dept'"):
        rewrite(binary, "full-precision:names=dept")


def test_only_the_position_becomes_invariant():
    ctx = after(shader("invariant-position"), "invariant-position")
    (mark,) = (inst for inst in ctx.module.annotations if inst.args[-1] == Decoration.Invariant)
    assert ctx.decoration(mark.args[0], Decoration.BuiltIn, mark.args[1]) == (BuiltIn.Position,)


BAKE = "bake-spec-constants:values="


def test_constants_are_baked_by_id_or_name_and_the_rest_at_their_defaults():
    ctx = after(shader("bake-spec-constants"), f"{BAKE}0:4+SCALE:2.5e+1")
    assert [ctx.constants.get(ctx[name]).value for name in ("COUNT", "SCALE", "FANCY", "TWICE")] == [4, 25, False, 7]
    ctx = after(shader("bake-spec-constants"), f"{BAKE}SCALE:0x3f800000,sites=2")
    assert sum(inst.args[1:2] == [Decoration.SpecId] for inst in ctx.module.annotations) == 3


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ("9:1", "no specialisation constant 9"),
        ("COUNT:1.5", "1.5 is not a signed integer of 32 bits"),
        ("COUNT:2147483648", "is not a signed integer"),
        ("FANCY:2", "2 is not a bool"),
        ("COUNT", "must give each constant once"),
        ("0:1+0:2", "must give each constant once"),
    ],
)
def test_a_bad_value_is_named(values, message):
    with pytest.raises((InputError, PassError), match=message):
        rewrite(shader("bake-spec-constants"), BAKE + values)


FOLDED = ["A / B", "A % 3", "-A", "~A", "A >> 1", "A << B", "int(uint(A) >> B)", "int(uint(A) / 5u)", "A < B ? A : B"]
FOLDED += ["int(uint(A) < uint(B))", "int(A != B) + int(A >= 0)", "(ivec2(A, B).yx * 3 + 1).x", "(A ^ B) | (A & 12)"]


@pytest.mark.parametrize(("a", "b"), [(-7, 2), (2**31 - 1, 5)])
def test_expressions_fold_as_the_driver_folds_them(a, b, lavapipe):
    constants = "".join(f"const int K{at} = {text};" for at, text in enumerate(FOLDED))
    head = "layout(constant_id = 0) const int A = 1; layout(constant_id = 1) const int B = 1;"
    body = "".join(f"r[{at}] = K{at};" for at in range(len(FOLDED)))
    binary = compute(body, f"{head}{constants} layout(binding = 1) buffer R {{ int r[{len(FOLDED)}]; }};")
    spec = f"{BAKE}A:{a}+B:{b}"
    assert not any("Spec" in name for name in mnemonics(after(binary, spec)))
    with Gpu(lavapipe) as gpu:
        assert list(gpu.run(binary, {"A": a, "B": b})["r"]) == list(gpu.run(rewrite(binary, spec).binary)["r"])


def test_a_division_by_zero_is_not_folded():
    binary = compute("n = K;", "layout(constant_id = 0) const int A = 0; const int K = 7 / A;")
    assert "OpSpecConstantOp" in mnemonics(after(binary, "bake-spec-constants"))
