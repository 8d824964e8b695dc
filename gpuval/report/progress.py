"""Shows on standard error that a long run is alive: with a bar on a terminal, and with a line now and then in a log.

Both say which shaders are in hand and what is being done to each, as `base/activity.py` tells. A thread of their own
keeps them going while the work waits for a driver.
"""

import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, NamedTuple

from gpuval.base.activity import Activity, Watcher, watched_by
from gpuval.report.console import Line, write_lines
from gpuval.report.text import printable

if TYPE_CHECKING:
    from gpuval.report.progress_bar import TerminalBar

QUIET_SECONDS = 1.0  # a terminal shows nothing of a run that is shorter
LINE_SECONDS = 20.0  # between two lines in a log
_TICK_SECONDS = 0.25
_MOST_SHOWN = 8  # of the shaders in hand


class _InHand(NamedTuple):
    """What is being done to a shader, and when the work on it began."""

    step: str
    since: float


class ProgressDisplay(Watcher):
    """The progress of one run. `notice` and `advance` may be called from any thread."""

    def __init__(self, total: int, label: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._total, self._label, self._clock = total, label, clock
        self._done = 0
        self._in_hand: dict[str, _InHand] = {}  # by the shader's name, the oldest first
        self._started = self._last_line = clock()
        self._on_terminal = sys.stderr.isatty() and os.environ.get("TERM") not in ("dumb", "unknown")
        self._bar: TerminalBar | None = None
        self._held: list[Line] = []  # lines that wait until the run has proved to be long
        self._lock = threading.Lock()
        self._ticker: threading.Thread | None = None
        self._stopping = threading.Event()

    def notice(self, activity: Activity) -> None:
        with self._lock:
            earlier = self._in_hand.get(activity.shader)
            if activity.step:
                self._in_hand[activity.shader] = _InHand(activity.step, earlier.since if earlier else self._clock())
            elif earlier:
                del self._in_hand[activity.shader]

    def advance(self, lines: Iterable[Line] = ()) -> None:
        """Count one more step as done, and print these lines about it, each with that count before it."""
        with self._lock:
            self._done += 1
            count = f"[{self._done:>{len(str(self._total))}}/{self._total}] "
            self._held += [[(count, "dim"), *line] for line in lines]
            if not self._on_terminal:
                self._print_held()

    def tick(self) -> None:
        """Bring the bar up to date, or write a line to the log if one is due."""
        with self._lock:
            now = self._clock()
            if self._on_terminal and now - self._started >= QUIET_SECONDS:
                self._draw_bar(now)
            elif not self._on_terminal and now - self._last_line >= LINE_SECONDS:
                self._last_line = now
                so_far = f"{self._label}, {self._done:,} of {self._total:,} done after {now - self._started:,.0f} s"
                sys.stderr.write(printable("; ".join([f"gpuval: {so_far}", *self._describe_work(now)])) + "\n")
                sys.stderr.flush()

    def start(self) -> None:
        """Start the thread that calls `tick`."""
        self._stopping.clear()
        ticker = threading.Thread(target=self._keep_ticking, daemon=True)
        ticker.start()
        self._ticker = ticker

    def stop(self) -> None:
        """End that thread, and take the bar off the screen."""
        self._stopping.set()
        if self._ticker:
            self._ticker.join()
            self._ticker = None
        if self._bar:
            self._bar.hide()

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.stop()
        try:
            yield
        finally:
            self.start()

    def _keep_ticking(self) -> None:
        self.tick()
        while not self._stopping.wait(_TICK_SECONDS):
            self.tick()

    def _draw_bar(self, now: float) -> None:
        from gpuval.report.progress_bar import TerminalBar

        self._bar = self._bar or TerminalBar(self._total, self._label)
        if self._held:
            self._bar.hide()
            self._print_held()
        self._bar.draw(self._done, self._describe_work(now))

    def _print_held(self) -> None:
        if self._held:
            write_lines(self._held, sys.stderr)
            self._held = []

    def _describe_work(self, now: float) -> list[str]:
        """Return a line for each shader in hand, those that have taken longest first."""
        lines = [
            f"{name}: {work.step} ({now - work.since:,.0f} s)" if name else work.step
            for name, work in self._in_hand.items()
        ]
        if len(lines) > _MOST_SHOWN:
            return [*lines[:_MOST_SHOWN], f"and {len(lines) - _MOST_SHOWN:,} more"]
        return lines


@contextmanager
def progress(total: int, label: str) -> Iterator[Callable[..., None]]:
    """Show the progress of the work inside the context. Give `ProgressDisplay.advance`, for each of `total` steps."""
    display = ProgressDisplay(total, label)
    display.start()
    try:
        with watched_by(display):
            yield display.advance
    finally:
        display.stop()
