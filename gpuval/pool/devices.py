"""Holds the devices of a run, the role of each, and a warm worker for each.

A device is *pinned* if it is the lavapipe that `gpuval setup` installs.
"""

import copy
from collections import defaultdict
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import cached_property, partial
from math import prod
from typing import Self

from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.frames.depth_formats import narrow_depth, widen_depth
from gpuval.harness.resources.formats import Fit
from gpuval.pool.settings import DEFAULT_TIME, Settings
from gpuval.pool.tape import TapeRecorder
from gpuval.results.failures import run_twice
from gpuval.results.run_record import DeviceDetails
from gpuval.runtime.devices import Device, setup_lavapipe
from gpuval.runtime.errors import CrashError, DeviceLostError, DeviceTimeoutError
from gpuval.runtime.job import FORMAT_QUESTIONS, Dispatch, Draw, Job, Outputs
from gpuval.runtime.worker import Worker

_INSTRUMENTED_TIME_FACTOR = 3  # an instrumented copy takes about this many times as long to compile
_LARGE_MODULE_BYTES = 64 << 10  # from here on, quick compiles repay the start of a second worker
_LARGE_KERNEL_BYTES = 512 << 10  # kernels loop more, so only here does LLVM's time outgrow what its work saves
_FEW_WORKGROUPS = 64
_LAVAPIPE_TILE = 64  # pixels along each side. One thread draws a tile, so a smaller draw has no use for more


def likeness(device: Device) -> tuple[object, ...]:
    """Return a key that is equal for two devices of the same model and driver, which can stand in for each other."""
    return device.model, device.vendor, device.driver, device.driver_version, device.api_version, device.remote


def worker_class(device: Device) -> type[Worker]:
    """Return the kind of Worker that runs Jobs on this device. The emulated phone has its own."""
    if not device.route.as_phone:
        return Worker
    from gpuval.pool.emulation import EmulatingWorker

    return EmulatingWorker


def told_apart(devices: Sequence[Device]) -> list[Device]:
    """Give each device a name of its own, since a Result knows its device by name alone.

    Devices that share a name get their driver added to it, or their index if they share the driver too.
    """

    def unique_name(device: Device) -> str:
        namesakes = {other for other in devices if other.name == device.name}
        if len(namesakes) == 1:
            return device.name
        if len({(other.driver, other.driver_version) for other in namesakes}) == len(namesakes):
            return f"{device.name} [{device.driver} {device.driver_version}]"
        return f"{device.name} [{device.index}]"

    return [replace(device, name=unique_name(device)) for device in devices]


class DeviceRoles(Struct, frozen=True):
    """The part that each device plays in a run."""

    under_test: tuple[Device, ...]
    reference: Device | None = None  # its results are taken as right
    steering: Device | None = None  # it searches for inputs; None lets the pool choose
    given_inputs_later: tuple[Device, ...] = ()  # the inputs must use formats that these have too


