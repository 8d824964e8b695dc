"""A small Job for each piece of a draw's state, with the outputs that Vulkan's rules give for it."""

import struct
from functools import partial
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from gpuval.runtime.job import (
    Attribute,
    Blend,
    Buffer,
    Clear,
    DepthBias,
    Equation,
    Image,
    Indices,
    Indirect,
    Job,
    Rasteriser,
    Read,
    Sampler,
    StencilFace,
    Target,
    Viewport,
)
from tests.runtime.jobs import OUT, RGBA32F, bind, compute, draw, f32, u32

CASES = {}
PLACED = """layout(location = 0) in vec4 at; layout(location = 0) flat out float id;
void main() { gl_Position = vec4(at.xyz, 1); gl_PointSize = 1; id = at.w; }"""
ID = "layout(location = 0) flat in float id; layout(location = 0) out float red; void main() { red = id; }"
COLOUR = "layout(location = 0) out vec4 c; void main() { c = vec4(1, 0.5, 0.25, 0.25); }"


class Case(NamedTuple):
    job: Job
    expected: dict  # an array by label
    optional: str = ""  # what a device may lack
    tolerance: float = 0

    def check(self, data):
        for label, expected in self.expected.items():
            actual = np.frombuffer(data[label], expected.dtype).astype(float)
            np.testing.assert_allclose(actual, expected.ravel(), rtol=0, atol=self.tolerance, err_msg=label)


def case(function):
    CASES[function.__name__] = function
    return function


def cases(**rows):
    return lambda function: CASES.update({name: partial(function, *row) for name, row in rows.items()})


def floats(*values):
    return np.array(values, "f4")


def placed(points, size=(4, 1), resources=None, read="t", **fields):
    """Draw vertices (x, y, z, id) that are placed in pixels. Each fragment writes its provoking vertex's id."""
    data = [(2 * x / size[0] - 1, 2 * y / size[1] - 1, z, id) for x, y, z, id in points]
    resources = {"t": Image("R32_SFLOAT", (*size, 1)), "v": Buffer(f32(*data)), **(resources or {})}
    fields = {"vertices": len(points), "attributes": (Attribute(0, "v", RGBA32F, 16),), "vertex": PLACED} | fields
    return draw(ID, resources, read, targets=[Target(0, "t")], size=size, **fields)


def cover(z=0.5, id=1):
    """A clockwise triangle over a target of up to 4 by 4 pixels."""
    return [(-1, -1, z, id), (12, -1, z, id), (-1, 12, z, id)]


def then(job, *steps):
    return replace(job, steps=(*job.steps, *steps))


POINTS = [(x + 0.5, 0.5, 0, x + 1) for x in range(4)]


def indexed(indices, dtype="u2", first=0, resources=None, **fields):
    resources = {"i": Buffer(np.array(indices, dtype).tobytes()), **(resources or {})}
    fields = {"vertices": len(indices) - first, "topology": "point_list"} | fields
    kind = f"UINT{8 * np.dtype(dtype).itemsize}"
    return placed(
        POINTS, resources=resources, indices=Indices("i", kind, first, fields.pop("restart", False)), **fields
    )


@cases(indices_8=("u1", "indexTypeUint8"), indices_16=("u2", ""), indices_32=("u4", ""))
def _(dtype, optional):
    return Case(indexed([3, 5, 2], dtype, first=1, first_vertex=-2), {"t": floats(1, 0, 0, 4)}, optional)


@case
def restart_in_a_strip():
    quads = [(x, y, 0, 7) for x in (0, 1, 3, 4) for y in (0, 1)]
    resources = {"i": Buffer(np.array([0, 1, 2, 3, 0xFFFF, 4, 5, 6, 7], "u2").tobytes())}
    indices = Indices("i", "UINT16", restart=True)
    job = placed(quads, resources=resources, indices=indices, vertices=9, topology="triangle_strip")
    return Case(job, {"t": floats(7, 0, 0, 7)})


