"""A window of a real draw gives its pixels the values that they have in the whole picture, from far fewer bytes."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.engine.windows import find_window
from gpuval.pool.settings import Settings
from gpuval.runtime.job import Buffer, Image, Job, Rasteriser, Read, StencilFace, Viewport
from tests.frames.real_draws import OVER, make_draw, plan_step

SIZE = (403, 301)  # no multiple of a tile, nor of a word
COUNTING = StencilFace(on_pass="INCREMENT_AND_WRAP")


def workload_of(job):
    plan = plan_step(job, {})
    return plan.step.make_scenario("step", plan.modules, Settings()).workload


def test_a_window_has_the_values_of_the_whole_draw(worker):
    job = make_draw(
        "color = texture(paint, uv) * p.tint + fract(gl_FragCoord.x * 0.1) * 0.2;",
        size=SIZE,
        depth="D32_SFLOAT_S8_UINT",
        blend=OVER,
        stencil_faces=(COUNTING, COUNTING),
        rasteriser=Rasteriser(viewport=Viewport(0, 330, 600, -330), scissor=(21, 0, 500, 301)),
    )
    whole, workload, sent = worker.run(job).data, workload_of(job), []

    def run(jobs):
        sent.extend(jobs)
        return worker.run_all(jobs)

    assert [each.field.name for each in workload.outputs] == ["color0", "color0.a", "depth", "stencil"]
    for output in workload.outputs:
        chosen = np.zeros(output.field.shape, np.bool_)
        chosen[[0, 150, 151, 200, 90, 300], [0, 200, 203, 20, 330, 402]] = True
        window = find_window(workload, output, chosen)
        (picked,), (drawn,) = window.reading(run)([job]), window.drawing(run)([job])
        wanted = window.pick(output.of(whole))
        assert len(np.unique(wanted)) > 1
        assert (window.output.of(picked.data) == wanted).all()
        assert (window.pick(output.of(drawn.data)) == wanted).all()
    assert all(len(each.resources["color0"].data) < len(whole["color0"]) / 20 for each in sent)


def test_areas_hold_each_pixel_once():
    workload = workload_of(make_draw(size=SIZE))
    rows, columns = np.nonzero(np.random.default_rng(0).random(SIZE[::-1]) < np.linspace(0, 0.03, SIZE[0]) ** 2)
    areas, times = workload.cut_to(rows, columns), np.zeros(SIZE[::-1], int)
    for x, y, width, height in areas.areas:
        times[y : y + height, x : x + width] += 1
    assert len(areas.areas) > 1 and times.max() == 1 and times[rows, columns].all()
    assert len(set(areas.places.tolist())) == len(rows)


def test_a_draw_into_one_of_several_levels_has_no_window():
    job = make_draw(depth=None)
    job = replace(job, resources=job.resources | {"color0": replace(job.resources["color0"], data=b"", mips=2)})
    assert workload_of(job).cut_to(np.array([1]), np.array([1])) is None


@pytest.mark.parametrize("area", [(90, 0, 7, 1), (-1, 0, 4, 4), (0, 0, 0, 4)])
def test_an_area_outside_its_image_is_refused(worker, area):
    job = make_draw(depth=None)
    cut = replace(job.resources["color0"], data=b"", areas=(area,))
    with pytest.raises(InputError, match="has an area that is empty or outside it"):
        worker.run(replace(job, resources=job.resources | {"color0": cut}))


def test_small_jobs_with_large_replies_do_not_block_each_other(worker):
    pictures = {"picture": Image("R8G8B8A8_UNORM", (512, 512, 1))}
    reads = Read("picture", "picture"), Read("numbers", "numbers")
    jobs = [Job({}, pictures | {"numbers": Buffer(bytes([number]) * 12_000)}, reads) for number in range(12)]
    assert [each.data["numbers"][0] for each in worker.run_all(jobs)] == list(range(12))
