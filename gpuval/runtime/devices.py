"""The devices that Jobs can run on, and the rules of `-d`."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict, replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.base.installs import require_finished_setup, require_whole_setup
from gpuval.runtime import drivers
from gpuval.runtime.android import adb
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.process import Process
from gpuval.runtime.wire import Hello, Identity, Route

_ADB = "adb:"
EMULATED_PHONE = "emulated-phone"
_EMULATION = f"{EMULATED_PHONE} (an emulation on lavapipe)"


class Device(Struct, frozen=True):
    """A Vulkan device that Jobs can run on: what it is, and how to reach it."""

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
    problem: str = ""  # why a phone could not be used when it was listed
    uuid: str = ""  # Vulkan's deviceUUID, of hardware
    fraction_bits: tuple[int, int, int] = (8, 4, 8)  # subTexelPrecisionBits, mipmapPrecisionBits, subPixelPrecisionBits

    def matches(self, text: str) -> bool:
        fields = (self.name, self.model, f"{self.driver} {self.driver_version}", self.vendor)
        return any(text.casefold() in field.casefold() for field in fields)


def find_devices() -> list[Device]:
    """Hardware first, then setup's lavapipe, the other software drivers, and adb's devices."""
    local, _ = _local_devices()
    return local + _adb_devices(len(local), ["all"])


def setup_lavapipe() -> Device | None:
    return next((device for device in _local_devices()[0] if device.pinned), None)


def select_devices(patterns: Sequence[str]) -> list[Device]:
    """Each pattern is an index, a part of a name, driver or vendor, or "all". None at all means the default."""
    devices, problems = _local_devices()
    if emulated := [pattern for pattern in patterns if pattern.casefold() in (EMULATED_PHONE, _EMULATION)]:
        others = [pattern for pattern in patterns if pattern not in emulated]
        real, first = select_devices(others) if others else [], patterns[0] in emulated
        return [_emulated_phone(devices), *real] if first else [*real, _emulated_phone(devices)]
    # Asking adb is slow and may start its server, so it is left alone when this machine's devices will do.
    if beyond := [
        pattern for pattern in patterns if pattern.casefold() == "all" or not matching_devices(pattern, devices)
    ]:
        devices = devices + _adb_devices(len(devices), beyond)
    for serial in filter(None, map(_serial_in, patterns)):
        if not matching_devices(_ADB + serial, devices):
            raise DeviceError(adb.complaint(serial, None) if adb.installed() else "adb is not installed")
    if not devices:
        raise _no_device(problems)
    if not patterns:
        return [next((device for device in devices if not device.software or device.driver == "lavapipe"), devices[0])]
    chosen: list[Device] = []
    for pattern in patterns:
        if not (matching := matching_devices(pattern, devices)):
            names = "; ".join(f"{device.index}: {device.name}" for device in devices)
            raise InputError(f"no device matches {pattern!r} (there are {names})")
        chosen += matching
    return list(dict.fromkeys(chosen))


def _emulated_phone(devices: list[Device]) -> Device:
    """On setup's lavapipe, or else on any. It has no index, and only its own name selects it."""
    if not (host := next((device for device in devices if device.driver == "lavapipe"), None)):
        raise DeviceError(f"{EMULATED_PHONE} runs on lavapipe; run `gpuval setup` to install that")
    route = replace(host.route, as_phone=True)
    names = {"name": _EMULATION, "model": _EMULATION, "vendor": "gpuval"}
    return replace(host, index=-1, pinned=False, api_version="1.1.0", route=route, **names)


def matching_devices(pattern: str, devices: list[Device]) -> list[Device]:
    if pattern.casefold() == "all":
        return devices
    # A short number is an index even when no device has it, as it would match some version. "4090" is a name.
    if pattern.isdecimal() and len(pattern) <= 2:
        return [device for device in devices if device.index == int(pattern)]
    named = [device for device in devices if device.name == pattern]
    return named or [device for device in devices if pattern and device.matches(pattern)]


def _local_devices() -> tuple[list[Device], list[str]]:
    require_finished_setup()
    found, problems = drivers.survey(drivers.manifests())
    ours = drivers.setup_manifests()
    if not (drivers.chosen_by_environment() or any(route.icd in ours for route, _ in found)):
        require_whole_setup()
    found.sort(key=lambda pair: (pair[1].kind == "cpu", pair[0].icd not in ours))
    devices = [_device(n, about.model, route, about, route.icd in ours) for n, (route, about) in enumerate(found)]
    return devices, problems


def _serial_in(pattern: str) -> str:
    return pattern[len(_ADB) :] if pattern.casefold().startswith(_ADB) else ""


def _adb_devices(first_index: int, patterns: list[str]) -> list[Device]:
    if not adb.installed():
        return []
    # Asking a phone who it is starts its driver, so where phones are named, the others are left in peace.
    named = [_serial_in(pattern).casefold() for pattern in patterns]
    asked = {
        index: (serial, adb.complaint(serial, state) or Process(Hello(Route(serial=serial), None)))
        for index, (serial, state) in enumerate(sorted(adb.states().items()), first_index)
        if any(part in serial.casefold() for part in named)
    }
    return [_adb_device(index, serial, source) for index, (serial, source) in asked.items()]


def _adb_device(index: int, serial: str, source: Process | str) -> Device:
    """A phone that cannot be used is listed all the same, so that a run on it says why and does not pass."""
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
    unknown = Identity("", "", "", "", "other", "")
    ordinal, identity = min(enumerate(identities), key=lambda pair: pair[1].kind == "cpu", default=(0, unknown))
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


def _no_device(problems: list[str]) -> DeviceError:
    cause = f" ({problems[0]})" if problems else ""
    if variable := drivers.chosen_by_environment():
        return DeviceError(f"{variable} names no working Vulkan driver{cause}; unset it, and run `gpuval setup`")
    return DeviceError(f"no Vulkan device was found{cause}; run `gpuval setup` to install a software one")
