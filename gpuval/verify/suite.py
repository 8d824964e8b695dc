"""Many Tasks on one host, in as many processes as pay."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from concurrent.futures.process import BrokenProcessPool
from multiprocessing.connection import Connection
from multiprocessing.util import Finalize

from gpuval.runtime.devices import Device
from gpuval.spirv.sources import preload
from gpuval.verify.lab import Lab
from gpuval.verify.result import Result
from gpuval.verify.settings import Settings
from gpuval.verify.tasks import Task, perform

_TASKS_A_PROCESS = 4  # fewer do not repay a process's start

_lab: Lab | None = None  # of a pool's process


def run_suite(
    tasks: Sequence[Task], devices: Sequence[Device], reference: Device | None, settings: Settings, jobs: int | None
) -> Iterator[tuple[int, list[Result]]]:
    """Each Task's index and Results, as they come. A GPU gets one process unless `jobs` asks for more."""
    software = all(device.software and not device.remote for device in (*devices, *filter(None, [reference])))
    jobs = (
        min(jobs, len(tasks))
        if jobs
        else min(len(os.sched_getaffinity(0)), len(tasks) // _TASKS_A_PROCESS)
        if software
        else 1
    )
    left = dict(enumerate(tasks))
    with Lab(devices, settings, reference) as lab:
        if jobs < 2:
            lab.warm_up()
        preload((path for task in tasks for path in task.paths), settings.target_env)
        # If a process is killed, its pool is lost. What that pool left is done again.
        for _ in range(2 if jobs > 1 else 0):
            for index, results in _pooled(dict(left), lab, jobs) if left else ():
                del left[index]
                yield index, results
        for index, task in left.items():
            yield index, perform(task, lab)


def _pooled(tasks: dict[int, Task], lab: Lab, jobs: int) -> Iterator[tuple[int, list[Result]]]:
    context = multiprocessing.get_context("spawn")
    hung_up, alive = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(jobs, context, _start_process, (hung_up, lab.devices, lab.settings, lab.reference))
    try:
        futures = {pool.submit(_perform, task): index for index, task in tasks.items()}
        for future in as_completed(futures):
            yield futures.pop(future), future.result()
        pool.shutdown()
    except BrokenProcessPool:
        pass
    finally:
        alive.close()
        pool.shutdown(cancel_futures=True)


def _start_process(
    hung_up: Connection, devices: Sequence[Device], settings: Settings, reference: Device | None
) -> None:
    """The process ends when its parent lets go of the pipe, however that comes about. Its workers follow it."""
    global _lab

    def follow_parent() -> None:
        hung_up.poll(None)
        os._exit(0)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=follow_parent, daemon=True).start()
    _lab = Lab(devices, settings, reference)
    _lab.warm_up()
    Finalize(None, _lab.__exit__, (None, None, None), exitpriority=0)


def _perform(task: Task) -> list[Result]:
    assert _lab
    return perform(task, _lab)
