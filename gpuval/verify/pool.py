"""Child processes that never outlive their parent, and a pool of them in which a death costs one item at most.

The standard pools lose all their work with one process, cannot say which item it had, and share Ctrl-C with it.
"""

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
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe, wait
from typing import Any, TypeVar

from gpuval.base.errors import GpuvalError

Item = TypeVar("Item")
Answer = TypeVar("Answer")

_MAIN = "import sys; sys.path[:] = sys.argv[2:]; from gpuval.verify.pool import _main; _main(int(sys.argv[1]))"
_GRACE_SECONDS = 2.0


class Child:
    """Runs `function(connection, *arguments)`, which gets a KeyboardInterrupt when the parent hangs up or dies."""

    def __init__(self, function: Callable[..., None], *arguments: object) -> None:
        self.connection, theirs = Pipe()
        with theirs:
            line = [sys.executable, "-c", _MAIN, str(theirs.fileno()), *sys.path]
            try:
                self.process = subprocess.Popen(
                    line, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()], start_new_session=True
                )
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


@dataclass(frozen=True)
class Died:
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
        children.extend(Child(_serve, opening) for _ in range(min(jobs, len(left))))
        for child in children:
            hand_out(child)
        while busy:
            child, index, item = busy.pop(wait(busy)[0])
            try:
                answers = [child.connection.recv()]
            except (EOFError, OSError):
                end([child])
                answers = [Died(child.process.returncode)] if index in retried else []
                left.extendleft([] if answers else [(index, item)])
                retried.add(index)
                children.remove(child)
                if left:
                    children.append(child := Child(_serve, opening))
            if left:
                hand_out(child)
            yield from ((index, answer) for answer in answers)
        for child in children:
            child.send([])
        for child in children:
            child.connection.poll(10 * _GRACE_SECONDS)
    finally:
        end(children)


def _serve(connection: Connection, opening: Callable[[], AbstractContextManager[Callable[[Any], Any]]]) -> None:
    with opening() as answer:
        while items := connection.recv():
            connection.send(answer(*items))
