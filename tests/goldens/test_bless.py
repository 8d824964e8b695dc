import errno
import json
import lzma
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from gpuval.goldens import store
from gpuval.goldens.recording import DeviceRecord, DeviceScope, find_serving_record

DENORMAL, RATIO, NONE = "denormal-zero.comp", "exact-zero.comp", ("unify-const",)
GPUVAL = [sys.executable, "-m", "gpuval"]


def manifest(name):
    return Path("goldens/shaders", name, "golden.json")


def scopes(name):
    return [(record.scope, record.made_on.vendor) for record in store.load(manifest(name)).records]


def test_the_most_specific_record_wins():
    phone = DeviceScope("Qualcomm", "Adreno 740", "v1")
    records = [DeviceRecord(scope=scope, made_on=phone, answers=()) for scope in ("driver", "all", "device", "vendor")]
    others = [("Qualcomm", "Adreno 740", "v2"), ("Qualcomm", "Adreno 650", "v1"), ("Arm", "Mali", "v1")]
    chosen = [
        find_serving_record(records, device).scope for device in (phone, *(DeviceScope(*other) for other in others))
    ]
    assert chosen == ["driver", "device", "vendor", "all"]


def test_an_override_is_stored_only_where_a_device_differs(project, lavapipe, system_lavapipe, swiftshader):
    project.hold_exactly()
    devices = lavapipe, system_lavapipe, swiftshader
    assert project.bless(DENORMAL, *devices) == ["recorded", "kept", "override"]
    assert scopes(DENORMAL) == [("all", "Mesa"), ("device", "Google")]
    before = project.files()
    assert sum(map(len, before.values())) < 16_000
    assert project.bless(DENORMAL, *reversed(devices)) == ["kept"] * 3
    assert project.files() == before
    assert {project.check(DENORMAL, device, passes=NONE).verdict for device in devices} == {"same"}
    assert project.bless(DENORMAL, lavapipe, prune=True) == ["kept", "removed"]
    assert scopes(DENORMAL) == [("all", "Mesa")] and len(project.files()) == 3
    assert project.check(DENORMAL, swiftshader, passes=NONE).verdict == "differs"


def test_a_wide_override_never_takes_the_base_from_its_device(project, lavapipe, system_lavapipe, swiftshader):
    project.hold_exactly()
    project.bless("fma-residue.comp", lavapipe, system_lavapipe, swiftshader, scope="vendor")
    assert scopes("fma-residue.comp") == [("all", "Mesa"), ("device", "Mesa"), ("vendor", "Google")]


def test_an_edit_drops_overrides_only_if_it_changes_the_outputs(project, lavapipe, swiftshader):
    project.hold_exactly()
    project.bless(DENORMAL, lavapipe, swiftshader)
    project.edit(DENORMAL, "// Is", "// So, is")
    assert project.bless(DENORMAL) == ["kept"]
    assert len(scopes(DENORMAL)) == 2
    project.edit(DENORMAL, "==", "!=")
    assert project.bless(DENORMAL) == ["changed", "removed"]
    assert project.check(DENORMAL, passes=NONE).verdict == "same"


def test_a_golden_is_three_files_and_a_fraction_of_its_values(project):
    head = "#version 450\nlayout(local_size_x = 1024) in;\nlayout(binding = 0) buffer B { float v[]; };\n"
    project.write("one.comp", head + "void main() { uint i = gl_GlobalInvocationID.x; if (i % 64 == 0) v[i] += 1; }")
    assert project.bless("one.comp") == ["recorded"]
    assert sorted(path.suffix for path in project.files()) == [".json", ".xz", ".xz"]
    raw = sum(sample.inputs["v"].values.nbytes for sample in store.load(manifest("one.comp")).samples)
    assert sum(map(len, project.files().values())) < raw / 3


