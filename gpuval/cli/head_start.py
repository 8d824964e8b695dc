"""What can be begun before the command line is parsed, which takes most of the imports."""

import os
from collections.abc import Sequence

from gpuval.base.processes.cores import count_usable_cores

_RUNNING = ("check", "diff", "audit", "cure", "bless", "compare", "replay")
_MAX_DRIVERS = 4


def get_head_start(arguments: Sequence[str]) -> None:
    """Start the drivers that the command will need. Only a short run gains by it: one that names its files."""
    files = sum(map(os.path.isfile, arguments[1:]))
    if files and arguments[0] in _RUNNING:
        from gpuval.runtime.prestart import prestart
        from gpuval.runtime.spares import TASKS_A_PROCESS

        prestart(max(1, min(files // TASKS_A_PROCESS, count_usable_cores(), _MAX_DRIVERS)))
