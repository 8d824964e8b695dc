"""A rewrite that changes an interface is run if one application could drive both modules, or with a mapping."""

import pytest

from gpuval.base.errors import InputError
from gpuval.results.failures import Failed, VerdictError
from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import compile_all, compute, diff, fragment, vertex

FAULT = "/*fault*/"  # in the rewrite, what follows it up to the next one is a planted fault


def block(members, layout="binding = 3", kind="uniform", name="Q"):
    return f"layout({layout}) {kind} {name} {{ {members} }};"


def sampler(type_, name="t", layout="binding = 1"):
    return f"layout({layout}) uniform {type_} {name};"


def with_fault(source, planted):
    parts = source.text.split(FAULT)
    return GlslSource("".join(parts if planted else parts[::2]), source.stage, source.env)


def judge(source, pool, remap=None, planted=False):
    try:
        return diff(with_fault(source, planted), pool, remap)
    except VerdictError as error:
        return Failed.of(error).result("shader", "")


def plus(term="1.0"):
    return f"<<|{FAULT} + {term}{FAULT}>>"


# One application drives both.
UNCHANGED_APPLICATION = {
    "unread member": compute(f"dst[i] = q{plus()};", block("<<|layout(row_major)>> mat4 unread; float q;")),
    "member added at the end": compute(f"dst[i] = q{plus('r')};", block("float q; <<|float r;>>")),
    "int for uint": compute(f"dst[i] = float(uint(q) & 7u){plus()};", block("<<uint|int>> q;")),
    "vector taken apart": compute(f"dst[i] = <<q.y|b>>{plus('a')};", block("<<vec2 q;|float a; float b;>>")),
    "longer vector": compute(f"dst[i] = q.z{plus('q.w')};", block("<<vec3|vec4>> q;")),
    "turned matrix": compute(
        f"dst[i] = <<m[1].z|m[2].y>>{plus()};", block("<<|layout(row_major)>> <<mat2x3|mat3x2>> m;")
    ),
    "matrix as an array": compute(
        f"dst[i] = <<m|m.data>>[1].z{plus()};", "struct M { vec4 data[4]; };" + block("<<mat4|M>> m;")
    ),
    "struct as an array's first": compute(
        f"atomicAdd(<<n|s[0].n>>, i{plus('1u')});",
        "struct S { uint m; uint n; };" + block("<<uint m; uint n;|S s[];>>", "std430, binding = 3", "buffer"),
    ),
    "array of words": compute(
        f"<<q[i].b|w[2u * i + 1u{FAULT} - 1u{FAULT}]>> = x;",
        "struct S { float a; float b; };" + block("<<S q[];|float w[];>>", "std430, binding = 3", "buffer"),
    ),
    "image and sampler": fragment(
        f"color = texture(<<t|sampler2D(t, s)>>, uv){plus()};",
        f"<<{sampler('sampler2D')}|{sampler('texture2D')}{sampler('sampler', 's')}>>",
    ),
    "image without its sampler": fragment(
        f"color = texelFetch(t, ivec2(gl_FragCoord.xy), 0){plus()};",
        sampler("<<sampler2D|texture2D>>"),
        "EXT_samplerless_texture_functions",
    ),
    "attributes split": vertex(
        f"shade += <<a[0] - a[1]|a0 - a1>>{plus('a1')};",
        "layout(location = 1) in vec4 <<a[2];|a0; layout(location = 2) in vec4 a1;>>",
    ),
    "attribute with a default": vertex(
        f"shade += <<vec4(a, 1.0)|a>>{plus('a.w')};", "layout(location = 1) in <<vec3|vec4>> a;"
    ),
    "attribute of the other sign": vertex(
        f"shade.x = float(uint(a) >> 1u){plus()};", "layout(location = 1) in <<uint|int>> a;"
    ),
    "outputs flattened": vertex(
        f"<<o.a|a>> = position.xy; <<o.b|b>> = position.z{plus()};",
        "layout(location = 1) out <<O { vec2 a; float b; } o;|vec2 a; layout(location = 2) out float b;>>",
    ),
    "varyings flattened": fragment(
        f"color = vec4(<<v.a, v.b|a, b>>{plus('a.x')}, 1.0);",
        "layout(location = 1) in <<V { vec2 a; float b; } v;|vec2 a; layout(location = 2) in float b;>>",
    ),
    "input loaded in vain": fragment(
        f"<<|vec2 copy = spare;>> color = vec4(uv, <<n|int(n)>>, 1){plus()};",
        "layout(location = 1) in vec2 spare; layout(location = 2) flat in <<int|uint>> n;",
    ),
    "targets split": fragment(
        f"color = vec4(1); <<more[0]|m0>> = uv; <<more[1]|m1>> = uv.yx{plus()};",
        "layout(location = 1) out vec2 <<more[2];|m0; layout(location = 2) out vec2 m1;>>",
    ),
}

