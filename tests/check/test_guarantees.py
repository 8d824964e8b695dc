"""A change that the device cannot show is a doubt that names it. Its reverse is none."""

import pytest

import gpuval
from gpuval.pairs.modules import paired
from gpuval.spirv.tools.programs import assemble, disassemble
from tests.check.pairs import binary, compile_all, compute, diff, examine, fragment, sides

SHARED = "layout(std430, binding = 3) {} buffer Shared {{ uint count; float seen[]; }};"
SCOPES = "KHR_memory_scope_semantics"
ATOMIC = "atomicAdd(count, 1u, {}, gl_StorageSemanticsBuffer, {}); dst[i] = x;"
RELEASE, DEVICE = "gl_SemanticsAcquireRelease", "gl_ScopeDevice"

WEAKENED = {
    "NoContraction was dropped": compute("<<precise|>> float y = x * 2.0 + 1.0; dst[i] = y;"),
    "Coherent was dropped": compute("dst[i] = seen[i];", SHARED.format("<<coherent|>>")),
    "Volatile was dropped": compute("dst[i] = seen[i];", SHARED.format("coherent <<volatile|>>")),
    "Restrict was added": compute("dst[i] = seen[i];", SHARED.format("<<|restrict>>")),
    "RelaxedPrecision was added": compute("<<|mediump>> float y = float(i & 7u); dst[i] = y;"),
    "NonUniform was dropped": compute(
        "dst[i] = many[<<nonuniformEXT(i / 64u)|i / 64u>>].v;",
        "layout(binding = 3) readonly buffer Many { float v; } many[2];",
        "EXT_nonuniform_qualifier",
    ),
    "Invariant was dropped": fragment("color = uv.xyxy;", "<<invariant color;|>>"),
    "Device scope was dropped": compute(
        ATOMIC.format(f"<<{DEVICE}|gl_ScopeWorkgroup>>", RELEASE), SHARED.format(""), SCOPES
    ),
    "Release was dropped": compute(
        ATOMIC.format(DEVICE, f"<<{RELEASE}|gl_SemanticsAcquire>>"), SHARED.format(""), SCOPES
    ),
    "fineness was dropped": fragment("color = vec4(<<dFdxFine|dFdx>>(gl_FragCoord.x));"),
    "ties to even was dropped": compute("dst[i] = <<roundEven|round>>(float(i) / 3.0);"),
    "a barrier on buffer memory": compute("dst[i] = x; <<memoryBarrierBuffer();|>> seen[i] = x;", SHARED.format("")),
}
SUBGROUPS = "KHR_shader_subgroup_ballot KHR_shader_subgroup_arithmetic KHR_shader_subgroup_clustered"
UNTESTABLE = {
    "NonUniform was dropped, which": compute(
        "dst[i] = many[<<nonuniformEXT|>>(i / 64u)].v + many[<<|nonuniformEXT>>(p.mode & 1u)].v;",
        "layout(binding = 3) readonly buffer Many { float v; } many[2];",
        "EXT_nonuniform_qualifier",
    ),
    "no longer orders": compute(
        "dst[i] = x; <<memoryBarrierBuffer();|>> atomicAdd(count, 1u); <<|memoryBarrierBuffer();>>", SHARED.format("")
    ),
    "word 3 of a ballot": compute(
        "uvec4 b = subgroupBallot(x > 0.5); dst[i] = float(bitCount(b.x) <<+ bitCount(b.w)|>>);",
        "",
        "KHR_shader_subgroup_ballot",
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*WEAKENED.values(), *UNTESTABLE.values()])


def between(pool, original, rewrite):
    return examine(paired("shader", original, rewrite, ("original", "rewrite")), pool)[0]


@pytest.mark.parametrize("named", [*WEAKENED, *UNTESTABLE])
@pytest.mark.sampled
def test_it_is_unexercised_and_named(named, pool):
    result = diff((WEAKENED | UNTESTABLE)[named], pool)
    assert result.verdict == "unexercised", result.reason
    assert any(doubt.kind == "unobservable" and named in doubt.text for doubt in result.doubts), result.doubts


