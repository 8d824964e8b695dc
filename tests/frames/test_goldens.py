"""`gpuval bless` on a frame, and the checks that its goldens then serve."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from gpuval.base.errors import InputError
from gpuval.commands.bless.plan import BlessTask
from gpuval.commands.bless.policy import Policy
from gpuval.commands.cure.plan import CureTask
from gpuval.commands.tasks import Task, list_orphans, perform
from gpuval.goldens import store
from gpuval.loaders.search import find_inputs
from gpuval.passes.pipeline import NO_PASS
from gpuval.pool.devices import DeviceRoles
from gpuval.pool.settings import Settings
from tests.cure.miscompiles import CURED_BY, miscompiling_pool, vector_max
from tests.frames import test_compare
from tests.frames.scenes import FRAGMENT, Kernel, Quad, capture
from tests.frames.test_compare import divides_by_inverse, unsteady_pool
from tests.frames.test_steps import BACKDROP, LIT
from tests.support import DATA

OF_LIT = Path("goldens/frame@20/golden.json")

faulty, warm_pool, wrong = test_compare.faulty, test_compare.warm_pool, test_compare.wrong


class FrameProject:
    """A folder with a frame whose step 20 was captured wrong."""

    def __init__(self, pool, device):
        self._pool, self._device = pool, device

    def run(self, make_task, name, devices, reference=None, **settings):
        pool = self._pool.view(DeviceRoles(devices or (self._device,), reference), Settings(**settings))
        return [result for source in find_inputs([name]).inputs for result in perform(make_task(source), pool)]

    def bless(self, name, *devices, **policy):
        return self.run(lambda source: BlessTask(source, policy=Policy(**policy)), name, devices)

    def check(self, name, *devices, passes=(NO_PASS,), **settings):
        return self.run(Task, name, devices, passes=passes, **settings)


@pytest.fixture
def project(faulty, warm_pool, lavapipe, tmp_path, monkeypatch):
    shutil.copytree(faulty, tmp_path / "frame")
    monkeypatch.chdir(tmp_path)
    return FrameProject(warm_pool, lavapipe)


def verdicts(results):
    return [result.verdict for result in results]


def actions(results):
    return [result.action for result in results]


def stored_files():
    return {str(path): path.read_bytes() for path in Path("goldens").rglob("*") if path.is_file()}


def relabel(device, manifest=OF_LIT):
    """Make the golden's first record count as this device's own."""
    golden = json.loads(manifest.read_text())
    driver = f"{device.driver} {device.driver_version}"
    golden["records"][0]["made_on"] = {"vendor": device.vendor, "device": device.model, "driver": driver}
    manifest.write_text(json.dumps(golden))


def test_a_golden_takes_the_place_of_a_wrong_capture(project, wrong):
    assert actions(project.bless("frame")) == ["recorded"] * 4 + ["skipped"]
    files = stored_files()
    assert sorted(Path(name).parent.name for name in files) == [f"frame@{event}" for event in (10, 20, 20, 30, 40)]
    assert max(map(len, files.values())) < 600
    results = project.check("frame", goldens_required=True)
    assert verdicts(results) == ["same", "same", "same", "unexercised", "unsupported"]
    assert results[1].reason == "meets the golden"
    (missed,) = project.check("frame@20", wrong)
    assert (missed.reason, missed.witness.expected, missed.golden_stale) == ("the shader misses the golden", "70", True)
    assert actions(project.bless("frame")) == ["kept"] * 4 + ["skipped"] and stored_files() == files


def test_the_stored_sample_of_version_1_opens(project, lavapipe, wrong):
    shutil.copytree(DATA / "step-goldens-1", "sample")
    settings = {"root": Path("sample"), "goldens": Path("sample/goldens"), "goldens_required": True}
    results = project.check("sample/frame", lavapipe, wrong, **settings)
    assert [(result.verdict, result.reason.partition(";")[0]) for result in results] == [
        *[("same", "meets the golden")] * 3,
        ("same", "meets the golden's device override"),
    ]


@pytest.mark.slow
def test_a_golden_can_be_required_or_left_out(project):
    (missing,) = project.check("frame@20", goldens_required=True)
    assert missing.verdict == "error" and "no such golden" in missing.reason and missing.golden_stale
    assert verdicts(project.check("frame@20", passes=(CURED_BY[vector_max],), goldens_required=True)) == ["error"]
    assert verdicts(project.run(CureTask, "frame@20", (), goldens_required=True)) == ["error"]
    project.bless("frame@20")
    assert "the capture" in project.check("frame@20", goldens_ignored=True)[0].reason


@pytest.mark.slow
def test_only_the_device_that_made_a_golden_is_held_to_its_bits(project, lavapipe):
    capture(Path("sums"), lavapipe, [Kernel("dst[i] = vec2(src[i].x / (src[i].y + 3.0));")])
    with miscompiling_pool(lavapipe, divides_by_inverse, reference=False) as pool:
        rounding = FrameProject(pool, pool.devices[0])
        assert rounding.bless("sums")[0].reason == "unlike the capture in memory"
    (elsewhere,) = project.check("sums")
    assert elsewhere.verdict == "same" and "by rounding" in elsewhere.reason
    assert actions(project.bless("sums")) == ["kept"]
    relabel(lavapipe, Path("goldens/sums@10/golden.json"))
    assert verdicts(project.check("sums")) == ["differs"]


@pytest.mark.slow
def test_a_device_that_misses_the_golden_gets_an_override_until_it_is_pruned(project, lavapipe, wrong):
    results = project.bless("frame@20", lavapipe, wrong)
    assert actions(results) == ["recorded", "override"] and results[1].witness.expected == "70"
    assert verdicts(project.check("frame@20", lavapipe, wrong)) == ["same", "same"]
    assert actions(project.bless("frame@20", prune=True)) == ["kept", "removed"]
    assert verdicts(project.check("frame@20", lavapipe, wrong)) == ["same", "differs"]


@pytest.mark.slow
def test_blessing_shows_what_changed_and_drops_the_old_blob(project, lavapipe, wrong):
    project.bless("frame@20")
    relabel(wrong)
    (change,) = project.run(BlessTask, "frame@20", (wrong,), details=True)
    assert (change.action, change.witness.expected) == ("changed", "70")
    assert change.pictures and list(stored_files()) == [str(OF_LIT)]  # it equals the capture now


@pytest.mark.slow
def test_a_rewrite_is_held_to_the_golden(project, lavapipe, wrong):
    project.bless("frame")
    passes = (CURED_BY[vector_max],)
    assert verdicts(project.check("frame@20", lavapipe, wrong, passes=passes)) == ["same", "fixed"]
    assert verdicts(project.check("frame@30", passes=("eliminate-float-equals-zero:epsilon=0",))) == ["same"]
    # This pass leaves the step alone, which is still held to its golden.
    assert verdicts(project.check("frame@20", wrong, passes=("eliminate-float-equals-zero",))) == ["differs"]
    shader = json.loads(Path("frame/frame.json").read_text())["steps"][1]["shaders"][1]
    rewrite = Path(shader.removesuffix(".spv"))
    rewrite.write_text(FRAGMENT.format(body=LIT.body.replace("max", "min")))
    (result,) = project.run(lambda source: Task(source, rewrite), "frame@20", ())
    assert result.reason == "the rewrite misses the golden, which the original meets" and not result.golden_stale


@pytest.mark.slow
def test_a_reference_overrules_what_the_wrong_device_recorded(project, lavapipe, wrong):
    project.bless("frame@20", lavapipe, wrong)
    assert verdicts(project.check("frame@20", wrong)) == ["same"]
    assert verdicts(project.check("frame@20", wrong, reference=lavapipe)) == ["differs"]
    passes = (CURED_BY[vector_max],)
    assert verdicts(project.check("frame@20", wrong, reference=lavapipe, passes=passes)) == ["fixed"]
    assert verdicts(project.run(CureTask, "frame@20", (wrong,), reference=lavapipe, passes=passes)) == ["fixed"]


@pytest.mark.slow
def test_a_new_import_needs_new_goldens_and_leaves_orphans(project, lavapipe, wrong):
    project.bless("frame", lavapipe, wrong)
    shutil.rmtree("frame")
    capture(Path("frame"), lavapipe, [BACKDROP, LIT._replace(gain=0.25)])
    kept, stale = project.check("frame")
    assert (kept.verdict, stale.verdict, stale.golden_stale) == ("same", "error", True)
    assert stale.reason.startswith(f"{OF_LIT}: no longer fits: the frame was imported anew")
    assert actions(project.bless("frame@20")) == ["recorded", "removed"]
    assert verdicts(project.check("frame")) == ["same", "same"]
    gone = [Path(f"goldens/frame@{event}/golden.json") for event in (30, 40)]
    for typed in ("frame", "frame@10", "."):
        assert list_orphans(find_inputs([typed], events=[range(10, 11)]), Settings()) == gone
    Path("frame/frame.json").write_text("{")
    assert list_orphans(find_inputs(["."]), Settings()) == []


@pytest.mark.slow
def test_a_renamed_frame_keeps_its_goldens(project):
    project.bless("frame@20")
    Path("frame").rename("scène [1]")
    (result,) = project.check("scène [1]@20")
    assert result.verdict == "same" and "old name" in result.notes[0]
    assert project.bless("scène [1]@20")[0].reason == "moved from goldens/frame@20"
    assert {Path(name).parent.name for name in stored_files()} == {"scène [1]@20"}


@pytest.mark.slow
def test_no_values_are_kept_for_what_is_undefined(project, lavapipe):
    partly = Quad("color = vec4(uv.x < 0.5 ? pow(-1.5 - uv.x, p.gain) : 0.5, uv, 1.0);")
    wholly = Quad("color = vec4(pow(-1.5 - uv.x, p.gain));")
    capture(Path("odd"), lavapipe, [Kernel("dst[0].x = src[i].x;"), wholly, partly])
    assert actions(project.bless("odd")) == ["skipped", "skipped", "recorded"]
    records = [json.loads(Path(f"goldens/odd@{n}/golden.json").read_text())["records"][0] for n in (10, 20, 30)]
    assert ["outputs" in record for record in records] == [False, False, True] and "undefined" in records[2]
    assert verdicts(project.check("odd", goldens_required=True)) == ["unstable", "unstable", "same"]
    files = stored_files()
    assert actions(project.bless("odd")) == ["skipped", "skipped", "kept"] and stored_files() == files


@pytest.mark.slow
def test_no_values_are_kept_from_a_device_that_is_unsteady(project, lavapipe):
    with unsteady_pool(lavapipe) as pool:
        unsteady = FrameProject(pool, pool.devices[0])
        (result,) = unsteady.bless("frame@20")
        assert (result.action, result.verdict) == ("skipped", "unstable") and 'outputs":' not in OF_LIT.read_text()
        assert actions(project.bless("frame@20")) == ["recorded"]
        files = stored_files()
        assert actions(unsteady.bless("frame@20")) == ["failed"] and stored_files() == files


def cut_blob(manifest):
    (blob,) = manifest.parent.glob("*.z")
    blob.write_bytes(blob.read_bytes()[:40])


def editing(old, new):
    return lambda manifest: manifest.write_text(manifest.read_text().replace(old, new))


@pytest.mark.slow
@pytest.mark.parametrize(
    "damage",
    [
        cut_blob,
        lambda manifest: next(manifest.parent.glob("*.z")).unlink(),
        editing("9216", "500000000"),
        editing("color0", "color1"),
        editing('"all"', '"vendor"'),
        editing('"step":', '"failure": ["same", ""], "step":'),
        editing("}", ""),
    ],
)
def test_a_damaged_golden_is_an_error_until_it_is_blessed_afresh(project, damage):
    project.bless("frame@20")
    whole = stored_files()
    damage(OF_LIT)
    damaged = stored_files()
    for (result,) in (project.check("frame@20"), project.bless("frame@20")):
        assert result.verdict == "error" and result.reason.startswith(f"{OF_LIT}: damaged")
    assert stored_files() == damaged
    assert actions(project.bless("frame@20", fresh=True)) == ["recorded"] and stored_files() == whole


@pytest.mark.slow
def test_a_later_version_is_never_overwritten(project):
    project.bless("frame@20")
    editing('"version": 1', '"version": 2')(OF_LIT)
    assert "upgrade gpuval" in project.bless("frame@20", fresh=True)[0].reason


@pytest.mark.slow
def test_a_write_that_fails_leaves_the_old_golden_whole(project, lavapipe, wrong, monkeypatch):
    project.bless("frame@20", wrong)
    before = stored_files()

    def refuse(path, data):
        raise InputError(f"{path}: cannot write: No space left on device")

    monkeypatch.setattr(store, "write_atomic", refuse)  # the blob is written by then, and the manifest is not
    assert verdicts(project.bless("frame@20", lavapipe)) == ["error"] and stored_files() == before


@pytest.mark.slow
def test_merge_keeps_the_records_of_both_branches(project, lavapipe, wrong):
    project.bless("frame@20", wrong)
    theirs = OF_LIT.read_text()
    project.bless("frame@20", fresh=True)
    OF_LIT.write_text(f"<<<<<<< ours\n{OF_LIT.read_text()}=======\n{theirs}>>>>>>> theirs\n")
    assert "merge conflict" in project.check("frame@20")[0].reason
    project.bless("frame@20", merge=True)
    assert verdicts(project.check("frame@20", lavapipe, wrong)) == ["same", "same"]


@pytest.mark.slow
def test_a_known_failure_excuses_a_miss_of_the_golden(project, wrong):
    project.bless("frame@20")
    Path("goldens/known-failures.toml").write_text('[[failure]]\nshader = "frame"\ndevice = "faulty"\nreason = "max"\n')
    assert project.check("frame@20", wrong)[0].known == "max"


@pytest.mark.slow
def test_the_commands_and_pytest_bless_a_frame(project, cli, lavapipe):
    device = ["-d", lavapipe.index]
    assert cli("bless", "frame@50", *device).returncode == 2  # nothing was recorded
    assert cli("bless", "frame", *device).returncode == 0
    files = stored_files()
    assert cli("bless", ".", "--steps", "20", "--prune", *device).returncode == 0 and stored_files() == files
    assert cli("check", "frame", "--goldens", "goldens", *device).returncode == 0
    shutil.rmtree("goldens")
    line = [sys.executable, "-m", "pytest", "frame", "--gpuval-bless", f"--gpuval-device={lavapipe.index}"]
    done = subprocess.run(line, capture_output=True, text=True)
    assert "3 passed, 2 skipped" in done.stdout and stored_files() == files
    shutil.rmtree("frame")
    cli("bless", ".", "--prune", *device)
    assert stored_files() == {}