# The application changes too.
LIGHTS = "struct Light { <<vec3 at; float reach;|float reach; vec3 at;>> };"
REMAPPED = {
    "bindings moved": fragment(
        f"color = texture(t, uv) - texture(u, uv){plus()};",
        sampler("sampler2D", "t", "binding = <<1|5>>") + sampler("sampler2D", "u", "set = <<0|1>>, binding = <<2|1>>"),
    ),
    "locations moved": vertex(
        f"o = a{plus()};", "layout(location = <<1|4>>) in vec2 a; layout(location = <<1|3>>) out vec2 o;"
    ),
    "targets moved": fragment(f"color = vec4(1); o = uv{plus()};", "layout(location = <<1|2>>) out vec2 o;"),
    "members swapped": compute(f"dst[i] = a - b{plus()};", block("<<float a; float b;|float b; float a;>>")),
    "structs repacked": compute(
        f"Light l = lights[i % 3u]; dst[i] = l.at.y * lights[1].reach{plus()};", LIGHTS + block("Light lights[3];")
    ),
    "output repacked": compute(
        f"if (i < lights.length()) lights[i] = Light(<<vec3(x), 2.0|2.0{FAULT} * x{FAULT}, vec3(x)>>);",
        LIGHTS + block("Light lights[];", "std430, binding = 3", "buffer"),
    ),
    "atomic moved": compute(
        f"atomicAdd(n, i{plus('1u')});", block("<<|uint pad;>> uint n;", "std430, binding = 3", "buffer")
    ),
    "uniform to push constants": compute(
        f"dst[i] = q[i % 2u]{plus()};", block("float q[2];", "<<binding = 3|push_constant>>")
    ),
    "uniform to storage": compute(f"dst[i] = q{plus()};", block("float q;", kind="<<uniform|readonly buffer>>")),
    "member to another block": compute(
        f"dst[i] = a - b{plus()};",
        block("float a; <<float b;|>>") + f"<<|{block('float b;', 'binding = 4', name='R')}>>",
    ),
    "matrix transposed by the host": vertex(f"shade = m * position{plus()};", block("<<|layout(row_major)>> mat4 m;")),
    "turned matrix moved": compute(
        f"dst[i] = <<m[i % 2u].z|m[2][i % 2u]>>{plus()};",
        block("<<mat2x3 m;|vec4 pad; layout(row_major) mat3x2 m;>>"),
    ),
    "doubles packed": vertex(
        f"shade.xy = vec2(<<d|packDouble2x32(d.xy), packDouble2x32(d.zw{FAULT}.yx{FAULT})>>);",
        "layout(location = 1) in <<dvec2|uvec4>> d;",
    ),
    "doubles split and moved": vertex(
        f"shade = vec4(<<d|d, rest>>){plus()}; shade.x += a;",
        "layout(location = <<3|5>>) in float a;"
        "layout(location = 1) in <<dvec4 d;|dvec2 d; layout(location = 2) in dvec2 rest;>>",
    ),
    "attribute of two locations narrowed": vertex(
        f"shade = vec4(d){plus()};", "layout(location = 1) in <<dvec4|vec4>> d;"
    ),
    "doubles in an array of words": compute(
        f"dst[i] = float(<<d[i % 3u]|packDouble2x32(d[i % 3u])>>){plus()};", block("<<dvec3 d|uvec2 d[3]>>;")
    ),
    "array as a vector": compute(f"dst[i] = q[i % 4u]{plus()};", block("<<float q[4]|vec4 q>>;")),
    "doubles narrowed": compute(f"dst[i] = float(d.y){plus()};", block("<<dvec2|vec2>> d;")),
    "1d as 2d": fragment(
        f"color = look(t) + float(textureSize(t, 0)<<|.x>>){plus()};",
        sampler("<<sampler1D|sampler2D>>")
        + "vec4 look(<<sampler1D|sampler2D>> s) { return textureOffset(s, <<uv.x, 1|vec2(uv.x, 0.5), ivec2(1, 0)>>); }",
    ),
    "1d storage as 2d": compute(
        f"imageStore(t, <<int(i)|ivec2(i, 0{FAULT} + 1{FAULT})>>, vec4(x));",
        sampler("<<image1D|image2D>>", layout="binding = 3, r32f"),
    ),
    "wider format": compute(
        f"imageStore(t, ivec2(i, 0), vec4(x){plus()});", sampler("image2D", layout="binding = 3, <<rg16f|rgba32f>>")
    ),
    "sampler split off": fragment(
        f"color = texture(<<t|sampler2D(t, s)>>, uv){plus()};",
        f"<<{sampler('sampler2D')}|{sampler('texture2D')}{sampler('sampler', 's', 'binding = 2')}>>",
    ),
    "sampler joined": fragment(
        f"color = texture(<<sampler2D(t, s)|t>>, uv){plus()};",
        f"<<{sampler('texture2D')}{sampler('sampler', 's', 'binding = 2')}|{sampler('sampler2D')}>>",
    ),
    "constant renumbered": compute(f"dst[i] = x * K{plus()};", "layout(constant_id = <<1|2>>) const float K = 2.0;"),
}

