"""The bounds of interpolation, sampling and formats, and of Jobs with several shaders."""

import numpy as np
import pytest

from gpuval.engine.step_launch import StepLaunch
from gpuval.harness.inputs.values import Style
from gpuval.harness.options import PLAIN, Variation
from gpuval.harness.resources.formats import texel_field
from gpuval.instrument.entry import validated
from gpuval.instrument.rounding.bounds import Leeway
from gpuval.instrument.rounding.copy import RoundingCopy
from gpuval.instrument.rounding.precision import ONE_DEVICE
from gpuval.instrument.rounding.spread import Spread, values_of
from gpuval.runtime.job import Binding, Buffer, Descriptor, Dispatch, Draw, Image, Job, Read, Shader, Target
from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import binary, fragment, sides
from tests.instrument.shaders import Example, flow_in, worst

SLOPED = Variation(zoom=1, slopes=1, sampling=1)
MULTISAMPLED = Variation(zoom=1, slopes=1, multisampled=True)
# In perspective, lavapipe 22 and SwiftShader are both wrong away from a pixel's centre.
INPUTS = """layout(location = 1) noperspective in vec2 anywhere;
layout(location = 2) noperspective <<sample|>> in vec2 placed;"""
SMOOTH = Style("unit", "few")
PLANE = "layout(binding = 0) uniform sampler2D t;"
CUBE = "layout(binding = 0) uniform samplerCube t;"
# Each with a fault that the bound must not hide.
DRAWS = {
    "interpolation": (fragment("color = vec4(uv * <<1.0|1.02>>, gl_FragCoord.zw);"), SLOPED),
    "derivatives": (fragment("color = vec4(<<dFdx|dFdy>>(uv.x * uv.y), fwidth(uv), dFdyFine(uv.x));"), SLOPED),
    "filter": (fragment("color = texture(t, uv + <<0.0|0.01>>);", PLANE), PLAIN),
    "implicit level": (fragment("color = texture(t, uv, <<0.0|3.0>>);", PLANE), SLOPED),
    "explicit level": (fragment("color = textureLod(t, uv, uv.x * <<3.0|3.5>>);", PLANE), SLOPED),
    "gather": (fragment("color = textureGather(t, uv, <<0|1>>);", PLANE), SLOPED),
    "cube": (fragment("color = texture(t, vec3(uv - 0.5, <<0.3|0.33>>));", CUBE), SLOPED),
    "samples": (fragment("color = vec4(anywhere, placed + gl_SamplePosition);", INPUTS), MULTISAMPLED),
}


@pytest.fixture(scope="module", params=DRAWS)
def draw(request, honest):
    source, variation = DRAWS[request.param]
    right, wrong = sides(source)
    example = Example(right, "color", style=SMOOTH, variation=variation)
    return example, example.judge(honest), binary(wrong)


@pytest.mark.table
def test_every_driver_draws_within_the_bound(draw, honest, worker):
    example, between, _ = draw
    classed = between(example.on(honest), example.on(worker))
    assert worst(classed) < Leeway.BEYOND
    assert classed.wide.mean() < 0.5


def test_a_fault_in_a_draw_is_beyond(draw, honest):
    example, between, wrong = draw
    assert between(example.on(honest), example.on(honest, wrong)).beyond.any()


def test_on_one_device_the_sampler_has_no_leeway(honest):
    right, wrong = sides(fragment("color = texture(t, uv * 0.7, <<1.0|1.1>>);", PLANE))
    example = Example(right, "color", style=SMOOTH, variation=SLOPED)
    reordered = binary(fragment("color = texture(t, uv - uv * 0.3, 1.0);", PLANE))
    given, faulty, harmless = (example.on(honest, each) for each in (None, binary(wrong), reordered))
    assert worst(example.judge(honest)(given, faulty)) < Leeway.BEYOND
    between = example.judge(honest, ONE_DEVICE)
    assert [worst(between(given, each)) for each in (harmless, faulty)] == [Leeway.ROUNDING, Leeway.BEYOND]


def test_a_tie_between_texels_goes_either_way(honest):
    texels = np.array([[[1.0] * 4, [5.0] * 4]])
    source = fragment("color = texture(t, vec2(gl_FragCoord.x < 1.0 ? 0.5 : 0.51, 0.5));", PLANE)
    example = Example(source, "color", {"t": texels}, filter="nearest", size=(2, 1))
    classed = example.judge(honest)(np.full((1, 2, 4), 5), np.full((1, 2, 4), 1))
    assert classed.leeway[0, :, 0].tolist() == [Leeway.ROUNDING, Leeway.BEYOND]


def test_a_tie_between_a_cubes_faces_goes_to_one_that_meets_there(honest):
    faces = np.arange(6.0).reshape(6, 1, 1, 1) * np.ones((6, 2, 2, 4))
    source = fragment("color = texture(t, vec3(-1.0, 0.25, -1.0));", CUBE)
    between = Example(source, "color", {"t": faces}, filter="nearest", size=(1, 1)).judge(honest)
    allowed = [face for face in range(5) if not between(np.full((1, 1, 4), 5), np.full((1, 1, 4), face)).beyond.any()]
    assert allowed == [1]


def test_a_filter_of_halves_may_round_to_their_denormals(honest):
    """As on an NVIDIA H200."""
    step = 2.0**-24
    source = fragment("color = texture(t, vec2(0.4, 0.5));", PLANE)
    pins = {"formats": {"t": "R16G16B16A16_SFLOAT"}, "filter": "linear", "size": (1, 1)}
    between = Example(source, "color", {"t": np.array([[[0.0] * 4, [step] * 4]])}, **pins).judge(honest)
    classed = between(np.full((1, 1, 4), 0.3 * step), [[[0, step, 8 * step, 1e-4]]])
    assert classed.beyond.ravel().tolist() == [False, False, True, True]


