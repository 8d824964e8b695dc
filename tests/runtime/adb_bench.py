"""The real adb client and a real adbd, with an aarch64 lavapipe under qemu. Only test_adb.py runs this file."""

import fcntl
import json
import os
import shutil
import signal
import socket
import struct
import subprocess
import threading
import time

import psutil
import pytest

from gpuval.runtime.android import adb
from gpuval.runtime.devices import select_devices
from gpuval.runtime.errors import CrashError, DeviceError, DeviceTimeoutError
from gpuval.runtime.worker import Worker
from tests.processes import copies
from tests.runtime import test_compute, test_draws
from tests.runtime.jobs import OUT, compute, doubling, result, segfault
from tests.runtime.test_adb import BENCH
from tests.runtime.test_faults import assert_gone
from tests.support import PAIRS, ROOT

SERIAL = "127.0.0.1:5601"
NAME = f"adb:{SERIAL}"
HOST, PHONE = BENCH / "host", BENCH / "phone"
SIOCSIFFLAGS, IFF_UP = 0x8914, 1


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


class Board:
    """A stand-in for an Android device: a real adbd on this machine."""

    def __init__(self, folder):
        self.folder = folder
        (android,) = HOST.glob("usr/lib/*/android")
        self.libraries = f"{android}:{android.parent}"
        source = ROOT / "tests/runtime/native/adbd-loopback.cc"
        subprocess.run(
            ["c++", "-shared", "-fPIC", source, android / "libbase.so.0", "-o", folder / "lo.so"], check=True
        )
        script(
            folder / "host/adb", f'HOME="{folder}" LD_LIBRARY_PATH="{self.libraries}" exec "{HOST}/usr/bin/adb" "$@"'
        )
        script(folder / "board/uname", "echo aarch64")
        script(folder / "board/qemu", f'exec "{HOST}/usr/bin/qemu-aarch64-static" -L "{PHONE}" "$@"')
        self.adbd = None

    def start(self):
        assert [name for _, name in socket.if_nameindex()] == ["lo"], "adbd may start only inside `unshare -n`"
        environment = {
            "PATH": f"{self.folder}/board:/usr/bin:/bin",
            "ADBD_PORT": SERIAL.partition(":")[2],
            "LD_PRELOAD": str(self.folder / "lo.so"),
            "LD_LIBRARY_PATH": self.libraries,
            "GPUVAL_LAUNCHER": "qemu",
            "VK_DRIVER_FILES": str(PHONE / "usr/share/vulkan/icd.d/lvp_icd.aarch64.json"),
            "XDG_CACHE_HOME": str(self.folder / "the board's cache"),
        }
        self.adbd = subprocess.Popen([HOST / "usr/sbin/adbd"], env=environment, stderr=subprocess.DEVNULL)
        for _ in range(100):
            for verb in ("disconnect", "connect"):
                subprocess.run(["adb", verb, SERIAL], capture_output=True)
            if adb.states().get(SERIAL) == adb.READY:
                return
            time.sleep(0.1)
        pytest.fail("adbd did not come up")

    def relays(self):
        return [process for process in psutil.Process(self.adbd.pid).children() if "qemu" in process.name()]

    def kill(self):
        self.adbd.kill()
        self.adbd.wait()


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with socket.socket() as control:
        fcntl.ioctl(control, SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", IFF_UP))
    board = Board(tmp_path_factory.mktemp("bench"))
    os.environ["PATH"] = f"{board.folder}/host:{os.environ['PATH']}"
    os.environ.update(ANDROID_ADB_SERVER_PORT="5602", ADB_MDNS="0", ADB_EMU="0", ADB_USB="0")
    yield board
    subprocess.run(["adb", "kill-server"])
    board.kill()


@pytest.fixture
def board(installed):
    if installed.adbd is None or installed.adbd.poll() is not None:
        installed.start()
    return installed


@pytest.fixture
def phone(board):
    with Worker(select_devices([NAME])[0], timeout=120) as worker:
        yield worker


def slow():
    """Lavapipe 22 cuts an endless loop short, but has no answer to many long ones."""
    source = OUT + "void main() { float x = o[0]; for (int i = 0; i < 60000; i++) x = sin(x); o[1] = x; }"
    return compute(source, 2, groups=(60_000, 100, 1))


def test_the_board_is_listed_and_the_relay_is_pushed_once(board, cli, tmp_path):
    assert NAME in cli("devices", "--json", "devices.json").stdout
    listed = json.loads((tmp_path / "devices.json").read_text())["devices"][-1]
    assert (listed["name"], listed["driver"], listed["remote"], listed["problem"]) == (NAME, "lavapipe", True, "")
    assert "128 bits" in listed["model"]
    (relay,) = board.folder.glob("the board's cache/gpuval/*")
    pushed = relay.stat().st_ino, relay.stat().st_ctime_ns
    assert select_devices([str(listed["index"])])[0].name == NAME
    assert (relay.stat().st_ino, relay.stat().st_ctime_ns) == pushed
    with pytest.raises(DeviceError, match="adb:other is not connected"):
        select_devices(["adb:other"])


def test_jobs_and_their_faults(phone, board):
    test_compute.test_large_jobs_sent_together(phone)
    test_draws.test_input_attachments(phone)
    with pytest.raises(CrashError, match="SIGSEGV"):
        phone.run(segfault())
    assert result(phone, doubling(1)) == [2]
    (relay,) = board.relays()
    relay.kill()
    with pytest.raises(DeviceError, match=f"the relay on {NAME} was killed from outside"):
        phone.run(doubling(1))
    assert result(phone, doubling(2)) == [4]
    relays = board.relays()
    phone.timeout = 1
    with pytest.raises(DeviceTimeoutError):
        phone.run(slow())
    assert_gone(relays)


def test_a_link_that_stalls_is_not_a_timeout(phone, board):
    phone.run(doubling(1))
    phone.timeout = 0.5
    board.adbd.send_signal(signal.SIGSTOP)
    with pytest.raises(DeviceError, match=f"{NAME} has stopped answering"):
        phone.run(doubling(1))
    board.adbd.send_signal(signal.SIGCONT)


def test_adbd_is_killed_in_the_middle_of_a_job(phone, board, cli):
    phone.run(doubling(1))
    (relay,) = board.relays()
    job = slow()
    threading.Timer(0.5, board.kill).start()
    with pytest.raises(DeviceError, match=f"the connection was lost: {NAME} is offline"):
        phone.run(job)
    relay.kill()
    assert f"{NAME} is offline" in cli("devices").stdout
    subprocess.run(["adb", "disconnect", SERIAL], capture_output=True)
    with pytest.raises(DeviceError, match=f"{NAME} is not connected"):
        phone.run(doubling(1))
    board.start()
    assert result(phone, doubling(3)) == [6]


@pytest.mark.parametrize(
    "command", [("check", "shaders"), ("diff", PAIRS / "original", PAIRS / "rewrite")], ids=["shaders", "pairs"]
)
def test_verdicts_are_those_of_the_same_driver_here(board, cli, system_lavapipe, command, tmp_path):
    for folder in ("shaders", "goldens"):
        (tmp_path / folder).mkdir()
        if (ROOT / folder).exists():
            shutil.copytree(ROOT / folder, tmp_path / folder, dirs_exist_ok=True)
    here, there = (
        {
            name: found["verdict"]
            for name, found in cli(*command, "-d", device, "--timeout", 120, report=True).results.items()
        }
        for device in (system_lavapipe.index, NAME)
    )
    assert here
    assert there == here


def test_a_check_that_loses_adbd_blames_no_shader(board, cli, tmp_path):
    """The pass kills adbd as it rewrites the second shader, so the first is always checked, and the others never."""
    kill = f"kill -9 {board.adbd.pid}; while adb -s {SERIAL} get-state; do sleep 0.05; done"
    script(tmp_path / "pass", f'if grep -q 01.comp "$1"; then {kill}; fi; cp "$1" "$2"')
    passes = "-p", "exec:./pass {in} {out}", "-p", "strip-debug"
    done = cli("check", copies(tmp_path / "in", 3), *passes, "-d", NAME, "--timeout", 120, report=True)
    board.kill()
    first, *others = done.results.values()
    assert done.returncode == 2
    assert [result["verdict"] for result in (first, *others)] == ["same", "error", "error"]
    assert all(f"{NAME} is offline" in result["reason"] for result in others)
