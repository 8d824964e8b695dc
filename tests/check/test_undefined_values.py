"""What the original leaves undefined accuses nothing, and what only the rewrite leaves undefined is a finding."""

import pytest

from gpuval.pairs.modules import paired
from gpuval.spirv.tools.programs import assemble, disassemble
from tests.check.pairs import binary, compile_all, compute, diff, examine, fragment, replay, sides

SHUFFLE = "KHR_shader_subgroup_shuffle KHR_shader_subgroup_shuffle_relative"
TEXTURE = "layout(binding = 0) uniform sampler2D base;"
SLOTS = "layout(std430, binding = 3) buffer Slots { uint used; uint slots[]; };"
TILE = "shared float tile[64];"
LOCAL = "uint l = gl_LocalInvocationID.x;"

# Each rewrite gives a value where the original has none. Beside it stands the cause that the note must name.
GUARDED = {
    "singular": compute(
        "mat2 m = mat2(2.0, 1.0, 2.0 * float(i & 1u), 1.0);"
        "dst[i] = <<|determinant(m) == 0.0 ? 7.0 : >>inverse(m)[0][0];"
    ),
    "ldexp": compute("int e = int(i) * 3; dst[i] = <<|e > 128 ? 7.0 : >>ldexp(0.25, e);"),
    "INT_MIN / -1": compute(
        "int a = int(i << 31), b = i < 64u ? -1 : 2; dst[i] = float(<<|a < 0 && b == -1 ? 7 : >>a / b);"
    ),
    "0/0": compute("float a = float(i & 1u); dst[i] = <<|a == 0.0 ? 7.0 : >>a / (a * 2.0);"),
    "normalize(0)": compute("vec2 v = vec2(i & 1u, i & 2u); dst[i] = <<|(i & 3u) == 0u ? 7.0 : >>normalize(v).x;"),
    "shuffle": compute(
        "float y = subgroupShuffleUp(x, 1u); dst[i] = <<y|gl_SubgroupInvocationID == 0u ? 7.0 : y>>;", "", SHUFFLE
    ),
    "derivative": fragment(
        "color = vec4(uv, 0.0, 1.0); if ((int(gl_FragCoord.x) & 1) == 0) color.b = <<dFdx(uv.x)|7.0>>;"
    ),
    "implicit level": fragment(
        "color = vec4(uv, 0.0, 1.0); if ((int(gl_FragCoord.x) & 1) == 0) discard;"
        "color.b = <<texture(base, uv).r|textureLod(base, uv, 0.0).r>>;",
        TEXTURE,
    ),
}
# The reason must hold these words.
NEWLY_UNDEFINED = {
    "race": compute(f"{LOCAL} tile[l] = 1.0; <<barrier();|>> dst[i] = x + tile[l ^ 1u];", TILE),
    "read before it is written": compute(f"{LOCAL} <<tile[l] = 0.0;|>> barrier(); dst[i] = x + tile[l ^ 1u];", TILE),
    "only some invocations": compute(
        f"{LOCAL} <<|if (l >= 48u) return;>> tile[l] = x; barrier(); if (l < 48u) dst[i] = tile[47u - l];", TILE
    ),
    "implicit level": fragment(
        "<<vec4 t = texture(base, uv);|>> color = vec4(0.0); if (uv.x > 0.5) color = <<t|texture(base, uv)>>;", TEXTURE
    ),
    "before it is set": compute("float <<sum = 0.0|sum>>; if (x > 0.5) sum = x; dst[i] = sum;"),
    "not wholly written": fragment("<<color = vec4(0.0);|>> if (uv.x > 0.5) color = uv.xyxy;"),
    "out of bounds": compute("float t[4] = float[](x, x, x, x); dst[i] = t[<<i & 3u|i % 5u>>];"),
    "shift": compute("dst[i] = float(1u << <<(i & 31u)|i>>);"),
    "shuffle": compute(
        "<<float y = subgroupShuffleXor(p.gain, 1u);|>> if ((i & 1u) == 0u) "
        "{ <<|float y = subgroupShuffleXor(p.gain, 1u);>> dst[i] = y; }",
        "",
        SHUFFLE,
    ),
    "derivative": fragment(
        "<<float d = dFdx(uv.x);|>> color = vec4(1.0); if (uv.y > 0.5) { <<|float d = dFdx(uv.x);>> color.r = d; }"
    ),
}
NUMBERED_SLOTS = "uint at = atomicAdd(used, 1u) & 255u; slots[at] = <<at * 2u|at + at>>; dst[i] = x;"


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*GUARDED.values(), *NEWLY_UNDEFINED.values()])


