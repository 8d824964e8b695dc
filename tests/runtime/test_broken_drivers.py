"""A driver that will not load is named and fails a run on all devices. One that merely has no device does not."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuval import api
from gpuval.runtime import drivers, process
from gpuval.runtime.devices import select_devices
from gpuval.runtime.errors import DeviceError
from tests.farm.farms import Site, report
from tests.processes import copies, own_cache
from tests.runtime.conftest import compile_c

ENTRY = "void *vk_icdGetInstanceProcAddr(void *instance, const char *name) { %s; return 0; }"
ELF_FOR_I386 = b"\x7fELF\x01\x01\x01" + bytes(9) + b"\x03\x00\x03\x00" + bytes(64)
ELF_FOR_SPARC = b"\x7fELF\x02\x01\x01" + bytes(9) + b"\x03\x00\x2b\x00" + bytes(64)


class Machine:
    """A machine with setup's lavapipe, to which a test adds drivers."""

    def __init__(self, folder):
        self.folder = folder

    def add(self, name, library, **more):
        if isinstance(library, bytes):
            (self.folder / f"{name}.so").write_bytes(library)
            library = f"./{name}.so"
        icd = {"library_path": library, "api_version": "1.3.0", **more}
        (self.folder / f"{name}.json").write_text(json.dumps({"file_format_version": "1.0.1", "ICD": icd}))

    def build(self, name, code, *flags):
        (self.folder / f"{name}.c").write_text(code)
        return compile_c(self.folder / f"{name}.c", self.folder / f"{name}.so", "-shared", "-fPIC", "-w", *flags)

    def broken(self):
        return {device.name for device in select_devices(["all"]) if device.is_broken_driver}


@pytest.fixture
def machine(tmp_path, monkeypatch, lavapipe):
    (folder := tmp_path / "drivers").mkdir()
    monkeypatch.setenv("GPUVAL_CACHE", own_cache(tmp_path / "own-cache")["GPUVAL_CACHE"])
    monkeypatch.setenv("VK_DRIVER_FILES", f"{lavapipe.route.icd}:{folder}")
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setattr("gpuval.runtime.android.adb.installed", lambda: False)
    return Machine(folder)


def test_each_way_of_not_loading_is_told_from_having_no_device(machine):
    machine.add("cut", b"cut short by a failed update")
    machine.add("missing", "libno-such-driver.so")
    machine.add("entryless", machine.build("entryless", "int nothing;"))
    machine.add("symbol", machine.build("symbol", "void gone(void);" + ENTRY % "gone()"))
    machine.add("crashing", machine.build("crashing", ENTRY % "*(volatile int *)0 = 1"))
    dependency = machine.build("dependency", "void needed(void) {}")
    machine.add("dependent", machine.build("dependent", "void needed(void);" + ENTRY % "needed()", dependency))
    os.unlink(dependency)
    (machine.folder / "damaged.json").write_text('{"file_format_version": "1.0.0", "ICD": {"libr')
    (machine.folder / "link.json").symlink_to("dangling.json")

    machine.add("deviceless", machine.build("deviceless", ENTRY % ""))
    machine.add("narrow", ELF_FOR_I386)
    machine.add("foreign", ELF_FOR_SPARC)
    machine.add("declared", "libno-such-driver.so", library_arch="32")
    machine.add("named.i686", "libno-such-driver.so")

    names = ("cut", "missing", "entryless", "symbol", "crashing", "dependent", "damaged", "dangling")
    assert machine.broken() == {f"{name}.json" for name in names}


def test_a_driver_is_broken_only_until_it_is_mended_or_switched_off(machine, monkeypatch):
    machine.add("vendor", b"junk")
    assert machine.broken() == machine.broken() == {"vendor.json"}
    with monkeypatch.context() as patch:
        patch.setenv("VK_LOADER_DRIVERS_DISABLE", "vendor*")
        assert machine.broken() == set()
    library = machine.build("vendor", ENTRY % "")
    assert machine.broken() == set()
    Path(library).write_bytes(b"junk")
    assert machine.broken() == {"vendor.json"}


