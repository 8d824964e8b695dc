"""Every kind of input feeds the shader, and every kind of output is compared."""

import pytest

from tests.check.pairs import compile_all, compute, diff, fragment, sides

SCALED = "<<2.0|3.0>>"
TYPES = "EXT_shader_explicit_arithmetic_types"


def sampled(expression, declarations, extensions=""):
    return fragment(f"color = vec4({expression}) * {SCALED};", declarations, extensions)


def uniform(type_, name="t", binding=0, more=""):
    return f"layout(binding = {binding}{more}) uniform {type_} {name};"


def typed(type_):
    return compute(
        f"data[i] = data[i] * {type_}({SCALED});",
        f"layout(std430, binding = 3) buffer Data {{ {type_} data[]; }};",
        TYPES,
    )


SOURCES = {
    "1d": sampled("texture(t, uv.x)", uniform("sampler1D")),
    "array": sampled("texture(t, vec3(uv, 2.0))", uniform("sampler2DArray")),
    "3d": sampled("texture(t, uv.xyx)", uniform("sampler3D")),
    "cube": sampled("textureLod(t, vec3(uv, 0.3), 1.0)", uniform("samplerCube")),
    "cube array": sampled("texture(t, vec4(uv, 0.3, 1.0))", uniform("samplerCubeArray")),
    "integer texture": sampled("texture(t, uv)", uniform("isampler2D")),
    "multisampled": sampled("texelFetch(t, ivec2(gl_FragCoord.xy), 2)", uniform("sampler2DMS")),
    "depth compare": sampled("texture(t, vec3(uv, 0.4))", uniform("sampler2DShadow")),
    "gather": sampled("textureGather(t, uv, 1)", uniform("sampler2D")),
    "texel buffer": sampled("texelFetch(t, int(gl_FragCoord.x))", uniform("samplerBuffer")),
    "separate sampler": sampled("texture(sampler2D(t, s), uv)", uniform("texture2D") + uniform("sampler", "s", 1)),
    "separate integer": sampled("texture(usampler2D(t, s), uv)", uniform("utexture2D") + uniform("sampler", "s", 1)),
    "separate shadow": sampled(
        "texture(sampler2DShadow(t, s), vec3(uv, 0.4))", uniform("texture2D") + uniform("samplerShadow", "s", 1)
    ),
    "descriptor array": sampled("texture(t[2], uv)", uniform("sampler2D", "t[3]", 4, ", set = 2")),
    "runtime descriptors": sampled(
        "texture(t[nonuniformEXT(k)], uv)",
        uniform("sampler2D", "t[]") + "layout(location = 1) flat in int k;",
        "EXT_nonuniform_qualifier",
    ),
    "input attachment": sampled("subpassLoad(t)", uniform("subpassInput", more=", input_attachment_index = 1")),
    "matrix input": sampled("m[2], 1.0", "layout(location = 1) in mat3 m;"),
    "block input": sampled("b.a[1], b.n, 1.0", "layout(location = 1) in Block { vec2 a[2]; flat uint n; } b;"),
    "components": sampled(
        "a, b, 1.0", "layout(location = 1, component = 1) in vec2 b; layout(location = 1, component = 3) in float a;"
    ),
    "double input": sampled("d", "layout(location = 1) flat in double d;"),
    "derivative": sampled("dFdx(uv), dFdy(uv)", ""),
    "point": sampled("gl_PointCoord, uv", ""),
    "back face": fragment(f"color = vec4(1); if (!gl_FrontFacing) color *= {SCALED};"),
    "depth output": fragment(f"color = vec4(1); gl_FragDepth = uv.x / {SCALED};"),
    "discard alone": fragment(f"if (uv.x * {SCALED} > 1.0) discard;"),
    "integer output": fragment(
        f"color = vec4(1); id = ivec2(uv * 100.0 * {SCALED});", "layout(location = 3) out ivec2 id;"
    ),
    "output array": fragment(
        f"color = vec4(1); more[0] = uv; more[1] = uv * {SCALED};", "layout(location = 1) out vec2 more[2];"
    ),
    "storage image": compute(
        f"imageStore(t, ivec2(i, 1), vec4(x / {SCALED}));", uniform("image2D", binding=3, more=", rgba8")
    ),
    "storage 3d": compute(
        f"imageStore(t, ivec3(i, 1, 2), vec4(x * {SCALED}));", uniform("image3D", binding=3, more=", r32f")
    ),
    "image atomic": compute(
        "imageAtomicAdd(t, ivec2(i % 4u, 0), <<2u|3u>>);", uniform("uimage2D", binding=3, more=", r32ui")
    ),
    "storage texels": compute(
        f"imageStore(t, int(i), vec4(x * {SCALED}));", uniform("imageBuffer", binding=3, more=", rgba32f")
    ),
    "buffer array": compute(f"b[1].v[i] = x * {SCALED};", "layout(std430, binding = 3) buffer B { float v[]; } b[2];"),
    "row major": compute(
        f"dst[i] = m[1][2] * {SCALED};", "layout(std140, binding = 3, row_major) uniform M { mat2x3 m; };"
    ),
    "scalar layout": compute(
        f"v[i].z = x * {SCALED};", "layout(scalar, binding = 3) buffer V { vec3 v[]; };", "EXT_scalar_block_layout"
    ),
    "device address": compute(
        f"push.to.v[i] = push.from.v[i] * {SCALED};",
        "layout(buffer_reference, std430) buffer R { float v[]; };"
        "layout(push_constant) uniform P { R from; R to; } push;",
        "EXT_buffer_reference",
    ),
    "subgroup": compute(f"dst[i] = subgroupAdd(x) * {SCALED};", "", "KHR_shader_subgroup_arithmetic"),
    **{name: typed(name) for name in ("int8_t", "uint16_t", "float16_t", "int64_t", "float64_t", "f16vec3")},
}
LACKING = {"SwiftShader": {"double input", "int8_t", "uint16_t", "float16_t", "int64_t", "float64_t", "f16vec3"}}
LACKING["llvmpipe (LLVM 15"] = {"runtime descriptors"}


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all(SOURCES.values())


