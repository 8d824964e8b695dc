"""`gpuval compare` on a frame, whose capture is one more peer."""

import json
from contextlib import ExitStack
from itertools import cycle

import pytest
from msgspec.structs import replace

from gpuval.commands.compare.plan import CompareTask
from gpuval.commands.tasks import perform
from gpuval.loaders.search import find_inputs
from gpuval.pool.devices import DeviceRoles
from gpuval.pool.settings import BetweenDevices
from gpuval.spirv.enums import Op
from tests.cure.miscompiles import CURED_BY, miscompiling_pool, vector_max
from tests.frames.scenes import FIRST_LINE, Kernel, Quad, capture
from tests.frames.test_steps import BACKDROP, DROPPED, FAINT, LIT, OFF_SCREEN, undefined_power_is_zero

SCENE = [BACKDROP, LIT, FAINT, OFF_SCREEN, DROPPED]
PHONE = "a faulty phone (capture)"


@pytest.fixture(scope="module")
def sound(lavapipe, tmp_path_factory):
    return capture(tmp_path_factory.mktemp("frames") / "scène", lavapipe, SCENE)


@pytest.fixture(scope="module")
def faulty(lavapipe, tmp_path_factory):
    return capture(tmp_path_factory.mktemp("frames") / "frame", lavapipe, SCENE, vector_max)


@pytest.fixture(scope="module")
def warm_pool(lavapipe):
    with ExitStack() as stack:
        yield stack.enter_context(miscompiling_pool(lavapipe, vector_max, reference=False))


@pytest.fixture
def wrong(warm_pool):
    """A device that gets `max` wrong, as the faulty capture does."""
    return warm_pool.devices[0]


@pytest.fixture
def compare(warm_pool):
    def run(step, *devices, reference=None, **settings):
        roles = DeviceRoles(devices, None if reference == "capture" else reference)
        pool = warm_pool.view(roles, replace(warm_pool.settings, **settings))
        (source,) = find_inputs([step]).inputs
        return perform(CompareTask(source, reference=getattr(reference, "name", reference)), pool)

    return run


def divides_by_inverse(ctx, inst):
    """a / b becomes a * (1 / b), as Vulkan allows."""
    if inst.opcode == Op.FDiv:
        one = ctx.make(Op.FDiv, inst.type, inst.args[1], inst.args[1])
        inverse = ctx.make(Op.FDiv, inst.type, one.id, inst.args[1])
        for each in (one, inverse):
            ctx.insert(each, ctx.block_of(inst), inst)
        ctx.update(inst, Op.FMul, inst.args[0], inverse.id)


def unsteady_pool(device):
    """Return a pool whose device gets `max` wrong in every other run of the user's own modules."""
    pool = miscompiling_pool(device, vector_max, reference=False)
    run_modules, is_wrong = type(pool).run_modules, cycle([True, False])
    type(pool).run_modules = lambda self, on, *more: run_modules(
        self, on if on == device or next(is_wrong) else device, *more
    )
    return pool


def verdicts(results):
    return [result.verdict for result in results]


def test_equal_bytes_agree_with_no_instrumented_run(compare, sound, lavapipe, wrong, warm_pool, monkeypatch):
    monkeypatch.setattr(type(warm_pool), "tracing", lambda *_: pytest.fail("an instrumented copy ran"))
    results = compare(f"{sound}@10", lavapipe, wrong)
    assert [result.device for result in results] == [lavapipe.name, "faulty", f"{lavapipe.name} (capture)"]
    assert {(result.verdict, result.reason) for result in results} == {("same", "all 3 devices agree")}
    assert verdicts(compare(f"{sound}@40", lavapipe)) == ["unexercised"] * 2
    assert verdicts(compare(f"{sound}@50", lavapipe)) == ["unsupported"]


