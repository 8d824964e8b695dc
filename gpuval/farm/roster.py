"""The devices that a farm has. FarmDevices that are alike make a kind, which users select as one Device."""

from collections.abc import Callable, Sequence

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.release import VERSION, build
from gpuval.pool.devices import likeness, told_apart
from gpuval.runtime.devices import Device, matching_devices
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.wire import Route


def release() -> str:
    """Work names gpuval's functions and classes, so all of a farm must run the very same code."""
    return f"{VERSION} (build {build()})"


class FarmDevice(Struct, frozen=True):
    """One device at one host of a farm, with its state and its load."""

    host: str
    device: Device
    address: str = ""  # of its Dask worker
    aside: str = ""  # why it takes no work
    queued: int = 0
    done: int = 0
    steps: tuple[tuple[str, str], ...] = ()  # the key of each request in hand, and what is being done for it
    left: str = ""  # when it left the farm, if it has

    def replaces(self, other: "FarmDevice") -> bool:
        """Whether it is that one come back, be it with another driver. A phone may come back at another host."""
        ours, theirs = self.device, other.device
        if ours.route.serial or theirs.route.serial:
            same_phone = (ours.route.serial, ours.model) == (theirs.route.serial, theirs.model)
            return same_phone and (self.host == other.host or likeness(ours) == likeness(theirs))
        same_place = (ours.model, ours.route) == (theirs.model, theirs.route)
        return (self.host, ours.uuid) == (other.host, theirs.uuid) and (same_place or serves(ours, theirs))

    @property
    def farewell(self) -> str:
        return f"{self} left the farm at {self.left}"

    def __str__(self) -> str:
        return f"{self.host} {self.device.name}" if self.device.route.serial else self.host


class Roster(Struct, frozen=True):
    """The scheduler's list of the devices that are on the farm now, and of those that have left it."""

    patience: float  # seconds to wait for a like device, when a kind has none left
    units: tuple[FarmDevice, ...]
    gone: tuple[FarmDevice, ...] = ()

    def serving(self, wanted: Device) -> list[FarmDevice]:
        return [unit for unit in self.units if serves(unit.device, wanted)]

    def gone_like(self, wanted: Device) -> list[FarmDevice]:
        return [unit for unit in self.gone if serves(unit.device, wanted)]

    def kinds(self) -> list[Device]:
        """Return the kinds in the order of `gpuval devices`. One that is gone keeps its place, and so its index."""
        devices = sorted((unit.device for unit in (*self.units, *self.gone)), key=_rank)
        first = {likeness(device): device for device in reversed(devices)}.values()
        return told_apart(
            [
                replace(device, index=index, name=device.model or device.name, route=Route())
                for index, device in enumerate(sorted(first, key=_rank))
            ]
        )

    def select(self, patterns: Sequence[str], warn: Callable[[str], None] = lambda _: None) -> list[Device]:
        """Return the kinds that `-d` selects.

        A pattern takes the kinds that are here, and `warn` hears of the others. If all are gone, it takes those.
        """
        if not (kinds := self.kinds()):
            raise DeviceError("the farm has no device; start `gpuval farm worker` on a host that has one")
        chosen: list[Device] = []
        for pattern in patterns or ["0"]:
            if not (matching := self._matching(pattern, kinds)):
                names = "; ".join(f"{kind.index}: {kind.name}" for kind in kinds)
                raise InputError(f"no device of the farm matches {pattern!r} (there are {names})")
            if patterns:
                here = [kind for kind in matching if self.serving(kind)]
            else:  # hardware that is gone gives way to other hardware, but never to a software driver
                here = [kind for kind in kinds if self.serving(kind) and kind.software == kinds[0].software][:1]
            for kind in matching:
                if here and kind not in here:
                    warn(f"{kind.name} is left out, as {self.gone_like(kind)[0].farewell}")
            chosen += here or matching
        return list(dict.fromkeys(chosen))

    def _matching(self, pattern: str, kinds: list[Device]) -> list[Device]:
        devices = (unit.device for unit in (*self.units, *self.gone))
        phones = [device for device in devices if device.route.serial and device.name == pattern]
        if phones:
            return [replace(phones[0], route=Route(serial=phones[0].route.serial))]
        if pattern.casefold() in ("adb", "adb:"):
            return [kind for kind in kinds if kind.remote]
        return matching_devices(pattern, kinds)


def serves(device: Device, wanted: Device) -> bool:
    return likeness(device) == likeness(wanted) and wanted.route.serial in ("", device.route.serial)


def _rank(device: Device) -> tuple[object, ...]:
    return device.software, device.is_broken_driver, not device.pinned, device.driver != "lavapipe", likeness(device)
