"""Times the two modules of a scenario on one device, interleaved and repeated."""

import struct
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.cost.enlarging import TimedJobs
from gpuval.commands.cost.ratios import Pair, cost_from, not_measured
from gpuval.engine.observation import Observation
from gpuval.engine.scenario import Binaries, GeneratedWorkload, Scenario
from gpuval.pairs.unrolling import as_run_on
from gpuval.pool.devices import DevicePool
from gpuval.results.cures import Cost
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Job
from gpuval.runtime.worker import Worker
from gpuval.verdict.ledger import Compared, Ledger

PAIRS = 24
_ENOUGH_NS = 2e6  # for the faster module, so that starting a dispatch or draw counts for little
_TOO_LONG_NS = 25e6  # for the slower one, which must stay far from a watchdog
_MAX_GROWTH = 16  # in one go
_MAX_SCALE = 1 << 16
_CAPTURED = "both times include capturing each vertex's outputs, which pulls the ratio toward 1"


class InputToTime:
    """Listens to a check, and keeps the input that ran the most changed code."""

    def __init__(self) -> None:
        self.scenario: Scenario | None = None
        self._worth: tuple[bool, int, bool] = (False, -1, False)

    def consider(self, seen: Observation, compared: Compared) -> None:
        workload = seen.scenario.workload
        if seen.fault or workload.rewrites == workload.originals:
            return
        # Among equals the first stays, as its values are the plainest.
        worth = compared.wrote, len(compared.reached), not compared.states
        if worth > self._worth:
            self.scenario, self._worth = seen.scenario, worth

    def measure_cost(self, ledger: Ledger, pool: DevicePool, device: Device) -> Cost:
        """Time both modules on the kept input. `ledger` is that of the check, which may have run on another device."""
        if not self.scenario:
            return not_measured("no input was compared on which the original is defined")
        cost = _measure(pool, device, self.scenario)
        reached = max((run.reached for run in ledger.all(Compared) if run.wrote), key=len, default=frozenset())
        idle = sum(reached.isdisjoint(code.targets) for code in ledger.must_run if not code.is_block)
        if cost.ratio is None or not idle:
            return cost
        return replace(cost, text=f"{cost.text}; {idle} of {len(ledger.must_run)} sites did not run in it")


def _measure(pool: DevicePool, device: Device, scenario: Scenario) -> Cost:
    """Time the rewrite against the original. A failure changes no verdict, as these Jobs are not those compared."""
    worker, workload = pool.worker(device, "vulkan"), scenario.workload
    versions = [as_run_on(device, binaries)[0] for binaries in (workload.originals, workload.rewrites)]
    try:
        (old, new), longest = _grow_jobs(worker, TimedJobs(scenario), versions)
        # Each goes first in turn, so that a drift of the clock rate or a warm cache favours neither.
        times = _time_jobs(worker, [old, new, new, old] * (PAIRS // 2))
    except GpuvalError as error:
        return not_measured(str(error))
    pairs: list[Pair] = [*zip(times[0::4], times[1::4], strict=True), *zip(times[3::4], times[2::4], strict=True)]
    remarks = []
    if longest < _ENOUGH_NS / 2:
        most = f"{longest / 1e6:.2g} ms"
        remarks.append(f"the work could not be made to last over {most}, so fixed costs pull the ratio toward 1")
    if isinstance(workload, GeneratedWorkload) and workload.pair.entry.stage == "vertex":
        remarks.append(_CAPTURED)
    return cost_from(pairs, "; ".join(remarks))


def _grow_jobs(worker: Worker, timed: TimedJobs, versions: Sequence[Binaries]) -> tuple[list[Job], float]:
    """Scale the work up until it can be timed well. Return a Job for each version, and the slower one's time."""
    scale, reached_before = 1, 0
    while True:
        (old, reached), (new, _) = (timed.make_job(binaries, scale) for binaries in versions)
        # A first run may compile, so each module counts at its best of three.
        times = _time_jobs(worker, [old, new] * 3)
        quick, slow = sorted((min(times[0::2]), min(times[1::2])))
        cannot_grow = reached == reached_before or scale >= _MAX_SCALE
        if quick >= _ENOUGH_NS or 2 * slow > _TOO_LONG_NS or cannot_grow:
            return [old, new], slow
        growth = min(_MAX_GROWTH, 1.5 * _ENOUGH_NS / max(quick, 1), _TOO_LONG_NS / max(slow, 1))
        scale, reached_before = max(4, int(scale * max(growth, 2))), reached


def _time_jobs(worker: Worker, jobs: Iterable[Job]) -> list[float]:
    """Run Jobs, and return for each the nanoseconds between its pairs of timestamps."""
    times = []
    for outputs in worker.run_all(jobs):
        stamps = [struct.unpack("<d", data)[0] for data in outputs.data.values()]
        starts, ends = stamps[0::2], stamps[1::2]
        times.append(sum(ends) - sum(starts))
    return times
