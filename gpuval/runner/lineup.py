"""Keeps the devices that a run began with, beside its journal.

An index or a part of a name can come to mean other devices, and a resumed run must not pass without one that it lost.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.base.files import read_bytes, write_atomic
from gpuval.pool.devices import likeness
from gpuval.results.run_record import DeviceDetails
from gpuval.runtime.devices import Device, find_devices
from gpuval.runtime.errors import DeviceError


class Lineup(Struct, frozen=True):
    """The devices under test, the reference, and where they were."""

    devices: tuple[Device, ...]
    reference: Device | None
    details: tuple[DeviceDetails, ...] = ()

    def save(self, path: Path) -> None:
        with suppress(GpuvalError):  # as with the journal, a full disk does not stop the run
            write_atomic(path, json.dumps(msgspec.to_builtins(self)).encode())

    def find_again(self, selected: Sequence[Device]) -> "Lineup":
        """Return the same devices as this machine has them now. Looking among `selected` first spares asking adb."""

        def again(old: Device) -> Device:
            if not (new := _find_same(old, selected) or _find_same(old, find_devices())):
                raise DeviceError(f"cannot resume without {old.name}, which is gone; bring it back, or start anew")
            return replace(new, name=old.name)

        return Lineup(tuple(map(again, self.devices)), self.reference and again(self.reference))


def load_lineup(path: Path) -> Lineup | None:
    with suppress(GpuvalError, ValueError, RecursionError, msgspec.ValidationError):
        return msgspec.convert(json.loads(read_bytes(path)), Lineup)
    return None


def _find_same(old: Device, devices: Sequence[Device]) -> Device | None:
    """Find a device again, or else one of the same model and driver.

    One whose driver was updated is still that device, as is a phone that did not answer the first time.
    """
    alike = [new for new in devices if (new.route.serial or new.uuid) == (old.route.serial or old.uuid)]
    updated = (new for new in alike if new.route == old.route and (new.model == old.model or old.route.serial))
    return next(updated, None) or next((new for new in alike if likeness(new) == likeness(old)), None)
