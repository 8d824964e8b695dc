"""Captures that RenderDoc makes of real programs, imported and run again on the driver that made them."""

import os
import shutil
import subprocess
import sys

import pytest

from gpuval.frames.capture.importing import import_frame
from gpuval.frames.capture.replaying import find_renderdocs, read_script
from gpuval.frames.reading import open_frame
from gpuval.runtime.job import Image
from gpuval.runtime.worker import Worker
from tests.frames import binding_jobs, captures, miscompiled
from tests.frames.reproducing import count_disk_bytes, reproduce
from tests.frames.test_import import read_all
from tests.runtime.stateful_jobs import CASES

pytestmark = pytest.mark.slow

# Does what a user does in RenderDoc's window: open a capture, and run the script in the shell.
IN_THE_SHELL = """
import os, renderdoc
try:
    path = os.path.abspath("bug.rdc")
    pyrenderdoc.LoadCapture(path, renderdoc.ReplayOptions(), path, False, True)
    exec(open("export.py").read())
finally:
    os._exit(0)
"""


@pytest.mark.parametrize(("name", "least"), [("vkcube", 1), ("pygfx", 8), ("ncnn", 8), ("neverball", 100)])
def test_every_step_reproduces_its_capture(real_frame, system_lavapipe, name, least):
    outcomes = reproduce(real_frame(name), system_lavapipe)
    assert outcomes.keys() <= {"exact", "idle"} and outcomes["exact"] >= least
    manifest = open_frame(real_frame(name)).manifest
    assert (manifest.device.name, manifest.made_on) == (system_lavapipe.model, None)


def test_a_games_frame_keeps_only_what_each_draw_changed(real_frame):
    steps = len(open_frame(real_frame("neverball")).steps)
    assert steps > 300 and count_disk_bytes(real_frame("neverball")) < steps * 25_000  # one target has 1,920,000


def import_jobs(jobs, folder, device):
    """Return the frame of some Jobs. RenderDoc 1.24 can crash on lavapipe as it reads a multisampled image."""

    def is_plain(job):
        return all(each.samples == 1 for each in job.resources.values() if isinstance(each, Image))

    plain = {name: job for name, job in jobs.items() if is_plain(job)}
    ran = captures.capture_jobs(plain, folder / "jobs.rdc", device.route.icd)
    assert plain.keys() - ran <= {"last_vertex_provokes"}  # RenderDoc 1.24 hides that extension
    import_frame(folder / "jobs.rdc", folder / "frame")
    return ran, folder / "frame"


def test_each_state_of_a_draw_is_carried(tmp_path, system_lavapipe):
    ran, frame = import_jobs({name: make().job for name, make in CASES.items()}, tmp_path, system_lavapipe)
    outcomes = reproduce(frame, system_lavapipe)
    assert outcomes.keys() <= {"exact", "idle"} and outcomes["exact"] > 0.8 * len(ran)


def test_each_way_to_bind_is_carried_with_only_what_is_bound(tmp_path, system_lavapipe):
    ran, frame = import_jobs({name: make() for name, make in binding_jobs.JOBS.items()}, tmp_path, system_lavapipe)
    assert reproduce(frame, system_lavapipe) == {"exact": len(ran)}
    jobs = {name: step.job for name, step in zip(ran, read_all(frame), strict=True)}

    def list_sizes(name):
        return sorted(len(each.data) for each in jobs[name].resources.values() if hasattr(each, "data"))

    assert list_sizes("overlapping_ranges") == [512]
    assert list_sizes("ranges_of_a_large_buffer") == [4, 8]
    assert list_sizes("layer_of_a_level") == [16]
    assert list_sizes("late_vertices") == [12, 16, 48]
    assert len(jobs["one_level_from_another"].steps) == 3  # the level that is read-only is not read back


def test_a_frame_holds_the_faults_of_its_own_driver(miscompiled_frame, system_lavapipe):
    assert open_frame(miscompiled_frame).manifest.device.name == miscompiled.DEVICE
    with Worker(system_lavapipe, timeout=60) as worker:
        differs = [worker.run(step.job).data != step.captured for step in read_all(miscompiled_frame)]
    assert differs == [index in miscompiled.WRONG_STEPS for index in range(5)]


def test_a_replay_on_another_driver_is_said_to_be_one(cli, tmp_path, miscompiled_frame, system_lavapipe):
    said = cli("import", miscompiled_frame.parent / "scene.rdc", "-o", "frame", "-d", system_lavapipe.model).stdout
    assert f"replay on {system_lavapipe.model}" in said
    assert f"Warning: the capture was made on {miscompiled.DEVICE}" in said
    assert reproduce(tmp_path / "frame", system_lavapipe) == {"exact": 5}


def test_qrenderdoc_exports_the_same(tmp_path, real_capture, real_frame):
    import_frame(real_capture("vkcube"), tmp_path / "frame", renderdoc=captures.find_program("qrenderdoc"))
    assert read_all(tmp_path / "frame") == read_all(real_frame("vkcube"))


@pytest.mark.parametrize("way", ["python", "shell"])
def test_the_script_is_run_by_hand(tmp_path, real_capture, real_frame, system_lavapipe, way):
    shutil.copy(real_capture("vkcube"), tmp_path / "bug.rdc")
    (tmp_path / "export.py").write_text(read_script())
    (tmp_path / "user.py").write_text(IN_THE_SHELL)
    (tmp_path / "qrenderdoc").mkdir()
    (tmp_path / "qrenderdoc/UI.config").write_text('{"rdocConfigData": 1, "Analytics_TotalOptOut": true}')
    line = [next(find_renderdocs(None)), "export.py", "bug.rdc"]
    if way == "shell":
        line = captures.with_display(captures.find_program("qrenderdoc"), "--python", "user.py")
    variables = {"VK_ICD_FILENAMES": system_lavapipe.route.icd}
    variables |= dict.fromkeys(("HOME", "XDG_DATA_HOME", "RENDERDOC_TEMP"), str(tmp_path))
    subprocess.run([*captures.ALONE, *line], cwd=tmp_path, env=os.environ | variables, check=True)
    manifest = import_frame(tmp_path / "bug.gpuval.zip", tmp_path / "frame")
    assert (manifest.device.name, manifest.device.driver) == (system_lavapipe.model, "")
    assert read_all(tmp_path / "frame") == read_all(real_frame("vkcube"))


@pytest.mark.parametrize(
    ("spoil", "flags", "complaint"),
    [
        (lambda data: data.replace(b"Vulkan", b"OpenGL", 1), (), "it is a capture of OpenGL, and only those of Vulkan"),
        (lambda data: data[:9] + b"\x7f" + data[10:], (), "it needs the version of RenderDoc that made it, or a later"),
        (lambda data: data[:100], (), "it cannot be opened"),
        (lambda data: data, ("-d", "swiftshader"), "it does not replay on SwiftShader"),
        (lambda data: data, ("-d", "emulated-phone"), "only on this machine's own drivers"),
        (lambda data: data, ("--renderdoc", sys.executable), "neither qrenderdoc nor a Python with the renderdoc"),
    ],
)
@pytest.mark.usefixtures("swiftshader")
def test_a_capture_that_cannot_be_imported_says_why(cli, tmp_path, real_capture, spoil, flags, complaint):
    (tmp_path / "bug.rdc").write_bytes(spoil(real_capture("pygfx").read_bytes()))
    done = cli("import", "bug.rdc", "-o", "frame", *flags)
    assert done.returncode == 2 and complaint in done.stderr
    assert os.listdir(tmp_path) == ["bug.rdc"]
