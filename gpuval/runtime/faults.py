"""Tells a driver's own death from one that was dealt from outside."""

import os
import signal

from gpuval.base.errors import GpuvalError
from gpuval.runtime.errors import CrashError, DeviceError

LOG = 2  # in a worker process, standard output and standard error are one file
OWN_FAULT = os.EX_SOFTWARE  # the exit status of a worker process whose own code has failed, and not its driver
_FAULTS = {signal.SIGSEGV, signal.SIGBUS, signal.SIGILL, signal.SIGFPE, signal.SIGABRT, signal.SIGTRAP, signal.SIGSYS}


def signal_error(number: int, victim: str, words: str) -> GpuvalError:
    name = next((known.name for known in signal.Signals if known == number), f"signal {number}")
    if number in _FAULTS:
        return CrashError(f"the driver crashed with {name}{words}")
    return DeviceError(f"{victim} was killed from outside with {name}")


def last_words(log: int) -> str:
    """The last line of an open log file, to end a message with."""
    tail = os.pread(log, 4096, max(0, os.fstat(log).st_size - 4096)).decode(errors="replace").strip()
    return f" ({tail.splitlines()[-1][:300]})" if tail else ""
