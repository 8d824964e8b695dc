"""Keeps the driver processes that were started before anything asked for them."""

from collections.abc import Iterator
from contextlib import contextmanager

from gpuval.base.errors import GpuvalError
from gpuval.base.processes.child import ChildProcess
from gpuval.base.processes.forks import reset_in_forks
from gpuval.runtime.process import Process
from gpuval.runtime.wire import Hello, Identity

TASKS_A_PROCESS = 4  # fewer do not repay the start of a process and its worker


class _Spares:
    """The spare driver processes of this process."""

    def __init__(self) -> None:
        self.unused: list[Process] = []
        self.for_next_fork: list[Process] = []
        self.handed_over: list[Process] = []  # only this process can reap them, which it does at its end
        reset_in_forks(self)

    def reset_after_fork(self) -> None:
        """Keep only the spare that was set aside for this fork."""
        self.unused, self.for_next_fork = self.for_next_fork, []

    def find(self, hello: Hello) -> Process | None:
        """Return a spare that has opened the device and the back end that `hello` names."""
        return next((spare for spare in self.unused if spare.hello == hello), None)


_spares = _Spares()


def add_spare(process: Process) -> None:
    """Keep a driver process for the first Worker that needs one like it."""
    _spares.unused.append(process)


@contextmanager
def hand_over_spare() -> Iterator[ChildProcess | None]:
    """Set one spare aside for the process that is forked in this context, and yield it. Yield None if there is none."""
    if not _spares.unused:
        yield None
        return
    spare = _spares.unused.pop(0)
    _spares.for_next_fork = [spare]
    try:
        yield spare.child
    finally:
        _spares.for_next_fork = []
        _spares.handed_over.append(spare)


def end_spares(keep: int = 0) -> None:
    """End all unused spares but the first `keep`."""
    while len(_spares.unused) > keep:
        _spares.unused.pop().kill()


def take_or_start_process(hello: Hello) -> Process:
    """Return a driver process for `hello`: a spare if one fits, and else a new one."""
    if spare := _spares.find(hello):
        _spares.unused.remove(spare)
        return spare
    return Process(hello)


def list_devices_of_spare(hello: Hello) -> tuple[Identity, ...]:
    """Return the devices of a spare's driver, which saves loading it twice. Return () if none fits, or it failed."""
    spare = _spares.find(hello)
    if spare is None:
        return ()
    try:
        return spare.wait_until_ready().devices
    except GpuvalError:
        end_spares()
        return ()
