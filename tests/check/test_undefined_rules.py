"""What Vulkan leaves undefined accuses a rewrite that brings it in, and excuses an original that has it."""

import re

import pytest

from gpuval.compare.arrays import Tolerance
from gpuval.pairs.modules import paired
from gpuval.spirv.tools.programs import assemble, disassemble
from tests.check.pairs import binary, compile_all, compute, diff, examine, fragment, pool_for, sides, vertex

BUFFERS = "layout(binding = 3) readonly buffer Many { float v[]; } many[2];"
TEXTURE = "layout(binding = 3) uniform sampler2D image;"
TEXTURES = "layout(binding = 3) uniform sampler2D images[2]; layout(location = 1) flat in int n;"
FLAT = "layout(location = 1) flat in int n;"
PUSHED = "layout(push_constant) uniform Pushed { float table[2]; };"
COUNTER = "layout(binding = 1) buffer Counter { uint count; uint marks[]; };"
NONUNIFORM, BALLOT = "EXT_nonuniform_qualifier", "KHR_shader_subgroup_ballot"
DEMOTE, SHUFFLE = "EXT_demote_to_helper_invocation", "KHR_shader_subgroup_shuffle"
QUAD, ROTATE = f"KHR_shader_subgroup_quad {SHUFFLE}", f"KHR_shader_subgroup_rotate {SHUFFLE}"
IN_QUAD = "<<subgroupShuffle(x, (gl_SubgroupInvocationID & ~3u) + k)|subgroupQuadBroadcast(x, k)>>"
NEIGHBOUR = """float here = step(0.5, texture(image, uv).r), side = 1.0 - 2.0 * float(int(gl_FragCoord.x) & 1);
    color = vec4(here + <<dFdxFine|dFdx>>(here) * side, uv, 1.0);"""

