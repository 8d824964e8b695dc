"""Limits the time that one shader may take, which the user sets with `--time`.

A shader is charged what it would take on an idle machine: the CPU time of the thread that works on it, and what
`processes/time_limits.py` charges for each wait on a driver or a tool. So a busy machine cuts nothing short.

The limit is tested all through the preparing of a shader, before each run on a device, and while waiting for a driver.
There, `check_deadline` raises TimeUpError. Code that has something worth keeping catches that and goes on without a
device. It need do no more, since `Plan.carry_out` marks every Result of a shader that was cut short. Code that stores
anything must first ask `was_cut_short`.

The last part of the time is a *reserve*, which only confirming and explaining a finding may use.
"""

import math
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import NoReturn

from gpuval.base.activity import doing, get_step
from gpuval.base.processes.cpu_timer import calling_while_computing

RESERVE_SHARE = 0.2

read_clock = time.thread_time


class TimeUpError(BaseException):
    """The end of a shader's time. Like Ctrl-C it is no Exception, so that no handler of errors carries on after it."""


class Deadline:
    """The time that one shader has, and how much of it is gone."""

    def __init__(self, seconds: float, spent: float = 0.0) -> None:
        """Start the clock. `spent` is what the shader has been charged already, perhaps on another host."""
        self.seconds = seconds
        self.cut_while: str | None = None  # the step in which the time first ran out
        self.may_use_reserve = False
        self._started = read_clock()
        self._charged = spent

    @property
    def spent(self) -> float:
        """Return the seconds that count against the limit so far."""
        return read_clock() - self._started + self._charged

    def charge(self, seconds: float) -> None:
        """Count time that another process or device spent on the shader."""
        self._charged += seconds

    def check(self) -> None:
        """Raise TimeUpError if the time is gone."""
        allowed = self.seconds if self.may_use_reserve else (1 - RESERVE_SHARE) * self.seconds
        if self.spent >= allowed:
            self.cut_short()

    def cut_short(self) -> NoReturn:
        """End the work in hand, and remember that this was done."""
        if self.cut_while is None:
            self.cut_while = get_step()
        raise TimeUpError


_deadline: ContextVar[Deadline | None] = ContextVar("deadline", default=None)


@contextmanager
def limited_to(seconds: float, spent: float = 0.0) -> Iterator[Deadline]:
    """Limit this thread's work inside the context. Inside another such context, that one's deadline goes on."""
    deadline = _deadline.get() or Deadline(seconds, spent)
    token = _deadline.set(deadline)
    try:
        yield deadline
    finally:
        _deadline.reset(token)


@contextmanager
def using_reserve(step: str = "") -> Iterator[None]:
    """Take a step that confirms or explains a finding, and so may use the reserve. `step` names it, as for `doing`."""
    deadline = _deadline.get() or Deadline(0.0)  # with no limit, this one is never checked
    before, deadline.may_use_reserve = deadline.may_use_reserve, True
    try:
        with doing(step) if step else nullcontext():
            yield
    finally:
        deadline.may_use_reserve = before


def interruptible() -> AbstractContextManager[None]:
    """Return a context that tests the deadline at any point of its code, such as in a user's pass that never ends.

    This is only for work that is thrown away whole if it is cut.
    """
    return calling_while_computing(check_deadline)


def check_deadline() -> None:
    """Raise TimeUpError if the shader in hand has had its time."""
    if deadline := _deadline.get():
        deadline.check()


def count_seconds_left() -> float:
    """Return how much time the shader in hand has left, with the reserve."""
    deadline = _deadline.get()
    return deadline.seconds - deadline.spent if deadline else math.inf


def charge_wait(seconds: float) -> None:
    """Charge the shader in hand for a wait on another process or device."""
    if deadline := _deadline.get():
        deadline.charge(seconds)


def was_cut_short() -> bool:
    """Tell whether some work on the shader in hand was left undone for lack of time."""
    deadline = _deadline.get()
    return deadline is not None and deadline.cut_while is not None


def require_not_cut_short() -> None:
    """Raise TimeUpError again if it has been raised and caught. Call this before a step that needs all the work."""
    if was_cut_short():
        raise TimeUpError