def _edit_manifest(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def _edit_archive(path, old, new):
    data = lzma.decompress(path.read_bytes())
    assert old in data
    path.write_bytes(lzma.compress(data.replace(old, new)))


DAMAGE = {
    "cut short": lambda values, _: values.write_bytes(values.read_bytes()[:-8]),
    "gone": lambda values, _: values.unlink(),
    "an LFS pointer": lambda values, _: values.write_text("version https://git-lfs.github.com/spec/v1"),
    "a merge conflict": lambda _, path: _edit_manifest(path, "{", "<<<<<<< HEAD\n{"),
    "a path outside": lambda values, path: _edit_manifest(path, values.name, f"../{RATIO}/{values.name}"),
    "another dispatch": lambda values, _: _edit_archive(values, b'"groups":[2', b'"groups":[1'),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_golden_says_so_and_only_fresh_replaces_it(project, damage):
    project.bless(RATIO)
    before, (values,) = project.files(), manifest(RATIO).parent.glob("values.*")
    DAMAGE[damage](values, manifest(RATIO))
    result = project.check(RATIO, passes=NONE)
    assert (result.verdict, "golden.json: " in result.reason) == ("error", True)
    assert (values.name in result.reason) == (manifest(RATIO).read_bytes() == before[manifest(RATIO)])
    damaged = project.files()
    assert (project.bless(RATIO), project.files()) == (["failed"], damaged)
    assert (project.bless(RATIO, fresh=True), project.files()) == (["recorded"], before)


def test_line_endings_and_a_newer_version(project):
    project.bless(RATIO)
    clean = project.check(RATIO, passes=NONE)
    for path in (manifest(RATIO), Path("shaders", RATIO)):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    result = project.check(RATIO, passes=NONE)
    assert (result.verdict, result.notes) == ("same", clean.notes)
    manifest(RATIO).write_text('{"version": 3}')
    assert project.bless(RATIO) == ["failed"]
    assert "upgrade gpuval" in project.check(RATIO).reason


def test_a_link_does_not_lead_a_write_outside(project, tmp_path):
    (tmp_path / "elsewhere").mkdir()
    Path("goldens").mkdir()
    Path("goldens/shaders").symlink_to(tmp_path / "elsewhere")
    assert project.bless(RATIO) == ["failed"]
    assert not list((tmp_path / "elsewhere").iterdir())


@pytest.mark.parametrize("room", [0, 1, 2])
def test_a_full_disk_changes_nothing(project, monkeypatch, room):
    project.bless(RATIO)
    before, writes, write = project.files(), iter(range(99)), os.replace
    project.edit(RATIO, "pairs[i].x /", "-pairs[i].x /")
    project.check(RATIO, passes=NONE)  # compiles it

    def limited(draft, path):
        if next(writes) < room:
            return write(draft, path)
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(os, "replace", limited)
    assert project.bless(RATIO) == ["failed"]
    assert project.files() == before


def test_a_kill_before_the_manifest_leaves_the_old_golden(project):
    project.bless(RATIO)
    before = project.files()
    project.edit(RATIO, "pairs[i].x /", "-pairs[i].x /")
    script = """
import os, sys
from gpuval.cli.main import main
sys.addaudithook(lambda event, args: event == "os.rename" and "golden.json" in str(args[1]) and os.kill(os.getpid(), 9))
main()"""
    done = subprocess.run([sys.executable, "-c", script, "bless", f"shaders/{RATIO}"], timeout=120)
    assert done.returncode == -signal.SIGKILL
    assert before.items() < project.files().items()
    project.edit(RATIO, "-pairs[i].x /", "pairs[i].x /")
    assert project.check(RATIO, passes=NONE).verdict == "same"
    assert project.bless(RATIO) == ["kept"]
    assert project.files() == before


def test_two_runs_at_once_both_count(project, lavapipe, swiftshader):
    project.hold_exactly()
    devices = lavapipe, swiftshader
    runs = [
        subprocess.Popen([*GPUVAL, "bless", f"shaders/{DENORMAL}", "--tolerance", "exact", "-d", device.name])
        for device in devices
    ]
    assert [run.wait(120) for run in runs] == [0, 0]
    assert [project.check(DENORMAL, device, passes=NONE).verdict for device in devices] == ["same", "same"]


@pytest.mark.slow
def test_from_a_folder_to_a_red_run_and_its_page(cli, tmp_path, project):
    for path in Path("shaders").iterdir():
        if path.name not in (RATIO, DENORMAL, "fullscreen.vert"):
            path.unlink()
    assert "3 recorded" in cli("bless", "shaders").stdout
    assert cli("check", "shaders", "--goldens", "goldens").returncode == 0
    project.edit(RATIO, " / ", " * ")
    done = cli("check", "shaders", "--goldens", "goldens", "--html", "report", report=True)
    assert (done.returncode, done.results[RATIO]["verdict"]) == (1, "differs")
    assert done.results[RATIO]["reason"] in Path("report/index.html").read_text()
    Path("shaders", DENORMAL).unlink()
    done = cli("bless", "shaders", "--prune", "--json", "changes.json")
    assert re.search(r"the shader was edited: 1\d\d of 128 elements", done.stdout)
    assert json.loads(Path("changes.json").read_text())["results"][0]["witness"]["element"].startswith("ratios[")
    assert sorted(os.listdir("goldens/shaders")) == [RATIO, "fullscreen.vert"]
    assert cli("bless", "absent.comp").returncode == 2


def test_blessing_and_pruning_from_a_subfolder_keep_to_the_same_goldens(project, cli, tmp_path):
    Path("more").mkdir()
    Path("more", DENORMAL).write_bytes(Path("shaders", DENORMAL).read_bytes())
    project.bless(RATIO)
    before = project.files()
    assert cli("bless", DENORMAL, "--goldens", "../goldens", cwd=tmp_path / "shaders").returncode == 0
    assert manifest(DENORMAL).exists()
    assert cli("bless", ".", "--goldens", "../goldens", "--prune", cwd=tmp_path / "more").returncode == 0
    assert before.items() < project.files().items()
