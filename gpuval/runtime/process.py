"""The child process that holds a driver, as its parent sees it."""

import contextlib
import os
import signal
import socket
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Sequence
from typing import IO

from msgspec import Struct

from gpuval.base.errors import GpuvalError, InputError, UnsupportedError
from gpuval.base.lifeline import lifeline, tie
from gpuval.runtime.errors import (
    CompileError,
    CrashError,
    DeviceError,
    DeviceLostError,
    DeviceTimeoutError,
    FilterUnsupportedError,
    LimitError,
    ValidationLayerError,
)
from gpuval.runtime.faults import OWN_FAULT, last_words, signal_error
from gpuval.runtime.wire import Channel, Hello, Reply

START_SECONDS = 60.0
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
# The parent's path spares the child the site module's work.
_MAIN = "import sys; sys.path[:] = sys.argv[1:]; from gpuval.runtime.serve import main; main()"


def error_in(reply: Reply) -> GpuvalError | None:
    return _ERRORS[reply.error[0]](reply.error[1]) if reply.error else None


class Process:
    """The parent's handle on the child process that holds a driver.

    Raises TimeoutError, EOFError or ConnectionError when the child hangs or dies; `death` then says why.
    """

    def __init__(self, hello: Hello) -> None:
        self.hello, self._parent = hello, os.getpid()
        environment = os.environ | {"NODEVICE_SELECT": "1"}  # Mesa's layer would reorder the devices
        if hello.route.icd:
            environment |= {"VK_DRIVER_FILES": hello.route.icd, "VK_ICD_FILENAMES": hello.route.icd}
        try:
            ours, theirs = socket.socketpair()
            self._log = tempfile.TemporaryFile()  # noqa: SIM115
            inherited, held = lifeline()
            with theirs, inherited:
                self._child = subprocess.Popen(
                    [sys.executable, "-P", "-S", "-c", _MAIN, *sys.path],
                    stdin=theirs.fileno(),
                    stdout=self._log,
                    stderr=self._log,
                    env=environment,
                    pass_fds=[inherited.fileno()],
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
                tie(inherited, self._child.pid)
        except OSError as error:
            raise DeviceError(f"cannot start a worker process: {error}") from None
        self._channel = Channel(ours)
        self._files: tuple[Channel | IO[bytes], ...] = self._channel, self._log, held
        self.kill = weakref.finalize(self, _end, self._parent, self._child, *self._files)
        self._greeting: Reply | None = None
        with contextlib.suppress(ConnectionError):  # `ready` will say why
            self._channel.send(hello)

    @property
    def pid(self) -> int:
        return self._child.pid

    @property
    def descriptors(self) -> list[int]:
        """Those that a fork must keep open, if it is to use this process."""
        return [file.fileno() for file in self._files]

    def let_go(self) -> None:
        """The process lives on for as long as a fork has its descriptors."""
        for file in self._files:
            file.close()

    @property
    def _inherited(self) -> bool:
        """Only a parent can ask how its child is."""
        return os.getpid() != self._parent

    def alive(self) -> bool:
        return self._inherited or self._status(os.WNOHANG) is None

    def ready(self) -> Reply:
        """Waits until the driver is loaded. No Job has been seen yet, so no failure here is a shader's."""
        if self._greeting is None:
            self.limit(START_SECONDS)
            try:
                greeting, _ = self.receive()
            except TimeoutError:
                raise DeviceError(f"the driver did not start within {START_SECONDS:g} s") from None
            except (EOFError, ConnectionError):
                raise DeviceError(f"the driver did not start: {self.death()}") from None
            if error := error_in(greeting):
                raise error if isinstance(error, UnsupportedError) else DeviceError(str(error))
            self._greeting = greeting
        return self._greeting

    def limit(self, seconds: float) -> None:
        self._channel.connection.settimeout(min(seconds, 1e6))

    def send(self, header: Struct, blobs: Sequence[bytes] = ()) -> None:
        self._channel.send(header, blobs)

    def receive(self) -> tuple[Reply, list[bytes]]:
        return self._channel.receive(Reply)

    def hang_up(self) -> None:
        self._channel.connection.shutdown(socket.SHUT_WR)

    def death(self) -> GpuvalError:
        if self._inherited:  # a crash counts only if it repeats, and that is in a process which can be asked
            return CrashError(f"the driver's process died{last_words(self._log.fileno())}")
        status = self._status(0) or 0
        words = last_words(self._log.fileno())
        if status < 0:
            return signal_error(-status, "the worker process", words)
        if status != OWN_FAULT:
            return CrashError(f"the driver ended its process with status {status}{words}")
        return DeviceError(f"the worker process failed{words}")

    def _status(self, options: int) -> int | None:
        """Leaves the child unreaped, so that its group's number stays ours until any relay in it is killed too."""
        ended = os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT | options)
        if ended is None:
            return None
        return ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status


def _end(owner: int, child: "subprocess.Popen[bytes]", *files: Channel | IO[bytes]) -> None:
    if os.getpid() == owner:  # a fork of the owner must leave the child alone
        os.killpg(child.pid, signal.SIGKILL)
        child.wait()
    for file in files:
        file.close()