# In each, only the rewrite is undefined.
BROUGHT_IN = {
    "a buffer by invocation": compute(
        "dst[i] = <<(i & 1u) == 0u ? many[0].v[i] : many[1].v[i]|many[i & 1u].v[i]>>;", BUFFERS
    ),
    "a buffer by half of a workgroup": compute(
        "dst[i] = many[<<nonuniformEXT|>>(i / 32u % 2u)].v[i];", BUFFERS, NONUNIFORM
    ),
    "a buffer in the second iteration": compute(
        "for (uint k = 0u; k < 2u; k++) x += many[<<nonuniformEXT|>>(i & k)].v[i]; dst[i] = x;", BUFFERS, NONUNIFORM
    ),
    "a buffer by lane": compute(
        "dst[i] = many[<<nonuniformEXT|>>(subgroupBroadcastFirst(i) + i & 1u)].v[i];", BUFFERS, f"{NONUNIFORM} {BALLOT}"
    ),
    "a texture by primitive": fragment(
        "color = look(images[<<nonuniformEXT|>>(n & 1)]);",
        TEXTURES + "vec4 look(sampler2D image) { return textureLod(image, uv, 0.0); }",
        NONUNIFORM,
    ),
    "push constants by invocation": compute("dst[i] = <<(i & 1u) == 0u ? table[0] : table[1]|table[i & 1u]>>;", PUSHED),
    "a constant gather offset": compute("dst[i] = textureGatherOffset(image, vec2(0.5), ivec2(<<7|8>>)).x;", TEXTURE),
    "a missing level": compute("dst[i] = float(textureSize(image, textureQueryLevels(image) <<- 1|>>).x);", TEXTURE),
    "a depth that is not clamped": fragment(
        "color = uv.xyxy; gl_FragDepth = <<clamp(float(n), 0.0, 1.0)|float(n)>>;", FLAT
    ),
    "a gather offset": compute(
        "dst[i] = textureGatherOffset(image, vec2(0.5), ivec2(<<0|1024 * int(i & 1u)>>, 0)).x;", TEXTURE
    ),
    "an interpolation offset": fragment("color = interpolateAtOffset(uv, vec2(n & 1) * <<0.25|0.75>>).xyxy;", FLAT),
    "a missing sample": fragment("color = interpolateAtSample(uv, <<n & 3|n & 7>>).xyxy;", FLAT),
    "a neighbour from a plain derivative": fragment(NEIGHBOUR, TEXTURE),
    "a vertex that adds": vertex(
        "marks[gl_VertexIndex] = <<marks[gl_VertexIndex] & ~1u|marks[gl_VertexIndex] ^ 1u>>;", COUNTER
    ),
    "a quad that lacks a lane": compute(
        "<<float y = subgroupQuadSwapHorizontal(x);|>> if (i % 2u == 0u) dst[i] = <<y|subgroupQuadSwapHorizontal(x)>>;",
        extensions="KHR_shader_subgroup_quad",
    ),
    "a shuffle becomes a broadcast": compute(
        "dst[i] = <<subgroupShuffle|subgroupBroadcast>>(x, i & 1u);", extensions=f"{BALLOT} {SHUFFLE} {NONUNIFORM}"
    ),
    "a shuffle becomes a quad's broadcast": compute(f"uint k = i & 1u; dst[i] = {IN_QUAD};", extensions=QUAD),
    "a quad's broadcast in a draw": fragment(
        "color = subgroupQuadBroadcast(uv.xyxy, <<1u|uint(gl_FragCoord.y) & 1u>>) * 0.0;", extensions=QUAD
    ),
    "a shuffle becomes a rotation": compute(
        "uint k = i & 1u;"
        "dst[i] = <<subgroupShuffle(x, (gl_SubgroupInvocationID + k) % gl_SubgroupSize)|subgroupRotate(x, k)>>;",
        extensions=ROTATE,
    ),
    "a ballot of each lane's own is inverted": compute(
        "dst[i] = float(<<i % 2u == 0u|subgroupInverseBallot(uvec4(i % 2u - 1u))>>);", extensions=BALLOT
    ),
    "a read of another invocation": compute(
        "dst[i] = <<subgroupShuffle|readInvocationARB>>(x, i & 1u);", extensions=f"ARB_shader_ballot {SHUFFLE}"
    ),
    "a buffer's length by invocation": compute(
        "dst[i] = float(<<(i & 1u) == 0u ? many[0].v.length() : many[1].v.length()|many[i & 1u].v.length()>>);", BUFFERS
    ),
    "an empty ballot": compute(
        "dst[i] = float(subgroupBallotFindLSB(subgroupBallot(<<i < 1u << 30|i > 1u << 30>>)));", extensions=BALLOT
    ),
    "an atomic outside an image": compute(
        "dst[i] = float(imageAtomicOr(words, ivec2(i, <<0|-1>>), 0u));",
        "layout(binding = 3, r32ui) uniform uimage2D words;",
    ),
    "a helper's index": fragment(
        "if (n < 0 || n > 1) <<discard|demote>>; float pair[2] = float[](uv.x, uv.y); color = vec4(pair[n]);",
        FLAT,
        DEMOTE,
    ),
}
# In each, the rewrite is as defined as the original, or more so.
SOUND = {
    "a buffer by workgroup": compute("dst[i] = many[<<gl_WorkGroupID.x|i / 64u>> % 2u].v[i];", BUFFERS),
    "a buffer in a branch that makes it uniform": compute(
        "if (i % 2u == 1u) dst[i] = many[<<1|i % 2u>>].v[i];", BUFFERS
    ),
    "a buffer by iteration, in loops of different lengths": compute(
        "for (uint k = 0u; k < i % 5u; k++) x += many[k <<% 2u|& 1u>>].v[i]; dst[i] = x;", BUFFERS
    ),
    "a buffer by subgroup": compute(
        "dst[i] = many[subgroupBroadcastFirst(i / 8u <<% 2u|& 1u>>)].v[i];",
        BUFFERS,
        f"{NONUNIFORM} {BALLOT}",
    ),
    "a shuffle from one lane becomes a broadcast": compute(
        "dst[i] = <<subgroupShuffle|subgroupBroadcast>>(x, gl_WorkGroupID.x & 1u);",
        extensions=f"{BALLOT} {SHUFFLE} {NONUNIFORM}",
    ),
    "each quad broadcasts from its own lane": compute(
        f"uint k = gl_SubgroupInvocationID / 4u % 4u; dst[i] = {IN_QUAD};", extensions=QUAD
    ),
    "a quad's active lanes broadcast from one": compute(
        f"uint k = gl_SubgroupInvocationID & 2u; if (k == 2u) dst[i] = {IN_QUAD};", extensions=QUAD
    ),
    "a buffer's length by a NonUniform index": compute(
        "dst[i] = float(many[nonuniformEXT(i <<% 2u|& 1u>>)].v.length());", BUFFERS, NONUNIFORM
    ),
    "0/0 that a select drops": compute(
        "float k = float(i % 2u); dst[i] = <<k > 0.0 ? k / k : x|mix(x, k / k, k > 0.0)>>;"
    ),
    "a texture by a flat input in both": fragment("color = texture(images[n & 1], uv) <<* 2.0|/ 0.5>>;", TEXTURES),
    "NonUniform is added": fragment("color = texture(images[<<|nonuniformEXT>>(n & 1)], uv);", TEXTURES, NONUNIFORM),
    "push constants by invocation in both": compute("dst[i] = table[i <<% 2u|& 1u>>];", PUSHED),
    "a level is clamped": compute(
        "int level = int(i % 16u); <<|level = min(level, textureQueryLevels(image) - 1);>>"
        "dst[i] = float(textureSize(image, level).x);",
        TEXTURE,
    ),
    "a depth is clamped after it is stored": fragment(
        "color = uv.xyxy; gl_FragDepth = <<clamp(n, 0, 1)|n; gl_FragDepth = clamp(gl_FragDepth, 0.0, 1.0)>>;",
        FLAT,
    ),
    "a gather offset is clamped": compute(
        "int far = int(i % 32u) - 16;"
        "dst[i] = textureGatherOffset(image, vec2(0.5), ivec2(<<far|clamp(far, -8, 7)>>)).x;",
        TEXTURE,
    ),
    "a far constant offset in both": compute(
        "dst[i] = textureGatherOffset(image, vec2(0.5), ivec2(12)).x <<* 2.0|/ 0.5>>;", TEXTURE
    ),
    "a derivative is made fine": fragment(NEIGHBOUR.replace("dFdxFine|dFdx", "dFdx|dFdxFine"), TEXTURE),
    "a vertex that counts in both": vertex("atomicAdd(count, 1u); shade = <<shade * 2.0|shade + shade>>;", COUNTER),
    "a helper's store": fragment(
        "if (n < 0 || n > 1) <<discard|demote>>; atomicOr(words[n], 1u); color = uv.xyxy;",
        FLAT + "layout(binding = 0) buffer Words { uint words[2]; };",
        DEMOTE,
    ),
}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all([*BROUGHT_IN.values(), *SOUND.values()])


