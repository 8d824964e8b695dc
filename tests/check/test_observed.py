"""Changed code counts only where a fault in it would move an output that is compared."""

import pytest

from gpuval.compare.arrays import Tolerance
from gpuval.engine.observed import mutant_search, values
from gpuval.pairs.modules import paired
from gpuval.results.places import list_places, merge_places
from gpuval.results.result import LineMark, format_share
from gpuval.spirv.tools.programs import run_tool
from tests.check.pairs import binary, compile_all, compute, diff, examine, fragment, pool_for, vertex

# Nothing but running can tell that these are always zero, and always negative.
NEVER = "float((i * i + i) & 1u)"
NEGATIVE = "(float((uint(gl_FragCoord.x) * (uint(gl_FragCoord.x) + 1u)) & 1u) - 1.0)"

# Each rewrite is wrong, and no input can show it.
HIDDEN = {
    "a factor is always zero": compute(f"dst[i] = x + float(<<i + 1u|i + 2u>>) * {NEVER};"),
    "a select never takes it": compute(f"float y = <<x * 2.0|x * 3.0>>; dst[i] = mix(x, y, {NEVER} > 0.5);"),
    "it is rounded away": compute("dst[i] = 1e30 + float(<<i + 1u|i + 2u>>);"),
    "only alpha is defined": fragment(
        f"vec4 c = uv.xyxy * <<vec4(2, 2, 2, 1)|vec4(2, 3, 2, 1)>>; color = vec4(c.rgb * sqrt({NEGATIVE}), c.a);"
    ),
}
SHOWN = {
    "plain": compute("dst[i] = <<x * 2.0|x + x>>;"),
    "an index": compute("dst[<<i ^ 1u|i + 1u - 2u * (i & 1u)>>] = x;"),
    "a loop's bound": compute("float s = 0.0; for (uint k = 0u; <<k < 3u|k <= 2u>>; ++k) s += src[k]; dst[i] = s;"),
    "a discard": fragment("if (<<uv.x > 0.5|0.5 < uv.x>>) discard; color = uv.xyxy;"),
    "a limit that mends a domain": compute("float y = float(i) - 9.5; dst[i] = sqrt(<<y|max(y, 0.0)>>);"),
    "a limit inside a lowering": compute("float y = -float(i + 1u) - step(0.5, x); dst[i] = <<abs(y)|min(-y, 1e9)>>;"),
    "a limit that cannot act": compute("dst[i] = <<max(abs(x), 0.0)|abs(x)>>;"),
    "a matrix": vertex("mat4 m = <<p.mvp|transpose(transpose(p.mvp))>>; shade = m[1] + m[2];"),
    "behind a mode": compute("float y = <<x * 2.0|x + x>>; dst[i] = p.mode == 4711u ? y : 1.0;"),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*HIDDEN.values(), *SHOWN.values()])


def kinds(result):
    return [doubt.kind for doubt in result.doubts]


@pytest.mark.parametrize("name", HIDDEN)
def test_a_change_that_no_input_shows_is_a_doubt_with_its_line(name, pool):
    result = diff(HIDDEN[name], pool)
    assert (result.verdict, kinds(result)) == ("unexercised", ["unobserved"]), result.reason
    assert result.unobserved[0] in result.reason
    assert any(site.executed and not site.observed for site in result.sites)


@pytest.mark.parametrize("limit", ["<<y|min(y, 7.0)>>", "<<clamp(y, 1.0, 7.0)|y>>"])
def test_a_limit_that_only_one_module_has_is_in_doubt_if_its_bound_never_matters(limit, pool):
    result = diff(compute(f"float y = 2.0 + float(x > 0.5) + 9.0 * {NEVER}; dst[i] = {limit};"), pool)
    assert (kinds(result), "only one module has" in result.reason) == (["unobserved"], True), result.reason


def test_a_new_remainder_is_tried_just_past_its_divisor(lavapipe):
    source = compute("dst[i] = fract(<<abs(p.gain)|mod(abs(p.gain), 3600.0)>> * p.bias + x);")
    assert diff(source, pool_for(lavapipe, tolerance=Tolerance(vulkan=True))).verdict == "differs"


def test_the_doubt_names_the_undefined_output_and_the_result_says_how_much_was_compared(pool):
    result = diff(HIDDEN["only alpha is defined"], pool)
    assert ("`color`" in result.reason, "sqrt" in result.reason) == (True, True), result.reason
    assert result.compared_share == pytest.approx(0.25, abs=0.05)


