"""Times the two modules of a scenario on one device, interleaved and repeated."""

import struct
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.cost.enlarging import TimedJobs
from gpuval.commands.cost.ratios import Pair, cost_from, not_measured
from gpuval.devices.pool import DevicePool
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.execute import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Binaries, GeneratedWorkload, Scenario
from gpuval.engine.sighting import Sighting
from gpuval.instrument.definedness import Screening
from gpuval.pairs.unrolling import as_run_on
from gpuval.results.cures import Cost
from gpuval.results.result import Result
from gpuval.runtime.devices import Device
from gpuval.runtime.job import Job
from gpuval.runtime.worker import Worker
from gpuval.verdict.conclude import Account
from gpuval.verdict.ledger import Compared

PAIRS = 24
_ENOUGH_NS = 2e6  # for the faster module, so that starting a dispatch or draw counts for little
_TOO_LONG_NS = 25e6  # for the slower one, which must stay far from a watchdog
_MAX_GROWTH = 16  # in one go
_MAX_SCALE = 1 << 16
_CAPTURED = "both times include capturing each vertex's outputs, which pulls the ratio toward 1"


class TimedCheck(DeviceCheck):
    """A check that keeps the input which ran the most changed code, and times both modules on it."""

    best: tuple[tuple[int, ...], Scenario] | None = None

    def examine(
        self, scenario: Scenario, oracles: Sequence[Oracle] = (), known: Screening | None = None, thorough: bool = False
    ) -> Observation | None:
        seen, workload = super().examine(scenario, oracles, known, thorough), scenario.workload
        if seen and not seen.fault and workload.rewrites != workload.originals:
            compared = self.ledger.all(Compared)[-1]
            # Among equals the first stays, as its values are the plainest.
            worth = compared.wrote, len(compared.reached), not compared.states
            if not self.best or worth > self.best[0]:
                self.best = worth, scenario
        return seen

    def cost(self, device: Device) -> Cost:
        if not self.best:
            return not_measured("no input was compared on which the original is defined")
        cost = measure(self.pool, device, self.best[1])
        if cost.ratio is not None and (idle := self._sites_missed()):
            return replace(cost, text=f"{cost.text}; {idle} of {len(self.ledger.must_run)} sites did not run in it")
        return cost

    def _sites_missed(self) -> int:
        reached = max((each.reached for each in self.ledger.all(Compared) if each.wrote), key=len, default=frozenset())
        sites = (each for each in self.ledger.must_run if not each.is_block)
        return sum(reached.isdisjoint(each.in_original | each.in_rewrite) for each in sites)

    def result(self, explain: Callable[[Sighting], Account]) -> Result:
        result = super().result(explain)
        return replace(result, cost=self.cost(self.device)) if self.ledger.entries else result


def measure(pool: DevicePool, device: Device, scenario: Scenario) -> Cost:
    """A failure here changes no verdict: these Jobs are not the ones that were compared."""
    worker, workload = pool.worker(device, "vulkan"), scenario.workload
    versions = [as_run_on(device, each)[0] for each in (workload.originals, workload.rewrites)]
    try:
        (old, new), longest = _large_enough(worker, TimedJobs(scenario), versions)
        # Each goes first in turn, so that a drift of the clock rate or a warm cache favours neither.
        times = _nanoseconds(worker, [old, new, new, old] * (PAIRS // 2))
    except GpuvalError as error:
        return not_measured(str(error))
    pairs: list[Pair] = [(times[at], times[at + 1]) for at in range(0, len(times), 4)]
    pairs += [(times[at + 1], times[at]) for at in range(2, len(times), 4)]
    brief = f"the work could not be made to last over {longest / 1e6:.2g} ms, so fixed costs pull the ratio toward 1"
    captured = isinstance(workload, GeneratedWorkload) and workload.pair.entry.stage == "vertex"
    return cost_from(pairs, "; ".join([brief] * (longest < _ENOUGH_NS / 2) + [_CAPTURED] * captured))


def _large_enough(worker: Worker, timed: TimedJobs, versions: Sequence[Binaries]) -> tuple[list[Job], float]:
    """The two Jobs, and the time of the slower."""
    scale, before = 1, 0
    while True:
        jobs, reached = zip(*(timed.job(each, scale) for each in versions), strict=True)
        # A first run may compile, so each module counts at its best.
        times = _nanoseconds(worker, jobs * 3)
        quick, slow = sorted(min(times[side::2]) for side in (0, 1))
        if quick >= _ENOUGH_NS or 2 * slow > _TOO_LONG_NS or reached[0] == before or scale >= _MAX_SCALE:
            return list(jobs), slow
        growth = min(_MAX_GROWTH, 1.5 * _ENOUGH_NS / max(quick, 1), _TOO_LONG_NS / max(slow, 1))
        scale, before = max(4, int(scale * max(growth, 2))), reached[0]


def _nanoseconds(worker: Worker, jobs: Iterable[Job]) -> list[float]:
    stamps = ([struct.unpack("<d", data)[0] for data in each.data.values()] for each in worker.run_all(jobs))
    return [sum(times[1::2]) - sum(times[::2]) for times in stamps]
