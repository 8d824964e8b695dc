import numpy as np
import pytest

from gpuval.runtime.job import Buffer, Clear, Copy, Image, Job, Read, Sampler
from tests.runtime.jobs import OUT, RGBA32F, bind, compute, f32, numbers, result, u32


def sample(worker, declaration, expression, image, sampler=None):
    source = f"{OUT} layout(binding = 1) uniform {declaration} t; void main() {{ o[0] = {expression}; }}"
    resources = {"t": image, "s": sampler or Sampler()}
    return result(worker, compute(source, 1, resources, bind(1, "combined_image_sampler", "t", sampler="s")))[0]


def counting(size, texels, **fields):
    return Image("R32_SFLOAT", size, f32(*range(texels)), **fields)


@pytest.mark.parametrize(
    ("declaration", "expression", "image", "expected"),
    [
        ("sampler1D", "texelFetch(t, 2, 0).r", counting((4, 1, 1), 4, view="1d"), 2),
        ("sampler1DArray", "texelFetch(t, ivec2(1), 0).r", counting((2, 1, 1), 4, view="1d_array", layers=2), 3),
        ("sampler2D", "texelFetch(t, ivec2(1, 1), 0).r", counting((3, 2, 1), 6), 4),
        ("sampler2D", "textureLod(t, vec2(0.9), 1).r", counting((4, 2, 1), 11, mips=3), 9),
        ("sampler3D", "texelFetch(t, ivec3(0, 1, 1), 0).r", counting((2, 2, 2), 8, view="3d"), 6),
        ("samplerCube", "textureLod(t, vec3(0, -1, 0), 0).r", counting((1, 1, 1), 6, view="cube", layers=6), 3),
        (
            "sampler2DArray",
            "texelFetch(t, ivec3(0, 0, 1), 1).r",
            counting((2, 2, 1), 10, view="2d_array", layers=2, mips=2),
            9,
        ),
        (
            "samplerCubeArray",
            "textureLod(t, vec4(0, 0, 1, 1), 0).r",
            counting((1, 1, 1), 12, view="cube_array", layers=12),
            10,
        ),
        ("sampler2D", "texelFetch(t, ivec2(1), 0).a + 1", Image(RGBA32F, (2, 2, 1)), 1),
    ],
)
def test_each_view_finds_its_texel(worker, declaration, expression, image, expected):
    assert sample(worker, declaration, expression, image) == expected


@pytest.mark.parametrize(
    ("sampler", "x", "expected"),
    [
        (Sampler("linear", "linear"), 0.5, 0.5),
        (Sampler(), 1.25, 0),
        (Sampler(wrap=("mirrored_repeat",) * 3), 1.25, 1),
        (Sampler(wrap=("mirror_clamp_to_edge",) * 3), -3.25, 1),
        (Sampler(wrap=("clamp_to_border",) * 3, border="FLOAT_OPAQUE_WHITE"), -0.75, 1),
        (Sampler(wrap=("clamp_to_edge",) * 3, normalized=False), 0.9, 0),
    ],
)
def test_samplers(worker, sampler, x, expected):
    image = Image("R8_UNORM", (2, 1, 1), bytes([0, 255]))
    value = sample(worker, "sampler2D", f"textureLod(t, vec2({x}, 0.5), 0).r", image, sampler)
    assert value == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize(
    "image", [Image("D32_SFLOAT", (2, 1, 1), f32(0.25, 0.75)), Image("D16_UNORM", (2, 1, 1), b"\0\x40\0\xc0")]
)
def test_depth_comparison(worker, image):
    expression = "textureLod(t, vec3(0.25, 0.5, 0.5), 0) + 2 * textureLod(t, vec3(0.75, 0.5, 0.5), 0)"
    assert sample(worker, "sampler2DShadow", expression, image, Sampler(compare="LESS")) == 2


