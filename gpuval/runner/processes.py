"""Child processes that never outlive their parent, and a pool of them in which a death costs one item at most.

The standard pools lose all their work with one process, cannot say which item it had, and share Ctrl-C with it.
"""

import gc
import os
import select
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, suppress
from itertools import pairwise
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

from msgspec import Struct

from gpuval.base.errors import GpuvalError
from gpuval.runtime.spares import add_spare, end_spares, leave_to_fork, take_spare

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MAIN = "import sys; sys.path[:] = sys.argv[2:]; from gpuval.runner.processes import _main; _main(int(sys.argv[1]))"
_GRACE_SECONDS = 2.0


class _Fork:
    """Spares a child its imports. Drivers live in processes of their own, so none is ever forked.

    The child takes over one spare worker process, if there is one.
    """

    def __init__(self, descriptor: int) -> None:
        sys.stdout.flush()
        self.returncode: int | None = None
        spare = take_spare()
        self.pid = os.fork()
        if not self.pid:
            try:
                os.setsid()
                gc.freeze()  # no object of the parent's may close a descriptor that is ours by then
                os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
                kept = sorted([descriptor, *(spare.descriptors if spare else ())])
                for below, above in pairwise([2, *kept, os.sysconf("SC_OPEN_MAX")]):
                    os.closerange(below + 1, above)
                if spare:
                    add_spare(spare)
                _main(descriptor)
            finally:
                os._exit(1)
        if spare:
            leave_to_fork(spare)

    def wait(self, timeout: float | None = None) -> None:
        deadline = time.monotonic() + (timeout or 0)
        while self.returncode is None:
            ended, status = os.waitpid(self.pid, os.WNOHANG if timeout else 0)
            if ended:
                self.returncode = os.waitstatus_to_exitcode(status)
            elif time.monotonic() > deadline:
                return
            else:
                time.sleep(0.002)

    def kill(self) -> None:
        if self.returncode is None:
            os.kill(self.pid, signal.SIGKILL)


def _spawn(descriptor: int) -> subprocess.Popen[bytes]:
    line = [sys.executable, "-c", _MAIN, str(descriptor), *sys.path]
    return subprocess.Popen(line, stdin=subprocess.DEVNULL, pass_fds=[descriptor], start_new_session=True)


class Child:
    """Runs `function(connection, *arguments)`, which gets a KeyboardInterrupt when the parent hangs up or dies."""

    def __init__(self, function: Callable[..., None], *arguments: object, forking: bool = False) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            try:
                # Another thread may hold a lock that a fork would inherit.
                alone = forking and threading.active_count() == 1
                self.process = _Fork(theirs.fileno()) if alone else _spawn(theirs.fileno())
            except OSError as error:
                raise GpuvalError(f"cannot start a process: {error}") from None
        self.send((function, arguments))

    def send(self, message: object) -> None:
        with suppress(ConnectionError):  # its death shows when its answer is read
            self.connection.send(message)


def end(children: Iterable[Child]) -> None:
    children = list(children)
    for child in children:
        child.connection.close()
    for child in children:
        with suppress(subprocess.TimeoutExpired):
            child.process.wait(2 * _GRACE_SECONDS)
        child.process.kill()
        child.process.wait()


def _main(descriptor: int) -> None:
    def follow_parent() -> None:
        hang_up = select.poll()
        hang_up.register(descriptor, select.POLLHUP)
        hang_up.poll()
        # An exception lets a running pass's tool be stopped and its files removed.
        signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)
        time.sleep(_GRACE_SECONDS)
        os._exit(1)

    connection = Connection(descriptor)
    with suppress(KeyboardInterrupt):
        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=follow_parent, daemon=True).start()
        try:
            function, arguments = connection.recv()
            function(connection, *arguments)
        except (EOFError, ConnectionError):
            pass
        except GpuvalError as error:
            print(f"gpuval: {error}", file=sys.stderr)
        signal.signal(signal.SIGINT, signal.SIG_IGN)
    sys.stdout.flush()
    os._exit(0)


class Died(Struct, frozen=True):
    """In place of the answer for an item that two processes died on."""

    status: int

    def __str__(self) -> str:
        return f"died of signal {-self.status}" if self.status < 0 else f"ended with status {self.status}"


def pooled(
    opening: Callable[[], AbstractContextManager[Callable[[Item], Answer]]], items: Iterable[Item], jobs: int
) -> Generator[tuple[int, Answer | Died], None, None]:
    """Each process enters `opening()` once, and gives it items. One is handed out only as an answer is taken."""
    left = deque(enumerate(items))
    busy: dict[Any, tuple[Child, int, Item]] = {}
    retried: set[int] = set()
    children: list[Child] = []

    def hand_out(child: Child) -> None:
        index, item = left.popleft()
        busy[child.connection] = child, index, item
        child.send([item])

    try:
        children.extend(Child(_serve, opening, forking=True) for _ in range(min(jobs, len(left))))
        for child in children:
            hand_out(child)
        end_spares()
        while busy:
            child, index, item = busy.pop(wait(busy)[0])
            try:
                answers = [child.connection.recv()]
            except (EOFError, OSError):
                end([child])
                answers = [Died(child.process.returncode or 0)] if index in retried else []
                left.extendleft([] if answers else [(index, item)])
                retried.add(index)
                children.remove(child)
                if left:
                    children.append(child := Child(_serve, opening, forking=True))
            if left:
                hand_out(child)
            elif child in children:
                child.send([])  # it closes its devices while the others finish
            yield from ((index, answer) for answer in answers)
        for child in children:
            child.connection.poll(10 * _GRACE_SECONDS)
    finally:
        end(children)


def _serve(connection: Connection, opening: Callable[[], AbstractContextManager[Callable[[Any], Any]]]) -> None:
    with opening() as answer:
        while items := connection.recv():
            connection.send(answer(*items))
