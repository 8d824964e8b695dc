"""Only an input on which the original is defined can accuse a rewrite."""

import pytest

from tests.check.pairs import compile_all, compute, diff, fragment

EXACT = "<<x == 0.0|abs(x) <= 0.0>>"
COUNTER = "layout(std430, binding = 3) buffer Counter { uint used; float total; };"
SHARED = "shared float tile[64];"

# Each rewrite is right wherever the original is defined, and many differ where it is not.
RIGHT = {
    "index from a uniform": compute("float t[4] = float[](1.0, 2.0, x, 4.0); dst[i] = t[<<p.mode|p.mode & 3u>>];"),
    "index from a float": compute(
        "float t[4] = float[](1.0, 2.0, x, 4.0); int k = int(x); dst[i] = t[<<k|clamp(k, 0, 3)>>];"
    ),
    "read before the start": compute("dst[i] = src[<<i - 1u|min(i - 1u, 500u)>>];"),
    "array for one group": compute(f"few[i] = {EXACT} ? 1.0 : x;", "layout(binding = 3) buffer F { float few[64]; };"),
    "array for few pixels": fragment(
        f"float x = uv.x, t[4] = float[](1.0, 2.0, x, 4.0); color = vec4({EXACT} ? t[int(gl_FragCoord.x)] : x);"
    ),
    "far stride": compute(f"x = src[i * 100u + 3000u]; dst[i * 40u] = {EXACT} ? 1.0 : x;"),
    "unset variable": compute("float v<<| = 7.0>>; if (x > 0.5) v = x; dst[i] = v;"),
    "unset component": compute("vec2 v<<| = vec2(9.0)>>; v.x = x; dst[i] = x > 0.5 ? v.x : v.y;"),
    "unset array": compute("float t[4]<<| = float[](5.0, 5.0, 5.0, 5.0)>>; t[0] = x; t[1] = 1.0; dst[i] = t[i & 3u];"),
    "unset global": compute("<<|g = 3.0;>> if (x > 0.5) g = x; dst[i] = g;", "float g;"),
    "unset output": fragment("<<|color = vec4(3.0);>> color.rg = uv;"),
    "unset on one path": fragment("<<|color = vec4(3.0);>> if (uv.x > 0.5) color = uv.xyxy;"),
    "loop that may not end": compute(
        f"for (float t = 0.0; t < 1.0; t += p.gain) x = {EXACT} ? 1.0 : x * 0.5; dst[i] = x;"
    ),
    "loop to a huge count": compute(
        f"for (uint k = 0u; k != p.count; k += 2u) x = {EXACT} ? 1.0 : x * 0.5; dst[i] = x;"
    ),
    "loop on its own data": compute(f"while (x < 100.0) x = {EXACT} ? 1.0 : x * 2.0; dst[i] = x;"),
    "division by zero": compute("dst[i] = float(1000u / <<p.count|max(p.count, 1u)>>);"),
    "long shift": compute("uint s = p.mode<<| & 31u>>; dst[i] = float(0xF00000u >> s);"),
    "power of a negative": compute("dst[i] = pow(<<x|abs(x)>>, 1.5);"),
    "root of a negative": compute("dst[i] = sqrt(<<x|x < 0.0 ? 1.0 : x>>);"),
    "minimum with NaN": compute("dst[i] = min(<<x|isnan(x) ? -9.0 : x>>, 0.5);"),
    "conversion out of range": compute("dst[i] = float(uint(<<x|x < 0.0 ? 0.0 : x>>));"),
    "NaN payload": compute("dst[i] = <<x|isnan(x) ? uintBitsToFloat(0x7FC01234u) : x>>;"),
    "texel outside": fragment(
        "ivec2 at = ivec2(gl_FragCoord.xy) + 1; color = texelFetch(base, <<at|min(at, textureSize(base, 0) - 1)>>, 0);",
        "layout(binding = 0) uniform sampler2D base;",
    ),
    "plain race": compute(f"dst[i / 2u] = {EXACT} ? 1.0 : x;"),
    "all store one value": compute(f"total = {EXACT.replace('x', 'p.gain')} ? 1.0 : 0.5; dst[i] = x;", COUNTER),
    "unset workgroup memory that is not used": compute(
        f"uint l = gl_LocalInvocationID.x; if (l < 32u) tile[l] = x; barrier(); float y = tile[l];"
        f"dst[i] = l < 32u && {EXACT} ? y : 2.0;",
        SHARED,
    ),
    "racing sum": compute(f"total += {EXACT} ? 1.0 : 0.5;", COUNTER),
    "neighbour's output": compute(f"dst[i] = dst[i + 1u] + ({EXACT} ? 1.0 : 0.5);"),
    "append": compute(f"if (!({EXACT})) dst[atomicAdd(used, 1u)] = x;", COUNTER),
    "count": compute(f"atomicAdd(used, {EXACT} ? 1u : 3u);", COUNTER),
    "reduction": compute(
        f"uint l = gl_LocalInvocationID.x; tile[l] = {EXACT} ? 1.0 : x; barrier();"
        "for (uint s = 32u; s > 0u; s /= 2u) { if (l < s) tile[l] += tile[l + s]; barrier(); }"
        "if (l == 0u) dst[gl_WorkGroupID.x] = tile[0];",
        SHARED,
    ),
    "pixels append": fragment(
        f"float x = uv.x; slots[atomicAdd(used, 1u) & 63u] = {EXACT} ? 1.0 : x; color = vec4(x);",
        "layout(std430, binding = 0) buffer Slots { uint used; float slots[]; };",
    ),
}
UNDEFINED = {
    "missing barrier": compute(
        f"uint l = gl_LocalInvocationID.x; tile[l] = {EXACT} ? 1.0 : x; dst[i] = tile[63u - l];", SHARED
    ),
    "unset workgroup memory": compute(f"dst[i] = tile[gl_LocalInvocationID.x] + ({EXACT} ? 1.0 : x);", SHARED),
    "always out of bounds": compute(f"float t[2] = float[](x, 1.0); t[i + 2u] = 0.0; dst[i] = {EXACT} ? t[0] : t[1];"),
    "nothing but unset values": compute(f"float v; dst[i] = {EXACT} ? v : v + 1.0;"),
}
# A wrong rewrite must still be found beside undefined behaviour.
WRONG = {
    "beside a race": compute("dst[i / 2u] = <<x == 0.0|abs(x) < 0.0>> ? 1.0 : 2.0;"),
    "in an append": compute("dst[atomicAdd(used, 1u)] = <<x != 0.0|abs(x) > 0.0>> ? 1.0 : 2.0;", COUNTER),
    "beside an unset output": fragment("color.rg = uv * <<2.0|2.5>>;"),
    "beside an overrun": compute("dst[i] = src[i - 1u] + <<1.0|2.0>>;"),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*RIGHT.values(), *UNDEFINED.values(), *WRONG.values()])


