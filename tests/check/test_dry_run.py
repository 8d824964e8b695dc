"""A dry run vouches for code that two modules compute alike, and for no other."""

import random

import pytest

from gpuval.compare.arrays import Tolerance
from gpuval.instrument.definedness import DefinednessCheck
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import paired
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.tools.programs import run_tool
from tests.check.pairs import binary, compile_all, compute, diff, examine, fragment, pool_for, sides

IMAGE = "layout(binding = 3) uniform sampler2D image;"
SHARED = "shared float a[64]; shared float b[64];"
HELPERS = """
float shade(float v, float k) { if (v < k) return v * 0.1 * 3.0; return sqrt(v) / 7.0 + 0.1 + 0.2; }
void split(float v, out float low, inout vec2 both) { low = fract(v); both.y += low; }
"""
BUSY = """
    vec2 both = vec2(x, 1.0); float low; float table[3] = float[](x, 2.0, p.gain);
    for (uint k = 0u; k < p.count; k++) {
        if (src[k] > 0.75) break;
        split(shade(src[k], float(k)), low, both);
        table[k % 3u] -= low;
        if (low < p.bias) continue;
        both.x *= dot(p.dir, vec3(both, low));
    }
    switch (p.mode) { case 1u: x = both.x; break; case 5u: x -= both.y; default: x += table[p.level]; }
    dst[i] = x;"""

ALIKE = {
    "operands swapped": compute("dst[i] = <<x * p.gain + p.bias|p.bias + p.gain * x>>;"),
    "a branch and a select": compute("float y = 1.0; <<if (x < p.gain) y = x|y = mix(y, x, p.gain > x)>>; dst[i] = y;"),
    "an atomic on a texel": compute(
        "dst[i] = float(imageAtomicAdd(counts, ivec2(i), <<i + i|2u * i>>));",
        "layout(binding = 3, r32ui) uniform uimage2D counts;",
    ),
    "two shifts": compute("dst[i] = float(<<(i << 2 << 1 & 56u) & 28u|24u & i << 3>>);"),
    "integers": compute("dst[<<(i + 2u) * 3u - 6u|i * 3u>>] = x;"),
    "two kinds of loop": compute(
        "int k = 0; <<for (; k < 9; k++) x *= x;|while (!(k >= 9)) { x *= x; ++k; }>> dst[i] = x;"
    ),
}
ALIKE_BUT_FOR_ROUNDING = {
    "constants folded": compute("dst[i] = <<x * 0.1 * 3.0 / 7.0|x * 0.042857143>>;"),
    "a product multiplied out": compute("dst[i] = <<x * (p.gain + p.bias)|x * p.gain + x * p.bias>>;"),
    "a factor cancelled": compute("dst[i] = <<x * p.gain / p.gain|x>>;"),
}
UNLIKE = {
    "a threshold": compute("dst[i] = x < <<0.5|0.5001>> ? 1.0 : x;"),
    "an equal operand": compute("dst[i] = x <<<|<=>> p.gain ? 1.0 : x;"),
    "a NaN": compute("dst[i] = <<x < p.gain|!(x >= p.gain)>> ? 1.0 : x;"),
    "a sign": compute("dst[i] = float(<<i / 3u|uint(int(i) / 3)>>);"),
    "one mode of many": compute("x *= p.gain; dst[i] = <<x|p.mode == 4711u && p.level == 9 && x != 2.0 ? 0.0 : x>>;"),
    "a late trip": compute("for (int k = 0; k < <<900|901>>; k++) x *= x; dst[i] = x;"),
    "a late break": compute("for (int k = 0; k < 900; k++) { <<|if (k == 777) break;>> x *= x; } dst[i] = x;"),
    "counters that start alike": compute("for (int k = 1; k < 900; <<k += 1|k *= 2>>) x *= x; dst[i] = x;"),
    "state from the trip before": compute(
        "float s = 1.0; for (int k = 0; k < 9; k++) { <<s = 1.0;|>> if (src[k] > 0.0) s = 0.5; x += s; } dst[i] = x;"
    ),
    "the end of a table": compute(
        "const float t[8] = float[](1, 2, 3, 4, 5, 6, 7, <<8|9>>); for (int k = 0; k < 8; k++) x *= t[k]; dst[i] = x;"
    ),
    "a table that few invocations read": compute(
        f"const float t[200] = float[]({'1.0, ' * 199}<<2.0|3.0>>);"
        "if (p.mode == 1u && p.level != 2 && p.count == 3u && x != 4.0 && i == 5u && p.bias != 6.0) x = t[p.level];"
        "dst[i] = x;"
    ),
    "a select that becomes a blend": compute("dst[i] = <<x < 0.0 ? x : sqrt(x)|mix(sqrt(x), x, float(x < 0.0))>>;"),
    "a select that becomes a product": compute("dst[i] = <<x > 0.0 ? log(x) : 0.0|log(x) * float(x > 0.0)>>;"),
    "a variable left unset": compute("float y; <<y = x;|if (x > 0.0) y = x;>> dst[i] = y;"),
    "a read ahead of its test": compute(
        "<<if (i < p.count) x = src[i + 9u];|float y = src[i + 9u]; if (i < p.count) x = y;>> dst[i] = x;"
    ),
    "the order of a store and a load": compute(
        "<<dst[0] = x; x = dst[p.mode];|float y = dst[p.mode]; dst[0] = x; x = y;>> dst[1] = x;"
    ),
    "a barrier": compute("a[i] = x; <<barrier();|>> dst[i] = a[63u - i];", SHARED),
    "two arrays of one type": compute("a[i] = x; b[i] = -x; barrier(); dst[i] = <<a|b>>[63u - i];", SHARED),
    "precise": compute("precise float y = <<x * 0.1 * 3.0|x * 0.3>>; dst[i] = y;"),
    "a sample that moves into a branch": fragment(
        "color = vec4(0); <<vec4 c = texture(image, uv); if (uv.x > 0.5) color = c;"
        "|if (uv.x > 0.5) color = texture(image, uv);>>",
        IMAGE,
    ),
    "a discard": fragment("<<|if (uv.x > 9.0) discard;>> color = uv.xyxy;"),
}
NEVER = "((i * i + i) & 1u) == 1u"  # nothing but running can tell


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*ALIKE.values(), *ALIKE_BUT_FOR_ROUNDING.values(), *UNLIKE.values(), compute(BUSY, HELPERS)])


