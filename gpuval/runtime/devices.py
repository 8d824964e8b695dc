"""The devices that Jobs can run on, and the rules of `-d`."""

from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import asdict

from gpuval.base.errors import InputError
from gpuval.runtime import drivers
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.wire import Route


class Device(Struct, frozen=True):
    index: int
    name: str  # Vulkan's name for it, or adb:SERIAL
    driver: str
    driver_version: str
    vendor: str
    kind: str  # "discrete", "integrated", "virtual", "cpu" or "other"
    software: bool
    pinned: bool  # the lavapipe of `gpuval setup`
    remote: bool
    api_version: str
    model: str = ""  # Vulkan's name for it, also on a phone
    route: Route = Route()

    def matches(self, text: str) -> bool:
        fields = (self.name, self.model, f"{self.driver} {self.driver_version}", self.vendor)
        return any(text.casefold() in field.casefold() for field in fields)


def find_devices() -> list[Device]:
    """Hardware first, then setup's lavapipe, then the other software drivers."""
    return _local_devices()[0]


def pinned_device() -> Device | None:
    return next((device for device in _local_devices()[0] if device.pinned), None)


def select_devices(patterns: Sequence[str]) -> list[Device]:
    """Each pattern is an index, a part of a name, driver or vendor, or "all". None at all means the default."""
    devices, problems = _local_devices()
    if not devices:
        raise _no_device(problems)
    if not patterns:
        return [next((device for device in devices if not device.software or device.driver == "lavapipe"), devices[0])]
    chosen: list[Device] = []
    for pattern in patterns:
        if not (matching := _matching(pattern, devices)):
            names = "; ".join(f"{device.index}: {device.name}" for device in devices)
            raise InputError(f"no device matches {pattern!r} (there are {names})")
        chosen += matching
    return list(dict.fromkeys(chosen))


def _matching(pattern: str, devices: list[Device]) -> list[Device]:
    if pattern.casefold() == "all":
        return devices
    # A short number is an index even when no device has it, as it would match some version. "4090" is a name.
    if pattern.isdecimal() and len(pattern) <= 2:
        return [device for device in devices if device.index == int(pattern)]
    named = [device for device in devices if device.name == pattern]
    return named or [device for device in devices if pattern and device.matches(pattern)]


def _local_devices() -> tuple[list[Device], list[str]]:
    found, problems = drivers.survey(drivers.manifests())
    pinned = drivers.pinned_manifests()
    found.sort(key=lambda pair: (pair[1].kind == "cpu", pair[0].icd not in pinned))
    devices = [
        Device(
            index=index,
            name=identity.model,
            software=identity.kind == "cpu",
            pinned=route.icd in pinned,
            remote=False,
            route=route,
            **asdict(identity),
        )
        for index, (route, identity) in enumerate(found)
    ]
    return devices, problems


def _no_device(problems: list[str]) -> DeviceError:
    cause = f" ({problems[0]})" if problems else ""
    if variable := drivers.chosen_by_environment():
        return DeviceError(f"{variable} names no working Vulkan driver{cause}; unset it, and run `gpuval setup`")
    return DeviceError(f"no Vulkan device was found{cause}; run `gpuval setup` to install a software one")