@case
def restart_in_a_list():
    return Case(indexed([1, 0xFFFF, 2], restart=True), {"t": floats(0, 2, 3, 0)}, "primitiveTopologyListRestart")


@case
def instance_rate():
    attributes = (Attribute(0, "v", RGBA32F, 16, per_instance=True),)
    job = placed(POINTS, topology="point_list", attributes=attributes, vertices=9, instances=2, first_instance=1)
    return Case(job, {"t": floats(0, 2, 3, 0)})


@case
def indirect_draw():
    fields = {"topology": "point_list", "vertices": 2, "first_vertex": 1, "indirect": Indirect("a", 4)}
    return Case(placed(POINTS, resources={"a": Buffer(u32(9, 2, 1, 1, 0))}, **fields), {"t": floats(0, 2, 3, 0)})


@case
def indirect_indexed_draw():
    arguments = {"a": Buffer(struct.pack("<3IiI", 2, 1, 1, -1, 5))}
    job = indexed([2, 1, 3], first=1, resources=arguments, first_vertex=-1, first_instance=5, indirect=Indirect("a"))
    return Case(job, {"t": floats(1, 0, 3, 0)})


@case
def indirect_dispatch():
    job = compute(OUT + "void main() { o[gl_WorkGroupID.x] = 5; }", 3, {"a": Buffer(u32(0, 2, 1, 1))}, groups=(2, 1, 1))
    steps = replace(job.steps[0], indirect=Indirect("a", 4)), job.steps[1]
    return Case(replace(job, steps=steps), {"out": floats(5, 5, 0)})


@case
def fan():
    points = [(0, 0, 0, 9), (3, 0, 0, 1), (3, 1.2, 0, 2), (0, 1.2, 0, 3)]  # a fan's first vertex never provokes
    return Case(placed(points, topology="triangle_fan"), {"t": floats(2, 1, 1, 0)})


@cases(line_list=("line_list", (1, 0, 3, 3)), line_strip=("line_strip", (1, 2, 3, 3)))
def _(topology, expected):
    points = [(x, 0.5, 0, id) for id, x in enumerate((0, 1, 2, 4), 1)]
    return Case(placed(points, topology=topology), {"t": floats(*expected)})


@case
def wide_line():
    state = Rasteriser(line_width=3)
    job = placed([(1.5, -1, 0, 6), (1.5, 2, 0, 6)], topology="line_list", rasteriser=state)
    return Case(job, {"t": floats(6, 6, 6, 0)}, "wideLines")


@case
def flipped_viewport_with_depths():
    state = Rasteriser(Viewport(1, 2, 1, -2, 0.5, 0.25))
    upper_half = [(-4, 1, 0.5, 3), (6, 1, 0.5, 3), (1, -6, 0.5, 3)]
    job = placed(upper_half, (2, 2), {"d": Image("D32_SFLOAT", (2, 2, 1))}, "td", rasteriser=state, depth="d")
    return Case(job, {"t": floats(0, 0, 0, 3), "d": floats(0, 0, 0, 0.375)})


@cases(
    scissor=((1, 0, 2, 1), (0, 1, 1, 0)),
    scissor_past_the_target=((2, 0, 2**31 - 1, 2**31 - 1), (0, 0, 1, 1)),
    scissor_outside_the_target=((9, 0, 1, 1), (0, 0, 0, 0)),
)
def _(scissor, expected):
    return Case(placed(cover(), rasteriser=Rasteriser(scissor=scissor)), {"t": floats(*expected)})


@cases(
    cull_back=("BACK", False, 0),
    cull_front=("FRONT", False, 1),
    cull_back_of_clockwise=("BACK", True, 1),
    cull_both=("FRONT_AND_BACK", True, 0),
)
def _(cull, clockwise, expected):
    job = placed(cover(), rasteriser=Rasteriser(cull=cull, front_is_clockwise=clockwise))
    return Case(job, {"t": floats(*[expected] * 4)})