def test_one_device_is_enough_to_name_the_capture_and_its_line(compare, faulty, lavapipe):
    here, captured = compare(f"{faulty}@20", lavapipe)
    assert (here.verdict, captured.device, captured.verdict) == ("same", PHONE, "differs")
    assert captured.reason.startswith(f"out of Vulkan's bounds: disagrees with {lavapipe.name}")
    witness = captured.witness
    assert (witness.location, witness.expected) == (f"scene.frag:{FIRST_LINE + 1}", "70") and captured.bundle


def test_a_wrong_device_is_named_with_its_departure(compare, sound, lavapipe, wrong):
    results = compare(f"{sound}@20", wrong, lavapipe)
    assert verdicts(results) == ["differs", "same", "same"]
    assert results[0].witness.departure.location == f"scene.frag:{FIRST_LINE + 1}" and results[0].bundle


@pytest.mark.slow
def test_a_wrong_device_is_named_with_only_the_capture_beside_it(compare, sound, wrong):
    results = compare(f"{sound}@20", wrong)
    assert verdicts(results) == ["differs", "same"] and results[0].witness.expected == "70"


@pytest.mark.slow
def test_the_bounds_overrule_a_majority_but_not_a_reference(compare, faulty, lavapipe, wrong):
    step = f"{faulty}@20"
    assert verdicts(compare(step, lavapipe, wrong)) == ["same", "differs", "differs"]
    assert verdicts(compare(step, lavapipe, wrong, reference="capture")) == ["differs", "same", "same"]
    exact = {"between_devices": BetweenDevices.USER_TOLERANCE}
    assert verdicts(compare(step, lavapipe, wrong, **exact)) == ["differs", "same", "same"]
    assert verdicts(compare(step, lavapipe, wrong, reference=lavapipe, **exact)) == ["same", "differs", "differs"]
    assert all("no majority" in result.reason for result in compare(step, lavapipe, **exact))


@pytest.mark.slow
def test_a_reference_is_not_taken_for_the_capture_of_its_namesake(compare, lavapipe, wrong, tmp_path):
    frame = capture(tmp_path / "frame", lavapipe, [LIT], vector_max)
    manifest = json.loads((frame / "frame.json").read_text())
    (frame / "frame.json").write_text(json.dumps({**manifest, "device": {"name": lavapipe.name}}))
    assert verdicts(compare(str(frame), lavapipe, wrong, reference=lavapipe)) == ["same", "differs", "differs"]


@pytest.mark.slow
def test_with_a_pass_the_capture_votes_only_on_steps_that_it_leaves_alone(compare, sound, lavapipe, wrong):
    passes = {"passes": ("eliminate-float-equals-zero:epsilon=0",)}
    assert len(compare(f"{sound}@10", lavapipe, **passes)) == 2
    changed = compare(f"{sound}@30", lavapipe, wrong, **passes)
    assert verdicts(changed) == ["same", "same"] and all("no vote" in result.notes[-1] for result in changed)
    assert verdicts(compare(f"{sound}@30", lavapipe, **passes)) == ["same"]


@pytest.mark.slow
def test_a_workaround_makes_the_devices_agree(compare, sound, lavapipe, wrong):
    assert verdicts(compare(f"{sound}@20", lavapipe, wrong, passes=(CURED_BY[vector_max],))) == ["same", "same"]


@pytest.mark.slow
def test_a_rewrite_that_is_wrong_on_every_device_differs(compare, sound, lavapipe, wrong, tmp_path):
    tool = tmp_path / "break.sh"
    tool.write_text('#!/bin/sh\nspirv-dis "$1" | sed s/FMax/FMin/ | spirv-as --target-env vulkan1.1 -o "$2" -\n')
    tool.chmod(0o755)
    results = compare(f"{sound}@20", lavapipe, wrong, passes=(f"exec:{tool} {{in}} {{out}}",))
    assert verdicts(results) == ["differs"] * 2 and all("on every device" in each.reason for each in results)


