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
    "a component": ("ivec2", "any(equal(w, ivec2(17, 19)))", "ivec2(17)"),
}
FUNCTIONS = (
    "bool large(int v) { return v >= 1000; } bool chosen(int v) { switch (v) { case 40: return true; } return false; }"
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
@pytest.mark.sampled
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
