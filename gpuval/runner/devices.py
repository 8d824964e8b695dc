"""The devices of a run, each with its warm worker."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Self

from msgspec.structs import replace

from gpuval.checking.settings import Settings
from gpuval.instrument.definedness import Run
from gpuval.results.run_record import DeviceDetails
from gpuval.runtime.devices import Device, setup_lavapipe
from gpuval.runtime.errors import CrashError, DeviceTimeoutError
from gpuval.runtime.job import Job, Outputs
from gpuval.runtime.worker import Worker


def likeness(device: Device) -> tuple[object, ...]:
    """Equal for devices that can stand in for each other."""
    return device.model, device.vendor, device.driver, device.driver_version, device.api_version, device.remote


_PATIENCE = 3  # an instrumented copy takes about this many times as long to compile


def told_apart(devices: Sequence[Device]) -> list[Device]:
    """A Result knows its device by name alone, so those that share one get their driver added, or else their index."""

    def name(device: Device) -> str:
        namesakes = {other for other in devices if other.name == device.name}
        if len(namesakes) == 1:
            return device.name
        if len({(other.driver, other.driver_version) for other in namesakes}) == len(namesakes):
            return f"{device.name} [{device.driver} {device.driver_version}]"
        return f"{device.name} [{device.index}]"

    return [replace(device, name=name(device)) for device in devices]


class DevicePool:
    """The devices under test, the reference and the one that steers, with a worker for each."""

    def __init__(self, devices: Sequence[Device], settings: Settings, reference: Device | None = None) -> None:
        self.devices, self.settings, self.reference = tuple(devices), settings, reference
        self._workers: dict[tuple[Device, str], Worker] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.__exit__(*failure)  # type: ignore[arg-type]

    @cached_property
    def own_lavapipe(self) -> Device | None:
        """The one that `gpuval setup` installs."""
        return setup_lavapipe()

    @cached_property
    def steering(self) -> Device:
        """Feedback differs a little by device. Steering on setup's lavapipe gives a seed the same inputs everywhere,
        and spares a phone the round trips."""
        if own := self.own_lavapipe:
            ours = sorted(filter(None, (*self.devices, self.reference)), key=lambda device: not device.pinned)
            return next((device for device in ours if likeness(device) == likeness(own)), own)
        return self.reference or self.devices[0]

    @property
    def trusted(self) -> Device:
        """Where the bounds on rounding are measured."""
        return self.reference or self.steering

    def details(self) -> list[DeviceDetails]:
        """Of the devices under test and the reference, for the record of the run."""
        return [DeviceDetails.of(device) for device in (*self.devices, self.reference) if device]

    def only(self, devices: Sequence[Device]) -> Self:
        """The same workers and steering, with fewer devices under test."""
        part = copy.copy(self)
        part.devices, part.steering = tuple(devices), self.steering
        return part

    def worker(self, device: Device, backend: str | None = None) -> Worker:
        key = device, backend or self.settings.backend
        if key not in self._workers:
            self._workers[key] = self._stack.enter_context(self.open(*key))
        return self._workers[key]

    def open(self, device: Device, backend: str) -> Worker:
        return Worker(device, backend=backend, timeout=self.settings.timeout, validate=self.settings.validate)

    def warm_up(self) -> None:
        """Drivers load while the host compiles and validates."""
        for device in self.devices:
            self.worker(device).start()

    def tracing(self, device: Device) -> Run:
        """Instrumented copies always take the Vulkan back end, and their failure is no finding."""
        worker = self.worker(device, "vulkan")

        def run(jobs: list[Job]) -> list[Outputs] | str:
            worker.timeout = _PATIENCE * self.settings.timeout
            try:
                return worker.run_all(jobs)
            except (CrashError, DeviceTimeoutError) as error:
                return str(error)
            finally:
                worker.timeout = self.settings.timeout

        return run

    @property
    def driver_seconds(self) -> float:
        return sum(worker.driver_seconds for worker in self._workers.values())
