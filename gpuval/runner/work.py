"""Does a Task in two halves, the host's and the devices', so that each may run elsewhere. Neither ever raises."""

import time
import traceback
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.deadline import limited_to
from gpuval.base.errors import GpuvalError
from gpuval.commands.plan import Plan, prepare_in_time
from gpuval.commands.tasks import Task, perform
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.failures import OtherStageError, failure
from gpuval.results.result import Result
from gpuval.runner.journal import key_of


@dataclass(frozen=True, kw_only=True)
class Work(Task):
    """A Task with its Plan, which needs no more files or passes."""

    plan: Plan
    key: str = ""  # in the journal
    seconds: float = 0.0  # spent on preparing
    charged_seconds: float = 0.0  # what that counts against the time limit

    def prepare(self, settings: Settings) -> Plan:
        return self.plan


def prepare(task: Task, pool: DevicePool) -> Work | list[Result]:
    """Do the host's half, which uses no device. If that fails, return the Results at once."""
    started = time.perf_counter()
    try:
        with limited_to(pool.seconds_per_shader) as deadline:
            plan = prepare_in_time(partial(task.prepare, pool.settings), task.source.name)
        key = key_of(plan)
    except Exception as error:
        return failed(task, pool, error)
    seconds = time.perf_counter() - started
    return Work(task.source, task.rewrite, plan=plan, key=key, seconds=seconds, charged_seconds=deadline.spent)


def carry_out(work: Work, pool: DevicePool, sharers: int) -> list[Result]:
    """Do the devices' half. The time spent on preparing is divided among `sharers` devices."""
    try:
        with limited_to(pool.seconds_per_shader, spent=work.charged_seconds):
            results = perform(work, pool)
        return [replace(result, seconds=result.seconds + work.seconds / sharers) for result in results]
    except Exception as error:
        return failed(work, pool, error)


def failed(task: Task, pool: DevicePool, error: Exception) -> list[Result]:
    """Return the Results of a Task that raised an error. A module of another stage in a folder gets none."""
    if isinstance(error, OtherStageError) and task.source.from_folder:
        return []
    if not isinstance(error, GpuvalError):
        error = GpuvalError("the host ran out of memory" if isinstance(error, MemoryError) else describe_bug(error))
    return [failure(task.source.name, device, error) for device in pool.devices]


def describe_bug(error: Exception) -> str:
    """Describe an exception that gpuval did not expect, in one line that says where it was raised."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = "/".join(Path(frame.filename).parts[-2:])
    said = " ".join(str(error).split())
    return f"this is a bug in gpuval, please report it: {type(error).__name__} at {where}:{frame.lineno}: {said}"
