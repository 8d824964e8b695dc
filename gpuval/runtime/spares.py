"""Worker processes that were started before anything asked for them."""

import os

from gpuval.base.errors import GpuvalError
from gpuval.runtime.process import Process
from gpuval.runtime.wire import Hello, Identity

TASKS_A_PROCESS = 4  # fewer do not repay the start of a process and its worker
_spares: dict[int, list[Process]] = {}  # by the id of the process that may use them
_left_to_forks: list[Process] = []  # only this process can reap them, which it does at its end


def _own() -> list[Process]:
    return _spares.setdefault(os.getpid(), [])


def _spare_for(hello: Hello) -> Process | None:
    return next((each for each in _own() if each.hello == hello), None)


def add_spare(process: Process) -> None:
    _own().append(process)


def take_spare() -> Process | None:
    return _own().pop(0) if _own() else None


def leave_to_fork(process: Process) -> None:
    """Call it in the parent of a fork that has this spare now. It then ends with that fork."""
    process.let_go()
    _left_to_forks.append(process)


def end_spares(keep: int = 0) -> None:
    while len(_own()) > keep:
        _own().pop().kill()


def process_for(hello: Hello) -> Process:
    if spare := _spare_for(hello):
        _own().remove(spare)
    return spare or Process(hello)


def devices_of_spare(hello: Hello) -> tuple[Identity, ...]:
    """All those of its driver, so that it need not be loaded twice. Empty if there is no such spare, or it failed."""
    try:
        return spare.ready().devices if (spare := _spare_for(hello)) else ()
    except GpuvalError:
        end_spares()
        return ()
