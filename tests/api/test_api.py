import subprocess
import sys

import numpy as np
import pytest

import gpuval
from gpuval.spirv.tools.programs import compile_glsl
from tests.support import ROOT

SHADERS = ROOT / "shaders"
PARTICLES = """#version 450
layout(local_size_x_id = 0) in;
layout(constant_id = 1) const int STEPS = 1;
struct Particle { vec3 pos; vec2 vel; };
layout(std140, binding = 0) buffer B { uint count; Particle particles[]; };
layout(push_constant) uniform P { float dt; } push;
void main() {
    uint i = gl_GlobalInvocationID.x;
    if (i < particles.length()) particles[i].pos.xy += particles[i].vel * push.dt * STEPS;
}"""
INVERT = """#version 450
layout(local_size_x = 4, local_size_y = 4) in;
layout(binding = 0, rgba8) uniform readonly image2D source;
layout(binding = 1, rgba8) uniform writeonly image2D result;
void main() { ivec2 at = ivec2(gl_GlobalInvocationID); imageStore(result, at, 1 - imageLoad(source, at)); }"""


@pytest.fixture(scope="module")
def opened(device):
    with gpuval.Gpu(device) as opened:
        yield opened


def test_importing_gpuval_loads_nothing():
    script = "import sys, gpuval; print([m for m in sys.modules if m.startswith(('gpuval.', 'numpy'))])"
    assert subprocess.run([sys.executable, "-c", script], capture_output=True, text=True).stdout == "[]\n"
    assert all(getattr(gpuval, name) for name in dir(gpuval))


def test_one_call_runs_and_one_checks():
    pairs = np.stack([np.arange(1000), np.full(1000, 4)], axis=1)
    assert gpuval.run(SHADERS / "exact-zero.comp", {"pairs": pairs})["ratios"].tolist() == [n / 4 for n in range(1000)]
    assert gpuval.check(SHADERS / "exact-zero.comp", passes="eliminate-float-equals-zero:epsilon=0").verdict == "same"


def test_structs_push_constants_and_specialisation(opened):
    inputs = {
        "particles": [{"pos": [1, 2, 3], "vel": [2, 4]}, {"pos": [0, 0, 0], "vel": [8, 8]}],
        "push": {"dt": 0.5},
        "STEPS": 3,
        "constant0": 8,
    }
    shader = compile_glsl(PARTICLES, "comp")
    assert opened.run(shader, inputs)["particles.pos"].tolist() == [[4, 8, 3], [12, 12, 0]]
    assert opened.check(shader, inputs, expect={"particles.pos": [[4, 8, 3], [12, 12, 0]]}).verdict == "same"
    wrong = {"particles.pos": [[4, 8, 3], [12, 12.5, 0]]}
    witness = opened.check(shader, inputs, expect=wrong).witness
    assert (witness.element, witness.original, witness.expected) == ("particles[1].pos.y", "12.0", "12.5")
    tolerance = {"particles.pos": gpuval.Tolerance(atol=0.5)}
    assert opened.check(shader, inputs, expect=wrong, tolerance=tolerance).verdict == "same"


def test_an_image_sets_the_dispatch_and_the_other_image(opened):
    image = np.random.default_rng(1).integers(0, 256, (12, 40, 4), np.uint8)
    assert np.array_equal(opened.run(compile_glsl(INVERT, "comp"), {"source": image})["result"], 255 - image)


def test_a_case_is_drawn_and_its_inputs_can_be_overridden(opened):
    from gpuval.cases.datafiles import read_array

    color = opened.run(SHADERS / "cutout.toml", {"look.tint": 1, "look.backdrop": 0}, framebuffer=(32, 32))["color"]
    ring = read_array(SHADERS / "ring.png")
    assert np.array_equal(color[..., :3], ring[..., :3] * (ring[..., 3:] > 0))


def test_vertex_attributes(opened):
    vertex = "#version 450\nlayout(location = 0) in vec2 corner;\nvoid main() { gl_Position = vec4(corner, 0, 1); }"
    fragment = "#version 450\nlayout(location = 0) out float shade;\nvoid main() { shade = 1; }"
    left = [[-1, -1], [0, -1], [0, 1], [-1, -1], [0, 1], [-1, 1]]
    options = {"vertex": compile_glsl(vertex, "vert"), "vertices": 6, "framebuffer": (4, 2)}
    shade = opened.run(compile_glsl(fragment, "frag"), {"corner": left}, **options)["shade"]
    assert (shade[..., 0] == 1).tolist() == [[True, True, False, False]] * 2


def test_bad_input_raises(tmp_path):
    shader = SHADERS / "exact-zero.comp"
    with gpuval.Gpu(root=tmp_path) as gpu:
        for call, told in (
            (lambda: gpu.run(shader, {"pair": 1}), "the nearest is 'pairs'"),
            (lambda: gpu.run(shader, dispach=1), "the nearest is 'dispatch'"),
            (lambda: gpu.run(shader, dispatch=1.5), "dispatch"),
            (lambda: gpu.run(b"junk"), "shader"),
            (lambda: gpu.check(shader, golden=True), "no such golden"),
        ):
            with pytest.raises(gpuval.GpuvalError, match=told):
                call()
