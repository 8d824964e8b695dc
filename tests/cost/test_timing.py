"""The plumbing, on real drivers. Nothing here depends on how long anything takes."""

import struct

import pytest

import gpuval
from gpuval.base.errors import InputError
from gpuval.commands.cost.enlarging import TimedJobs
from gpuval.commands.cost.timing import InputToTime
from gpuval.engine.flow import CheckInputs, run_checks
from gpuval.pairs.modules import paired
from gpuval.runtime.job import Buffer, Dispatch, Draw, Job, Read, Timestamp, Write
from gpuval.runtime.worker import Worker
from tests.check.pairs import binary, compute, fragment, pool_for, sides, vertex
from tests.support import ROOT

STAMPED = Job({}, {"b": Buffer(bytes(4))}, (Timestamp("0"), Write("b", 0, b"abcd"), Timestamp("1"), Read("b", "b")))
COUNTER = "layout(binding = 3) buffer Counter { uint count; };"


def test_timestamps_count_from_the_first_and_can_be_taken_again(worker):
    for outputs in worker.run_all([STAMPED] * 2):
        first, second = (struct.unpack("<d", outputs.data[label])[0] for label in "01")
        assert (outputs.data["b"], first) == (b"abcd", 0)
        assert 0 <= second < 1e12


def test_timestamps_are_clean_under_the_validation_layer(lavapipe, layer):
    with Worker(lavapipe, timeout=60, validate=True) as worker:
        assert len(worker.run_all([STAMPED] * 2)[1].data) == 3


def test_two_outputs_cannot_share_a_label(worker):
    with pytest.raises(InputError, match="the label 'a'"):
        worker.run(Job({}, {}, (Timestamp("a"), Timestamp("a"))))


@pytest.fixture(scope="module")
def pool(swiftshader):
    with pool_for(swiftshader, budget=0) as pool:
        yield pool


@pytest.mark.parametrize(
    ("source", "grown"),
    [
        (compute("dst[i] = <<x + 1.0|1.0 + x>>;"), {"groups": (2, 16, 1)}),
        (compute("dst[i] = <<x + 1.0|1.0 + x>> + float(gl_NumWorkGroups.y);"), {"repeats": 16}),
        (compute("if (i == 0) dst[atomicAdd(count, 1) % 8] = <<x + 1.0|1.0 + x>>;", COUNTER), {"reached": 1}),
        (fragment("color = vec4(<<uv + 1.0|1.0 + uv>>, 0, 1);"), {"size": (64, 64)}),
        (fragment("color = vec4(<<uv + 1.0|1.0 + uv>>, gl_FragCoord.xy);"), {"instances": 16}),
        (vertex("shade.x = <<p.gain + 1.0|1.0 + p.gain>>;"), {"instances": 16}),
    ],
)
@pytest.mark.sampled
def test_work_grows_only_where_the_shader_cannot_see(source, grown, pool):
    modules = paired("shader", *map(binary, sides(source)), ("original", "rewrite"))
    (device,), kept = pool.devices, InputToTime()
    run_checks(CheckInputs("shader", {"shader": modules}, (), True), pool, {device: [kept.consider]})
    scenario = kept.scenario
    job, reached = TimedJobs(scenario).make_job(scenario.workload.rewrites, 16)
    steps = [step for step in job.steps if isinstance(step, Dispatch | Draw)]
    facts = {"reached": reached, "repeats": len(steps)}
    for name, wanted in ({"reached": 16, "repeats": 1} | grown).items():
        assert facts.get(name, getattr(steps[0], name, None)) == wanted
    assert len(pool.worker(device).run(job).data) == 2


def test_the_flag_adds_a_cost_and_changes_no_verdict(cli, swiftshader):
    shaders = [ROOT / "shaders" / name for name in ("exact-zero.comp", "sin-pow.comp")]
    done = cli("check", *shaders, "-d", swiftshader.index, "--cost", "--budget", 0, "--no-project", report=True)
    changed, unchanged = (done.results[str(shader)] for shader in shaders)
    assert (done.returncode, unchanged["verdict"], unchanged.get("cost")) == (0, "unchanged", None)
    assert 0 < changed["cost"]["low"] <= changed["cost"]["ratio"] <= changed["cost"]["high"]


def test_the_api_times_a_kernel_whose_invocations_race(swiftshader):
    original, rewrite = map(binary, sides(compute("dst[0] += <<x + 1.0|1.0 + x>>;")))
    with gpuval.Gpu(swiftshader, cost=True, timeout=60) as gpu:
        assert gpu.check(original, rewrite=rewrite).cost.ratio > 0
