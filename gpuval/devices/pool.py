"""The devices of a run, each with its warm worker."""

import copy
from collections.abc import Sequence
from contextlib import ExitStack
from functools import cached_property
from typing import Self

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.devices.settings import Settings
from gpuval.harness.resources.formats import Fit
from gpuval.instrument.definedness import Run
from gpuval.results.run_record import DeviceDetails
from gpuval.runtime.devices import Device, setup_lavapipe
from gpuval.runtime.errors import CrashError, DeviceLostError, DeviceTimeoutError
from gpuval.runtime.job import FORMAT_QUESTIONS, Job, Outputs
from gpuval.runtime.worker import Worker


def likeness(device: Device) -> tuple[object, ...]:
    """Equal for devices that can stand in for each other."""
    return device.model, device.vendor, device.driver, device.driver_version, device.api_version, device.remote


_PATIENCE = 3  # an instrumented copy takes about this many times as long to compile


def worker_class(device: Device) -> type[Worker]:
    if not device.route.as_phone:
        return Worker
    from gpuval.devices.emulation import EmulatingWorker

    return EmulatingWorker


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
        self._workers: dict[tuple[Device, str, bool], Worker] = {}
        self.also_fitted: Sequence[Device] = ()  # that will be given this pool's inputs later
        self._fits: dict[Device, Fit] = {}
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

    @property
    def fit(self) -> Fit:
        """The formats that every device of the run has. One that cannot be asked will say so in its turn."""
        devices = [
            device for device in (*self.devices, *self.also_fitted, self.reference) if device and not device.pinned
        ]
        for device in devices:
            if device not in self._fits:
                self._fits[device] = Fit(*(self._lacks(device, feature) for feature in FORMAT_QUESTIONS))
        return Fit(*map(any, zip(*(self._fits[device] for device in devices), strict=True)))

    def _lacks(self, device: Device, feature: str) -> bool:
        try:
            self.worker(device, "vulkan").run(Job({}, {}, (), (feature,)))
        except GpuvalError as error:
            return isinstance(error, UnsupportedError)
        return False

    def only(self, devices: Sequence[Device]) -> Self:
        """The same workers and steering, with fewer devices under test."""
        part = copy.copy(self)
        part.devices, part.steering = tuple(devices), self.steering
        return part

    def worker(self, device: Device, backend: str | None = None) -> Worker:
        """With no `backend` given, it is the one for the user's own modules, which alone may lack robust access."""
        key = device, backend or self.settings.backend, bool(backend) or self.settings.robust
        if key not in self._workers:
            self._workers[key] = self._stack.enter_context(self.open(*key))
        return self._workers[key]

    def open(self, device: Device, backend: str, robust: bool = True) -> Worker:
        settings = self.settings
        return worker_class(device)(
            device, backend=backend, timeout=settings.timeout, validate=settings.validate, robust=robust
        )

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
            except (CrashError, DeviceTimeoutError, DeviceLostError) as error:
                return str(error)
            finally:
                worker.timeout = self.settings.timeout

        return run

    @property
    def driver_seconds(self) -> float:
        return sum(worker.driver_seconds for worker in self._workers.values())
