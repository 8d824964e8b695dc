from gpuval.runtime.job import Attribute, Buffer, Image, Target
from tests.runtime.jobs import OUT, RGBA32F, bind, draw, f32, numbers, u32

RED = "layout(location = 0) out float red;\n"


def red(*values, size=(2, 2, 1), **fields):
    return Image("R32_SFLOAT", size, f32(*values), **fields)


def test_targets_of_each_kind_with_a_gap(worker):
    fragment = """layout(location = 0) out vec4 f; layout(location = 2) out ivec2 i; layout(location = 3) out vec4 n;
    void main() { f = vec4(gl_FragCoord.xy, 1e30, -2); i = ivec2(-5, gl_FragCoord.x); n = vec4(1, 0, 0.2, 2); }"""
    formats = {"f": RGBA32F, "i": "R32G32_SINT", "n": "R8G8B8A8_UNORM"}
    resources = {name: Image(format, (2, 1, 1)) for name, format in formats.items()}
    targets = Target(0, "f"), Target(2, "i"), Target(3, "n")
    data = worker.run(draw(fragment, resources, "fin", targets=targets, size=(2, 1))).data
    assert data["f"] == f32(0.5, 0.5, 1e30, -2, 1.5, 0.5, 1e30, -2)
    assert numbers(data["i"], "i4") == [-5, 0, -5, 1]
    assert data["n"] == bytes([255, 0, 51, 255] * 2)


def test_a_discarded_pixel_keeps_what_the_target_held(worker):
    for word in ("discard", "demote"):
        fragment = f"""#extension GL_EXT_demote_to_helper_invocation : enable
        {RED} void main() {{ if (gl_FragCoord.x < 1) {word}; red = 9; }}"""
        job = draw(fragment, {"t": red(1, 2, 3, 4)}, "t", targets=[Target(0, "t")])
        assert worker.run(job).data["t"] == f32(1, 9, 3, 9)


def test_a_draw_with_no_target_writes_a_buffer(worker):
    fragment = "layout(binding = 0) buffer B { uint count; }; void main() { atomicAdd(count, 1); }"
    job = draw(fragment, {"b": Buffer(u32(100))}, "b", bindings=[bind(0, "storage_buffer", "b")], size=(5, 3))
    assert worker.run(job).data["b"] == u32(115)


def test_depth_is_always_written(worker):
    resources = {"d": Image("D32_SFLOAT", (2, 1, 1), f32(0, 1))}
    assert worker.run(draw("void main() {}", resources, "d", depth="d", size=(2, 1))).data["d"] == f32(0.25, 0.25)
    job = draw("void main() { gl_FragDepth = gl_FragCoord.x / 2; }", resources, "d", depth="d", size=(2, 1))
    assert worker.run(job).data["d"] == f32(0.25, 0.75)


def test_points_with_attributes(worker):
    vertex = """layout(location = 0) in vec2 at; layout(location = 3) in uint id; layout(location = 0) out uint o;
    void main() { gl_Position = vec4(at, 0, 1); gl_PointSize = 1; o = id; }"""
    fragment = RED + "layout(location = 0) flat in uint id; void main() { red = id; }"
    resources = {"t": red(), "v": Buffer(f32(-0.5, 0.5) + u32(7) + f32(0.5, -0.5) + u32(8))}
    attributes = Attribute(0, "v", "R32G32_SFLOAT", 12), Attribute(3, "v", "R32_UINT", 12, 8)
    options = {"vertex": vertex, "vertices": 2, "topology": "point_list", "attributes": attributes}
    assert worker.run(draw(fragment, resources, "t", targets=[Target(0, "t")], **options)).data["t"] == f32(0, 8, 7, 0)


def test_a_strip_and_its_facing(worker):
    vertex = """layout(push_constant) uniform P { float flip, value; };
    void main() { gl_Position = vec4(flip * (gl_VertexIndex / 2 * 2 - 1), gl_VertexIndex % 2 * 2 - 1, 0, 1); }"""
    fragment = f"""{RED} layout(push_constant) uniform P {{ float flip, value; }};
    void main() {{ red = gl_FrontFacing ? value : -value; }}"""
    options = {"vertex": vertex, "vertices": 4, "topology": "triangle_strip", "push": "p", "targets": [Target(0, "t")]}
    for flip in (1, -1):
        job = draw(fragment, {"t": red(), "p": Buffer(f32(flip, 3))}, "t", **options)
        assert numbers(worker.run(job).data["t"]) == [3 * flip] * 4


def test_input_attachments(worker):
    fragment = f"""{RED}
    layout(input_attachment_index = 1, binding = 0) uniform subpassInput a;
    layout(input_attachment_index = 3, binding = 1) uniform subpassInput d;
    void main() {{ red = subpassLoad(a).r + subpassLoad(d).r; }}"""
    resources = {"t": red(), "a": red(1, 2, 3, 4), "d": Image("D32_SFLOAT", (2, 2, 1), f32(0, 0.25, 0.5, 1))}
    bindings = bind(0, "input_attachment", "a", attachment=1), bind(1, "input_attachment", "d", attachment=3)
    job = draw(fragment, resources, "t", bindings=bindings, targets=[Target(0, "t")])
    assert worker.run(job).data["t"] == f32(1, 2.25, 3.5, 5)


def test_a_multisampled_input_attachment(worker):
    fragment = f"""{OUT} layout(input_attachment_index = 0, binding = 1) uniform subpassInputMS a;
    void main() {{ o[int(gl_FragCoord.x)] = subpassLoad(a, 2).r; }}"""
    resources = {"o": Buffer(f32(0, 0)), "a": red(5, 6, size=(2, 1, 1), samples=4)}
    bindings = bind(0, "storage_buffer", "o"), bind(1, "input_attachment", "a")
    assert worker.run(draw(fragment, resources, "o", bindings=bindings, size=(2, 1))).data["o"] == f32(5, 6)


def test_drawing_into_one_level_and_layer(worker):
    resources = {"t": red(*range(6), size=(2, 1, 1), view="2d_array", layers=2, mips=2)}
    job = draw(RED + "void main() { red = 9; }", resources, "t", targets=[Target(0, "t", 1)], size=(1, 1), layer=1)
    assert worker.run(job).data["t"] == f32(0, 1, 2, 3, 4, 9)
