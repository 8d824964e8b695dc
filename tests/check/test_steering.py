"""Wrong rewrites that random inputs would miss."""

import pytest

from tests.check.pairs import compile_all, compute, diff, fragment, pool_for

FAULT = "x = <<x == 0.0|abs(x) < 0.0>> ? -1.0 : x;"


def behind(guard, declarations=""):
    return compute(f"if ({guard}) {{ {FAULT} }} dst[i] = x;", declarations)


def on(operand, declarations=""):
    return compute(f"float v = {operand}; dst[i] = <<v == 0.0|abs(v) < 0.0>> ? 1.0 : 2.0;", declarations)


def in_pixel(operand, declarations):
    return fragment(f"float v = {operand}; color = vec4(<<v == 0.0|abs(v) < 0.0>> ? 1.0 : 2.0);", declarations)


WRONG = {
    "magic number": behind("p.mode == 0xC0FFEE11u"),
    "negative window": behind("p.level < -900 && p.level > -903"),
    "linear in an integer": behind("p.level * 3 + 1 == 3004"),
    "sum of two": behind("p.mode + p.count == 100000u && p.count == 77u"),
    "masked bits": behind("(p.mode & 0xFF00u) == 0x4200u && (p.mode & 3u) == 1u"),
    "shifted bits": behind("(p.mode >> 12) == 0x5A5u"),
    "remainder": behind("p.mode % 1000u == 777u"),
    "square": behind("p.count * p.count == 15129u"),
    "float window": behind("p.gain > 730.25 && p.gain < 730.5"),
    "computed window": behind("abs(p.gain * 2.0 - 91.0) < 0.01"),
    "float equality": behind("p.gain == 17.125 && p.bias == -3.5"),
    "two floats apart": behind("p.gain - p.bias == 40.0"),
    "vector equality": behind("p.dir == vec3(1.0, -2.0, 30.0)"),
    "long vector": behind("length(p.dir) > 5000.0"),
    "either of two": behind("(p.mode == 4001u || p.mode == 4002u) && !(p.level != 9000)"),
    "flag and mode": behind("p.on && p.mode == 512u"),
    "converted": behind("int(p.gain) == 321"),
    "other element": behind("src[i + 1u] == 42.5 && src[i + 2u] == -7.25"),
    "helper function": behind(
        "armed(p.mode, p.level)", "bool armed(uint m, int l) { if (m != 6006u) return false; return l == -12; }"
    ),
    "push constant": behind("push.key == 987654", "layout(push_constant) uniform Push { int key; } push;"),
    "specialised mode": behind("MODE == 4242", "layout(constant_id = 1) const int MODE = 0;"),
    "specialised flag": behind("FAST && p.mode == 99u", "layout(constant_id = 1) const bool FAST = false;"),
    "specialised float": behind("LIMIT > 900.0", "layout(constant_id = 1) const float LIMIT = 1.0;"),
    "late in a loop": compute(f"for (uint k = 0u; k < p.count; k++) if (k == 300u) {{ {FAULT} }} dst[i] = x;"),
    "switch": compute(f"switch (p.level) {{ case 1: x += 1.0; break; case -70001: {FAULT} break; }} dst[i] = x;"),
    "nested": compute(
        f"if (p.mode == 31u) if (p.level == 1999) if (p.gain > 50.0) if (p.count == 640u) {{ {FAULT} }} dst[i] = x;"
    ),
    "early return": compute(
        f"dst[i] = x; if (p.mode != 8080u) return; if (p.level <= 1000) return; {FAULT} dst[i] = x;"
    ),
    "flag set elsewhere": compute(f"int k = 0; if (p.mode == 555u) k = 2; if (k == 2) {{ {FAULT} }} dst[i] = x;"),
    "shows only in one mode": compute(f"float y = x; {FAULT} dst[i] = p.mode == 2468u ? x : y;"),
    "shows only in one branch": compute(
        f"float y = x; {FAULT} if (p.level == 1357 && p.gain > 99.0) y = x; dst[i] = y;"
    ),
    "far invocation": behind("i == 3000u && p.mode == 77u"),
    "far pixel": fragment("color = vec4(1); if (gl_FragCoord.x > 100.0) color *= <<uv.x|uv.y>>;"),
    "one arm of a select": compute(
        "dst[i] = P == 3.0 && K > 0.0 ? <<1.0|2.0>> : 0.0;",
        "layout(push_constant) uniform Push { float P; }; layout(constant_id = 1) const float K = 0.0;",
    ),
    "select on three": compute(
        "bool a = p.mode == 71u, b = p.level == -9, c = x > 80.0; dst[i] = a && b && c ? <<1.0|2.0>> : 0.0;"
    ),
    "scaled": on("x * 4.0 - 1001.0"),
    "square of the input": on("x * x - 150.0625"),
    "reciprocal": on("1.0 / x - 0.03125"),
    "root": on("sqrt(abs(x)) - 37.0"),
    "two inputs": on("x - p.gain * 3.0"),
    "neighbours": on("x - src[i + 1u] - 19.5"),
    "floor": on("floor(x) - 4000.0"),
    "fraction": on("fract(x) - 0.71875"),
    "dot product": on("dot(p.dir, vec3(1.0, 2.0, 4.0)) - 77.0"),
    "exponent": on("exp2(x) - 4096.0"),
    "from an integer": on("float(p.level) - 31337.0"),
    "double": compute("double v = double(x) * 2.0lf - 777.0lf; dst[i] = <<v == 0.0lf|abs(v) < 0.0lf>> ? 1.0 : 2.0;"),
    "boundary": compute("dst[i] = <<x * 2.0 < 1234.5|x * 2.0 <= 1234.5>> ? 1.0 : 2.0;"),
    "integer boundary": compute("dst[i] = <<p.level * 2 < 9000|p.level * 2 <= 9000>> ? x : 2.0;"),
    "least dividend": compute("int n = p.level, m = -n; dst[i] = float(<<m / -7|n / 7>>);"),
    "greatest dividend": compute("uint n = p.count; dst[i] = float(<<n / 0xFFFFFFFFu|0u>>);"),
    "moved threshold": compute("dst[i] = x + 1.0 > <<250.0|250.001>> ? 1.0 : 2.0;"),
    "computed NaN": compute("float v = x * p.gain; dst[i] = <<v != 0.0|abs(v) > 0.0>> ? 1.0 : 2.0;"),
    "computed and faint": compute("float v = x - 55.0; dst[i] = <<v == 0.0|abs(v) < 1e-4>> ? 1.0 : 2.0;"),
    "new branch": compute("<<|if (p.mode == 13579u) x = 5.0;>> dst[i] = x + p.bias;"),
    "dropped branch": compute("<<if (p.mode == 13579u) x = 5.0;|>> dst[i] = x;"),
    "far clamp": compute("dst[i] = min(x, <<70000.0|70001.0>>);"),
    "folded default": compute("dst[i] = x * <<GAIN|1.0>>;", "layout(constant_id = 7) const float GAIN = 1.0;"),
    "folded flag": compute("dst[i] = <<FLIP|false>> ? -x : x;", "layout(constant_id = 7) const bool FLIP = false;"),
    "folded count": compute("dst[i] = <<STEPS|3>> > 40 ? -x : x;", "layout(constant_id = 7) const int STEPS = 3;"),
    "varying": in_pixel("uv.x * 2.0 - 33.0", ""),
    "texel": in_pixel("texture(base, uv).g - 0.3125", "layout(binding = 0) uniform sampler2D base;"),
    "two texels": in_pixel(
        "texture(a, uv).r - texture(b, uv * 3.0).b",
        "layout(binding = 0) uniform sampler2D a; layout(binding = 1) uniform sampler2D b;",
    ),
    "flat mode": fragment(
        "color = vec4(uv, 0, 1); if (id == 7777) color.b = <<uv.y == 0.0|abs(uv.y) < 0.0>> ? 1.0 : 2.0;",
        "layout(location = 1) flat in int id;",
    ),
    "discard": fragment("if (<<uv.x - 5.5 == 0.0|abs(uv.x - 5.5) < 0.0>>) discard; color = vec4(1);"),
    "one light of many": fragment(
        "color = vec4(0); for (int k = 0; k < 4; k++) if (lights[k].kind == 909)"
        "color += <<lights[k].power == 0.0|abs(lights[k].power) < 0.0>> ? 1.0 : 2.0;",
        "struct Light { int kind; float power; }; layout(binding = 0) uniform Lights { Light lights[4]; };",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all(WRONG.values())


@pytest.mark.parametrize("name", WRONG)
@pytest.mark.sampled
def test_finds_the_wrong_rewrite(name, pool):
    result = diff(WRONG[name], pool)
    assert result.verdict == "differs", result.reason
    assert result.witness.original != result.witness.rewrite
    assert any(site.executed for site in result.sites)


def test_without_a_budget_the_guarded_site_is_unexercised_not_same(lavapipe):
    with pool_for(lavapipe, budget=0) as pool:
        result = diff(WRONG["linear in an integer"], pool)
    assert result.verdict == "unexercised"
    assert [site.executed for site in result.sites] == [False]


@pytest.mark.parametrize(
    "source",
    [
        behind("p.count * p.count == 2u"),
        compute("<<|if (p.count * p.count == 2u) x = 5.0;>> dst[i] = x + p.bias;"),
        compute("<<if (p.count * p.count == 2u) x = 5.0;|>> dst[i] = x;"),
        compute("if (p.mode != p.mode) dst[i] = x; x = <<x + 1.0|x + 2.0>>;"),
        fragment("color = vec4(1); if (uv.x == uv.x || isnan(uv.x)) return; color = vec4(<<2|3>>);"),
        fragment(
            "color = vec4(uv, 0, 1); if (uv.x > 0.5) { stop(); color = vec4(<<2|3>>); }", "void stop() { discard; }"
        ),
    ],
    ids=["changed", "added", "removed", "writes nothing", "after a return", "after a discard in a call"],
)
@pytest.mark.sampled
def test_code_that_never_ran_is_never_same(source, pool):
    assert diff(source, pool).verdict == "unexercised"