@pytest.mark.parametrize(("length", "is_beyond"), [(2.0**-126, False), (1e-20, True)])
def test_a_direction_next_to_the_denormals_may_give_any_texel(honest, length, is_beyond):
    faces = np.arange(6.0).reshape(6, 1, 1, 1) * np.ones((6, 2, 2, 4))
    source = fragment(
        "color = texture(t, vec3(0.1, 0.1, 1.0) * d);", f"{CUBE} layout(binding = 1) uniform U {{ float d; }};"
    )
    between = Example(source, "color", {"t": faces, "d": length}, filter="linear", size=(1, 1)).judge(honest)
    assert between(np.full((1, 1, 4), 4), np.full((1, 1, 4), 3.5)).beyond.all() == is_beyond


def test_a_discard_tips_only_on_the_edge(honest):
    source = fragment("if (floor(gl_FragCoord.x + 3.0) / 3.0 <= 1.0) discard; color = vec4(1.0);")
    example = Example(source, "color", size=(2, 1))
    classed = example.judge(honest)(np.ones((1, 2, 4)), np.full((1, 2, 4), -1234))
    assert classed.leeway[0, :, 0].tolist() == [Leeway.ROUNDING, Leeway.BEYOND]


def test_a_normalised_format_takes_either_neighbour_but_keeps_one(honest):
    source = (
        "layout(binding = 0, rgba8) uniform image2D t; void main() { imageStore(t, ivec2(0), vec4(0.3, 1, 0, 0)); }"
    )
    example = Example(GlslSource(f"#version 460\n{source}", "comp"), "t", groups=(1, 1, 1), sizes={"t": (1, 1)})
    between, first = example.judge(honest), [[[76, 255, 0, 0]]]
    assert between(first, [[[77, 254, 1, 0]]]).leeway.ravel().tolist() == [Leeway.ROUNDING, *[Leeway.BEYOND] * 2, 0]
    assert between(first, [[[78, 255, 0, 0]]]).beyond.any()


def test_a_vertex_shaders_position_is_not_snapped_where_it_is_read_back(honest):
    text = "#version 460\nlayout(location = 0) in vec4 p; void main() { gl_Position = p * 1.7; }"
    example = Example(GlslSource(text, "vert"), "gl_Position")
    between, given = example.judge(honest), example.on(honest)
    assert worst(between(given, np.nextafter(given, np.float32(0)))) == Leeway.ROUNDING
    assert between(given, given * 1.00001).beyond.all()


def module(stage, text):
    return binary(GlslSource(f"#version 460\n{text}", stage))


def bounds_of(job, shaders, field, worker):
    """With each of these modules moved in its step."""
    flows = ((step, flow_in(job.modules[name])) for step, name in shaders)
    launches = ((flow, StepLaunch(job, step, flow)) for step, flow in flows)
    (copy, launch), *others = ((validated(RoundingCopy(flow, launch)), launch) for flow, launch in launches)
    return Spread(copy, worker.run_all, {}, [("out", field)], launch, others=others)["out", field]


def test_rounding_in_one_step_reaches_the_outputs_of_the_next(honest):
    text = "layout(binding = 0) buffer B {{ float x; }}; void main() {{ x = {}; }}"
    modules = {"wave": module("comp", text.format("sin(x)")), "scale": module("comp", text.format("x * 1.5"))}
    bindings = (Binding(0, 0, "storage_buffer", (Descriptor("b"),)),)
    wave, scale = (Dispatch(Shader(name), bindings, (1, 1, 1)) for name in modules)
    job = Job(modules, {"b": Buffer(np.float32(1).tobytes())}, (wave, scale, scale, Read("b", "out")))
    field, true = texel_field("x", "R32_SFLOAT", ()), np.float32([np.sin(1) * 2.25])
    both = bounds_of(job, [(scale, "scale"), (wave, "wave")], field, honest)
    assert [worst(both.of(true + error)) for error in (1e-3, 4e-3)] == [Leeway.ROUNDING, Leeway.BEYOND]
    assert worst(bounds_of(job, [(scale, "scale")], field, honest).of(true + 1e-3)) == Leeway.BEYOND


def test_an_edge_through_a_pixels_centre_may_cover_it_or_not(honest):
    corners = "vec2[](vec2(-0.25, -9.0), vec2(-0.25, 9.0), vec2(9.0, 0.0))[gl_VertexIndex]"
    modules = {
        "vertex": module("vert", f"void main() {{ gl_Position = vec4({corners}, 0.0, 1.0); }}"),
        "fragment": module("frag", "layout(location = 0) out float c; void main() { c = 1.0; }"),
    }
    draw = Draw(Shader("vertex"), Shader("fragment"), (), (Target(0, "t"),), (4, 1), 3)
    job = Job(modules, {"t": Image("R32_SFLOAT", (4, 1, 1))}, (draw, Read("t", "out")))
    field = texel_field("t", "R32_SFLOAT", (1, 4))
    drawn = values_of(honest.run(job).data, "out", field)
    bounds = bounds_of(job, [(draw, name) for name in modules], field, honest)
    assert bounds.between(drawn, 1 - drawn).beyond.ravel().tolist() == [True, False, True, True]