@pytest.mark.parametrize("name", SOURCES)
@pytest.mark.table
@pytest.mark.sampled
def test_a_change_shows(name, each_pool):
    result = diff(SOURCES[name], each_pool)
    if result.verdict == "unsupported" and any(name in names for key, names in LACKING.items() if key in result.device):
        assert "the device lacks" in result.reason
    else:
        assert result.verdict == "differs", result.reason
        assert result.witness.inputs or "gl_" in sides(SOURCES[name])[0].text


@pytest.mark.parametrize(
    ("source", "what"),
    [
        (compute("dst[i] = q;", "layout(binding = <<3|4>>) uniform Q { float q; };"), "set 0 binding 4"),
        (compute("dst[i] = q;", "layout(binding = 3) uniform Q { layout(offset = <<0|16>>) float q; };"), "at byte 16"),
        (compute("dst[i] = q;", "layout(binding = 3) <<uniform|buffer>> Q { float q; };"), "storage buffer"),
        (fragment("color = vec4(q);", "layout(location = <<1|2>>) in float q;"), "location 2"),
        (fragment("color = vec4(q);", "layout(location = 1) <<|flat>> in float q;"), "Flat"),
        (fragment("color = vec4(1); q = 1.0;", "layout(location = <<1|2>>) out float q;"), "output q"),
        (fragment("color = vec4(1); <<q = 0.0;|>>", "layout(location = 1) out float q;"), "was written"),
        (compute("dst[i] = x * Q;", "layout(constant_id = <<1|2>>) const float Q = 2.0;"), "constant 2"),
        (compute("dst[i] = x;", "<<|layout(local_size_y = 2) in;>>"), "64x2x1"),
    ],
)
def test_a_changed_interface_is_reported_as_that(source, what, pool):
    result = diff(source, pool)
    assert result.verdict == "differs"
    assert "changes the interface" in result.reason
    assert what in result.reason