class DevicePool:
    """The devices of a run, with a worker for each. Its roles and settings never change; `view` gives other ones."""

    def __init__(self, devices: Sequence[Device], settings: Settings, reference: Device | None = None) -> None:
        self._roles = DeviceRoles(tuple(devices), reference)
        self._settings = settings
        self._workers: dict[tuple[Device, str, bool], Worker] = {}  # by device, back end and robust access
        self._lacking: dict[tuple[Device, str], bool] = {}  # whether each device lacks a feature
        self.explained_steps: dict[tuple[str, ...], set[str]] = defaultdict(set)  # see `findings/repeats.py`
        self._recorder: TapeRecorder | None = None
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._stack.__exit__(*failure)  # type: ignore[arg-type]

    @property
    def settings(self) -> Settings:
        return self._settings

    @property
    def roles(self) -> DeviceRoles:
        return self._roles

    @property
    def devices(self) -> tuple[Device, ...]:
        """Return the devices under test."""
        return self._roles.under_test

    @property
    def reference(self) -> Device | None:
        return self._roles.reference

    @cached_property
    def own_lavapipe(self) -> Device | None:
        """Return the lavapipe that `gpuval setup` installs, if it is there."""
        return setup_lavapipe()

    @property
    def steering(self) -> Device:
        """Return the device that searches for inputs.

        That is setup's lavapipe where possible. It gives a seed the same inputs for every device, and spares a phone
        hundreds of round trips.
        """
        if self._roles.steering:
            return self._roles.steering
        if not (lavapipe := self.own_lavapipe):
            return self.reference or self.devices[0]
        # If the run has that driver already, use it, so that it is loaded only once.
        in_run = [device for device in (*self.devices, self.reference) if device]
        alike = [device for device in in_run if likeness(device) == likeness(lavapipe)]
        return max(alike, key=lambda device: device.pinned, default=lavapipe)

    @property
    def trusted(self) -> Device:
        """Return the device on which the bounds on rounding are measured."""
        return self.reference or self.steering

    def view(self, roles: DeviceRoles | None = None, settings: Settings | None = None) -> Self:
        """Return a pool that shares this one's workers, and has other roles or settings."""
        other = copy.copy(self)
        other._roles = roles or self._roles
        other._settings = settings or self._settings
        return other

    def only(self, devices: Sequence[Device]) -> Self:
        """Return a view that tests only these devices, and steers on the same one as before."""
        return self.view(replace(self._roles, under_test=tuple(devices), steering=self.steering))

    def recording_to(self, recorder: TapeRecorder) -> Self:
        """Return a view that tells the recorder of each call of `run_modules`, on it or on any view of it."""
        other = self.view()
        other._recorder = recorder
        return other

    def with_reference(self, reference: Device | None) -> Self:
        """Return a view that has another reference or none, and steers on the same device as before."""
        return self.view(replace(self._roles, reference=reference, steering=self.steering))

    @property
    def seconds_per_shader(self) -> float:
        """Return the time limit for all the work on one shader."""
        return self.settings.time or DEFAULT_TIME * max(1, len(self.devices))

    def details(self) -> list[DeviceDetails]:
        """Describe the devices under test and the reference, for the record of the run."""
        return [DeviceDetails.of(device) for device in (*self.devices, self.reference) if device]

    @property
    def fit(self) -> Fit:
        """Return which of the usual formats some device of the run lacks, so that inputs can avoid them."""
        everyone = (*self.devices, *self._roles.given_inputs_later, self.reference)
        devices = [device for device in everyone if device and not device.pinned]
        return Fit(*(any(self._lacks(device, feature) for device in devices) for feature in FORMAT_QUESTIONS))

    def fit_job(self, device: Device, job: Job) -> Job:
        """Return a Job as this device is to run it. Only a captured one is changed; see `frames/fitting.py`."""
        if not job.is_captured:
            return job
        from gpuval.frames.fitting import fit_job

        def run_decoder(decoding: Job) -> Outputs:
            return self.worker(self.steering, "vulkan").run(decoding)

        return fit_job(job, partial(self._lacks, device), run_decoder)

    def _prepare(self, device: Device, job: Job) -> Job:
        """Return the Job to send to a device. Pass what that reads back through `narrow_depth`."""
        return widen_depth(self.fit_job(device, job), partial(self._lacks, device)) if job.is_captured else job

    def has_capability(self, device: Device, capability: int) -> bool:
        """Ask whether a device has any of the features that enable a SPIR-V capability."""
        from gpuval.runtime.registry import REGISTRY

        _name, features = REGISTRY.capabilities.get(capability, ("", ()))
        return not all(self._lacks(device, feature) for feature in features)

    def _lacks(self, device: Device, feature: str) -> bool:
        """Ask whether a device lacks a feature. One that cannot answer will report its failure when it is checked."""
        if (device, feature) not in self._lacking:
            self._lacking[device, feature] = False
            try:
                self.worker(device, "vulkan").run(Job(modules={}, resources={}, steps=(), features=(feature,)))
            except GpuvalError as error:
                self._lacking[device, feature] = isinstance(error, UnsupportedError)
        return self._lacking[device, feature]

    def worker(self, device: Device, backend: str | None = None) -> Worker:
        """Return the device's worker, and start it if need be.

        Leave `backend` out to run the user's own modules. Only those may run without robust buffer access.
        """
        robust = backend is not None or self.settings.robust
        key = device, backend or self.settings.backend, robust
        if key not in self._workers:
            self._workers[key] = self._stack.enter_context(self.open(*key))
        return self._workers[key]

    def open(self, device: Device, backend: str, robust: bool = True) -> Worker:
        """Make a new worker. A farm's pool overrides this to reach devices on other hosts."""
        settings = self.settings
        kind = worker_class(device)
        return kind(device, backend=backend, timeout=settings.timeout, validate=settings.validate, robust=robust)

    def warm_up(self) -> None:
        """Start loading the drivers, which can happen while the host compiles and validates."""
        for device in self.devices:
            self.worker(device).start()

    def run_modules(self, device: Device, job: Job, which: str) -> dict[str, bytes]:
        """Run a Job with the user's own modules, and return what it read back. `which` names them in errors."""
        try:
            as_run = self._prepare(device, job)
            data = narrow_depth(job, as_run, run_twice(self.worker(device), as_run, which))
        except UnsupportedError as error:
            if self._recorder:
                self._recorder.add(device, job, error)
            raise
        if self._recorder:
            self._recorder.add(device, job, data)
        return data

    def tracing(self, device: Device) -> "InstrumentedRuns":
        """Return a function that runs instrumented copies on this device, to learn about the shader."""
        return InstrumentedRuns(
            partial(self._choose_worker, device), partial(self._prepare, device), self.settings.timeout
        )

    def tracing_driver(self, device: Device) -> "InstrumentedRuns":
        """Like `tracing`, but to learn about the driver, which so must compile the copies as it does any module."""
        return InstrumentedRuns(
            lambda _: self.worker(device, "vulkan"), partial(self._prepare, device), self.settings.timeout
        )

    def _choose_worker(self, device: Device, jobs: Sequence[Job]) -> Worker:
        """Return the worker for some instrumented copies. Setup's lavapipe has a second one, for quick compiles."""
        if not (device.pinned and all(map(_is_mostly_compiling, jobs))):
            return self.worker(device, "vulkan")
        key = device, "vulkan with quick compiles", True
        if key not in self._workers:
            self._workers[key] = self._stack.enter_context(self.open(device, "vulkan"))
            self._workers[key].prefer_quick_compiles()
        return self._workers[key]

    @property
    def driver_seconds(self) -> float:
        return sum(worker.driver_seconds for worker in self._workers.values())

    @property
    def failures(self) -> int:
        """Return how many runs have crashed, hung or failed so far, whether or not that was reported."""
        return sum(worker.failures for worker in self._workers.values())


