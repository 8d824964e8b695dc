"""Ends a group of processes when this one ends, however that comes."""

import fcntl
import os
import signal
from typing import IO


def lifeline() -> tuple[IO[bytes], IO[bytes]]:
    """The end that a child inherits, and the end that this process holds."""
    theirs, ours = os.pipe()
    return open(theirs, "rb", 0), open(ours, "wb", 0)


def tie(theirs: IO[bytes], group: int) -> None:
    """When the held end closes, the kernel kills the group. No code has to run in a child, which may be hanging."""
    fcntl.fcntl(theirs, fcntl.F_SETOWN, -group)
    fcntl.fcntl(theirs, fcntl.F_SETSIG, signal.SIGKILL)
    fcntl.fcntl(theirs, fcntl.F_SETFL, os.O_ASYNC)
