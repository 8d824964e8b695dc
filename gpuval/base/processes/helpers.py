"""Runs a Python function of ours in a child process, with a connection to its parent."""

import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe, wait

from gpuval.base.errors import GpuvalError
from gpuval.base.processes.child import ChildProcess
from gpuval.base.processes.signals import GRACE_SECONDS, ignore_stop_signals, interrupt_when_told_to_stop

_MAIN = (
    "import sys; sys.path[:] = sys.argv[2:]; from gpuval.base.processes.helpers import _main; _main(int(sys.argv[1]))"
)


def can_fork() -> bool:
    """Tell whether this process can be forked safely. Another thread might hold a lock that the fork would inherit."""
    return threading.active_count() == 1


class Helper:
    """A child process that runs `function(connection, *arguments)`.

    The function gets a KeyboardInterrupt when the parent ends it or dies, so that it can remove its temporary files.
    """

    def __init__(
        self,
        function: Callable[..., None],
        *arguments: object,
        fork: bool = False,
        handed_over: ChildProcess | None = None,
    ) -> None:
        """Start a new interpreter, or with `fork` a copy of this one. See `ChildProcess.fork` for `handed_over`."""
        try:
            self.connection, theirs = Pipe()
            with theirs:
                descriptor = theirs.fileno()
                if fork:
                    self.process = ChildProcess.fork(lambda: self._run_forked(descriptor), handed_over)
                else:
                    command = [sys.executable, "-c", _MAIN, str(descriptor), *sys.path]
                    self.process = ChildProcess.start(command, shared_descriptors=[descriptor], gentle=True)
        except OSError as error:
            raise GpuvalError(f"cannot start a process: {error}") from None
        self.send((function, arguments))

    def send(self, message: object) -> None:
        """Send a message to the function. If the helper is dead, that shows when its answer is read."""
        with suppress(ConnectionError):
            self.connection.send(message)

    def _run_forked(self, descriptor: int) -> None:
        self.connection.close()
        _main(descriptor)


def wait_for_messages(helpers: Iterable[Helper], seconds: float | None = None) -> list[Helper]:
    """Wait until some of the helpers have sent a message or ended, and return those. Return [] after `seconds`."""
    helpers = list(helpers)
    ready = wait([helper.connection for helper in helpers], seconds)
    return [helper for helper in helpers if helper.connection in ready]


def end_helpers(helpers: Iterable[Helper]) -> None:
    """Interrupt the helpers, give them a moment to clean up, and kill what is left of them."""
    helpers = list(helpers)
    for helper in helpers:
        helper.process.ask_to_stop()
    for helper in helpers:
        helper.process.wait(2 * GRACE_SECONDS)
        helper.process.kill()
        helper.connection.close()


def _main(descriptor: int) -> None:
    """Receive the function and run it. This is the whole life of a helper process."""
    connection, status = Connection(descriptor), 0
    with suppress(KeyboardInterrupt):
        interrupt_when_told_to_stop()
        try:
            function, arguments = connection.recv()
            function(connection, *arguments)
        except (EOFError, ConnectionError):  # the parent is gone
            pass
        except GpuvalError as error:
            print(f"gpuval: {error}", file=sys.stderr)
        except Exception:
            traceback.print_exc()
            status = 1
        ignore_stop_signals()
    sys.stdout.flush()
    os._exit(status)
