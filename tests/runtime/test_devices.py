import json
import os
import shutil

import pytest

from gpuval.base.cache import toolchain_dir
from gpuval.base.errors import InputError
from gpuval.runtime import drivers
from gpuval.runtime.devices import find_devices, select_devices, setup_lavapipe
from gpuval.runtime.errors import DeviceError
from tests.support import DATA


@pytest.fixture
def only(monkeypatch, tmp_path):
    """Leaves just these manifests, and an empty cache beside the real toolchain."""
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache/toolchain").symlink_to(toolchain_dir())
    monkeypatch.setenv("GPUVAL_CACHE", str(tmp_path / "cache"))
    return lambda *paths, variable="VK_DRIVER_FILES": monkeypatch.setenv(variable, ":".join(map(str, paths)))


@pytest.fixture
def asked(monkeypatch):
    """The manifests that a process was started for."""
    started, real = [], drivers.Process
    monkeypatch.setattr(drivers, "Process", lambda hello: started.append(hello.route.icd) or real(hello))
    return started


def test_patterns(lavapipe, system_lavapipe, swiftshader, only):
    only(swiftshader.route.icd, system_lavapipe.route.icd, lavapipe.route.icd)

    def chosen(*patterns):
        return [device.name for device in select_devices(patterns)]

    assert chosen() == chosen("0") == chosen(lavapipe.name) == chosen("Lavapipe 26") == [lavapipe.name]
    assert chosen("LLVMpipe") == chosen("lavapipe") == [lavapipe.name, system_lavapipe.name]
    assert chosen("google", "0", "swift") == [swiftshader.name, lavapipe.name]
    assert chosen("all")[:3] == [lavapipe.name, swiftshader.name, system_lavapipe.name]
    for pattern in ("26", "warp", ""):
        with pytest.raises(InputError, match=r"no device matches .* \(there are 0: llvmpipe"):
            select_devices([pattern])


@pytest.mark.parametrize("variable", ["VK_DRIVER_FILES", "VK_ICD_FILENAMES"])
def test_the_environment_decides_which_drivers_exist(system_lavapipe, swiftshader, only, variable):
    only(swiftshader.route.icd, system_lavapipe.route.icd, variable=variable)
    assert setup_lavapipe() is None
    assert select_devices([])[0].name == system_lavapipe.name


def test_the_systems_driver_needs_no_setup(system_lavapipe, monkeypatch, tmp_path):
    monkeypatch.setenv("GPUVAL_CACHE", str(tmp_path))
    (device,) = select_devices([system_lavapipe.name])
    assert (device.pinned, device.route.loader) == (False, "libvulkan.so.1")


@pytest.mark.parametrize("text", ["", "{", '{"file_format_version": "1.0.0", "ICD": {"library_path": "/nowhere.so"}}'])
def test_with_no_working_driver_the_message_says_to_run_setup(only, tmp_path, text):
    (tmp_path / "bad.json").write_text(text)
    only(tmp_path / "bad.json", tmp_path / "absent.json")
    with pytest.raises(DeviceError, match="run `gpuval setup`"):
        select_devices([])


def test_a_software_driver_is_asked_once_until_it_changes(lavapipe, only, asked, tmp_path):
    manifest = tmp_path / "pilote é" / "icd.json"
    manifest.parent.mkdir()
    shutil.copy(lavapipe.route.icd, manifest)
    only(manifest.parent)
    assert select_devices([]) == select_devices([])
    assert len(asked) == 1
    manifest.write_text(manifest.read_text() + "\n")
    assert select_devices([])[0].name == lavapipe.name
    assert len(asked) == 2


@pytest.mark.parametrize("content", [b"[oops", (DATA.parent / "runtime/devices-v1.json").read_bytes()])
def test_a_damaged_or_foreign_cache_changes_nothing(lavapipe, only, tmp_path, content):
    only(lavapipe.route.icd)
    (tmp_path / "cache/drivers.json").write_bytes(content)
    assert select_devices([])[0].name == lavapipe.name
    kept = json.loads((tmp_path / "cache/drivers.json").read_text())["drivers"]
    assert list(kept) == [lavapipe.route.icd]


def test_adb_is_asked_only_when_a_phone_could_match(lavapipe, monkeypatch, tmp_path):
    (tmp_path / "adb").write_text(f"#!/bin/sh\necho >> '{tmp_path}/asked'\nprintf '0A1\\tunauthorized\\n'\n")
    (tmp_path / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    for patterns in ([], ["0"], ["lavapipe"]):
        select_devices(patterns)
    assert not (tmp_path / "asked").exists()
    phone = find_devices()[-1]
    assert select_devices(["adb:0A1"]) == select_devices(["adb"]) == [phone]
    assert (phone.name, phone.remote) == ("adb:0A1", True)
    assert "unauthorised" in phone.problem


def test_each_device_has_its_own_limits(lavapipe, swiftshader):
    (phone,) = select_devices(["emulated-phone"])
    limits = [device.limits for device in (lavapipe, swiftshader, phone)]
    assert [each.max_sampler_lod_bias for each in limits] == [16, 15, 2]
    assert [each.gather_offsets for each in limits] == [(-32, 31), (-8, 7), (-8, 7)]
    assert [each.interpolation_offsets for each in limits] == [(-2, 2), (-0.5, 0.5), (-0.5, 0.4375)]
    assert (phone.limits.subgroup_size, swiftshader.limits.subgroup_size) == (lavapipe.limits.subgroup_size, 4)
    assert ["sampled_image" in each.non_uniform_indexing for each in limits] == [True, True, False]


def test_the_devices_command(cli, lavapipe, tmp_path):
    done = cli("devices", "--json", "devices.json")
    assert done.returncode == 0
    assert lavapipe.name in done.stdout
    listed = json.loads((tmp_path / "devices.json").read_text())
    assert listed["schema"] == 1
    assert listed["devices"][lavapipe.index]["pinned"]


@pytest.mark.usefixtures("lavapipe")
def test_a_second_setup_has_nothing_to_do(cli):
    done = cli("setup")
    assert done.returncode == 0
    assert "already there" in done.stdout
