"""What can be begun before the command line is parsed, which takes most of the imports."""

import os
from collections.abc import Sequence

_RUNNING = ("check", "diff", "audit", "cure", "bless", "compare", "replay")
_FEW_FILES = 8  # more are shared out among processes, each with a driver of its own


def get_head_start(arguments: Sequence[str]) -> None:
    """Only a short run gains by it: one whose first argument is a file, and that has few others."""
    command, first = [*arguments, "", ""][:2]
    if command in _RUNNING and os.path.isfile(first) and sum(map(os.path.isfile, arguments)) < _FEW_FILES:
        from gpuval.runtime.prestart import prestart

        prestart()
