"""A large picture is drawn whole only a few times, and its vertices fit every device's buffers."""

import numpy as np
import pytest

import gpuval
from gpuval.findings.bundle import load, save
from gpuval.harness.stages import geometry
from gpuval.runtime.job import Draw
from gpuval.runtime.worker import Worker
from tests.check.pairs import binary, fragment, replay, sides

WIDTH, HEIGHT = 320, 208  # just large enough for a window
AT_ONE_PIXEL = "gl_FragCoord.x > 319.0 && gl_FragCoord.y > 207.0"


@pytest.fixture(scope="module")
def gpu(lavapipe):
    with gpuval.Gpu(lavapipe, timeout=60) as gpu:
        yield gpu


@pytest.fixture
def draws(monkeypatch):
    """The number of vertices in each draw that runs."""
    counts, run_all = [], Worker.run_all

    def counting(worker, jobs):
        jobs = list(jobs)
        counts.extend(step.vertices for job in jobs for step in job.steps if isinstance(step, Draw))
        return run_all(worker, jobs)

    monkeypatch.setattr(Worker, "run_all", counting)
    return counts


def check_pair(gpu, tmp_path, body):
    original, rewrite = map(binary, sides(fragment(body)))
    (tmp_path / "rewrite.spv").write_bytes(rewrite)
    inputs = {"uv": gpuval.Random(1, 2, seed=1)}
    return gpu.check(original, inputs, rewrite=tmp_path / "rewrite.spv", framebuffer=[WIDTH, HEIGHT])


def test_one_wrong_pixel_is_explained_and_bundled_without_drawing_the_others(gpu, pool, draws, tmp_path):
    result = check_pair(gpu, tmp_path, f"color = uv.xyxy * 0.3;\nif ({AT_ONE_PIXEL}) color.b = uv.x * <<0.5|0.75>>;")
    witness = result.witness
    assert (witness.element, witness.differing, witness.difference) == ("color(319, 207).b", 1, "beyond")
    assert witness.departure.instruction == "OpFMul"
    whole = draws.count(3 * WIDTH * HEIGHT)
    assert whole < 20 < len(draws) - whole
    assert len(result.bundle) < 100_000
    path = save(result.bundle, "shader", tmp_path)
    assert [step.vertices for step in load(path).job.steps if isinstance(step, Draw)] == [3]
    (again,) = replay(path, pool)
    assert (again.verdict, again.witness.element, again.witness.rewrite) == (
        "differs",
        witness.element,
        witness.rewrite,
    )


@pytest.mark.slow
def test_one_wrong_pixel_is_not_hidden_among_many_that_only_round_differently(gpu, tmp_path):
    body = f"color = vec4(<<uv / 3.0|uv * (1.0 / 3.0)>>, 0, 1);\nif ({AT_ONE_PIXEL}) color.r *= <<1.0|1.001>>;"
    witness = check_pair(gpu, tmp_path, body).witness
    assert witness.differing > 4096
    assert (witness.element, witness.difference) == ("color(319, 207).r", "beyond")


def test_vertices_that_fill_several_buffers_draw_the_same_picture(gpu, draws, monkeypatch):
    shader = binary(fragment("color = vec4(uv, gl_FragCoord.z, gl_FrontFacing);"))
    inputs = {"uv": gpuval.Random(0, 1, seed=1)}
    at_once = gpu.run(shader, inputs, framebuffer=[20, 10])["color"]
    monkeypatch.setattr(geometry, "MAX_BUFFER_BYTES", 5000)
    in_parts = gpu.run(shader, inputs, framebuffer=[20, 10])["color"]
    assert np.array_equal(at_once, in_parts)
    assert sorted(set(draws)) == [186, 207, 600]


@pytest.mark.slow
def test_a_shader_with_a_varying_runs_in_full_hd(gpu):
    picture = gpu.run(binary(fragment("color = uv.xyxy;")), {"uv": [0.25, 0.5]}, framebuffer=[1920, 1080])["color"]
    assert picture.shape == (1080, 1920, 4) and (picture == [0.25, 0.5, 0.25, 0.5]).all()
