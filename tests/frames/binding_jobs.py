"""Small Jobs for each way to bind a resource. Each changes its outputs, and reads every resource that it binds."""

import numpy as np
from msgspec.structs import replace

from gpuval.runtime.job import Attribute, Binding, Buffer, Clear, Descriptor, Image, Indices, Sampler, Target
from tests.runtime.jobs import OUT, RGBA32F, bind, compute, draw, f32, u32
from tests.runtime.stateful_jobs import POINTS, cover, indexed, placed

RED = "layout(location = 0) out float red;\n"


def ramp(count):
    return np.arange(1, count + 1, dtype="f4").tobytes()


def texture(declaration, expression, image, **view):
    source = f"{OUT}layout(binding = 1) uniform {declaration} t; void main() {{ o[0] = {expression}.r; }}"
    resources = {"t": image, "s": Sampler()}
    return compute(source, 1, resources, bind(1, "combined_image_sampler", "t", sampler="s", **view))


def overlapping_ranges():
    source = (
        f"{OUT}layout(binding = 1) buffer Same {{ float s[]; }}; void main() {{ s[1] = s[0] + 5; o[0] = s.length(); }}"
    )
    return compute(source, ramp(128), None, bind(1, "storage_buffer", "out", offset=256, size=16))


def ranges_of_a_large_buffer():
    source = (
        f"{OUT}layout(binding = 1) readonly buffer In {{ float i[]; }}; void main() {{ o[0] = i[1] + i.length(); }}"
    )
    return compute(source, 1, {"large": Buffer(ramp(1 << 18))}, bind(1, "storage_buffer", "large", offset=4096, size=8))


def constants():
    source = f"""{OUT}layout(local_size_x_id = 3) in; layout(constant_id = 1) const float set = 1;
    layout(constant_id = 2) const float unset = 2; layout(constant_id = 4) const bool flag = false;
    layout(push_constant) uniform Push {{ layout(offset = 8) float pushed; }};
    void main() {{ o[gl_LocalInvocationID.x] = set + unset + pushed + float(flag); }}"""
    return compute(source, 2, {"p": Buffer(ramp(3))}, push="p", spec=((1, f32(10)), (3, u32(2)), (4, u32(1))))


def texel_buffers():
    source = f"""{OUT}layout(binding = 1) uniform samplerBuffer from; layout(binding = 2, r32f) uniform imageBuffer to;
    void main() {{ o[0] = texelFetch(from, 1).g; imageStore(to, 1, vec4(9)); }}"""
    reading = bind(1, "uniform_texel_buffer", "a", format="R32G32_SFLOAT", offset=256)
    writing = bind(2, "storage_texel_buffer", "b", format="R32_SFLOAT")
    return compute(source, 1, {"a": Buffer(ramp(80)), "b": Buffer(ramp(4))}, reading, writing)


def one_level_from_another():
    source = f"""{OUT}layout(binding = 1, r32f) readonly uniform image2D from;
    layout(binding = 2, r32f) uniform image2D to;
    void main() {{ o[0] = 1; imageStore(to, ivec2(0), imageLoad(from, ivec2(1))); }}"""
    image = Image("R32_SFLOAT", (2, 2, 1), ramp(5), mips=2)
    return compute(source, 1, {"i": image}, bind(1, "storage_image", "i"), bind(2, "storage_image", "i", base_mip=1))


def array_of_textures():
    source = f"""{OUT}layout(binding = 1) uniform texture2D t[3]; layout(binding = 2) uniform sampler s;
    void main() {{ o[0] = textureLod(sampler2D(t[1], s), vec2(0.5), 0).r; }}"""
    images = {f"t{number}": Image("R32_SFLOAT", (1, 1, 1), f32(7 + number)) for number in range(3)}
    bindings = bind(1, "sampled_image", *images), bind(2, "sampler", "s")
    return compute(source, f32(1), images | {"s": Sampler()}, *bindings)


def shadow():
    job = texture(
        "sampler2DShadow", "vec2(textureLod(t, vec3(0.5, 0.5, 0.25), 0))", Image("D16_UNORM", (1, 1, 1), b"\0\x80")
    )
    return replace(job, resources=job.resources | {"s": Sampler(compare="LESS")})