# No mapping makes up for these.
STILL_WRONG = {
    "narrower format": compute(
        "imageStore(t, ivec2(i, 0), vec4(x));", sampler("image2D", layout="binding = 3, <<rgba32f|rgba8>>")
    ),
    "interpolation": fragment("color = vec4(q);", "layout(location = <<1|2>>) <<|flat>> in float q;"),
    "output lost": fragment("color = vec4(1); <<q = 0.0;|>>", "layout(location = 1) out float q;"),
    "shorter array": compute("dst[i] = q[i % 4u];", block("<<|vec4 pad;>> float q[<<4|3>>];")),
    "two buffers on one binding": compute(
        "dst[i] = a - b;", block("float a;") + block("float b;", "set = <<1|0>>, binding = 3", name="R")
    ),
    "two images on one binding": fragment(
        "color = texture(t, uv) - texture(u, uv);",
        sampler("sampler2D") + sampler("sampler2D", "u", "binding = <<2|1>>"),
    ),
    "workgroup size": compute("dst[i] = x;", "<<|layout(local_size_y = 2) in;>>"),
}
NEW_UNIFORM = compute("dst[i] = q <<|* scale>>;", block("<<|float scale;>> float q;"))


@pytest.fixture(scope="module", autouse=True)
def _compiled():
    compile_all(with_fault(each, False) for each in (*UNCHANGED_APPLICATION.values(), *REMAPPED.values()))


@pytest.mark.parametrize("name", UNCHANGED_APPLICATION)
@pytest.mark.table
@pytest.mark.sampled
def test_the_outputs_decide_where_one_application_drives_both(name, each_pool):
    result = judge(UNCHANGED_APPLICATION[name], each_pool)
    assert (result.verdict, result.doubts) == ("same", ()), result.reason
    wrong = judge(UNCHANGED_APPLICATION[name], each_pool, planted=True)
    assert wrong.verdict == "differs", wrong.reason
    assert wrong.bundle


@pytest.mark.parametrize("name", REMAPPED)
@pytest.mark.table
@pytest.mark.sampled
def test_a_mapping_runs_what_is_else_a_finding(name, pool):
    assert judge(REMAPPED[name], pool).verdict == "differs"
    result = judge(REMAPPED[name], pool, remap={})
    assert (result.verdict, result.doubts) == ("same", ()), result.reason
    assert any(note.startswith("matched ") for note in result.notes)
    wrong = judge(REMAPPED[name], pool, remap={}, planted=True)
    assert wrong.verdict == "differs", wrong.reason
    assert "changes the interface" not in wrong.reason


@pytest.mark.parametrize("name", STILL_WRONG)
def test_a_mapping_does_not_excuse_a_loss(name, pool):
    result = judge(STILL_WRONG[name], pool, remap={})
    assert result.verdict == "differs", result.reason
    assert "changes the interface" in result.reason


def test_a_changed_layout_has_a_witness_and_is_named_as_the_cause(pool):
    result = judge(REMAPPED["members swapped"], pool)
    assert result.witness.inputs
    assert "the likely cause is that the rewrite changes the interface: Q.b at set 0 binding 3" in result.reason