@pytest.mark.parametrize("named", WEAKENED)
def test_a_stronger_guarantee_is_no_doubt(named, pool):
    result = between(pool, *map(binary, reversed(sides(WEAKENED[named]))))
    assert (result.verdict, result.doubts) == ("same", ())


def test_a_mode_that_gpuval_does_not_know_counts_when_it_changes_and_not_by_being_there(pool):
    def built(side, with_mode):
        text = disassemble(binary(sides(compute("dst[i] = <<x + x|x * 2.0>>;"))[side]))
        if with_mode:
            extension = 'OpCapability RoundingModeRTE\nOpExtension "SPV_KHR_float_controls"'
            text = text.replace("OpCapability Shader", f"OpCapability Shader\n{extension}")
            text = text.replace("OpExecutionMode", "OpExecutionMode %main RoundingModeRTE 32\nOpExecutionMode")
        return assemble(text, "vulkan1.1")

    assert between(pool, built(0, True), built(1, True)).verdict == "same"
    assert "RoundingModeRTE was added" in between(pool, built(0, False), built(0, True)).reason
    assert "RoundingModeRTE was dropped" in between(pool, built(0, True), built(0, False)).reason


def test_a_change_of_matrix_layout_is_named_as_users_would(pool):
    block = "layout(binding = 3, <<row_major|column_major>>) uniform M { mat4 m; };"
    result = diff(compute("dst[i] = m[1][2];", block), pool)
    assert (result.verdict, "row major became column major" in result.reason) == ("differs", True)


@pytest.mark.parametrize(
    "body",
    [
        "dst[i] = float(<<gl_SubgroupSize|SIZEu>>);",
        "dst[i] = float(gl_SubgroupID + 100u * <<gl_SubgroupID|(gl_LocalInvocationID.x / SIZEu)>>);",
        "dst[i] = float(<<subgroupAdd(i)|subgroupClusteredAdd(i, SIZE)>>);",
    ],
)
def test_a_rewrite_that_takes_this_subgroup_size_for_granted_is_in_doubt(body, pool, lavapipe):
    size = gpuval.run(binary(compute("dst[i] = float(gl_SubgroupSize);", "", SUBGROUPS)), device=lavapipe)["dst"][0]
    result = diff(compute(body.replace("SIZE", str(int(size))), "", SUBGROUPS), pool)
    assert (result.verdict, result.doubts[0].kind) == ("unexercised", "unobservable"), result.reason


def test_counting_a_whole_ballot_is_right_at_every_size(pool):
    counted = "uint n = subgroupBallotBitCount(subgroupBallot(x > 0.5)); if (subgroupElect()) atomicAdd(count, n);"
    body = f"<<if (x > 0.5) atomicAdd(count, 1u);|{counted}>>"
    assert diff(compute(body, SHARED.format(""), SUBGROUPS), pool).verdict == "same"


def unroll(precise):
    """Return three steps of the loop below, of which so many are precise."""
    steps = (f"{'precise' if k < precise else ''} float s{k + 1} = s{k} * p.gain + p.bias;" for k in range(3))
    return " ".join(steps)


@pytest.mark.parametrize(
    "trips, precise_copies, elsewhere, doubts",
    [
        ("3u", 1, "+ x * p.gain * p.bias", ["unobservable"]),  # only the counts tell
        ("max(3u, p.count & 1u)", 1, "", ["unobservable"]),  # only the inputs tell
        ("3u", 3, "+ x * p.gain * p.bias", []),
    ],
)
def test_the_copies_of_a_precise_loop_must_be_precise(trips, precise_copies, elsewhere, doubts, pool):
    loop = f"precise float s3 = s0; for (uint k = 0u; k < {trips}; k++) s3 = s3 * p.gain + p.bias;"
    result = diff(compute(f"float s0 = x; <<{loop}|{unroll(precise_copies)}>> dst[i] = s3 {elsewhere};"), pool)
    assert [doubt.kind for doubt in result.doubts] == doubts