@case
def last_vertex_provokes():
    job = placed([*cover()[:2], cover(id=8)[2]], rasteriser=Rasteriser(last_vertex_provokes=True))
    return Case(job, {"t": floats(8, 8, 8, 8)}, "provokingVertexLast")


def with_depth(points, **fields):
    depths = {"d": Image("D32_SFLOAT", (3, 1, 1), f32(0.25, 0.5, 0.75))}
    return placed(points, (3, 1), depths, "td", depth="d", **fields)


@cases(
    depth_never=("never", (0, 0, 0)),
    depth_equal=("equal", (0, 1, 0)),
    depth_less_or_equal=("less_or_equal", (0, 1, 1)),
    depth_greater=("greater", (1, 0, 0)),
    depth_not_equal=("not_equal", (1, 0, 1)),
    depth_greater_or_equal=("greater_or_equal", (1, 1, 0)),
)
def _(test, passes):
    depths = np.where(passes, 0.5, (0.25, 0.5, 0.75))
    return Case(with_depth(cover(), depth_test=test), {"t": floats(*passes), "d": floats(*depths)})


@case
def depth_is_only_tested():
    job = with_depth(cover(), depth_test="less", depth_write=False)
    return Case(job, {"t": floats(0, 0, 1), "d": floats(0.25, 0.5, 0.75)})


@cases(
    depth_clamp=(2, Rasteriser(depth_clamp=True), 1, ""),
    depth_from_minus_one=(-0.5, Rasteriser(depth_from_minus_one=True), 0.25, "depthClipControl"),
    depth_bias=(0.5, Rasteriser(depth_bias=DepthBias(2.0**20, 0)), 0.5 + 2.0**-4, ""),  # a unit is 2 ** -24 here
    depth_bias_clamp=(0.5, Rasteriser(depth_bias=DepthBias(2.0**20, 0, 2.0**-6)), 0.5 + 2.0**-6, ""),
)
def _(z, state, expected, optional):
    return Case(with_depth(cover(z), rasteriser=state), {"d": floats(*[expected] * 3)}, optional)


@case
def depth_bias_by_slope():
    ramp = [(0, -1, 0, 1), (8, -1, 0.5, 1), (0, 7, 0, 1)]  # depth grows by 1/16 for each pixel
    job = with_depth(ramp, rasteriser=Rasteriser(depth_bias=DepthBias(0, 2)))
    return Case(job, {"d": floats(2.5, 3.5, 4.5) / 16}, tolerance=1e-6)


@cases(stencil_of_the_back=(False, (0x10, 0x22, 0x20, 0x3D)), stencil_of_the_front=(True, (5, 5, 0x21, 0x32)))
def _(clockwise, expected):
    """At the back, the first and last pixels fail the stencil test, and the third fails the depth test."""
    front = StencilFace(on_pass="REPLACE", reference=5)
    back = StencilFace("EQUAL", "INCREMENT_AND_WRAP", "INVERT", "DECREMENT_AND_CLAMP", 0xF1, 0x0F, 0x0F)
    stencil = bytes([0x1F, 0x21, 0x21, 0x32])
    depth = {"d": Image("D32_SFLOAT_S8_UINT", (4, 1, 1), f32(1, 1, 0, 0), stencil=stencil)}
    fields = {"depth_test": "less", "stencil_faces": (front, back), "depth": "d"}
    job = placed(cover(), resources=depth, rasteriser=Rasteriser(front_is_clockwise=clockwise), **fields)
    passed = floats(int(clockwise), 1, 0, 0)
    return Case(then(job, Read("d", "s", stencil=True)), {"t": passed, "s": np.array(expected, "u1")})


@case
def depth_of_24_bits_beside_a_stencil():
    depth = {"d": Image("D24_UNORM_S8_UINT", (2, 1, 1), u32(0xFF123456, 0xEE654321), stencil=b"\x07\x09")}
    job = placed(cover(1), (2, 1), depth, "d", depth="d", rasteriser=Rasteriser(scissor=(1, 0, 1, 1)))
    expected = {"d": np.array([0x123456, 0xFFFFFF], "u4"), "s": np.array([7, 9], "u1")}
    return Case(then(job, Read("d", "s", stencil=True)), expected, "D24_UNORM_S8_UINT")