@pytest.mark.parametrize(
    ("prefix", "format", "data", "expected"),
    [
        ("", "R32_SFLOAT", f32(1, 2, 3, 4), 3),
        ("u", "R32_UINT", u32(1, 2, 3, 4), 3),
        ("i", "R8_SINT", bytes([1, 2, 253, 4]), -3),
        ("", "D32_SFLOAT", f32(0, 0.25, 0.5, 1), 0.5),
    ],
)
def test_every_sample_of_a_multisampled_image_has_the_texel(worker, prefix, format, data, expected):
    image = Image(format, (2, 1, 1), data, view="2d_array", layers=2, samples=4)
    expression = "float(texelFetch(t, ivec3(0, 0, 1), 0).r + texelFetch(t, ivec3(0, 0, 1), 3).r) / 2"
    assert sample(worker, f"{prefix}sampler2DMSArray", expression, image) == expected


def test_separate_samplers_and_an_array_of_images(worker):
    source = f"""{OUT}
    layout(binding = 1) uniform texture2D t[2];
    layout(binding = 2) uniform sampler s;
    #define TEXEL(index) textureLod(sampler2D(t[index], s), vec2(0), 0).r
    void main() {{ o[0] = TEXEL(0); o[1] = TEXEL(1); }}"""
    resources = {"a": counting((2, 1, 1), 3, mips=2), "b": counting((2, 2, 1), 5, mips=2), "s": Sampler()}
    bindings = bind(1, "sampled_image", "a", "b", base_mip=1), bind(2, "sampler", "s")
    assert result(worker, compute(source, 2, resources, *bindings)) == [2, 4]


def test_a_storage_image_level(worker):
    source = f"""{OUT} layout(binding = 1, r32f) uniform image2D t;
    void main() {{ imageStore(t, ivec2(1, 0), -imageLoad(t, ivec2(0))); o[0] = imageSize(t).x; }}"""
    job = compute(source, 1, {"t": counting((4, 1, 1), 7, mips=3)}, bind(1, "storage_image", "t", base_mip=1))
    data = worker.run(Job(job.modules, job.resources, (*job.steps, Read("t", "t")))).data
    assert data == {"out": f32(2), "t": f32(0, 1, 2, 3, 4, -4, 6)}


@pytest.mark.parametrize(
    ("format", "color", "expected"),
    [
        (RGBA32F, (0.75, -0.0, 1e39, 2), f32(0.75, -0.0, np.inf, 2)),
        (RGBA32F, (0.75, 0.0, 1e39, 2), f32(0.75, 0.0, np.inf, 2)),
        ("B8G8R8A8_UNORM", (1, 0, 0.2, 1), bytes([51, 0, 255, 255])),
        ("R32G32_SINT", (-3, 7, 0, 0), np.array([-3, 7], "i4").tobytes()),
        ("D32_SFLOAT", (0.5, 0, 0, 0), f32(0.5)),
        ("D32_SFLOAT_S8_UINT", (0.5, 0, 0, 0), f32(0.5)),
    ],
)
def test_clear(worker, format, color, expected):
    job = Job({}, {"t": Image(format, (2, 1, 1))}, (Read("t", "before"), Clear("t", color), Read("t", "after")))
    for output in worker.run_all([job, job]):
        assert output.data == {"before": bytes(2 * len(expected)), "after": 2 * expected}


def test_copies_go_as_far_as_the_shorter(worker):
    resources = {"b": Buffer(f32(9, 8)), "t": counting((3, 1, 1), 3), "u": counting((2, 2, 1), 4), "c": Buffer(f32(0))}
    steps = (Copy("b", "t"), Copy("t", "u"), Copy("u", "c"), *(Read(name, name) for name in "tuc"))
    data = worker.run(Job({}, resources, steps)).data
    assert {name: numbers(data[name]) for name in data} == {"t": [9, 8, 2], "u": [9, 8, 2, 3], "c": [9]}
