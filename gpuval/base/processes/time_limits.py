"""Decides when a child process has had its time, however busy the machine is.

A limit on the clock alone would blame a shader for a machine that has no core to spare. So a child is charged only the
time that it would have taken on an idle machine. Whoever waits for it calls `TimeLimit.check` at short intervals, and
each interval is charged as follows:

- If all its threads are asleep, it waits for a GPU or a phone, or it is deadlocked. It is charged the whole interval.
- Otherwise it is charged the CPU time of its busiest thread, or that of all threads divided by the number of cores if
  that is more. It is never charged more than the interval.

What is measured so also counts against the deadline of the shader in hand; see `base/deadline.py`.
"""

import time
from contextlib import suppress
from typing import NamedTuple

from gpuval.base.deadline import charge_wait
from gpuval.base.processes.cores import count_usable_cores

CLOCK_FACTOR = 30  # the limit on the clock is this many times the limit on the time that is charged
_LEAST_CLOCK_SECONDS = 30.0
_SHORTEST_INTERVAL = 0.01
_LONGEST_INTERVAL = 0.5
_LONGEST_COUNTED = 2.0  # a longer interval means that this process was suspended too


class OutOfTimeError(Exception):
    """A child's failure to finish in the time that it was given."""

    stderr = b""  # what it had written by then, if `run_program` ran it


class StarvedError(Exception):
    """The end of a wait for a child that got too little CPU time to finish. That says nothing about its work."""


class CpuUsage(NamedTuple):
    """What a process and its descendants have used so far."""

    seconds_by_thread: dict[int, float]
    wants_cpu: bool  # some thread is running, waits for a core or for the disk, or has been suspended


def measure_usage(pid: int) -> CpuUsage:
    """Read the CPU time and the state of each thread of a process and of its descendants."""
    import psutil  # only now, as most children finish within the first interval

    seconds_by_thread: dict[int, float] = {}
    states = set()
    family = []
    with suppress(psutil.Error):
        family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    for process in family:
        with suppress(psutil.Error):  # it has just ended
            times = process.cpu_times()
            # Its children that have ended count as one more thread, under a number that no thread has.
            seconds_by_thread[-process.pid] = times.children_user + times.children_system
            for thread in process.threads():
                seconds_by_thread[thread.id] = thread.user_time + thread.system_time
                states.add(psutil.Process(thread.id).status())
    wanting = {psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP, psutil.STATUS_STOPPED, psutil.STATUS_TRACING_STOP}
    return CpuUsage(seconds_by_thread, wants_cpu=bool(states & wanting))


def charge_for_interval(before: CpuUsage, after: CpuUsage, interval: float, cores: int) -> float:
    """Return how many seconds of an interval count against the limit, by the rules at the top of this module."""
    if not after.wants_cpu:
        return interval
    used = [
        max(0.0, seconds - before.seconds_by_thread.get(thread, 0.0))
        for thread, seconds in after.seconds_by_thread.items()
    ]
    return min(interval, max(*used, sum(used) / cores))


class TimeLimit:
    """The time that one child process has for one piece of work, counted from now."""

    def __init__(self, pid: int, seconds: float) -> None:
        self.interval = min(max(seconds / 10, _SHORTEST_INTERVAL), _LONGEST_INTERVAL)  # how often to call `check`
        self._pid = pid
        self._seconds = seconds
        self._charged = 0.0
        self._waited = 0.0
        self._started = self._checked_at = time.monotonic()
        self._charged_to_shader = 0.0
        self._usage: CpuUsage | None = None

    def check(self) -> None:
        """Charge the time since the last check, and raise OutOfTimeError or StarvedError if the wait must end."""
        now = time.monotonic()
        if now - self._checked_at < self.interval:
            return
        elapsed = min(now - self._checked_at, _LONGEST_COUNTED)
        before, after = self._usage, measure_usage(self._pid)
        self._checked_at, self._usage = now, after
        self._waited += elapsed
        if before is None:  # nothing was measured at the start, so that quick work pays nothing for its limit
            self._charged += self.interval
        else:
            seconds = charge_for_interval(before, after, elapsed, count_usable_cores())
            self._charged += seconds
            self._charged_to_shader += seconds
            charge_wait(seconds)
        if self._charged >= self._seconds:
            raise OutOfTimeError
        if self._waited >= max(CLOCK_FACTOR * self._seconds, _LEAST_CLOCK_SECONDS):
            raise StarvedError(
                f"got only {self._charged:.1f} s of CPU in {self._waited:.0f} s; the machine is too busy"
            )

    def finish(self, busy_seconds: float) -> None:
        """Charge the shader for the part of the wait that was too short to measure. The child says how busy it was."""
        charge_wait(max(0.0, min(busy_seconds, time.monotonic() - self._started) - self._charged_to_shader))
