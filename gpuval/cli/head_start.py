"""What can be begun before the command line is parsed, which takes most of the imports."""

import os
from collections.abc import Sequence

_RUNNING = ("check", "diff", "audit", "cure", "bless", "compare", "replay")
_MAX_DRIVERS = 4


def get_head_start(arguments: Sequence[str]) -> None:
    """Only a short run gains by it: one whose first argument is a file."""
    command, first = [*arguments, "", ""][:2]
    if command in _RUNNING and os.path.isfile(first):
        from gpuval.runtime.prestart import prestart
        from gpuval.runtime.spares import TASKS_A_PROCESS

        jobs = sum(map(os.path.isfile, arguments)) // TASKS_A_PROCESS
        prestart(max(1, min(jobs, len(os.sched_getaffinity(0)), _MAX_DRIVERS)))