@pytest.mark.parametrize("name", RIGHT)
@pytest.mark.table
@pytest.mark.sampled
def test_a_right_rewrite_is_same(name, each_pool):
    result = diff(RIGHT[name], each_pool)
    assert result.verdict == "same", (result.reason, result.witness)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("missing barrier", "race on the write at shader.comp:"),
        ("unset workgroup memory", "read before it is written"),
        ("always out of bounds", "out of bounds at shader.comp:"),
        ("nothing but unset values", "undefined values"),
    ],
)
def test_an_undefined_original_is_unstable(name, cause, each_pool):
    result = diff(UNDEFINED[name], each_pool)
    assert result.verdict == "unstable"
    assert cause in result.reason


@pytest.mark.parametrize("name", WRONG)
@pytest.mark.table
def test_undefined_parts_hide_no_fault_beside_them(name, each_pool):
    assert diff(WRONG[name], each_pool).verdict == "differs"


@pytest.mark.parametrize(
    ("name", "serial"), [("plain race", True), ("append", True), ("count", False), ("reduction", False)]
)
def test_only_races_are_run_one_at_a_time(name, serial, pool):
    assert any("one at a time" in note for note in diff(RIGHT[name], pool).notes) == serial


def test_workgroups_that_cannot_run_together_leave_a_doubt(each_pool):
    body = f"uint l = gl_LocalInvocationID.x; tile[l] = {EXACT} ? 1.0 : x; barrier(); dst[l] = tile[63u - l];"
    result = diff(compute(body, SHARED), each_pool)
    assert (result.verdict, result.doubts[0].kind) == ("unexercised", "unwritten")


def test_a_long_counted_loop_runs_where_the_driver_lets_it(each_pool):
    body = f"if (i == 0u) for (int k = 0; k < 70000; k++) x = {EXACT} ? 1.0 : x + 1.0; dst[i] = x;"
    result = diff(compute(body), each_pool)
    cuts_loops = each_pool.devices[0].driver == "lavapipe" and each_pool.devices[0].driver_version < "26"
    assert result.verdict == ("unsupported" if cuts_loops else "same"), result.reason


def test_an_endless_original_is_no_finding(each_pool):
    result = diff(compute(f"while (i < 1000u) x = {EXACT} ? 1.0 : x; dst[i] = x;"), each_pool)
    assert result.verdict == "unsupported"
    assert "passes 50,000 iterations" in result.reason
