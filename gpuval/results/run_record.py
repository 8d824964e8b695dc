"""When, how and on what a run was made. Every report and saved result holds this."""

import os
import shlex
import sys
import time
from collections.abc import Iterable
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.release import VERSION, build
from gpuval.runtime.devices import Device


def now() -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


_STARTED = now()


class DeviceDetails(Struct, frozen=True, kw_only=True):
    """One device that took part in a run. On a farm, several can share a name."""

    name: str  # as in the Results
    host: str = ""
    serial: str = ""  # adb's for a phone, Vulkan's deviceUUID for a GPU, none for a software driver
    model: str = ""
    vendor: str = ""
    driver: str = ""
    driver_version: str = ""
    api_version: str = ""

    @classmethod
    def of(cls, device: Device, host: str = "") -> Self:
        """`host` is this machine, unless it is given."""
        return cls(
            name=device.name,
            host=host or _text(os.uname().nodename),
            serial=device.route.serial or device.uuid,
            model=device.model,
            vendor=device.vendor,
            driver=device.driver,
            driver_version=device.driver_version,
            api_version=device.api_version,
        )


class RunRecord(Struct, frozen=True, kw_only=True):
    """The start time, the gpuval, the command line and the devices of one run."""

    time: str  # ISO 8601, in UTC
    version: str
    build: str = ""
    command: str
    devices: tuple[DeviceDetails, ...] = ()

    def on(self, devices: Iterable[DeviceDetails]) -> Self:
        return replace(self, devices=tuple(dict.fromkeys(devices)))

    def only(self, *names: str) -> Self:
        return self.on(device for device in self.devices if device.name in names)


def this_run(devices: Iterable[DeviceDetails] = ()) -> RunRecord:
    """Call it in the process that the user started."""
    command = _text(shlex.join(["gpuval", *sys.argv[1:]]))
    return RunRecord(time=_STARTED, version=VERSION, build=build(), command=command).on(devices)


def _text(name: str) -> str:
    return os.fsencode(name).decode(errors="backslashreplace")
