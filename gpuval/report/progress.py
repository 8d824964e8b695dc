"""A progress bar for runs that turn out to be long."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gpuval.report.text import printable

if TYPE_CHECKING:
    from rich.progress import Progress

QUIET_SECONDS = 1.0


class _Bar:
    """A thread-safe progress bar, which counts from the start and is drawn only once it is shown."""

    def __init__(self, total: int, label: str) -> None:
        self._total, self._label, self._done = total, label, 0
        self._lock = threading.Lock()
        self._shown: Progress | None = None

    def advance(self) -> None:
        with self._lock:
            self._done += 1
            if self._shown:
                self._shown.update(self._shown.task_ids[0], completed=self._done)

    def show(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

        label = TextColumn("{task.description}", markup=False)
        parts = (label, BarColumn(), MofNCompleteColumn(), TimeRemainingColumn())
        bar = Progress(*parts, console=Console(stderr=True), transient=True, redirect_stdout=sys.stdout.isatty())
        with self._lock:
            bar.add_task(printable(self._label), total=self._total, completed=self._done)
            self._shown = bar
        bar.start()

    def hide(self) -> None:
        if self._shown:
            self._shown.stop()


@contextmanager
def progress(total: int, label: str) -> Iterator[Callable[[], None]]:
    """Gives `advance()`, to be called once for each of `total` steps, from any thread."""
    if not sys.stderr.isatty():
        yield lambda: None
        return
    bar = _Bar(total, label)
    timer = threading.Timer(QUIET_SECONDS, bar.show)
    timer.start()
    try:
        yield bar.advance
    finally:
        timer.cancel()
        timer.join()
        bar.hide()
