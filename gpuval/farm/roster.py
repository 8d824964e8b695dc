"""The devices that a farm has. FarmDevices that are alike make a kind, which users select as one Device."""

from collections.abc import Sequence
from functools import cache
from importlib.metadata import version

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.runner.devices import likeness, told_apart
from gpuval.runtime.devices import Device, matching_devices
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.wire import Route


@cache
def release() -> str:
    """Work names gpuval's functions and classes, so all of a farm must run one release."""
    return version("gpuval")


class FarmDevice(Struct, frozen=True):
    """One device at one host of a farm, with its state and its load."""

    host: str
    device: Device
    address: str = ""  # of its Dask worker
    aside: str = ""  # why it takes no work
    queued: int = 0
    done: int = 0

    def __str__(self) -> str:
        return f"{self.host} {self.device.name}" if self.device.route.serial else self.host


class Roster(Struct, frozen=True):
    """The scheduler's list of the devices that are on the farm now."""

    patience: float  # seconds to wait for a like device, when a kind has none left
    units: tuple[FarmDevice, ...]

    def serving(self, wanted: Device) -> list[FarmDevice]:
        return [unit for unit in self.units if serves(unit.device, wanted)]

    def kinds(self) -> list[Device]:
        """In the order of `gpuval devices`."""
        devices = sorted((unit.device for unit in self.units), key=_rank)
        first = {likeness(device): device for device in reversed(devices)}.values()
        return told_apart(
            [
                replace(device, index=index, name=device.model or device.name, route=Route())
                for index, device in enumerate(sorted(first, key=_rank))
            ]
        )

    def select(self, patterns: Sequence[str]) -> list[Device]:
        if not (kinds := self.kinds()):
            raise DeviceError("the farm has no device; start `gpuval farm worker` on a host that has one")
        chosen: list[Device] = []
        for pattern in patterns:
            if not (matching := self._matching(pattern, kinds)):
                names = "; ".join(f"{kind.index}: {kind.name}" for kind in kinds)
                raise InputError(f"no device of the farm matches {pattern!r} (there are {names})")
            chosen += matching
        return list(dict.fromkeys(chosen)) or kinds[:1]

    def _matching(self, pattern: str, kinds: list[Device]) -> list[Device]:
        phones = [unit.device for unit in self.units if unit.device.route.serial and unit.device.name == pattern]
        if phones:
            return [replace(phones[0], route=Route(serial=phones[0].route.serial))]
        if pattern.casefold() in ("adb", "adb:"):
            return [kind for kind in kinds if kind.remote]
        return matching_devices(pattern, kinds)


def serves(device: Device, wanted: Device) -> bool:
    return likeness(device) == likeness(wanted) and wanted.route.serial in ("", device.route.serial)


def _rank(device: Device) -> tuple[object, ...]:
    return device.software, not device.pinned, device.driver != "lavapipe", likeness(device)
