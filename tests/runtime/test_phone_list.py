"""What gpuval makes of the phones that adb lists, with a script in adb's place."""

import os

import pytest

from gpuval.runtime.android import adb
from gpuval.runtime.devices import find_devices, select_devices
from gpuval.runtime.errors import DeviceError

# Each phone is a folder. Its shell is this machine's, with that folder as / and as the start of PATH.
ADB = """#!/bin/sh
cd "$(dirname "$0")/phones"
if [ "$1" = devices ]; then for serial in *; do printf '%s\\tdevice\\n' "$serial"; done; exit; fi
root=$PWD/$2
[ "$3" = shell ] || exit 1
script=$(printf %s "$5" | sed -E "s,/(system|data|proc)/,'$root'&,g")
cd "$root" && HOME=$root XDG_CACHE_HOME= PATH=.:$PATH exec sh -c "$script"
"""


@pytest.fixture
def plug_in(tmp_path, monkeypatch):
    (tmp_path / "adb").write_text(ADB)
    (tmp_path / "adb").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.setattr(adb, "relay_path", lambda machine, system: tmp_path / "not built")

    def plug_in(serial, machine="aarch64", linker="linker64", serial_number="", boot_id="", bits=64):
        files = {"uname": f"echo {machine}", "getconf": f"echo {bits}", "proc/sys/kernel/random/boot_id": boot_id}
        if linker:
            files |= {"getprop": f"echo {serial_number}", f"system/bin/{linker}": ""}
        for name, text in files.items():
            path = tmp_path / "phones" / serial / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"#!/bin/sh\n{text}\n")
            path.chmod(0o755)

    return plug_in


@pytest.mark.parametrize(
    ("machine", "linker", "bits", "words"),
    [
        ("armv7l", "linker", 32, "needs a 64-bit"),
        ("aarch64", "linker", 32, "needs a 64-bit"),
        ("i686", "linker", 32, "needs a 64-bit"),
        ("armv7l", "", 32, "needs a 64-bit"),
        ("aarch64", "", 32, "needs a 64-bit"),
        ("armv8l", "linker64", 32, "setup --android"),
        ("aarch64", "linker64", 64, "setup --android"),
        ("x86_64", "", 64, "setup --android"),
    ],
)
def test_only_a_32_bit_system_is_told_that_it_needs_64(plug_in, machine, linker, bits, words):
    plug_in("R58", machine, linker, bits=bits)
    with pytest.raises(DeviceError, match=words):
        adb.relay_command("R58")


def test_a_phone_on_both_usb_and_wifi_is_one_phone(plug_in, lavapipe):
    others = ("adb:127.0.0.1:5555", "adb:adb-R58-x._adb-tls-connect._tcp")
    for name in ("adb:R58", *others):
        plug_in(name.removeprefix("adb:"), serial_number="R58", boot_id="1")
    (phone,) = (device for device in find_devices() if device.remote)
    assert (phone.name, phone.other_names) == ("adb:R58", others)
    assert [device.name for device in select_devices([others[0], "adb:R58"])] == ["adb:R58"]
    assert [device.name for device in select_devices([others[0]])] == [others[0]]


def test_phones_that_only_look_alike_stay_apart(plug_in):
    plug_in("A", serial_number="0123456789", boot_id="1")
    plug_in("B", serial_number="0123456789", boot_id="1")
    plug_in("127.0.0.1:1", serial_number="0123456789", boot_id="2")
    plug_in("127.0.0.1:2")
    plug_in("127.0.0.1:3")
    assert list(adb.group_by_phone(adb.states()).values()) == [[]] * 5
