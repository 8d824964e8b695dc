"""A pool of helper processes in which a death costs one item at most.

The standard pools lose all their work with one process, cannot say which item it had, and share Ctrl-C with it.
"""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager, suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar

from msgspec import Struct

from gpuval.base.activity import Activity, Watcher, get_watcher, watched_by
from gpuval.base.processes.helpers import Helper, can_fork, end_helpers, wait_for_messages
from gpuval.base.processes.signals import describe_exit
from gpuval.runtime.spares import end_spares, hand_over_spare

Item = TypeVar("Item")
Answer = TypeVar("Answer")
Opening = Callable[[], AbstractContextManager[Callable[[Item], Answer]]]

_CLOSING_SECONDS = 20.0  # that a helper gets to close its devices


class Died(Struct, frozen=True):
    """The stand-in for the answer to an item that two processes died on."""

    status: int

    def __str__(self) -> str:
        return describe_exit(self.status) if self.status < 0 else f"ended with status {self.status}"


class _ActivitySender(Watcher):
    """The watcher in a process of the pool, which passes each activity on to the parent."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def notice(self, activity: Activity) -> None:
        with suppress(ConnectionError):  # the parent is gone, and this process is being ended
            self._connection.send(activity)


def pooled(
    opening: Opening[Item, Answer], items: Iterable[Item], jobs: int
) -> Generator[tuple[int, Answer | Died], None, None]:
    """Answer the items in `jobs` processes, and yield each item's index and answer as they come.

    Each process enters `opening()` once, which gives it the function that answers an item. It gets its next item only
    when its last answer is taken, so memory stays flat. An item whose process dies is tried once more. This thread's
    watcher is told what the processes are doing.
    """
    waiting = deque(enumerate(items))
    in_hand: dict[Helper, tuple[int, Item]] = {}
    retried: set[int] = set()
    helpers: list[Helper] = []
    watcher = get_watcher()

    def hand_out(helper: Helper) -> None:
        if waiting:
            index, item = waiting.popleft()
            in_hand[helper] = index, item
            helper.send([item])
        else:
            helper.send([])  # it closes its devices while the others finish

    try:
        with watcher.paused():
            for _ in range(min(jobs, len(waiting))):
                helpers.append(_start_helper(opening))
        for helper in helpers:
            hand_out(helper)
        end_spares()
        while in_hand:
            helper = wait_for_messages(in_hand)[0]
            index, item = in_hand[helper]
            try:
                answer = helper.connection.recv()
            except (EOFError, OSError):
                del in_hand[helper]
                helpers.remove(helper)
                end_helpers([helper])
                if index in retried:
                    yield index, Died(helper.process.poll() or 0)
                else:
                    retried.add(index)
                    waiting.appendleft((index, item))
                if waiting:
                    with watcher.paused():
                        helpers.append(_start_helper(opening))
                    hand_out(helpers[-1])
                continue
            if isinstance(answer, Activity):
                watcher.notice(answer)
            else:
                del in_hand[helper]
                hand_out(helper)
                yield index, answer
        for helper in helpers:
            wait_for_messages([helper], _CLOSING_SECONDS)
    finally:
        end_helpers(helpers)


def _start_helper(opening: Opening[Item, Answer]) -> Helper:
    """Start one process of the pool. A fork takes over a driver that is loaded already, if there is one."""
    if not can_fork():
        return Helper(_answer_items, opening)
    with hand_over_spare() as spare:
        return Helper(_answer_items, opening, fork=True, handed_over=spare)


def _answer_items(connection: Connection, opening: Opening[Any, Any]) -> None:
    """Answer each item that the parent sends in a list of one, until it sends an empty list."""
    with opening() as answer, watched_by(_ActivitySender(connection)):
        while message := connection.recv():
            (item,) = message
            connection.send(answer(item))