def optimised(module):
    return run_tool("spirv-opt", "-O", "-", "-o", "-", data=module).stdout


def dry_run(original, rewrite, accepts_rounding):
    (pair,) = pairs_of(paired("shader", original, rewrite, ("original", "rewrite")))
    return pair.dry_run(accepts_rounding)


@pytest.mark.parametrize("name", ALIKE)
def test_two_ways_to_write_one_thing_agree(name):
    assert dry_run(*map(binary, sides(ALIKE[name])), accepts_rounding=False)


@pytest.mark.parametrize("name", ALIKE_BUT_FOR_ROUNDING)
def test_floats_may_be_rearranged_only_where_rounding_is_accepted(name):
    modules = list(map(binary, sides(ALIKE_BUT_FOR_ROUNDING[name])))
    assert dry_run(*modules, accepts_rounding=True)
    assert not dry_run(*modules, accepts_rounding=False)


@pytest.mark.parametrize("name", UNLIKE)
def test_modules_that_differ_on_some_input_do_not_agree(name):
    assert not dry_run(*map(binary, sides(UNLIKE[name])), accepts_rounding=True)


def test_an_optimised_module_agrees_until_any_opcode_is_wrong():
    original = binary(compute(BUSY, HELPERS))
    rewrite = optimised(original)
    assert dry_run(original, rewrite, accepts_rounding=True)
    wrong = {
        Op.FAdd: Op.FSub,
        Op.FSub: Op.FAdd,
        Op.FMul: Op.FDiv,
        Op.IAdd: Op.ISub,
        Op.FOrdLessThan: Op.FOrdLessThanEqual,
    }
    dice = random.Random(0)
    for _ in range(8):
        ctx = Context(read_module(rewrite))
        victim = dice.choice([each for each in ctx.module.instructions() if each.opcode in wrong])
        ctx.update(victim, wrong[victim.opcode], *victim.args)
        assert not dry_run(original, write_module(ctx.module), accepts_rounding=True), victim


@pytest.mark.parametrize(("factor", "verdict"), [("2.0", "same"), ("3.0", "unexercised")])
def test_code_that_no_input_reaches_is_a_doubt_only_if_it_changed(factor, verdict, lavapipe):
    body = f"x = shade(x, p.gain) + shade(p.bias, x); if ({NEVER}) x = cos(x * <<2.0|{factor}>>); dst[i] = x;"
    original, rewrite = map(binary, sides(compute(body, HELPERS)))
    modules = paired("shader", original, optimised(rewrite), ("original", "rewrite"))
    result = examine(modules, pool_for(lavapipe, budget=200, tolerance=Tolerance(vulkan=True)))[0]
    assert (result.verdict, bool(result.never_ran)) == (verdict, True), result.reason
    assert any("dry run" in note for note in result.notes) == (verdict == "same")


@pytest.mark.parametrize(("factor", "is_accused"), [("size * 2", False), ("size * 2 + (size & 0x40000000)", True)])
def test_stand_ins_that_miss_in_the_original_accuse_no_rewrite_that_computes_alike(
    factor, is_accused, lavapipe, monkeypatch
):
    try_stand_ins = DefinednessCheck._try_stand_ins

    def only_in_the_rewrite(check, screening, *arguments):
        return try_stand_ins(check, screening, *arguments) if check._strict_only else screening

    monkeypatch.setattr(DefinednessCheck, "_try_stand_ins", only_in_the_rewrite)
    body = f"int size = textureSize(image, textureQueryLevels(image)).x; color = vec4(uv, 1, <<size + size|{factor}>>);"
    result = diff(fragment(body, IMAGE), pool_for(lavapipe, budget=100))
    assert ("only the rewrite is undefined" in result.reason) == is_accused, result.reason


@pytest.mark.slow
@pytest.mark.parametrize(("more", "verdict"), [("i == 3u", "unstable"), ("i % 8u == 3u", "differs")])
def test_a_few_more_undefined_elements_after_an_optimiser_are_only_a_doubt(more, verdict, lavapipe):
    body = """int size = textureSize(image, textureQueryLevels(image)).x; x = shade(x, p.gain) + shade(p.bias, x);
    dst[i] = i % 2u == 0u MORE ? float(size == 0x7ead || size < 0) : 0.0; other[i] = x;"""
    outputs = "layout(std430, binding = 4) buffer Other { float other[]; };"
    texts = (compute(body.replace("MORE", each), HELPERS + IMAGE + outputs) for each in ("", f"|| {more}"))
    original, rewrite = map(binary, texts)
    modules = paired("shader", original, optimised(rewrite), ("original", "rewrite"))
    result = examine(modules, pool_for(lavapipe, budget=0, finite=True, tolerance=Tolerance(vulkan=True)))[0]
    assert result.verdict == verdict and "undefined" in result.reason, result.reason
