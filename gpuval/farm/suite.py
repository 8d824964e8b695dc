"""Many Tasks on a farm. The client prepares each, and every kind of device checks it on whichever device is free."""

import asyncio
from collections import Counter
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import closing, contextmanager
from functools import partial

from msgspec.structs import replace

from gpuval.base.activity import Activity, get_watcher
from gpuval.base.errors import GpuvalError
from gpuval.base.processes.cores import count_usable_cores
from gpuval.commands.tasks import Task
from gpuval.farm.client import Farm, FarmLostError
from gpuval.farm.requests import CheckRequest
from gpuval.farm.roster import FarmDevice
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.results.result import Result, Verdict
from gpuval.runner.journal import Journal
from gpuval.runner.suite import spread
from gpuval.runner.work import Work, failed, prepare
from gpuval.runtime.devices import Device

# What a device in poor health gives too. From the one that says least of the shader.
_SUSPECT = (Verdict.ERROR, Verdict.TIMEOUT, Verdict.CRASH)
_STRIKES = 3
_TASKS_A_PROCESS = 16


def run_on_farm(
    farm: Farm,
    tasks: Sequence[Task],
    devices: Sequence[Device],
    reference: Device | None,
    settings: Settings,
    jobs: int | None,
    journal: Journal | None = None,
) -> Generator[tuple[int, list[Result]], None, None]:
    """As `run_suite`, with `jobs` processes preparing. Only a few Tasks for each device are out at a time, which keeps
    memory flat and lets another user's work in between."""
    pool = DevicePool(devices, settings, reference)
    run = _FarmRun(farm, pool, journal)
    jobs = jobs or min(count_usable_cores(), len(tasks) // _TASKS_A_PROCESS)
    out: dict[Future[list[Result]], int] = {}

    def collect(room: int) -> Iterator[tuple[int, list[Result]]]:
        while out and (done := wait(out, None if len(out) > room else 0, FIRST_COMPLETED).done):
            for future in done:
                index = out.pop(future)
                run.tell(tasks[index], "")
                yield index, future.result()

    try:
        with closing(spread(partial(_preparing, devices, settings), tasks, pool, jobs)) as prepared:
            for index, work in prepared:
                if isinstance(work, Work):
                    run.tell(work, "waiting for a device of the farm")
                    out[farm.start(run.everywhere(work))] = index
                else:
                    yield index, work
                yield from collect(2 * max(len(farm.roster.serving(device)) for device in devices) + 2)
        yield from collect(0)
    finally:
        for future in out:
            future.cancel()


@contextmanager
def _preparing(devices: Sequence[Device], settings: Settings) -> Iterator[Callable[[Task], Work | list[Result]]]:
    yield partial(prepare, pool=DevicePool(devices, settings))


class _FarmRun:
    """Sends each check to the farm's devices, and tries a failure again on another."""

    def __init__(self, farm: Farm, pool: DevicePool, journal: Journal | None) -> None:
        self.farm, self.pool, self.journal = farm, pool, journal
        self._settings = replace(pool.settings, passes=())  # a worker has no business with them
        self._strikes: Counter[str] = Counter()  # by unit: failures that did not repeat
        self._watcher = get_watcher()  # that of this thread, as the coroutines run on another

    def tell(self, task: Task, step: str) -> None:
        """Tell the run's watcher what is being done to a Task. An empty step says that it is done."""
        self._watcher.notice(Activity(task.source.name, step))

    async def everywhere(self, work: Work) -> list[Result]:
        each = await asyncio.gather(*(self._on(work, device) for device in self.pool.devices))
        return [result for results in each for result in results]

    async def _on(self, work: Work, device: Device) -> list[Result]:
        if self.journal and (results := self.journal.recall(work.key, device)):
            return results
        try:
            results = await self._confirmed(
                CheckRequest(device, work, self.pool.reference, self._settings, len(self.pool.devices))
            )
        except FarmLostError:
            raise
        except GpuvalError as error:
            return failed(work, DevicePool([device], self.pool.settings), error)
        if self.journal:
            self.journal.record(work.key, device, results)
        return results

    async def _confirmed(self, check: CheckRequest) -> list[Result]:
        """A failure is tried again, on another like device if there is one."""
        tell = partial(self.tell, check.work)
        unit, first = await self.farm.ask(check, self._trusted, tell)
        if not any(result.verdict in (*_SUSPECT, Verdict.DIFFERS) for result in first):
            return first
        try:
            other, second = await self.farm.ask(
                check, lambda it: self._trusted(it) and it.address != unit.address, tell
            )
        except FarmLostError:
            raise
        except GpuvalError:
            return first
        if any(result.out_of_time for result in second):  # that neither confirms the first try nor speaks against it
            return first
        results = [_reconciled((unit, one), (other, two)) for one, two in zip(first, second, strict=False)]
        self._strikes[unit.address] += any(result.flaky for result in results)
        return results or first

    def _trusted(self, unit: FarmDevice) -> bool:
        return self._strikes[unit.address] < _STRIKES


def _reconciled(*tries: tuple[FarmDevice, Result]) -> Result:
    """A difference was seen, wherever else it did not show. Otherwise a try that got to its end says the most."""

    def weight(result: Result) -> int:
        if result.verdict in _SUSPECT:
            return _SUSPECT.index(result.verdict)
        return len(_SUSPECT) + (result.verdict is Verdict.DIFFERS)

    kept = max((result for _, result in tries), key=weight)
    if all(result.verdict is kept.verdict for _, result in tries):
        return kept
    told = ", then ".join(
        f"{result.verdict} at {unit}" + (f" ({result.reason})" if result is not kept and result.reason else "")
        for unit, result in tries
    )
    return replace(kept, flaky=True, notes=(*kept.notes, told))