@pytest.mark.slow
def test_what_is_undefined_accuses_no_peer(compare, lavapipe, tmp_path):
    def adds_for_multiply(ctx, inst):
        if inst.opcode == Op.FMul:
            ctx.update(inst, Op.FAdd, *inst.args)

    quad = Quad("color = vec4(isnan(pow(-1.5 - uv.x, p.gain)) ? 1.0 : 0.25, uv, 1.0);")
    undefined = capture(tmp_path / "undefined", lavapipe, [quad], undefined_power_is_zero)
    racy = capture(tmp_path / "racy", lavapipe, [Kernel("dst[0].x = src[i].x * 3.0;")], adds_for_multiply)
    assert verdicts(compare(str(undefined), lavapipe)) == ["unstable"] * 2
    here, captured = verdicts(compare(str(racy), lavapipe))
    assert here == "unstable" and captured in ("unstable", "unsupported")  # the latter if the race shows in a repeat


@pytest.mark.slow
def test_the_trusted_device_is_blamed_where_it_misses_its_own_bounds(sound, lavapipe):
    with miscompiling_pool(lavapipe, vector_max, reference=False, alone=True) as pool:
        (wrong,) = pool.devices
        sound_runs = pool.tracing(lavapipe)
        pool.tracing = lambda _: sound_runs  # its fault does not show in a copy
        assert pool.trusted == wrong
        assert verdicts(perform(CompareTask(*find_inputs([f"{sound}@20"]).inputs), pool)) == ["differs", "same"]


@pytest.mark.slow
def test_a_device_that_is_unsteady_has_no_vote(sound, lavapipe):
    with unsteady_pool(lavapipe) as pool:
        results = perform(CompareTask(*find_inputs([f"{sound}@20"]).inputs), pool.only([*pool.devices, lavapipe]))
    assert verdicts(results) == ["unstable", "same", "same"]


@pytest.mark.slow
def test_the_command_compares_real_drivers_with_the_capture(cli, faulty, lavapipe, swiftshader, tmp_path):
    devices = ["-d", lavapipe.index, "-d", swiftshader.index]
    done = cli("compare", faulty, *devices, "--steps", "10-20", "--json", "report.json", "--html", "report.html")
    results = json.loads((tmp_path / "report.json").read_text())["results"]
    failing = [(each["step"]["event"], each["device"]) for each in results if each["verdict"] != "same"]
    assert (done.returncode, len(results), failing) == (1, 6, [(20, PHONE)])
    assert cli("replay", *(tmp_path / "gpuval-findings").iterdir(), "-d", lavapipe.index).returncode == 0
    trusting = cli("compare", f"{faulty}@20", "-d", lavapipe.index, "--reference", "capture")
    assert trusting.returncode == 1 and f"disagrees with {PHONE}" in trusting.stdout


@pytest.mark.slow
def test_the_cure_for_a_legal_difference_never_names_the_capture_as_a_device(cli, lavapipe, tmp_path):
    kernel = Kernel("float y = src[i].y + 3.0;\ndst[i] = vec2(src[i].x / y * y > src[i].x, 0.5);")
    capture(tmp_path / "frame", lavapipe, [kernel], divides_by_inverse)
    done = cli("compare", "frame", "-d", lavapipe.index, "--reference", "capture")
    assert done.returncode == 0 and "Vulkan allows both" in done.stdout
    assert f"gpuval cure frame@10 -d '{lavapipe.name}'\n" in done.stdout


@pytest.mark.slow
def test_save_refuses_a_frame_and_counts_one_in_a_folder(cli, faulty, tmp_path):
    done = cli("compare", faulty, "--save", "saved")
    assert done.returncode == 2 and f"{faulty}: --save does not take a frame" in done.stderr
    assert not (tmp_path / "saved").exists()
    (faulty.parent / "flat.frag").write_text(
        "#version 450\nlayout(location=0) out vec4 c; void main() { c = vec4(1); }"
    )
    done = cli("compare", faulty.parent, "--save", "saved", "-d", "0")
    assert done.returncode == 0 and "--save does not take" in done.stdout and "1 shader" in done.stdout
