"""The devices of a run, each with its warm worker."""

from collections.abc import Sequence
from contextlib import ExitStack
from typing import Self

from gpuval.harness.screen import Run
from gpuval.runtime.devices import Device, pinned_device
from gpuval.runtime.errors import CrashError, DeviceTimeoutError
from gpuval.runtime.job import Job, Outputs
from gpuval.runtime.worker import Worker
from gpuval.verify.settings import Settings


class Lab:
    def __init__(self, devices: Sequence[Device], settings: Settings, reference: Device | None = None) -> None:
        self.devices, self.settings, self.reference = tuple(devices), settings, reference
        # Feedback differs a little by device. Steering on one pinned driver gives a seed the same inputs everywhere,
        # and spares a phone the round trips.
        self.steering = pinned_device() or reference or self.devices[0]
        self._workers: dict[tuple[Device, str], Worker] = {}
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.__exit__(*failure)  # type: ignore[arg-type]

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
            try:
                return worker.run_all(jobs)
            except (CrashError, DeviceTimeoutError) as error:
                return str(error)

        return run

    @property
    def driver_seconds(self) -> float:
        return sum(worker.driver_seconds for worker in self._workers.values())