def input_attachment():
    source = f"""{RED}layout(binding = 0, input_attachment_index = 1) uniform subpassInput before;
    void main() {{ red = subpassLoad(before).r + 1; }}"""
    resources = {name: Image("R32_SFLOAT", (2, 2, 1), ramp(4)) for name in "ti"}
    return draw(
        source, resources, "t", targets=[Target(0, "t")], bindings=[bind(0, "input_attachment", "i", attachment=1)]
    )


def fragment_stores():
    source = f"{OUT}void main() {{ o[int(gl_FragCoord.x) + 2 * int(gl_FragCoord.y)] = 3; }}"
    return draw(source, {"o": Buffer(bytes(16))}, "o", bindings=[Binding(0, 0, "storage_buffer", (Descriptor("o"),))])


def layer_of_a_level():
    image = Image("R32_SFLOAT", (4, 4, 1), ramp(40), "2d_array", layers=2, mips=2)
    return draw(f"{RED}void main() {{ red = -1; }}", {"t": image}, "t", targets=[Target(0, "t", mip=1)], layer=1)


def two_views():
    source = f"#extension GL_EXT_multiview : require\n{RED}void main() {{ red = 5 + gl_ViewIndex; }}"
    image = Image("R32_SFLOAT", (2, 2, 1), view="2d_array", layers=2)
    return draw(source, {"t": image}, "t", targets=[Target(0, "t")], layers=2, multiview=True)


def four_samples():
    images = {"t": Image("R32_SFLOAT", (4, 4, 1), samples=4), "z": Image("D32_SFLOAT", (4, 4, 1), samples=4)}
    job = placed([(0, 0, 0.5, 1), (4, 1, 0.5, 1), (1, 4, 0.5, 1)], (4, 4), images, (), depth="z", depth_test="less")
    return replace(job, steps=(Clear("t", (2, 0, 0, 0)), Clear("z", (1, 0, 0, 0)), *job.steps))


def numbered_vertices():
    """The shader sees the numbers of its vertex and instance, so an import must keep them."""
    vertex = """layout(location = 0) in vec4 at; layout(location = 1) in float more;
    layout(location = 0) flat out float id;
    void main() { gl_Position = vec4(at.xyz, 1); gl_PointSize = 1;
    id = gl_VertexIndex + 10 * gl_InstanceIndex + more; }"""
    attributes = Attribute(0, "v", RGBA32F, 16), Attribute(1, "n", "R32_SFLOAT", 4, per_instance=True)
    fields = {"vertex": vertex, "attributes": attributes, "first_vertex": 1, "first_instance": 2}
    return indexed([1, 2], resources={"n": Buffer(ramp(3))}, **fields)


def late_vertices():
    points = [*POINTS * 1000, *cover()]
    return placed(points, resources={"i": Buffer(u32(4000, 4001, 4002))}, vertices=3, indices=Indices("i", "UINT32"))


JOBS = {
    "cube": lambda: texture(
        "samplerCube", "textureLod(t, vec3(0, -1, 0), 0)", Image("R32_SFLOAT", (1, 1, 1), ramp(6), "cube", 6)
    ),
    "volume": lambda: texture(
        "sampler3D", "texelFetch(t, ivec3(1), 0)", Image("R32_SFLOAT", (2, 2, 2), ramp(9), "3d", mips=2)
    ),
    "layers and levels": lambda: texture(
        "sampler2DArray",
        "texelFetch(t, ivec3(0, 0, 1), 1)",
        Image("R32_SFLOAT", (4, 4, 1), ramp(42), "2d_array", 2, 3),
        base_mip=1,
    ),
} | {
    make.__name__: make
    for make in (
        overlapping_ranges,
        ranges_of_a_large_buffer,
        constants,
        texel_buffers,
        one_level_from_another,
        array_of_textures,
        shadow,
        input_attachment,
        fragment_stores,
        layer_of_a_level,
        two_views,
        four_samples,
        numbered_vertices,
        late_vertices,
    )
}