@cases(stencil_of_each_sample=(bytes([1, 2, 0x80, 4, 0, 6, 7, 0xFF]),), stencil_for_all_samples=(bytes([5, 0xF0]),))
def _(stencil):
    """The draw adds one to each sample of the second pixel. It has no scissor, which lavapipe 22 lets samples past."""
    face = StencilFace(on_pass="INCREMENT_AND_WRAP")
    depth = {"d": Image("D32_SFLOAT_S8_UINT", (2, 1, 1), f32(0.5, 1), samples=4, stencil=stencil)}
    state = {"stencil_faces": (face, face), "depth_write": False}
    job = draw("void main() { if (gl_FragCoord.x < 1) discard; }", depth, "d", depth="d", size=(2, 1), **state)
    after = np.resize(np.frombuffer(stencil, "u1"), (4, 2)) + np.array([0, 1], "u1")
    return Case(then(job, Read("d", "s", stencil=True)), {"d": floats(*[0.5, 1] * 4), "s": after})


@case
def stencil_is_cleared():
    steps = Clear("d", (0.5, 0, 0, 0), stencil=200), Read("d", "d"), Read("d", "s", stencil=True)
    job = draw("void main() {}", {"d": Image("D32_SFLOAT_S8_UINT", (2, 2, 1), stencil=b"1234")}, "", depth="d")
    return Case(then(job, *steps), {"d": floats(*[0.5] * 4), "s": np.full(4, 200, "u1")})


OVER = Equation("SRC_ALPHA", "ONE_MINUS_SRC_ALPHA")
SOURCE, HELD, CONSTANTS = floats(1, 0.5, 0.25, 0.25), floats(0.5, 1, 0, 0.5), (0.5, 0.25, 1, 0.75)
BY_CONSTANT = Equation("CONSTANT_COLOR", "DST_COLOR", "REVERSE_SUBTRACT")


def onto(format, held, fragment=COLOUR, **target):
    resources = {"t": Image(format, (1, 1, 1), held)}
    return draw(fragment, resources, "t", targets=[Target(0, "t", **target)], size=(1, 1), blend_constants=CONSTANTS)


@cases(
    blend_over=(Blend(OVER, Equation("ONE", "ONE")), "RGBA", [*(SOURCE * 0.25 + HELD * 0.75)[:3], 0.75]),
    blend_by_constants=(Blend(BY_CONSTANT, BY_CONSTANT), "RGBA", HELD * HELD - SOURCE * CONSTANTS),
    blend_min_and_max=(Blend(Equation(operation="MIN"), Equation(operation="MAX")), "RGBA", (0.5, 0.5, 0, 0.5)),
    write_mask=(None, "AG", (0.5, 0.5, 0, 0.25)),
    empty_write_mask=(None, "", HELD),
)
def _(blend, mask, expected):
    job = onto("R16G16B16A16_SFLOAT", HELD.astype("f2").tobytes(), blend=blend, write_mask=mask)
    return Case(job, {"t": np.array(expected, "f2")})


@case
def blend_with_a_second_source():
    fragment = """layout(location = 0) out vec4 c; layout(location = 0, index = 1) out vec4 w;
    void main() { c = vec4(1); w = vec4(0.2, 0.4, 0.6, 0.8); }"""
    job = onto("R8G8B8A8_UNORM", bytes(4), fragment, blend=Blend(Equation("SRC1_COLOR"), Equation("SRC1_ALPHA")))
    return Case(job, {"t": np.array([51, 102, 153, 204], "u1")}, "dualSrcBlend")