@pytest.mark.parametrize("cause", GUARDED)
@pytest.mark.table
def test_a_guard_on_an_undefined_value_is_same_and_the_note_has_the_cause_and_its_line(cause, each_pool):
    result = diff(GUARDED[cause], each_pool)
    assert (result.verdict, result.doubts) == ("same", ()), (result.reason, result.witness)
    assert any("left out as undefined" in note and cause in note and "at shader." in note for note in result.notes)


@pytest.mark.parametrize("cause", NEWLY_UNDEFINED)
@pytest.mark.table
def test_a_rewrite_that_alone_is_undefined_differs_with_the_line(cause, each_pool):
    result = diff(NEWLY_UNDEFINED[cause], each_pool)
    assert (result.verdict, cause in result.reason) == ("differs", True), result.reason
    assert result.witness.location.startswith("shader.")


def test_a_race_replays_from_its_bundle(pool, tmp_path):
    (tmp_path / "race.zip").write_bytes(diff(NEWLY_UNDEFINED["race"], pool).bundle)
    (again,) = replay(tmp_path / "race.zip", pool)
    assert (again.verdict, "race" in again.reason) == ("differs", True)


def test_zero_over_zero_is_defined_where_the_module_preserves_nan(pool):
    def preserving(source):
        text = disassemble(binary(source))
        extension = 'OpCapability SignedZeroInfNanPreserve\nOpExtension "SPV_KHR_float_controls"'
        text = text.replace("OpCapability Shader", f"OpCapability Shader\n{extension}")
        text = text.replace("OpExecutionMode", "OpExecutionMode %main SignedZeroInfNanPreserve 32\nOpExecutionMode")
        return assemble(text, "vulkan1.1")

    (result,) = examine(paired("shader", *map(preserving, sides(GUARDED["0/0"])), ("a", "b")), pool)
    assert (result.verdict, result.witness.original[:3], result.witness.rewrite) == ("differs", "nan", "7.0")


def test_atomics_whose_order_reaches_no_output_cost_nothing(each_pool):
    result = diff(compute(NUMBERED_SLOTS, SLOTS), each_pool)
    assert (result.verdict, result.notes) == ("same", ())


@pytest.mark.table
def test_an_implicit_level_is_not_always_level_0(each_pool):
    assert (
        diff(fragment("color = <<texture(base, uv)|textureLod(base, uv, 0.0)>>;", TEXTURE), each_pool).verdict
        == "differs"
    )


def test_one_stand_in_that_masks_another_accuses_no_rewrite(each_pool):
    body = (
        "float nan = uintBitsToFloat(0x7FC00000u | i), a = max(nan, 0.5), b = sqrt(-1.0 - float(i));"
        "dst[i] = i < 64u ? <<x + x|x * 2.0>> : a == b || isnan(b) || b == 0.0 ? 1.0 : 2.0;"
    )
    assert diff(compute(body), each_pool).verdict == "same"


def test_a_masking_nan_that_only_a_stand_in_brings_accuses_no_rewrite(pool):
    body = (
        "float unset; if (i < 64u) unset = 0.0;"
        "float n = unset > 1000.0 ? uintBitsToFloat(0x7FC00000u | i) : 2000.0, low = min(n, 5.0);"
        "dst[i] = i < 64u ? <<float(i + i)|float(i * 2u)>> : low > 900.0 || !isnan(n) ? 1.0 : 2.0;"
    )
    assert diff(compute(body), pool).verdict == "same"


def test_an_undefined_value_may_be_below_a_negative_threshold(pool):
    body = "float unset; if (i >= 64u) unset = x; dst[i] = <<unset < -0.75|(i < 64u ? true : x < -0.75)>> ? 1.0 : 2.0;"
    assert diff(compute(body), pool).verdict == "same"