def test_a_driver_that_hangs_as_it_loads_is_waited_for_once(machine, monkeypatch):
    assert machine.broken() == set()  # so that lavapipe is known, and need not start within the short limit
    machine.add("hanging", machine.build("hanging", "int pause(void);" + ENTRY % "pause()"))
    monkeypatch.setattr(process, "START_SECONDS", 0.3)
    assert machine.broken() == {"hanging.json"}
    monkeypatch.setattr(drivers, "Process", None)
    assert machine.broken() == {"hanging.json"}


def test_the_default_device_does_not_fall_from_a_gpu_to_lavapipe(machine, monkeypatch, lavapipe, capsys):
    machine.add("vendor", b"junk")
    monkeypatch.setattr(drivers, "has_gpu_node", lambda: False)
    assert [device.name for device in select_devices([])] == [lavapipe.name]
    assert "vendor.json" in capsys.readouterr().err
    monkeypatch.setattr(drivers, "has_gpu_node", lambda: True)
    for patterns in ([], ["0"], ["vendor.json"]):
        with pytest.raises(DeviceError, match=r"vendor\.json"):
            select_devices(patterns)
    with pytest.raises(api.GpuvalError, match=r"vendor\.json"):
        api.Gpu(api.devices()[0])
    assert [device.name for device in select_devices(["lavapipe"])] == [lavapipe.name]


@pytest.fixture
def failed_update(machine, tmp_path, monkeypatch):
    """Add a broken driver, a shader, and an adb that lists no phone."""
    machine.add("vendor", b"junk")
    copies(tmp_path / "in", 1)
    (tmp_path / "adb").write_text("#!/bin/sh\n")
    (tmp_path / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")


@pytest.mark.usefixtures("failed_update")
@pytest.mark.parametrize("rewrite", ["strip-debug", "none"])
def test_the_sound_devices_are_still_checked(cli, tmp_path, lavapipe, rewrite):
    assert cli("check", "in", "-d", "all", "-p", rewrite, "--budget", 0, "--json", "r.json").returncode == 2
    verdicts = {each["device"]: each["verdict"] for each in json.loads((tmp_path / "r.json").read_text())["results"]}
    assert verdicts == {lavapipe.name: "unchanged" if rewrite == "none" else "same", "vendor.json": "error"}


@pytest.mark.usefixtures("failed_update")
@pytest.mark.parametrize(
    ("line", "code"),
    [
        ("devices", 0),
        ("compare in --budget 0", 2),
        ("bless in -d all --budget 0", 2),
        pytest.param("audit in -d all --budget 0", 2, marks=pytest.mark.slow),
        pytest.param("probe -d all --stage compute --precision f32", 2, marks=pytest.mark.slow),
    ],
)
def test_every_command_names_it(cli, line, code):
    done = cli(*line.split())
    assert (done.returncode, "vendor.so" in done.stdout + done.stderr) == (code, True)


@pytest.mark.usefixtures("failed_update")
def test_it_fails_under_pytest(tmp_path):
    (tmp_path / "gpuval.toml").write_text('inputs = ["in"]\npasses = ["strip-debug"]\nbudget = 0\n')
    line = [sys.executable, "-m", "pytest", "-q", "--gpuval-device", "all", "--rootdir", tmp_path]
    done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1 and "1 failed, 1 passed" in done.stdout and "vendor.so" in done.stdout


@pytest.mark.slow
@pytest.mark.usefixtures("failed_update")
def test_it_fails_a_run_on_its_hosts_farm(tmp_path, lavapipe):
    with Site(tmp_path) as site:
        site.schedule("127.0.0.1:0", "--patience", 600)
        host = site.offer("lab")
        host.says("ready"), host.says("set aside")
        results = report(site.ask("check", "in", "-d", "all", "-p", "strip-debug"), 2)
    assert {each["device"]: each["verdict"] for each in results} == {lavapipe.name: "same", "vendor.json": "error"}
