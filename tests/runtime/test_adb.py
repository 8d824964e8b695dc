import os
import subprocess
import sys
from pathlib import Path

import pytest

from gpuval.runtime.android import adb, build
from gpuval.runtime.android.place import MACHINES, relay_path
from tests.support import ROOT, missing

CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
BENCH = Path(os.environ.get("GPUVAL_ADB_BENCH") or CACHE / "gpuval-adb-bench")
LISTING = (
    "* daemon started successfully\r\nList of devices attached\r\n"
    "R58M\tdevice\r\n0A1\tunauthorized\r\n10.0.0.7:5555\toffline\r\nF00\trecovery\r\n"
    "9B\tno permissions (user in plugdev group; are your udev rules wrong?)\r\n\r\n"
)


@pytest.mark.parametrize(
    ("serial", "words"),
    [
        ("0A1", "adb:0A1 is unauthorised; unlock it"),
        ("10.0.0.7:5555", "adb:10.0.0.7:5555 is offline"),
        ("F00", "adb:F00 is in recovery mode"),
        ("9B", "adb:9B is not open to this user"),
        ("gone", "adb:gone is not connected"),
    ],
)
def test_each_state_has_its_own_message(serial, words):
    states = adb.parse_states(LISTING)
    assert adb.complaint("R58M", states["R58M"]) == ""
    assert adb.complaint(serial, states.get(serial)).startswith(words)


def built(machine, system):
    path = relay_path(machine, system)
    return path if path.exists() else missing("the relay (`gpuval setup --android`)")


@pytest.mark.parametrize("machine", MACHINES)
def test_the_android_relay_is_a_position_independent_program_for_bionic(machine):
    program = built(machine, "android").read_bytes()
    assert program[:5] == b"\x7fELF\2"
    assert program[16:20] == bytes([3, 0, {"aarch64": 183, "x86_64": 62}[machine], 0])
    for name in (b"/system/bin/linker64\0", b"libc.so\0", b"libdl.so\0", b"__libc_init\0"):
        assert name in program


def test_an_ndk_is_found_in_the_sdk(tmp_path, monkeypatch):
    for name in ("ANDROID_NDK_HOME", "ANDROID_NDK_ROOT"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("ANDROID_HOME", str(tmp_path))
    assert build.ndk_clang() is None
    for version in ("26.1", "27.2"):
        clang = tmp_path / "ndk" / version / "toolchains/llvm/prebuilt/linux-x86_64/bin/clang"
        clang.parent.mkdir(parents=True)
        clang.touch()
    assert build.ndk_clang() == clang


@pytest.mark.slow
def test_through_a_real_adbd():
    """adbd is a root shell for anyone who reaches it, so adb_bench.py gets a network and processes of its own."""
    if not (BENCH / "ready").exists():
        missing("the adb bench (.ci/android)")
    built("aarch64", "linux")
    unshare = ["unshare", "--map-root-user", "--net", "--pid", "--kill-child", "--mount-proc"]
    pytest_there = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "tests/runtime/adb_bench.py"]
    environment = os.environ | {"GPUVAL_ADB_BENCH": str(BENCH)}
    done = subprocess.run([*unshare, *pytest_there], cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
