"""The child process that holds a driver, as its parent sees it."""

import contextlib
import math
import os
import socket
import sys
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO

from msgspec import Struct

from gpuval.base.deadline import check_deadline
from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.base.processes.child import ChildProcess
from gpuval.base.processes.heap import keep_freed_memory
from gpuval.base.processes.streams import quote_last_line
from gpuval.base.processes.time_limits import OutOfTimeError, StarvedError, TimeLimit
from gpuval.runtime.errors import (
    CompileError,
    CrashError,
    DeviceError,
    DeviceLostError,
    DeviceTimeoutError,
    DriverHangError,
    FilterUnsupportedError,
    LimitError,
    ValidationLayerError,
)
from gpuval.runtime.faults import explain_signal
from gpuval.runtime.wire import OWN_FAULT, Channel, Hello, LastPayload, Reply

START_SECONDS = 60.0
STALL_SECONDS = 60.0  # for each part of an upload to a remote device, or of a download
_ERRORS = {
    kind.__name__: kind
    for kind in (
        CompileError,
        CrashError,
        DeviceError,
        DeviceLostError,
        DeviceTimeoutError,
        FilterUnsupportedError,
        InputError,
        LimitError,
        UnsupportedError,
        ValidationLayerError,
    )
}
# Lavapipe then leaves out LLVM's optimisations, and draws in the thread that takes the commands.
_QUICK_LAVAPIPE = {"GALLIVM_PERF": "nopt", "LP_NUM_THREADS": "0"}
# The parent's path spares the child the site module's work.
_MAIN = "import sys; sys.path[:] = sys.argv[1:]; from gpuval.runtime.serve import main; main()"


def error_in(reply: Reply) -> GpuvalError | None:
    """Return the error that a reply carries, if it carries one."""
    if reply.error is None:
        return None
    class_name, message = reply.error
    return _ERRORS[class_name](message)


class Process:
    """The parent's handle on the child process that holds a driver.

    `send` and `receive` raise OutOfTimeError or StarvedError if the child takes too long. They raise EOFError or
    ConnectionError if it dies, and `explain_death` then says why.
    """

    def __init__(self, hello: Hello) -> None:
        """Start the process, which begins to load the driver. Do not wait for that."""
        keep_freed_memory()
        self.hello = hello
        self.last_payload = LastPayload()
        environment = os.environ | {"NODEVICE_SELECT": "1"}  # Mesa's layer would reorder the devices
        if hello.route.icd:
            environment |= {"VK_DRIVER_FILES": hello.route.icd, "VK_ICD_FILENAMES": hello.route.icd}
        if hello.quick_compiles:
            environment |= _QUICK_LAVAPIPE
        try:
            ours, theirs = socket.socketpair()
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            with theirs:
                self.child = ChildProcess.start(
                    [sys.executable, "-P", "-S", "-c", _MAIN, *sys.path],
                    stdin=theirs.fileno(),
                    stdout=self._log,
                    stderr=self._log,
                    environment=environment,
                )
        except OSError as error:
            raise DeviceError(f"cannot start a worker process: {error}") from None
        self._channel = Channel(ours)
        self._close_files = weakref.finalize(self, _close_all, self._channel, self._log)
        self._greeting: Reply | None = None
        with contextlib.suppress(ConnectionError):  # `wait_until_ready` will say why
            self._channel.send(hello)

    def is_alive(self) -> bool:
        """Tell whether the process still runs. One that was handed over cannot be asked, and is taken to."""
        return not self.child.is_ours or self.child.poll() is None

    def wait_until_ready(self) -> Reply:
        """Wait until the driver is loaded, and return its greeting. No failure here is a shader's fault."""
        if self._greeting is None:
            try:
                greeting, _ = self.receive(START_SECONDS)
            except OutOfTimeError:
                raise DriverHangError(f"the driver did not start within {START_SECONDS:g} s") from None
            except StarvedError as error:
                raise DeviceError(f"the driver did not start: it {error}") from None
            except (EOFError, ConnectionError):
                raise DeviceError(f"the driver did not start: {self.explain_death()}") from None
            if refusal := error_in(greeting):
                raise refusal if isinstance(refusal, UnsupportedError) else DeviceError(str(refusal))
            self._greeting = greeting
        return self._greeting

    def send(self, header: Struct, blobs: Sequence[bytes], seconds: float) -> None:
        """Send a message, which the process has `seconds` to take."""
        self._limit_next_message(seconds)
        self._channel.send(header, blobs)

    def receive(self, seconds: float) -> tuple[Reply, list[bytes]]:
        """Return the next reply and its blobs, which the process has `seconds` to give.

        A slow link is no fault of a shader, so those seconds do not run during a transfer, and start anew after it.
        """
        is_transferring = False
        while True:
            limit = self._limit_next_message(STALL_SECONDS if is_transferring else seconds)
            try:
                reply, blobs = self._channel.receive(Reply)
            except OutOfTimeError:
                if is_transferring:
                    raise DeviceError(f"the connection was lost: a transfer stalled for {STALL_SECONDS:g} s") from None
                raise
            # A remote device needs none of this machine's cores, so all of the wait for it counts.
            limit.finish(math.inf if self.hello.route.remote else reply.driver_seconds)
            if reply.transferring is None:
                return reply, blobs
            is_transferring = reply.transferring

    def hang_up(self) -> None:
        """Tell the process that no more Jobs will come, so that it destroys its Vulkan objects and replies."""
        self._channel.connection.shutdown(socket.SHUT_WR)

    def kill(self) -> None:
        """End the process at once."""
        self.child.kill()
        self._close_files()

    def explain_death(self) -> GpuvalError:
        """Return the error that says why the process has ended."""
        if not self.child.is_ours:  # a crash counts only if it repeats, and that is in a process which can be asked
            return CrashError(f"the driver's process died{quote_last_line(self._log.fileno())}")
        status = self.child.wait() or 0
        last_line = quote_last_line(self._log.fileno())
        if status < 0:
            return explain_signal(-status, "the worker process", last_line)
        if status != OWN_FAULT:
            return CrashError(f"the driver ended its process with status {status}{last_line}")
        return DeviceError(f"the worker process failed{last_line}")

    def _limit_next_message(self, seconds: float) -> TimeLimit:
        limit = TimeLimit(self.child.pid, seconds)

        def check_limits() -> None:
            limit.check()
            check_deadline()

        self._channel.call_while_waiting(check_limits, limit.interval)
        return limit


def _close_all(*files: Channel | IO[bytes]) -> None:
    for file in files:
        file.close()
