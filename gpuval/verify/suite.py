"""Many Tasks on one host, in as many processes as pay."""

import os
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, suppress
from functools import partial
from typing import TypeVar

from gpuval.base.errors import GpuvalError
from gpuval.runtime.devices import Device
from gpuval.spirv.sources import preload
from gpuval.verify.journal import Journal
from gpuval.verify.lab import Lab
from gpuval.verify.result import Result
from gpuval.verify.settings import Settings
from gpuval.verify.tasks import Task
from gpuval.verify.work import Work, carry_out, failed, prepare

Answer = TypeVar("Answer")

_TASKS_A_PROCESS = 4  # fewer do not repay a process's start


def run_suite(
    tasks: Sequence[Task],
    devices: Sequence[Device],
    reference: Device | None,
    settings: Settings,
    jobs: int | None,
    journal: Journal | None = None,
) -> Generator[tuple[int, list[Result]], None, None]:
    """Each Task's index and Results, as they come. A GPU gets one process unless `jobs` asks for more."""
    software = all(device.software and not device.remote for device in (*devices, *filter(None, [reference])))
    jobs = jobs or (min(len(os.sched_getaffinity(0)), len(tasks) // _TASKS_A_PROCESS) if software else 1)
    lab = Lab(devices, settings, reference)
    return spread(partial(_checking, devices, reference, settings, journal), tasks, lab, jobs)


def spread(
    opening: Callable[[], AbstractContextManager[Callable[[Task], Answer]]], tasks: Sequence[Task], lab: Lab, jobs: int
) -> Generator[tuple[int, Answer | list[Result]], None, None]:
    """Gives each Task to `opening()`, here or in `jobs` processes. One that kills them is an `error` on `lab`."""
    if min(jobs, len(tasks)) < 2:
        with opening() as answer:
            _compile_all(tasks, lab.settings.target_env)
            yield from enumerate(map(answer, tasks))
        return
    from gpuval.verify.pool import Died, pooled

    _compile_all(tasks, lab.settings.target_env)
    with closing(pooled(opening, tasks, jobs)) as answers:
        for index, given in answers:
            if isinstance(given, Died):
                yield index, failed(tasks[index], lab, GpuvalError(f"the process that had it {given}, twice"))
            else:
                yield index, given


def _compile_all(tasks: Sequence[Task], env: str) -> None:
    paths = [path for task in tasks for path in task.paths]
    with suppress(Exception):  # this only saves time: the file at fault reports it in its turn
        preload(paths, env)
        if any(path.suffix.lower() == ".amber" for path in paths):
            from gpuval.verify.scripts import preload_scripts

            preload_scripts(paths, env)


@contextmanager
def _checking(
    devices: Sequence[Device], reference: Device | None, settings: Settings, journal: Journal | None
) -> Iterator[Callable[[Task], list[Result]]]:
    with Lab(devices, settings, reference) as lab:
        lab.warm_up()
        yield partial(_check, lab, journal)


def _check(lab: Lab, journal: Journal | None, task: Task) -> list[Result]:
    work = prepare(task, lab)
    if not isinstance(work, Work):
        return work
    known = {device: journal and journal.recall(work.key, device) for device in lab.devices}
    if missing := [device for device in lab.devices if not known[device]]:
        results = carry_out(work, lab.only(missing), len(lab.devices))
        for device in missing:
            known[device] = own = [result for result in results if result.device == device.name]
            if journal:
                journal.record(work.key, device, own)
        if len(missing) == len(lab.devices):
            return results
    return [result for results in known.values() for result in results or ()]