def is_undefined_at_a_line(result):
    return (
        result.verdict == "differs"
        and "only the rewrite is undefined" in result.reason
        and bool(result.witness.location)
    )


@pytest.mark.parametrize("name", BROUGHT_IN)
@pytest.mark.sampled
def test_a_rewrite_that_brings_it_in_is_accused(name, pool):
    result = diff(BROUGHT_IN[name], pool)
    assert is_undefined_at_a_line(result), (result.verdict, result.reason, result.witness)


@pytest.mark.parametrize("name", SOUND)
@pytest.mark.sampled
def test_a_rewrite_that_does_not_is_the_same(name, pool):
    result = diff(SOUND[name], pool)
    assert result.verdict == "same", result.reason


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ("<<k > 0.0 ? pow(k, k) : 0.0|pow(k, k) * k>>", "pow of"),
        ("<<k > 0.0 ? atan(k, k) : 0.0|atan(k, k) * k>>", "atan(0, 0)"),
    ],
)
def test_an_indeterminate_result_that_only_the_rewrite_uses_is_a_doubt(value, cause, pool):
    result = diff(compute(f"float k = float(i % 2u); dst[i] = {value};"), pool)
    assert result.verdict == "unstable" and cause in result.reason, result.reason


@pytest.mark.parametrize(
    "body, pattern, replacement",
    [
        ("dst[i] = length(p.dir.zx * x);", r"(OpVectorShuffle .*) 0", r"\1 4294967295"),
        ("if (x > 0.5) return; dst[i] = x;", r"OpReturn\n(?! *OpFunctionEnd)", "OpUnreachable\n"),
    ],
)
def test_what_only_an_optimiser_writes_is_accused(body, pattern, replacement, pool):
    original = binary(compute(body))
    rewrite = assemble(re.sub(pattern, replacement, disassemble(original)), "vulkan1.1")
    (result,) = examine(paired("shader", original, rewrite, ("original", "rewrite")), pool)
    assert is_undefined_at_a_line(result), result.reason


@pytest.mark.parametrize(("weight", "is_accused"), [("1e-6", False), ("0.125", True)])
def test_an_undefined_value_of_both_modules_accuses_only_beyond_the_tolerance(weight, is_accused, lavapipe):
    body = f"""int size = textureSize(image, textureQueryLevels(image)).x;
        color = vec4(float(size), uv, 1.0 <<|+ float(size & 7) * {weight}>>);"""
    result = diff(fragment(body, TEXTURE), pool_for(lavapipe, budget=100, tolerance=Tolerance(atol=1e-3)))
    assert (result.verdict == "differs") == is_accused, result.reason


def test_a_changed_count_of_vertices_is_in_doubt(pool):
    result = diff(vertex("atomicAdd(count, <<1u|2u>>);", COUNTER), pool)
    assert (result.verdict, result.doubts[0].kind) == ("unexercised", "unobservable")


@pytest.mark.parametrize(
    "value", ["imageLoad({}, ivec2(0)).x", "imageAtomicAdd({}, ivec2(i, 0), 0u)", "imageSize({}).x"]
)
def test_an_image_that_is_not_uniform_is_screened_though_its_size_is_asked(value, pool):
    """The rewrite does not use the value, so only the screening can accuse it."""
    unused = value.format("images[i & 1u]")
    images = "layout(binding = 3, r32ui) uniform uimage2D images[2];"
    result = diff(compute(f"dst[i] = x + float(imageSize(images[0]).x); <<|float y = float({unused});>>", images), pool)
    assert is_undefined_at_a_line(result), result.reason


def test_non_uniform_is_not_enough_without_its_capability(pool):
    original = binary(sides(BROUGHT_IN["a buffer by half of a workgroup"])[0])
    text = disassemble(original).replace("OpCapability StorageBufferArrayNonUniformIndexing", "")
    (result,) = examine(paired("shader", original, assemble(text, "vulkan1.2"), ("original", "rewrite")), pool)
    assert is_undefined_at_a_line(result), result.reason
