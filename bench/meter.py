"""Measures a program with every process that it starts, and with any that this process has left running for it."""

import ctypes
import os
import subprocess
import time
from contextlib import suppress
from typing import NamedTuple

import psutil

from bench.checking import PR_SET_CHILD_SUBREAPER

_LEAST_INTERVAL, _MOST_INTERVAL = 0.01, 0.25  # in seconds, between two looks at the processes
_LOOKS = 50  # that a run gets, within those limits


class Usage(NamedTuple):
    """What one run of a program cost."""

    seconds: float  # of CPU, in all processes
    in_drivers: float  # those of the processes that hold a driver, with the thin executor around it
    memory: int  # the most bytes that were resident in all processes together
    status: int
    output: str


def cpu_so_far():
    """Return the CPU seconds of all processes below this one, living or ended."""
    total = sum(os.times()[2:4])
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            total += sum(process.cpu_times()[:4])
    return total


def _look():
    """Return the resident bytes of all processes below this one, and the CPU seconds of each that holds a driver."""
    memory, drivers = 0, {}
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.Error), process.oneshot():
            memory += process.memory_info().rss
            program, *arguments = process.cmdline() or [""]
            if program.endswith("/relay") or any("gpuval.runtime.serve" in each for each in arguments):
                drivers[process] = sum(process.cpu_times()[:2])
    return memory, drivers


def measure(line, folder):
    """Run a command line in a folder, and return its Usage."""
    ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)  # so that a worker which outlives its parent counts
    cpu_before, (peak, drivers_before) = cpu_so_far(), _look()
    drivers, started = dict(drivers_before), time.monotonic()
    with open(folder / "output.txt", "w+") as output:
        child = subprocess.Popen(list(map(str, line)), cwd=folder, stdout=output, stderr=output)
        while child.poll() is None:
            memory, now = _look()
            peak, drivers = max(peak, memory), drivers | now
            time.sleep(min(max((time.monotonic() - started) / _LOOKS, _LEAST_INTERVAL), _MOST_INTERVAL))
        output.seek(0)
        in_drivers = sum(drivers.values()) - sum(drivers_before.values())
        return Usage(cpu_so_far() - cpu_before, in_drivers, peak, child.returncode, output.read())
