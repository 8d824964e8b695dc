"""The devices that Jobs can run on, and the rules of `-d`."""

import os
import sys
from collections.abc import Sequence
from functools import cache

from msgspec import Struct
from msgspec.structs import asdict, replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.installs import require_finished_setup, require_whole_setup
from gpuval.runtime import drivers
from gpuval.runtime.android import adb
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.limits import ANDROID_BASELINE, ShaderLimits
from gpuval.runtime.process import Process
from gpuval.runtime.wire import Hello, Identity, Route

_ADB = "adb:"
EMULATED_PHONE = "emulated-phone"
_SOFTWARE_MANIFESTS = ("lvp_icd", "vk_swiftshader_icd")
_NO_IDENTITY = Identity("", "", "", "", "other", "")
_EMULATION = f"{EMULATED_PHONE} (an emulation on lavapipe)"


class Device(Struct, frozen=True):
    """A Vulkan device that Jobs can run on: what it is, and how to reach it.

    A driver that will not load is listed as a Device too, with a `problem`, so that a run on all devices cannot pass
    without it. It counts as `software` only if it cannot be the driver of a GPU in this machine.
    """

    index: int
    name: str  # Vulkan's name for it, or adb:SERIAL
    driver: str
    driver_version: str
    vendor: str
    kind: str  # "discrete", "integrated", "virtual", "cpu" or "other"
    software: bool
    pinned: bool  # whether it is the lavapipe of `gpuval setup`; `devices --json` has this name
    remote: bool
    api_version: str
    model: str = ""  # Vulkan's name for it, also on a phone
    route: Route = Route()
    problem: str = ""  # why a phone or a driver could not be used when it was listed
    uuid: str = ""  # Vulkan's deviceUUID, of hardware
    fraction_bits: tuple[int, int, int] = (8, 4, 8)  # subTexelPrecisionBits, mipmapPrecisionBits, subPixelPrecisionBits
    limits: ShaderLimits = ShaderLimits()
    other_names: tuple[str, ...] = ()  # of a phone that adb reaches in several ways, such as by USB and by Wi-Fi

    @property
    def is_broken_driver(self) -> bool:
        """Whether it stands for a driver that will not load. Unlike a phone, that is not tried again for each Job."""
        return bool(self.problem) and not self.remote

    def matches(self, text: str) -> bool:
        """Tell whether its name, model, driver or vendor holds this text, in any case."""
        fields = (self.name, *self.other_names, self.model, f"{self.driver} {self.driver_version}", self.vendor)
        return any(text.casefold() in field.casefold() for field in fields)


def find_devices() -> list[Device]:
    """Return hardware, then setup's lavapipe, the other software drivers and adb's devices, but no broken driver."""
    local = _local_devices()
    return [device for device in local if not device.is_broken_driver] + _adb_devices(len(local), ["all"])


def find_local_devices() -> list[Device]:
    """Return this machine's devices that work, with hardware first. Raise an error if there is none."""
    devices = _local_devices()
    if all(device.is_broken_driver for device in devices):
        raise _no_device(devices)
    return [device for device in devices if not device.is_broken_driver]


def setup_lavapipe() -> Device | None:
    """Return the lavapipe that `gpuval setup` installed, if it is there and loads."""
    return next((device for device in _local_devices() if device.pinned), None)


def select_devices(patterns: Sequence[str]) -> list[Device]:
    """Return the devices that `-d` selects. Each pattern is an index, a part of a name, driver or vendor, or "all".

    No pattern at all means the default device. A broken driver that is not selected is named on standard error.
    """
    devices = _local_devices()
    if emulated := [pattern for pattern in patterns if pattern.casefold() in (EMULATED_PHONE, _EMULATION)]:
        others = [pattern for pattern in patterns if pattern not in emulated]
        real = select_devices(others) if others else []
        phone = _emulated_phone(devices)
        return [phone, *real] if patterns[0] in emulated else [*real, phone]
    devices = devices + _phones_for(patterns, devices)
    if all(device.is_broken_driver for device in devices):
        raise _no_device(devices)
    chosen = _match_all(patterns, devices) if patterns else [_default_device(devices)]
    if all(device.is_broken_driver for device in chosen):
        raise DeviceError(f"{chosen[0].problem}; repair or remove it, or choose another device with -d")
    for device in devices:
        if device.is_broken_driver and device not in chosen:
            _warn_once(device.problem)
    return chosen


def _phones_for(patterns: Sequence[str], local: list[Device]) -> list[Device]:
    """Return adb's devices, unless this machine's will do. Asking adb is slow, and may start its server."""
    beyond = [pattern for pattern in patterns if pattern.casefold() == "all" or not matching_devices(pattern, local)]
    phones = _adb_devices(len(local), beyond) if beyond else []
    for serial in filter(None, map(_serial_in, patterns)):
        if not matching_devices(_ADB + serial, phones):
            raise DeviceError(adb.complaint(serial, None) if adb.installed() else "adb is not installed")
    return phones


def _default_device(devices: list[Device]) -> Device:
    """Return the first hardware device, or else lavapipe. A GPU's broken driver does not give way to software."""
    return next((device for device in devices if not device.software or device.driver == "lavapipe"), devices[0])


