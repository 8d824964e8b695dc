"""A Task in two halves, the host's and the devices', so that each may run elsewhere. Neither ever raises."""

import time
import traceback
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.checking.loaders.tasks import Prepared, Task, perform
from gpuval.checking.settings import Settings
from gpuval.results.result import Result
from gpuval.runner.devices import DevicePool
from gpuval.runner.journal import key_of


@dataclass(frozen=True, kw_only=True)
class Work(Task):
    """A Task that needs no more files or passes."""

    prepared: Prepared
    key: str = ""  # in the journal
    seconds: float = 0.0  # spent on preparing

    def prepare(self, settings: Settings) -> Prepared:
        return partial(_guarded, self.prepared)


def prepare(task: Task, pool: DevicePool) -> Work | list[Result]:
    """Results at once, where it fails. No device is used."""
    started = time.perf_counter()
    try:
        prepared = task.prepare(pool.settings)
        key = key_of(prepared)
    except Exception as error:
        return failed(task, pool, error)
    return Work(task.source, task.rewrite, prepared=prepared, key=key, seconds=time.perf_counter() - started)


def carry_out(work: Work, pool: DevicePool, sharers: int) -> list[Result]:
    """`sharers` devices share the time spent on preparing."""
    return [replace(result, seconds=result.seconds + work.seconds / sharers) for result in perform(work, pool)]


def failed(task: Task, pool: DevicePool, error: Exception) -> list[Result]:
    def fail(_: DevicePool) -> list[Result]:
        raise error

    return perform(Work(task.source, task.rewrite, prepared=fail), pool)


def _guarded(prepared: Prepared, pool: DevicePool) -> list[Result]:
    try:
        return prepared(pool)
    except GpuvalError:
        raise
    except MemoryError:
        raise GpuvalError("the host ran out of memory") from None
    except Exception as error:
        raise GpuvalError(describe_bug(error)) from None


def describe_bug(error: Exception) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    where = "/".join(Path(frame.filename).parts[-2:])
    said = " ".join(str(error).split())
    return f"this is a bug in gpuval, please report it: {type(error).__name__} at {where}:{frame.lineno}: {said}"
