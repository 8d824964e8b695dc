"""Runs many Tasks on one host, in as many processes as pay."""

from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from functools import partial
from typing import TypeVar

from gpuval.base.activity import Activity, doing, get_watcher
from gpuval.base.errors import GpuvalError
from gpuval.base.processes.cores import count_usable_cores
from gpuval.commands.tasks import Task
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.failures import failure
from gpuval.results.result import Result
from gpuval.runner.journal import Journal
from gpuval.runner.work import Work, carry_out, failed, prepare
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.spares import TASKS_A_PROCESS, end_spares
from gpuval.spirv.tools.sources import preload

Answer = TypeVar("Answer")

# Checking on a GPU is bound by compiles on the CPU. More were not measured, and each holds the GPU's memory.
_JOBS_ON_A_GPU = 4


def run_suite(
    tasks: Sequence[Task],
    devices: Sequence[Device],
    reference: Device | None,
    settings: Settings,
    jobs: int | None,
    journal: Journal | None = None,
) -> Generator[tuple[int, list[Result]], None, None]:
    """Check the Tasks on this host's devices, and yield each one's index and Results as they come."""
    used = [*devices, *filter(None, [reference])]
    jobs = jobs or default_jobs(len(tasks), used, count_usable_cores(), timed=settings.cost)
    pool = DevicePool(devices, settings, reference)
    return spread(partial(_checking, devices, reference, settings, journal), tasks, pool, jobs)


def default_jobs(tasks: int, devices: Sequence[Device], cores: int, timed: bool) -> int:
    """Return how many processes to use: one for a phone, or for a run whose timings the others would disturb."""
    if timed or any(device.remote for device in devices):
        return 1
    most = cores if all(device.software for device in devices) else min(cores, _JOBS_ON_A_GPU)
    return max(1, min(most, tasks // TASKS_A_PROCESS))


def run_in_pool(
    tasks: Sequence[Task], pool: DevicePool, journal: Journal | None
) -> Generator[tuple[int, list[Result]], None, None]:
    """Do as `run_suite` does, one Task at a time on devices that are open already."""
    return spread(lambda: nullcontext(partial(_check, pool, journal)), tasks, pool, 1)


def spread(
    opening: Callable[[], AbstractContextManager[Callable[[Task], Answer]]],
    tasks: Sequence[Task],
    pool: DevicePool,
    jobs: int,
) -> Generator[tuple[int, Answer | list[Result]], None, None]:
    """Give each Task to `opening()`, here or in `jobs` processes. One that kills them is an `error` on `pool`."""
    opening = partial(_naming_shaders, opening)
    if min(jobs, len(tasks)) < 2:
        end_spares(keep=1)
        with opening() as answer:
            _compile_all(tasks, pool.settings)
            yield from enumerate(map(answer, tasks))
        return
    from gpuval.runner.processes import Died, pooled

    _compile_all(tasks, pool.settings)
    # The largest first, so that no process is left alone with a long one at the end.
    order = sorted(range(len(tasks)), key=lambda index: -_size(tasks[index]))
    with closing(pooled(opening, [tasks[index] for index in order], jobs)) as answers:
        for index, given in ((order[at], given) for at, given in answers):
            if isinstance(given, Died):
                get_watcher().notice(Activity(tasks[index].source.name, ""))
                yield index, failed(tasks[index], pool, GpuvalError(f"the process that had it {given}, twice"))
            else:
                yield index, given


@contextmanager
def _naming_shaders(
    opening: Callable[[], AbstractContextManager[Callable[[Task], Answer]]],
) -> Iterator[Callable[[Task], Answer]]:
    """Do as `opening` does, and have all the steps of each Task shown under its name."""
    with opening() as answer:

        def answer_by_name(task: Task) -> Answer:
            with doing("starting", task.source.name):
                return answer(task)

        yield answer_by_name


def _size(task: Task) -> int:
    with suppress(OSError):
        return task.source.path.stat().st_size
    return 0


def _compile_all(tasks: Sequence[Task], settings: Settings) -> None:
    paths = [path for task in tasks for path in task.paths]
    # This only saves time: the file at fault reports it in its turn.
    with suppress(Exception), doing("compiling the sources"):
        preload((path, settings.build.under(task.source.build)) for task in tasks for path in task.paths)
        if any(path.suffix.lower() == ".amber" for path in paths):
            from gpuval.commands.check.scripts import preload_scripts, script_env

            preload_scripts(paths, script_env(settings))


@contextmanager
def _checking(
    devices: Sequence[Device], reference: Device | None, settings: Settings, journal: Journal | None
) -> Iterator[Callable[[Task], list[Result]]]:
    with DevicePool(devices, settings, reference) as pool:
        pool.warm_up()
        yield partial(_check, pool, journal)


def _check_on_each(work: Work, pool: DevicePool, devices: Sequence[Device]) -> list[Result]:
    """Check on each of these devices by itself. A broken driver gets an `error`, even for work that runs nothing."""
    sound = [device for device in devices if not device.is_broken_driver]
    results = carry_out(work, pool.only(sound), len(pool.devices)) if sound else []
    if sound and not results:  # the module is of a stage that gpuval does not run
        return []
    broken = [device for device in devices if device.is_broken_driver]
    return results + [failure(work.source.name, device, DeviceError(device.problem)) for device in broken]


def _check(pool: DevicePool, journal: Journal | None, task: Task) -> list[Result]:
    """Return a Task's Results on every device, from the journal where it has them."""
    work = prepare(task, pool)
    if not isinstance(work, Work):
        return work
    if work.plan.all_devices_at_once:
        first = pool.devices[0]
        if not (results := journal and journal.recall(work.key, first)):
            results = carry_out(work, pool, len(pool.devices))
            if journal:
                journal.record(work.key, first, results)
        return results
    known = {device: journal and journal.recall(work.key, device) for device in pool.devices}
    if missing := [device for device in pool.devices if not known[device]]:
        results = _check_on_each(work, pool, missing)
        for device in missing:
            known[device] = own = [result for result in results if result.device == device.name]
            if journal:
                journal.record(work.key, device, own)
        if len(missing) == len(pool.devices):
            return results
    return [result for results in known.values() for result in results or ()]