@case
def targets_that_blend_differently():
    fragment = "layout(location = 0) out float a; layout(location = 2) out float b; void main() { a = b = 2; }"
    resources = {name: Image("R16_SFLOAT", (1, 1, 1), np.float16(3).tobytes()) for name in "ab"}
    targets = Target(0, "a", blend=Blend(Equation("ONE", "ONE"))), Target(2, "b")
    job = draw(fragment, resources, "ab", targets=targets, size=(1, 1))
    return Case(job, {"a": np.array([5], "f2"), "b": np.array([2], "f2")})


@cases(
    bgra=("B8G8R8A8_UNORM", "u1", (64, 128, 255, 64), 1),
    srgb=("B8G8R8A8_SRGB", "u1", (137, 188, 255, 64), 1),
    packed_float=("B10G11R11_UFLOAT_PACK32", "u4", [15 << 6 | 14 << 17 | 13 << 27], 0),
)
def _(format, dtype, expected, tolerance):
    return Case(onto(format, b""), {"t": np.array(expected, dtype)}, tolerance=tolerance)


@case
def packed_in_16_bits():
    fragment = "layout(location = 0) out vec4 c; void main() { c = vec4(3.0 / 31, 5.0 / 63, 1, 1); }"
    return Case(onto("R5G6B5_UNORM_PACK16", b"", fragment), {"t": np.array([3 << 11 | 5 << 5 | 31], "u2")})


def sampled(image, expression, sampler=None, **view):
    """SwiftShader samples a compressed image as black in a compute shader, so this is a draw."""
    source = f"""layout(location = 0) out vec4 o; layout(binding = 1) uniform sampler2D s;
    void main() {{ o = {expression}; }}"""
    resources = {"i": image, "s": sampler or Sampler(), "out": Image(RGBA32F, (1, 1, 1))}
    bindings = [bind(1, "combined_image_sampler", "i", sampler="s", **view)]
    return draw(source, resources, ["out"], bindings=bindings, targets=[Target(0, "out")], size=(1, 1))


@case
def swizzle():
    job = sampled(Image(RGBA32F, (1, 1, 1), f32(5, 6, 7, 8)), "texelFetch(s, ivec2(0), 0)", swizzle="A01R")
    return Case(job, {"out": floats(8, 0, 1, 5)})


@case
def lod_bias():
    image = Image("R32_SFLOAT", (2, 1, 1), f32(3, 3, 4), mips=2)
    return Case(sampled(image, "textureLod(s, vec2(0), 0)", Sampler(lod_bias=1)), {"out": floats(4, 0, 0, 1)})


@cases(anisotropy=(8, 0), no_anisotropy=(0, 1))
def _(anisotropy, expected):
    """The footprint is 4 texels by 1/2. Only the first level is black, and only anisotropy stays on it."""
    image = Image("R8_UNORM", (8, 8, 1), bytes(64) + b"\xff" * 21, mips=4)
    sampler = Sampler("linear", "linear", anisotropy=anisotropy)
    job = sampled(image, "textureGrad(s, vec2(0.5), vec2(0.5, 0), vec2(0, 0.0625))", sampler)
    return Case(job, {"out": floats(expected, 0, 0, 1)})


def bc1(colour):
    return struct.pack("<HHI", colour, 0, 0)


@cases(compressed=(0, "ivec2(5, 2)", (0, 1, 0, 1)), small_compressed_level=(2, "ivec2(0)", (1, 1, 1, 1)))
def _(level, place, expected):
    data = b"".join(map(bc1, (0xF800, 0x07E0, 0x001F, 0xFFFF)))  # two blocks, and then one for each level
    job = sampled(Image("BC1_RGB_UNORM_BLOCK", (6, 3, 1), data, mips=3), f"texelFetch(s, {place}, {level})")
    return Case(then(job, Read("i", "i")), {"out": floats(*expected), "i": np.frombuffer(data, "u1")})


@case
def compressed_zeros():
    job = sampled(Image("BC1_RGB_UNORM_BLOCK", (4, 4, 1)), "texelFetch(s, ivec2(3), 0)")
    return Case(job, {"out": floats(0, 0, 0, 1)})
