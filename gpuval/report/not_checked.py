"""The lines on the files that a run passed over."""

from collections import Counter
from collections.abc import Sequence

from gpuval.base.not_checked import NotChecked
from gpuval.report.console import Line
from gpuval.report.text import plural, printable_lines

_MOST_NAMED = 30


def not_checked_lines(files: Sequence[NotChecked], verbose: bool, done: str = "checked") -> list[Line]:
    """Counts them by reason. The first few that are at fault themselves are named, and with `verbose` all."""
    if not files:
        return []
    named = files if verbose else [each for each in files if each.detail][:_MOST_NAMED]
    lines: list[Line] = []
    for each in named:
        why = printable_lines(each.detail or each.reason)[0]
        lines.append([(f"not {done}  ", "yellow"), (each.name, "bold"), (f"  {why}", "dim")])
    counts = "; ".join(f"{count:,} {reason}" for reason, count in Counter(each.reason for each in files).items())
    advice = " (-v names them)" * (len(named) < len(files))
    return [*lines, [(f"Passed over {plural(len(files), 'file')}, not {done}: {counts}{advice}", "yellow")]]
