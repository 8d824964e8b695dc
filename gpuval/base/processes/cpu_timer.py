"""Interrupts Python code at intervals of CPU time, wherever it is."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_INTERVAL_SECONDS = 0.25


@contextmanager
def calling_while_computing(callback: Callable[[], None]) -> Iterator[None]:
    """Call `callback` a few times a second while the code inside the context computes. It may raise to end that code.

    This takes a signal. So it does nothing outside the main thread, or in a program with its own use for that signal.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    if not (is_main_thread and signal.getsignal(signal.SIGVTALRM) is signal.SIG_DFL):
        yield
        return
    is_inside = True

    def call_and_wait_again(_number: int, _frame: object) -> None:
        if is_inside:  # a timer that outlived its handler would kill the process
            callback()
            signal.setitimer(signal.ITIMER_VIRTUAL, _INTERVAL_SECONDS)

    signal.signal(signal.SIGVTALRM, call_and_wait_again)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _INTERVAL_SECONDS)
        yield
    finally:
        is_inside = False
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, signal.SIG_DFL)
