"""Screening, mutants and the first departure work in draws with indices, instances, overdraw and a depth test."""

import numpy as np
import pytest
from msgspec.structs import replace

from gpuval.engine.observe import ScenarioRunner
from gpuval.runtime.job import Binding, Buffer, Descriptor, Read
from tests.check.pairs import pool_for
from tests.cure.miscompiles import miscompiling_pool
from tests.frames.real_draws import (
    FIRST_LINE,
    FRAGMENT,
    OVER,
    VERTEX,
    compiled,
    make_draw,
    plan_step,
    with_contents,
    with_state,
)
from tests.frames.test_bounds import adds_for_scaling, subtracts_scalars


@pytest.fixture(scope="module")
def pool(lavapipe):
    with pool_for(lavapipe) as pool:
        yield pool


def screen(job, pool):
    plan = plan_step(job, {})
    scenario = plan.step.make_scenario("step", plan.modules, pool.settings)
    return ScenarioRunner(pool, pool.devices[0]).screen(scenario, thorough=True)


def test_each_indexed_vertex_of_each_instance_has_a_lane(pool):
    vertex, _ = screen(make_draw(cells=2, instances=2, first_instance=7), pool)
    assert vertex.fault is None
    assert vertex.bits[:, 0].tolist() == [True] * 18


@pytest.mark.slow
def test_a_hidden_fragment_is_not_screened(pool):
    job = make_draw("float table[2] = float[](0.2, 0.4);\ncolor = vec4(table[int(uv.x * 4.0)]);")
    assert screen(job, pool)[1].fault.kind == "index"
    near = np.zeros(96 * 72, np.float32).tobytes()
    assert screen(with_contents(job, depth=near), pool)[1].fault is None


@pytest.mark.slow
def test_overdraw_and_shared_vertices_are_no_race(pool):
    storage = "layout(std430, binding = 2) buffer Marks { float marks[]; };\nvoid main"
    vertex = VERTEX.replace("void main", storage).replace("gl_PointSize =", "marks[gl_VertexIndex] = light; //")
    fragment = FRAGMENT.format("marks[100 + int(gl_FragCoord.y) * 96 + int(gl_FragCoord.x)] = light;\ncolor = p.tint;")
    job = make_draw(vertex=vertex)
    job = with_state(job, bindings=(*job.steps[0].bindings, Binding(0, 2, "storage_buffer", (Descriptor("marks"),))))
    job = replace(
        job,
        modules=job.modules | {"scene.frag": compiled(fragment.replace("void main", storage), "frag")},
        resources=job.resources | {"marks": Buffer(bytes(4 * (100 + 96 * 72)))},
        steps=(*job.steps, Read("marks", "marks")),
    )
    screenings = screen(job, pool)
    assert [each.fault for each in screenings] == [None, None]
    assert all(each.trace.logs for each in screenings)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("fault", "line"), [(adds_for_scaling, f"frag:{FIRST_LINE + 1}"), (subtracts_scalars, "vert:8")]
)
def test_the_first_departure_is_found_under_overdraw(fault, line, lavapipe, pool):
    job = make_draw(blend=OVER, instances=2, size=(400, 300))
    captured = pool.worker(lavapipe).run(job).data
    only = f"scene.{line[:4]}"

    def in_one_stage(ctx, inst):
        if (ctx.module.entry_points[0].args[0] == 0) == only.endswith("vert") and inst.origin is not None:
            fault(ctx, inst)

    with miscompiling_pool(lavapipe, in_one_stage, reference=False) as faulty:
        (result,) = plan_step(job, captured).make_results(faulty)
    assert result.verdict == "differs"
    assert result.witness.departure.location == f"scene.{line}"


@pytest.mark.slow
@pytest.mark.parametrize(("depth", "verdict"), [(1.0, "same"), (0.0, "unexercised")])
def test_changed_code_counts_only_where_it_is_drawn(depth, verdict, pool):
    job = make_draw("color = p.tint.a == 0.0 ? vec4(1) : texture(paint, uv);", blend=OVER, instances=2)
    job = with_contents(job, depth=np.full(96 * 72, depth, np.float32).tobytes())
    (result,) = plan_step(job, {}, ("eliminate-float-equals-zero",)).make_results(pool)
    assert result.verdict == verdict
    assert [site.executed for site in result.sites] == [verdict == "same"]
