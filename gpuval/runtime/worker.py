"""Runs Jobs on one device, in a supervised process that is kept warm."""

import contextlib
import threading
from collections import OrderedDict, deque
from collections.abc import Iterable, Iterator
from typing import Self

import msgspec
from msgspec.structs import replace

from gpuval.base.deadline import check_deadline
from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.base.processes.forks import reset_in_forks
from gpuval.base.processes.time_limits import OutOfTimeError, StarvedError
from gpuval.runtime.android import adb
from gpuval.runtime.devices import Device
from gpuval.runtime.draw_checks import check_contents
from gpuval.runtime.errors import DeviceError, DeviceTimeoutError
from gpuval.runtime.job import Job, Outputs
from gpuval.runtime.kompute.place import require_library
from gpuval.runtime.process import START_SECONDS, Process, error_in
from gpuval.runtime.shapes import payload, shape_key, shape_of
from gpuval.runtime.spares import take_or_start_process
from gpuval.runtime.wire import Hello, Reply, Request

BACKENDS = ("vulkan", "kompute")
_SLOTS = 16
# Jobs are sent ahead only while they surely fit in the socket's buffer, or both ends could block on writing.
_AHEAD_JOBS = 8
_AHEAD_BYTES = 96 << 10
_SAME_SHAPE = msgspec.Raw(msgspec.msgpack.encode(None))


class Worker:
    """A runner of Jobs on one device, with the driver in a child process.

    A crash or a hang costs one Job: the next one starts a new process. Threads take turns, and a fork of this
    process starts a driver process of its own.
    """

    def __init__(
        self,
        device: Device,
        *,
        backend: str = "vulkan",
        timeout: float = 10.0,
        validate: bool = False,
        robust: bool = True,
    ) -> None:
        if backend not in BACKENDS:
            raise InputError(f"unknown back end {backend!r}; choose {' or '.join(BACKENDS)}")
        if backend == "kompute":
            require_library()
        self.device = device
        self.backend = backend
        self.timeout = timeout  # seconds for one Job, compiling included, as a TimeLimit counts them
        self.driver_seconds = 0.0
        self.failures = 0  # that its users have counted, with `counting_failures`
        self._hello = Hello(device.route, backend, validate, robust)
        self._process: Process | None = None
        self._slots: OrderedDict[object, int] = OrderedDict()  # the shapes that the process holds
        self._lock = threading.RLock()
        reset_in_forks(self)

    def reset_after_fork(self) -> None:
        """Leave the parent's process to the parent. Two users of one socket would get each other's outputs."""
        self._process = None
        self._slots = OrderedDict()
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind:
            self._kill()
        self.close()

    @property
    def pid(self) -> int | None:
        return self._process.child.pid if self._process else None

    def prefer_quick_compiles(self) -> None:
        """Have lavapipe compile in less than half the time, to code that is slower and uses one core.

        Call it before the first Job. It is not for the modules under test, as it could hide a bug of the driver's.
        """
        self._hello = replace(self._hello, quick_compiles=True)

    def start(self) -> None:
        """Begin to load the driver, and do not wait for it."""
        if not self.device.is_broken_driver:
            with self._lock:
                self._running()

    def run(self, job: Job) -> Outputs:
        """Run one Job, and return its outputs."""
        return self.run_all([job])[0]

    def run_all(self, jobs: Iterable[Job]) -> list[Outputs]:
        """Run the Jobs in order, sending each while those before it run. Raise the error of the first that fails."""
        if self.device.is_broken_driver:
            raise DeviceError(self.device.problem)
        if not self.timeout > 0:
            raise InputError(f"the time limit must be above zero, not {self.timeout}")
        check_deadline()
        with self._lock, self._supervised(self._running()) as process:
            outputs, error = self._exchange(process, jobs)
        if error:
            raise error
        return outputs

    @contextlib.contextmanager
    def counting_failures(self) -> Iterator[None]:
        """Count an error inside the context, such as a crash or a hang. A refusal, which would repeat, is none."""
        try:
            yield
        except GpuvalError as error:
            self.failures += not isinstance(error, UnsupportedError)
            raise

    def close(self) -> None:
        """End the driver process. With `validate`, raise if the layer names a Vulkan object that was leaked."""
        with self._lock:
            try:
                if self._hello.validate and self._slots and self._process and self._process.is_alive():
                    with self._supervised(self._process) as process:
                        process.hang_up()
                        self._account(process.receive(START_SECONDS)[0])
            finally:
                self._kill()

    def _running(self) -> Process:
        if self._process is None or not self._process.is_alive():
            self._kill()
            self._process = take_or_start_process(self._hello)
        return self._process

    def _kill(self) -> None:
        process, self._process = self._process, None
        self._slots.clear()
        if process:
            process.kill()

    @contextlib.contextmanager
    def _supervised(self, process: Process) -> Iterator[Process]:
        """Turn a hang or a death into its error. Any exception, Ctrl-C included, also ends the process."""
        try:
            try:
                process.wait_until_ready()
                yield process
            except OutOfTimeError:
                if self.device.route.serial and (problem := adb.trouble(self.device.route.serial)):
                    raise DeviceError(f"the connection was lost: {problem}") from None
                raise DeviceTimeoutError(f"the driver did not finish within {self.timeout:g} s") from None
            except StarvedError as error:
                raise DeviceError(f"the driver {error}") from None
            except (EOFError, ConnectionError):
                raise process.explain_death() from None
        except BaseException:
            self._kill()
            raise

    def _exchange(self, process: Process, jobs: Iterable[Job]) -> tuple[list[Outputs], GpuvalError | None]:
        replies: list[tuple[Reply, list[bytes]]] = []
        ahead: deque[int] = deque()
        errors: list[GpuvalError] = []

        def collect() -> None:
            ahead.popleft()
            replies.append(process.receive(self.timeout))
            if error := self._account(replies[-1][0]):
                errors.append(error)

        refusal = None
        for job in jobs:
            try:
                request, blobs = self._request(job), process.last_payload.shorten(payload(job))
            except GpuvalError as error:
                refusal = error
                break
            size = len(request.shape) + sum(map(len, blobs))
            while ahead and (len(ahead) == _AHEAD_JOBS or size + sum(ahead) > _AHEAD_BYTES):
                collect()
            # Should the process be dead, the replies that it left say on which Job.
            with contextlib.suppress(ConnectionError):
                process.send(request, blobs, self.timeout)
            ahead.append(size)
            if errors:
                break
        while ahead:
            collect()
        outputs = [
            Outputs(dict(zip(reply.labels, blobs, strict=True)), reply.driver_seconds, reply.round_trips)
            for reply, blobs in replies
        ]
        return outputs, errors[0] if errors else refusal

    def _account(self, reply: Reply) -> GpuvalError | None:
        self.driver_seconds += reply.driver_seconds
        error = error_in(reply)
        if error and reply.fatal:
            raise error
        return error

    def _request(self, job: Job) -> Request:
        key = shape_key(job)
        if key in self._slots:
            check_contents(job)
            self._slots.move_to_end(key)
            return Request(self._slots[key], _SAME_SHAPE)
        shape = msgspec.Raw(shape_of(job))
        self._slots[key] = len(self._slots) if len(self._slots) < _SLOTS else self._slots.popitem(last=False)[1]
        return Request(self._slots[key], shape)