@pytest.mark.parametrize("name", SHOWN)
def test_a_right_rewrite_whose_values_show_has_no_doubt(name, pool):
    result = diff(SHOWN[name], pool)
    assert (result.verdict, result.unobserved) == ("same", ()), result.reason
    assert result.observed[0] == result.observed[1] > 0


@pytest.mark.parametrize("tolerance", [Tolerance(atol=0.01), Tolerance(vulkan=True)], ids=["atol", "vulkan"])
def test_under_a_tolerance_a_value_must_move_an_output_beyond_it(tolerance, pool, lavapipe):
    source = compute("dst[i] = sin(float(i) * 0.02) + float(<<i & 3u|i % 4u>>) * 1e-5;")
    assert diff(source, pool).verdict == "same"
    with pool_for(lavapipe, tolerance=tolerance) as loose:
        assert kinds(diff(source, loose)) == ["unobserved"]


def test_code_that_repairs_an_undefined_output_vouches_for_no_other_change(pool):
    source = fragment(
        f"float f = <<pow({NEGATIVE}, 2.0)|1.0>>; vec3 sum = vec3(0.0);\n"
        "for (int k = 0; k < <<4|3>>; ++k) sum += f * uv.xyx;\n color = vec4(sum, uv.y);"
    )
    assert kinds(diff(source, pool)) == ["unobserved"]


def long_fragment_shader():
    """Return a shader with many values, of which those on the odd lines of the sum never show."""
    never = f"({NEGATIVE} + 1.0)"
    lines = [f"s += uv.xyxy * sin(uv.x * {n}.5) * {never if n % 2 else 'uv.y'};" for n in range(24)]
    return fragment("vec4 s = vec4(0.0);\n" + "\n".join(lines) + "\ncolor = s;")


def optimised_pair(source):
    original = binary(source)
    rewrite = run_tool("spirv-opt", "-O", "-", "-o", "-", data=original).stdout
    return paired("shader", original, rewrite, ("original", "rewrite"))


@pytest.mark.slow
def test_invocations_that_each_mutate_a_value_of_their_own_find_what_whole_runs_find(pool, monkeypatch):
    modules, runs = optimised_pair(long_fragment_shader()), []
    search = mutant_search.MutantSearch.search

    def counted(self, *arguments):
        search(self, *arguments)
        runs.append(self.runs)

    monkeypatch.setattr(mutant_search.MutantSearch, "search", counted)
    (by_team,) = examine(modules, pool)
    first_by_team = runs[0]
    runs.clear()
    monkeypatch.setattr(values, "_MOST_LANES_IN_TEAMS", 0)
    (whole,) = examine(modules, pool)
    assert (by_team.unobserved, by_team.observed) == (whole.unobserved, whole.observed)
    assert len(by_team.unobserved) == 12
    assert first_by_team < runs[0]


def test_the_page_gets_a_mark_for_each_line_and_the_result_names_those_that_never_ran(lavapipe):
    source = compute(
        f"dst[i] = <<x * 2.0|x + x>>;\nif ({NEVER} > 0.5)\ndst[i] = 3.0;\ndst[i] += src[i + 1u] * {NEVER};"
    )
    with pool_for(lavapipe, details=True) as pool:
        result = diff(source, pool)
    (marks,) = result.source_marks.values()
    assert [marks[line] for line in (13, 15, 16)] == [LineMark.OBSERVED, LineMark.NEVER_RAN, LineMark.RAN]
    assert (result.verdict, result.never_ran) == ("same", ("shader.comp:15",))


def test_places_are_merged_by_line_and_a_long_list_is_cut_short():
    merged = merge_places(["a.frag:9:2", "b.h:3", "OpFAdd %7 in main", "a.frag:7", "a.frag:8", "a.frag:12", "a.frag:7"])
    assert merged == ("a.frag:7-9", "a.frag:12", "b.h:3", "OpFAdd %7 in main")
    assert list_places(merged, 3) == "a.frag:7-9, 12, b.h:3 and 1 more"


def test_a_share_is_never_rounded_to_all_or_to_nothing():
    assert [format_share(share) for share in (0, 0.001, 0.29, 0.9999, 1)] == ["0%", "under 1%", "29%", "99%", "100%"]
