"""An undefined value counts even if all that reads it is a compare."""

import pytest

from tests.check.pairs import compile_all, compute, diff

# A type, a test of the unset w, and a value that passes the test, as none of the fixed stand-ins does.
TESTS = {
    "equal": ("int", "w == 12", "12"),
    "above": ("int", "w > 50", "51"),
    "negative": ("int", "0 > w", "-4"),
    "a window": ("uint", "w > 20u && w < 24u", "22u"),
    "scaled": ("int", "3 * w - 5 == 40", "15"),
    "a bit": ("uint", "(w & 64u) != 0u", "64u"),
    "a field": ("uint", "(w >> 8 & 15u) == 9u", "0x900u"),
    "converted": ("int", "float(w) > 99.5", "100"),
    "in a function": ("int", "large(w)", "1000"),
    "a case": ("int", "chosen(w)", "40"),
    "a float": ("float", "w == 12.5", "12.5"),
    "a float in a window": ("float", "abs(w - 5.0) < 0.5", "5.0"),
    "a step": ("float", "step(1e6, w) > 0.0", "2e6"),
    "two fields": ("uint", "(w >> 8 & 255u) == 5u && (w & 1u) != 0u", "0x501u"),
    "an index": ("uint", "TABLE[w >> 4 & 7u] > 0.0", "0x60u"),
    "two components": ("vec3", "w.y > 0.7 && abs(w.x) < 0.3", "vec3(0, 1, 0)"),
    "one below another": ("ivec2", "w.x < w.y", "ivec2(0, 1)"),
    "bounds that are computed": ("float", "w > float(i & 3u) + 2.0 && w < float(i & 3u) + 2.5", "2.25"),
    "a component": ("ivec2", "any(equal(w, ivec2(17, 19)))", "ivec2(17)"),
}
FUNCTIONS = (
    "bool large(int v) { return v >= 1000; } bool chosen(int v) { switch (v) { case 40: return true; } return false; }"
    "const float TABLE[8] = float[](0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 0.0);"
)


def shader(name, start):
    type_, test, passing = TESTS[name]
    body = f"{type_} w {start.format(passing=passing, zero=f'{type_}(0)')}; if (i >= 64u) w = {type_}(1);"
    return compute(f"{body} dst[i] = {test} ? 1.0 : 2.0;", FUNCTIONS)


DROPPED, GIVEN = "<<= {zero}|>>", "<<|= {passing}>>"


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all(shader(name, start) for name in TESTS for start in (DROPPED, GIVEN))


@pytest.mark.parametrize("name", TESTS)
@pytest.mark.sampled
def test_a_rewrite_that_leaves_it_unset_differs(name, pool):
    result = diff(shader(name, DROPPED), pool)
    assert (result.verdict, "w is read before it is set" in result.reason) == ("differs", True), result.reason


@pytest.mark.parametrize("name", TESTS)
@pytest.mark.slow
def test_a_rewrite_that_sets_it_is_same(name, pool):
    result = diff(shader(name, GIVEN), pool)
    assert (result.verdict, result.doubts) == ("same", ()), result.reason


def test_a_division_by_zero_that_is_only_compared_differs(pool):
    body = "uint d = i & 1u; dst[i] = <<(d == 0u ? 0u : 9u / d)|9u / d>> == 77u ? 1.0 : 2.0;"
    result = diff(compute(body), pool)
    assert (result.verdict, "only the rewrite is undefined" in result.reason) == ("differs", True), result.reason


def test_a_compare_that_only_the_rewrite_makes_plain_accuses_nothing(pool):
    body = "uint w; if (i >= 64u) w = 1u; dst[i] = <<bitfieldReverse(w) == 0x30000000u|w == 12u>> ? 1.0 : 2.0;"
    result = diff(compute(body), pool)
    assert (result.verdict, result.doubts) == ("same", ()), result.reason


def test_an_out_parameter_that_the_rewrite_leaves_unset_differs(pool):
    function = "void span(bool hit, out uvec2 s) { if (!hit) { <<s = uvec2(0);|>> return; } s = uvec2(1, 4); }"
    result = diff(compute("uvec2 s; span(i > 9u, s); dst[i] = s.x < s.y ? 1.0 : 2.0;", function), pool)
    assert (result.verdict, "an out parameter is not always set" in result.reason) == ("differs", True), result.reason
    assert not result.witness.needs


@pytest.mark.slow
def test_defaults_for_two_unset_bounds_are_same(pool):
    body = "float lo<<| = 0.0>>, hi<<| = 1.0>>; if (i >= 64u) { lo = 2.0; hi = 3.0; }"
    body += "dst[i] = x > lo && x < hi ? 1.0 : 2.0;"
    result = diff(compute(body), pool)
    assert (result.verdict, result.doubts) == ("same", ()), result.reason


@pytest.mark.slow
def test_a_fault_beside_an_unset_value_still_differs(pool):
    body = "ivec2 w; if (i >= 64u) w = ivec2(0, 1); dst[i] = w.x < w.y ? <<1.0|1.5>> : 2.0;"
    result = diff(compute(body), pool)
    assert (result.verdict, result.witness.original, result.witness.rewrite) == ("differs", "1.0", "1.5")
