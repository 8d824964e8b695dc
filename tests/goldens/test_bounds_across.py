"""`compare` and `bless` under what Vulkan allows."""

import json
from pathlib import Path

import pytest
from msgspec.structs import replace

from gpuval.commands.bless.plan import BlessTask
from gpuval.commands.compare.plan import CompareTask
from gpuval.commands.tasks import perform
from gpuval.compare.arrays import Tolerance
from gpuval.findings.bundle import save
from gpuval.instrument.definedness import TraceFailedError
from gpuval.pool.devices import DevicePool
from gpuval.spirv.enums import Glsl, Op
from gpuval.spirv.tools.sources import Input
from tests.check.pairs import compute, pool_for, replay
from tests.goldens.test_across import compared, verdicts
from tests.probe.faulty import Miscompiling

VULKAN = Tolerance(vulkan=True)
SINES = "sin-pow.comp"


def cosine_for_sine(ctx, inst):
    if inst.opcode == Op.ExtInst and inst.args[1] == Glsl.Sin:
        inst.args[1] = Glsl.Cos


def test_honest_rounding_between_drivers_is_classed_and_accepted(project, lavapipe, system_lavapipe, swiftshader):
    devices = [lavapipe, system_lavapipe, swiftshader]
    loose = compared(project, SINES, devices)
    project.hold_exactly()
    exact = compared(project, SINES, devices)
    assert {result.witness.difference for result in exact if result.witness} in (
        {"rounding"},
        {"liberty"},
        {"rounding", "liberty"},
    )
    assert [(result.verdict, result.doubts) for result in loose] == [("same", ())] * 3


def test_the_devices_out_of_bounds_are_named_though_they_are_most(project, lavapipe, tmp_path):
    class TwoFaulty(DevicePool):
        def worker(self, device, backend=None):
            worker = super().worker(lavapipe, backend)
            return Miscompiling(worker, cosine_for_sine, only="shader") if "faulty" in device.name else worker

    faulty = [replace(lavapipe, name=name, model=name) for name in ("faulty 1", "faulty 2")]
    with pool_for(*faulty, lavapipe, kind=TwoFaulty, tolerance=VULKAN) as pool:
        results = perform(CompareTask(Input(Path("shaders", SINES), SINES, True)), pool)
        assert verdicts(results) == ["differs", "differs", "same"]
        assert verdicts(replay(save(results[0].bundle, SINES, tmp_path), pool)) == verdicts(results)
    witness = results[0].witness
    assert (witness.difference, witness.inputs) == ("beyond", {"every input": "0"})
    assert (witness.departure.instruction, witness.departure.results) == ("Sin", ("0.0", "1.0"))
    assert witness.departure.sides == (lavapipe.name, "faulty 1")


def test_a_device_that_misses_only_gpuvals_own_bound_is_told_so(project, lavapipe):
    class OneFaulty(DevicePool):
        def worker(self, device, backend=None):
            worker = super().worker(lavapipe, backend)
            return Miscompiling(worker, cosine_for_sine, only="shader") if device.name == "faulty" else worker

    path = Path("shaders", "large-angle.comp")
    path.write_text(compute("dst[i] = sin(float(i & 7u) + 4.0);").text)
    with pool_for(replace(lavapipe, name="faulty", model="faulty"), lavapipe, kind=OneFaulty, tolerance=VULKAN) as pool:
        faulty, _sound = perform(CompareTask(Input(path, path.name, True)), pool)
    assert (faulty.verdict, len(faulty.witness.own_bounds)) == ("differs", 1)


def test_another_size_of_subgroup_is_a_doubt_and_no_fault(project, lavapipe, swiftshader):
    path = Path("shaders", "lanes.comp")
    path.write_text(compute("dst[i] = float(gl_SubgroupSize);", extensions="KHR_shader_subgroup_basic").text)
    with pool_for(lavapipe, swiftshader, tolerance=VULKAN) as pool:
        results = perform(CompareTask(Input(path, path.name, True)), pool)
    assert [{doubt.kind for doubt in result.doubts} for result in results] == [{"unjudged"}] * 2
    assert "differs" not in verdicts(results)


@pytest.mark.parametrize(
    "source",
    [
        compute("dst[i] = float(textureSize(t, floatBitsToInt(x)).x);", "layout(binding = 3) uniform sampler2D t;"),
        compute("dst[i] = textureLod(t[i & 1u], vec2(0.5), 0.0).x;", "layout(binding = 3) uniform sampler2D t[2];"),
    ],
    ids=["the size of a missing level", "an index that is not uniform"],
)
def test_no_device_is_blamed_for_what_the_shader_leaves_undefined(project, source, lavapipe, swiftshader):
    Path("shaders", "undefined.comp").write_text(source.text)
    results = compared(project, "undefined.comp", [lavapipe, swiftshader])
    assert set(verdicts(results)) <= {"same", "unstable"}, [result.reason for result in results]


def test_either_rounding_of_a_stored_half_is_right(project, lavapipe, swiftshader):
    """Lavapipe truncates, and SwiftShader rounds to the nearest."""
    image = "layout(binding = 3, rgba16f) writeonly uniform image2D t;"
    Path("shaders", "halves.comp").write_text(compute("imageStore(t, ivec2(i, 0), vec4(fract(x) * 0.7));", image).text)
    assert verdicts(compared(project, "halves.comp", [lavapipe, swiftshader])) == ["same", "same"]


def test_saved_results_are_judged_with_no_shader_at_hand(project, cli, lavapipe, swiftshader):
    for device in (lavapipe, swiftshader):
        assert cli("compare", f"shaders/{SINES}", "-d", device.index, "--save", "saved").returncode == 0
    assert [cli("compare", "saved", *flags).returncode for flags in (("--tolerance", "exact"), ("--strict",))] == [1, 0]


def test_one_record_serves_every_driver_and_still_catches_an_edit(project, lavapipe, system_lavapipe, swiftshader):
    pool = project.pool([lavapipe, system_lavapipe, swiftshader], tolerance=VULKAN)
    changes = perform(BlessTask(Input(Path("shaders", SINES), SINES, True)), pool)
    assert [change.action for change in changes] == ["recorded", "kept", "kept"]
    assert len(json.loads(Path("goldens/shaders", SINES, "golden.json").read_text())["records"]) == 1
    how = {"passes": ("unify-const",), "tolerance": VULKAN}
    assert project.check(SINES, swiftshader, **how).verdict == "same"
    project.edit(SINES, "sin(", "1.01 * sin(")
    assert project.check(SINES, swiftshader, **how).witness.difference == "beyond"


def test_bounds_that_run_out_of_time_leave_a_doubt_and_accuse_nobody(project, monkeypatch, lavapipe, swiftshader):
    def out_of_time(copy, run, *rest):
        run.timed_out = True
        raise TraceFailedError("no answer")

    project.bless(SINES, lavapipe)
    monkeypatch.setattr("gpuval.instrument.rounding.spread.Spread", out_of_time)
    results = [project.check(SINES, swiftshader, passes=("none",)), *compared(project, SINES, [lavapipe, swiftshader])]
    assert [(result.verdict, result.doubts[0].kind) for result in results] == [("unstable", "unjudged")] * 3