def test_a_member_that_moved_is_a_finding_though_no_input_shows_it(pool):
    source = compute(
        "dst[i] = x; if (floatBitsToUint(x) * 2654435761u == floatBitsToUint(x * x) + 77u) dst[i] = q;",
        block("layout(offset = <<0|16>>) float q;"),
    )
    result = judge(source, pool)
    assert result.verdict == "differs"
    assert "Q.q at set 0 binding 3 was float at byte 0 and is now float at byte 16" in result.reason


def test_every_change_is_listed(pool):
    reason = judge(REMAPPED["locations moved"], pool).reason
    assert "the input a at location 4" in reason
    assert "the output o at location 1" in reason
    assert reason.endswith("give --remap")


def test_a_new_uniform_is_named_and_takes_the_value_that_is_given(pool):
    assert "Q.scale at set 0 binding 3 was absent" in judge(NEW_UNIFORM, pool, remap={}).reason
    assert judge(NEW_UNIFORM, pool, remap={"scale": (1,)}).verdict == "same"
    assert judge(NEW_UNIFORM, pool, remap={"Q.scale": (2,)}).witness.inputs
    with pytest.raises(InputError, match="'scale' takes one number or 1, not 2"):
        judge(NEW_UNIFORM, pool, remap={"scale": (1, 2)})


def test_the_user_matches_what_was_renamed(pool):
    source = compute("dst[i] = <<a - b|first - second>>;", block("<<float a; float b;|float second; float first;>>"))
    assert judge(source, pool, remap={}).verdict == "differs"
    assert judge(source, pool, remap={"first": "a", "second": "Q.b"}).verdict == "same"
    with pytest.raises(InputError, match="'first' is to stand for 'c', but the original uses no member"):
        judge(source, pool, remap={"first": "c"})


def test_a_guarantee_that_the_bridge_would_hide_is_a_doubt(pool):
    source = compute("v[i] = x;", block("<<|vec4 pad;>> float v[];", "std430, binding = 3", "<<coherent|>> buffer"))
    assert "Coherent was dropped" in judge(source, pool, remap={}).reason


def test_a_rewrite_that_needs_a_sparse_image_is_unsupported(pool):
    body = "<<color = texture(t, uv);|sparseTextureARB(t, uv, color);>>"
    assert "sparse images" in diff(fragment(body, sampler("sampler2D"), "ARB_sparse_texture2"), pool).reason


@pytest.mark.slow
@pytest.mark.parametrize("name", UNCHANGED_APPLICATION)
def test_a_mapping_spoils_nothing_that_needs_none(name, pool):
    result = judge(UNCHANGED_APPLICATION[name], pool, remap={})
    assert (result.verdict, result.doubts) == ("same", ()), result.reason


def test_reading_back_from_a_finer_format_is_a_doubt(pool):
    body = "imageStore(t, ivec2(i, 0), vec4(x)); dst[i] = imageLoad(t, ivec2(i, 0)).x;"
    source = compute(body, sampler("image2D", layout="binding = 3, <<rgba8|rgba32f>>"))
    assert "would round or clamp" in judge(source, pool, remap={}).reason


def test_saying_what_a_sampler_stands_for_leaves_its_texture_matched(pool):
    assert judge(REMAPPED["sampler split off"], pool, remap={"s": "t"}).verdict == "same"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("index", "verdict"), [("gl_InstanceIndex - gl_BaseInstance", "same"), ("gl_InstanceIndex", "differs")]
)
def test_a_port_to_vulkan_must_leave_the_first_instance_out(index, verdict, tmp_path, cli):
    for name, text in (("a.vert", "gl_InstanceID"), ("b.vert", index)):
        (tmp_path / name).write_text(f"#version 460\nvoid main() {{ gl_Position = vec4({text}); }}\n")
    (result,) = cli("diff", "a.vert", "b.vert", "--remap", report=True).results.values()
    assert result["verdict"] == verdict, result["reason"]


def test_a_height_that_varies_is_a_doubt(pool):
    source = fragment("color = texture(t, <<uv.x|uv>>);", sampler("<<sampler1D|sampler2D>>"))
    assert "the second coordinate may vary" in judge(source, pool, remap={}).reason


def test_a_loose_uniform_is_found_in_a_block(pool):
    text = fragment(
        f"color = tint * uv.x{plus()};", "<<layout(location = 3) uniform vec4 tint;|" + block("vec4 tint;") + ">>"
    ).text
    source = GlslSource(text, "frag", "opengl")
    assert [judge(source, pool, {}, planted).verdict for planted in (False, True)] == ["same", "differs"]
    assert judge(source, pool).verdict == "differs"
