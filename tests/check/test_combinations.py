"""Wrong rewrites that show only when outcomes come together: in one invocation, over iterations, or at a trip count."""

import pytest

from tests.check.pairs import compile_all, compute, diff, fragment, pool_for

PROGRAM = "layout(std140, binding = 3) uniform Program { uvec4 op[8]; vec4 arg[8]; } u;"
LIGHTS = """
struct Light { vec4 place; vec3 rgb; int layer; int kind; };
layout(binding = 0) uniform U { Light lights[4]; int count; } u;
"""


def interpreter(selector, cases):
    return compute(
        f"float scale = 1.0, saved = 1.0; bool armed = false;"
        f"for (int k = 0; k < 8; ++k) {{ float a = u.arg[k].x; switch ({selector}) {{ {cases} }} }} dst[i] = x;",
        PROGRAM,
    )


def over_lights(body, before=""):
    return fragment(
        f"vec3 sum = vec3(0); {before} for (int k = 0; k < min(u.count, 4); ++k) {{ {body} }} color = vec4(sum, 1);",
        LIGHTS,
    )


def both(first, second):
    """Return a shader in which each condition alone does the same in both versions."""
    return compute(
        f"float a = 0.0, b = 0.0; if ({first}) a = 1.0; if ({second}) b = 1.0; dst[i] = x + <<a + b|max(a, b)>>;"
    )


STACK = """case 16u: saved = scale; break; case 17u: scale = <<saved|1.0>>; break;
case 36u: scale *= a; break; case 64u: x += a * scale; break;"""
WRONG = {
    "four commands in order": interpreter("u.op[k].x", STACK),
    "commands in the high bits": interpreter("u.op[k].x >> 24", STACK),
    "five commands in order": interpreter(
        "u.op[k].x",
        """case 3u: saved = scale; break; case 90u: armed = true; break; case 700u: scale *= a; break;
        case 41u: if (armed) scale = <<saved|1.0>>; break; case 8u: x += a * scale; break; case 9u: x = -x; break;""",
    ),
    "a shadowed light, then an unshadowed one": over_lights(
        "if (length(u.lights[k].place.xy - uv) > u.lights[k].place.w) continue; <<lit = 1.0;|>>"
        "if (u.lights[k].layer >= 0) lit = step(u.lights[k].place.z, uv.x); sum += u.lights[k].rgb * lit;",
        before="float lit = 1.0;",
    ),
    "one rare kind of light after another": over_lights(
        "<<cone = 1.0;|>> if (u.lights[k].kind == 4001) cone = uv.x; if (u.lights[k].kind == 77) sum += cone;"
        "else sum += u.lights[k].rgb;",
        before="float cone = 1.0;",
    ),
    "two modes": both("p.mode == 555u", "p.level == -777"),
    "two computed conditions": both("p.mode * 3u + 1u == 3004u", "abs(p.gain * 2.0 - 91.0) < 0.01"),
    "two conditions on one invocation's data": both("x * 2.0 == 85.0", "src[i + 200u] * 4.0 > 9000.0"),
    "three modes": compute(
        "int n = 0; if (p.mode == 555u) n++; if (p.level == -777) n++; if (p.count == 901u) n++;"
        "dst[i] = x + float(<<n|n % 3>>);"
    ),
    "a trip count that wraps": compute("for (uint k = 0u; k < p.count; k++) x += float(<<k|k % 200u>>); dst[i] = x;"),
    "a float bound": compute(
        "float w[6] = float[](1.0, x, 2.0, 3.0, 4.0, 5.0); float s = 0.0;"
        "for (int a = 1; a <= p.gain; a++) for (int b = 4; b < a; b++) s += w[a] <<*|+>> w[b]; dst[i] = s;"
    ),
    "a tie in code that was rewritten throughout": compute(
        "".join(f"x = x <<* 2.0|+ x>>; if (p.mode == {n}u) x += 1.0;" for n in range(70))
        + "dst[i] = p.level * 3 <<<|<=>> 9003 ? x : 0.5;"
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


def test_a_budget_that_ends_before_each_goal_had_a_try_leaves_a_doubt(lavapipe):
    conditions = "".join(f"x += p.level * 3 == {1000 + 3 * n} ? 1.0 : 2.0;" for n in range(2, 40, 3))
    source = compute(conditions + "dst[i] = <<x * 2.0|x + x>>;")
    with pool_for(lavapipe, budget=10) as pool:
        assert "unfinished" in [doubt.kind for doubt in diff(source, pool).doubts]
    with pool_for(lavapipe) as pool:
        assert diff(source, pool).verdict == "same"