def _is_mostly_compiling(job: Job) -> bool:
    """Tell whether a Job has few invocations of a large module. That never depends on its inputs or on a clock."""
    size = sum(map(len, job.modules.values()))
    if size < _LARGE_MODULE_BYTES:
        return False
    draws_are_small = all(max(step.size) <= _LAVAPIPE_TILE for step in job.steps if isinstance(step, Draw))
    groups = sum(prod(step.groups) for step in job.steps if isinstance(step, Dispatch))
    return draws_are_small and (groups == 0 or (size >= _LARGE_KERNEL_BYTES and groups <= _FEW_WORKGROUPS))


class InstrumentedRuns:
    """A function that runs Jobs with instrumented copies. A crash or a hang there is no finding against the shader."""

    def __init__(
        self, choose_worker: Callable[[Sequence[Job]], Worker], prepare: Callable[[Job], Job], timeout: float
    ) -> None:
        self._choose_worker, self._prepare = choose_worker, prepare
        self._timeout = timeout
        self.timed_out = False  # whether any of its runs did

    def __call__(self, jobs: list[Job]) -> list[Outputs] | str:
        """Return the outputs of the Jobs, or the cause if the driver died or hung."""
        worker = self._choose_worker(jobs)
        worker.timeout = _INSTRUMENTED_TIME_FACTOR * self._timeout
        try:
            with worker.counting_failures():
                return self._run_all(worker, jobs)
        except (CrashError, DeviceTimeoutError, DeviceLostError) as error:
            self.timed_out |= isinstance(error, DeviceTimeoutError)
            return str(error)
        finally:
            worker.timeout = self._timeout

    def _run_all(self, worker: Worker, jobs: list[Job]) -> list[Outputs]:
        if not any(job.is_captured for job in jobs):
            return worker.run_all(jobs)
        as_run = list(map(self._prepare, jobs))
        return [
            replace(outputs, data=narrow_depth(job, used, outputs.data))
            for job, used, outputs in zip(jobs, as_run, worker.run_all(as_run), strict=True)
        ]