def _match_all(patterns: Sequence[str], devices: list[Device]) -> list[Device]:
    chosen: list[Device] = []
    for pattern in patterns:
        if not (matching := matching_devices(pattern, devices)):
            names = "; ".join(f"{device.index}: {device.name}" for device in devices)
            problems = "".join(f"; {device.problem}" for device in devices if device.is_broken_driver)
            raise InputError(f"no device matches {pattern!r} (there are {names}){problems}")
        chosen += matching
    return list(dict.fromkeys(chosen))


@cache
def _warn_once(problem: str) -> None:
    print(f"gpuval: warning: {problem}", file=sys.stderr)


def _emulated_phone(devices: list[Device]) -> Device:
    """Return the emulated phone, on setup's lavapipe or else on any. Only its own name selects it."""
    if not (host := next((device for device in devices if device.driver == "lavapipe"), None)):
        raise DeviceError(f"{EMULATED_PHONE} runs on lavapipe; run `gpuval setup` to install that")
    route = replace(host.route, as_phone=True)
    limits = replace(ANDROID_BASELINE, subgroup_size=host.limits.subgroup_size)
    names = {"name": _EMULATION, "model": _EMULATION, "vendor": "gpuval"}
    return replace(host, index=-1, pinned=False, api_version="1.1.0", route=route, limits=limits, **names)


def matching_devices(pattern: str, devices: list[Device]) -> list[Device]:
    """Return the devices that one pattern of `-d` selects."""
    if pattern.casefold() == "all":
        return devices
    # A short number is an index even when no device has it, as it would match some version. "4090" is a name.
    if pattern.isdecimal() and len(pattern) <= 2:
        return [device for device in devices if device.index == int(pattern)]
    named = [device for device in devices if pattern in (device.name, *device.other_names)]
    return named or [device for device in devices if pattern and device.matches(pattern)]


def _local_devices() -> list[Device]:
    """Return this machine's devices and its broken drivers, with hardware first."""
    require_finished_setup()
    found, problems = drivers.survey(drivers.manifests())
    ours = drivers.setup_manifests()
    if not (drivers.chosen_by_environment() or any(route.icd in ours for route, _ in found)):
        require_whole_setup()
    devices = [_device(0, identity.model, route, identity, route.icd in ours) for route, identity in found]
    devices += [_broken_driver(icd, cause) for icd, cause in problems.items()]
    devices.sort(key=lambda device: (device.software, device.is_broken_driver, not device.pinned))
    return [replace(device, index=index) for index, device in enumerate(devices)]


def _broken_driver(icd: str, cause: str) -> Device:
    """Return the Device that stands for a driver that will not load. It has the name of the driver's manifest."""
    name = os.path.basename(icd)
    problem = f"the driver {icd} will not load: {cause}"
    may_drive_gpu = drivers.has_gpu_node() and not name.startswith(_SOFTWARE_MANIFESTS)
    device = _device(0, name, Route(drivers.vulkan_loader(), icd), _NO_IDENTITY, problem=problem)
    return replace(device, model=name, software=not may_drive_gpu)


def _serial_in(pattern: str) -> str:
    return pattern[len(_ADB) :] if pattern.casefold().startswith(_ADB) else ""


def _adb_devices(first_index: int, patterns: list[str]) -> list[Device]:
    if not adb.installed():
        return []
    # Asking a phone who it is starts its driver, so where phones are named, the others are left in peace.
    named = [_serial_in(pattern).casefold() for pattern in patterns]
    states = adb.states()
    serials = sorted(states, key=lambda serial: (adb.is_on_network(serial), serial))  # a cable is the better way
    wanted = {serial: states[serial] for serial in serials if any(part in serial.casefold() for part in named)}
    other_serials = adb.group_by_phone(wanted)
    asked = {
        serial: adb.complaint(serial, states[serial]) or Process(Hello(Route(serial=serial), None))
        for serial in other_serials
    }
    phones = []
    for serial, source in asked.items():
        phone = _adb_device(first_index + serials.index(serial), serial, source)
        phones.append(replace(phone, other_names=tuple(_ADB + other for other in other_serials[serial])))
    return phones


def _adb_device(index: int, serial: str, source: Process | str) -> Device:
    """Describe a phone. One that cannot be used is listed too, so that a run on it says why and does not pass."""
    identities: tuple[Identity, ...] = ()
    problem = source if isinstance(source, str) else ""
    if isinstance(source, Process):
        try:
            identities = source.wait_until_ready().devices
            problem = "" if identities else f"{_ADB}{serial} has no Vulkan device"
        except GpuvalError as error:
            problem = str(error)
        finally:
            source.kill()
    ordinal, identity = min(enumerate(identities), key=lambda pair: pair[1].kind == "cpu", default=(0, _NO_IDENTITY))
    return _device(index, _ADB + serial, Route(serial=serial, ordinal=ordinal), identity, problem=problem)


def _device(index: int, name: str, route: Route, identity: Identity, pinned: bool = False, problem: str = "") -> Device:
    return Device(
        index,
        name,
        software=identity.kind == "cpu",
        pinned=pinned,
        remote=route.remote,
        route=route,
        problem=problem,
        **asdict(identity),
    )


def _no_device(broken: list[Device]) -> DeviceError:
    cause = f" ({broken[0].problem})" if broken else ""
    if variable := drivers.chosen_by_environment():
        return DeviceError(f"{variable} names no working Vulkan driver{cause}; unset it, and run `gpuval setup`")
    return DeviceError(f"no Vulkan device was found{cause}; run `gpuval setup` to install a software one")
