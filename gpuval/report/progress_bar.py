"""Draws the progress bar of a terminal, and under it a line for each shader in hand. Only a long run imports this."""

from collections.abc import Sequence

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn
from rich.text import Text

from gpuval.report.text import printable


class TerminalBar:
    """A bar on standard error, which leaves no trace once it is hidden."""

    def __init__(self, total: int, label: str) -> None:
        self._console = Console(stderr=True)
        columns = TextColumn("{task.description}", markup=False), BarColumn(), MofNCompleteColumn()
        self._bar = Progress(*columns, TimeElapsedColumn(), console=self._console)
        self._task = self._bar.add_task(printable(label), total=total)
        self._live: Live | None = None

    def draw(self, done: int, lines: Sequence[str]) -> None:
        """Show the bar with these lines under it, in place of what was drawn before."""
        if not self._live:
            self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
            self._live.start()
        self._bar.update(self._task, completed=done)
        texts = [Text(f"  {printable(line)}", style="dim", no_wrap=True, overflow="ellipsis") for line in lines]
        self._live.update(Group(self._bar.get_renderable(), *texts), refresh=True)

    def hide(self) -> None:
        """Take the bar off the screen until it is drawn again."""
        if self._live:
            self._live.stop()
            self._live = None
