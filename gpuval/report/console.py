"""Prints styled lines. Lines are never wrapped, so that a command can be pasted."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from typing import TextIO

from gpuval.base.activity import get_watcher
from gpuval.report.text import printable

Span = tuple[str, str]  # text and its rich style
Line = Sequence[Span]


def _shown(text: str) -> str:
    encoding = sys.stdout.encoding or "utf-8"
    return printable(text).encode(encoding, "backslashreplace").decode(encoding)


def print_lines(lines: Iterable[Line]) -> None:
    """Print on standard output, above any progress bar."""
    with get_watcher().paused() if sys.stderr.isatty() else nullcontext():
        write_lines(lines, sys.stdout)


def write_lines(lines: Iterable[Line], stream: TextIO) -> None:
    """Write to a standard stream, with styles if it is a terminal."""
    spans = [span for line in lines for span in (*((_shown(text), style) for text, style in line), ("\n", ""))]
    if not stream.isatty():
        print("".join(text for text, _ in spans), end="", file=stream, flush=True)
        return
    # Importing rich takes about as long as checking a small shader, so only a terminal pays for it.
    from rich.console import Console
    from rich.text import Text

    Console(file=stream, soft_wrap=True).print(Text.assemble(*spans), end="")


def columns(rows: Sequence[Line]) -> list[Line]:
    """Pads each cell but a row's last to its column's width."""
    widths: dict[int, int] = {}
    for row in rows:
        for place, (text, _) in enumerate(row[:-1]):
            widths[place] = max(widths.get(place, 0), len(_shown(text)) + 2)
    return [
        [*((_shown(text).ljust(widths[place]), style) for place, (text, style) in enumerate(row[:-1])), *row[-1:]]
        for row in rows
    ]
