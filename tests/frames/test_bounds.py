"""A real draw is held to what Vulkan allows in fixed function: two sound devices agree, and a planted fault shows."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.commands.tasks import perform
from gpuval.pool.devices import worker_class
from gpuval.pool.settings import BetweenDevices
from gpuval.runtime.devices import EMULATED_PHONE, select_devices
from gpuval.runtime.job import (
    Blend,
    DepthBias,
    Equation,
    Image,
    Rasteriser,
    Sampler,
    StencilFace,
    Target,
    Viewport,
)
from gpuval.runtime.worker import Worker
from gpuval.spirv.enums import Capability, Op
from gpuval.spirv.ir.binary import read_module, write_module
from tests.check.pairs import pool_for
from tests.frames.real_draws import (
    OVER,
    TRILINEAR,
    VERTEX,
    make_draw,
    make_texture,
    plan_step,
    with_contents,
    with_state,
)
from tests.probe.faulty import Miscompiling
from tests.support import DATA, check_tasks

ADDING = Blend(Equation("SRC_ALPHA", "ONE"), Equation("ZERO", "ONE"))
COUNTING = StencilFace(on_pass="INCREMENT_AND_WRAP", on_depth_fail="INVERT")
SMOOTH = "color = vec4(uv, light, 1.0) * p.tint;"
POINTS = VERTEX.replace("gl_PointSize = 1.0", "gl_PointSize = 9.0 + 4.0 * corner.z")


def second_pass(capturing, **state):
    """Return a draw over the depths that the same mesh left on the capturing device."""
    first = make_draw(depth=state.get("depth", "D32_SFLOAT"))
    return with_contents(make_draw(depth_write=False, **state), depth=capturing.run(first).data["depth"])


def multisampled(job):
    drawn = {name: replace(job.resources[name], samples=4) for name in ("color0", "depth") if name in job.resources}
    return replace(job, resources=job.resources | drawn)


def bc1_texture():
    return Image("BC1_RGB_UNORM_BLOCK", (16, 16, 1), np.random.default_rng(2).bytes(128))


DRAWS = {
    "textured": lambda _: make_draw(),
    "blended": lambda _: make_draw(blend=OVER),
    "fine mesh": lambda _: make_draw(cells=60),
    "many faint layers": lambda _: make_draw(blend=ADDING, depth=None, tint=(1, 1, 1, 0.006), instances=40),
    "srgb": lambda _: make_draw(format="B8G8R8A8_SRGB", blend=OVER, texture=make_texture(format="R8G8B8A8_SRGB")),
    "five bits": lambda _: make_draw(format="R5G6B5_UNORM_PACK16", blend=OVER, depth="D16_UNORM"),
    "ten bits": lambda _: make_draw(format="A2B10G10R10_UNORM_PACK32"),
    "halves": lambda _: make_draw(format="R16G16B16A16_SFLOAT", blend=OVER),
    "stencil": lambda _: make_draw(depth="D32_SFLOAT_S8_UINT", stencil_faces=(COUNTING, COUNTING)),
    "flipped viewport": lambda _: make_draw(rasteriser=Rasteriser(Viewport(20.5, 60, 40, -30, 0.25, 0.5), cull="BACK")),
    "biased": lambda _: make_draw(depth="D16_UNORM", rasteriser=Rasteriser(depth_bias=DepthBias(40, 2))),
    "second pass": lambda capturing: second_pass(capturing),
    "equal depths": lambda capturing: second_pass(capturing, depth_test="equal", depth="D16_UNORM"),
    "multisampled": lambda _: multisampled(make_draw(format="R8G8B8A8_UNORM", blend=OVER, depth=None)),
    "lines": lambda _: make_draw(SMOOTH, topology="line_list", cells=3),
    "points": lambda _: make_draw(SMOOTH, topology="point_list", vertex=POINTS),
    "biased sampler": lambda _: make_draw(sampler=replace(TRILINEAR, lod_bias=1.3, max_lod=3.0)),
    "nearest texels": lambda _: make_draw(sampler=Sampler()),
    "anisotropic": lambda _: make_draw(sampler=replace(TRILINEAR, anisotropy=8.0)),
    "compressed": lambda _: make_draw(texture=bc1_texture()),
}
ALWAYS_RUN = ("blended", "second pass")


def name_draws(names):
    return [name if name in ALWAYS_RUN else pytest.param(name, marks=pytest.mark.slow) for name in names]


@pytest.fixture(scope="module")
def capturing(swiftshader):
    with Worker(swiftshader, timeout=60) as worker:
        yield worker


@pytest.fixture(scope="module")
def pool(lavapipe):
    with pool_for(lavapipe) as pool:
        yield pool


def check(job, captured, pool):
    (result,) = plan_step(job, captured.data).make_results(pool)
    return result


@pytest.mark.parametrize("name", name_draws(DRAWS))
def test_two_sound_devices_agree(name, capturing, pool):
    job = DRAWS[name](capturing)
    result = check(job, capturing.run(job), pool)
    assert (result.verdict, result.doubts, result.legal_difference) == ("same", (), None), result.witness
    assert "as Vulkan allows" in result.reason


@pytest.mark.slow
@pytest.mark.parametrize("name", DRAWS)
def test_a_capture_of_the_old_lavapipe_is_met_on_swiftshader(name, system_lavapipe, swiftshader, pool):
    pool = pool.only([swiftshader])
    old = pool.worker(system_lavapipe)
    job = DRAWS[name](old)
    result = check(job, old.run(job), pool)
    assert (result.verdict, result.doubts, result.legal_difference) == ("same", (), None), result.witness


@pytest.mark.slow
def test_swiftshader_mirrors_the_depths_of_samples(lavapipe, swiftshader, pool):
    job = multisampled(make_draw(SMOOTH, format="R8G8B8A8_UNORM"))
    result = check(job, pool.worker(lavapipe).run(job), pool.only([swiftshader]))
    assert result.verdict == "differs" and "mirrors the depths" in result.witness.known_bug
    (script,) = check_tasks([str(DATA / "driver-bugs" / "sample-depths.amber")])
    assert [each.verdict for each in perform(script, pool.only([lavapipe, swiftshader]))] == ["same", "differs"]


@pytest.mark.slow
def test_swiftshader_ignores_a_clip_distance_that_lacks_its_capability(lavapipe, swiftshader, pool):
    job = make_draw(vertex=VERTEX.replace("gl_PointSize = 1.0", "gl_ClipDistance[0] = corner.z"))
    pool, module = pool.only([swiftshader]), read_module(job.modules["scene.vert"])
    captured = pool.worker(lavapipe).run(job)
    assert check(job, captured, pool).verdict == "same"
    module.capabilities[:] = [each for each in module.capabilities if each.args[0] != Capability.ClipDistance]
    result = check(replace(job, modules=job.modules | {"scene.vert": write_module(module)}), captured, pool)
    assert result.verdict == "differs" and "omits the capability" in result.witness.known_bug
    (script,) = check_tasks([str(DATA / "driver-bugs" / "undeclared-clip.amber")])
    assert [each.verdict for each in perform(script, pool.only([lavapipe, swiftshader]))] == ["same", "differs"]


def adds_for_scaling(ctx, inst):
    """In the fragment shader, `texel.rgb * light` gives `texel.rgb + texel.rgb`."""
    if inst.opcode == Op.VectorTimesScalar and ctx.types[inst.type].count == 3:
        ctx.update(inst, Op.FAdd, inst.args[0], inst.args[0])


def subtracts_scalars(ctx, inst):
    """In the vertex shader, the light is wrong."""
    if inst.opcode == Op.FAdd and not ctx.types[inst.type].count:
        inst.opcode = Op.FSub


def shifted(job):
    state = job.steps[0].rasteriser
    view = state.viewport or Viewport(0, 0, *job.steps[0].size)
    return with_state(job, rasteriser=replace(state, viewport=replace(view, x=view.x + 1)))


def without_a_triangle(job):
    indices = np.frombuffer(job.resources["indices"].data, np.uint16).reshape(-1, 3).copy()
    indices[40] = indices[40, 0]
    return with_contents(job, indices=indices.tobytes())


def with_wrong_factor(job):
    return with_state(
        job, targets=(Target(0, "color0", blend=replace(OVER, color=Equation("SRC_ALPHA", "SRC_ALPHA"))),)
    )


FAULTS = {
    "fragment opcode": lambda worker, job: Miscompiling(worker, adds_for_scaling, only="scene.frag").run(job),
    "vertex opcode": lambda worker, job: Miscompiling(worker, subtracts_scalars, only="scene.vert").run(job),
    "one pixel off": lambda worker, job: worker.run(shifted(job)),
    "missing triangle": lambda worker, job: worker.run(without_a_triangle(job)),
    "blend factor": lambda worker, job: worker.run(with_wrong_factor(job)),
}
PLANTED = [
    *(("blended", fault) for fault in FAULTS),
    *((name, "vertex opcode") for name in ("second pass", "equal depths", "lines", "points", "fine mesh", "halves")),
    ("anisotropic", "fragment opcode"),
    *((name, "one pixel off") for name in ("five bits", "points", "many faint layers", "anisotropic")),
]


@pytest.mark.parametrize(
    ("name", "fault"),
    [each if each[1] == "missing triangle" else pytest.param(*each, marks=pytest.mark.slow) for each in PLANTED],
)
def test_a_planted_fault_differs(name, fault, capturing, pool):
    job = DRAWS[name](capturing)
    assert check(job, FAULTS[fault](capturing, job), pool).verdict == "differs"


@pytest.mark.slow
def test_what_any_anisotropic_filter_might_give_is_only_a_doubt(capturing, pool):
    job = DRAWS["anisotropic"](capturing)
    blurred = replace(job, resources=job.resources | {"sampler": replace(TRILINEAR, min_lod=6.0)})
    result = check(job, capturing.run(blurred), pool)
    assert result.verdict == "unstable" and "anisotropic filtering" in result.reason


OVERFLOWING = """mediump float far = uv.x * 600.0;
mediump float squared = far * far;
color = vec4(vec3(sqrt(squared) / 1500.0), 1.0);"""
HALF_POSITIONS = VERTEX.replace("gl_Position = p.view", "mediump vec4 place = p.view").replace(
    "gl_PointSize = 1.0;", "gl_Position = place;"
)


@pytest.fixture(scope="module")
def phone():
    (device,) = select_devices([EMULATED_PHONE])
    with worker_class(device)(device, timeout=60) as worker:
        yield worker


def check_as_cure_does(job, captured, pool):
    return check(job, captured, pool.view(settings=pool_for(between_devices=BetweenDevices.SMALL_ROUNDING).settings))


@pytest.mark.slow
def test_an_area_that_overflows_on_a_phone_is_legal_and_is_wrong_for_a_cure(phone, pool):
    job = make_draw(OVERFLOWING, depth="D16_UNORM")
    result = check(job, phone.run(job), pool)
    assert result.verdict != "differs" and result.legal_difference.expected == "255"
    assert check_as_cure_does(job, phone.run(job), pool).verdict == "differs"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["fine mesh", "second pass", "lines"])
def test_pixels_that_tip_are_not_wrong_for_a_cure(name, capturing, pool):
    job = DRAWS[name](capturing)
    assert check_as_cure_does(job, capturing.run(job), pool).verdict == "same"


@pytest.mark.slow
def test_edges_that_half_precision_moves_are_not_reported(phone, pool):
    job = make_draw(SMOOTH, depth="D16_UNORM", size=(640, 480), vertex=HALF_POSITIONS)
    captured = phone.run(job)
    result = check(job, captured, pool)
    assert (result.verdict, result.legal_difference) == ("same", None) and "as Vulkan allows" in result.reason
