"""What can be begun before the command line is parsed, which takes most of the imports."""

import os
from collections.abc import Sequence

_RUNNING = ("check", "diff", "audit", "cure", "bless", "compare", "replay")
_FILES_A_DRIVER = 4  # as a run shares them out among processes, each with a driver of its own
_MAX_DRIVERS = 4


def get_head_start(arguments: Sequence[str]) -> None:
    """Only a short run gains by it: one whose first argument is a file."""
    command, first = [*arguments, "", ""][:2]
    if command in _RUNNING and os.path.isfile(first):
        from gpuval.runtime.prestart import prestart

        jobs = sum(map(os.path.isfile, arguments)) // _FILES_A_DRIVER
        prestart(max(1, min(jobs, len(os.sched_getaffinity(0)), _MAX_DRIVERS)))
