"""Examines the generated inputs of one entry point on every device of a check."""

from collections.abc import Sequence

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.oracles.reference import ReferenceDevice
from gpuval.engine.scenario import Scenario
from gpuval.engine.sources.generated import GeneratedInputs
from gpuval.instrument.definedness import Screening
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import LimitError
from gpuval.verdict.ledger import Compared, Finding, Note, Rejected

_ENOUGH_RUNS = 4  # where there is no site to test


def examine_generated(
    module: str, pair: EntryPointPair, checks: Sequence[DeviceCheck], on_reference: DeviceCheck | None, steering: Device
) -> None:
    """Generate inputs on the steering device, and examine each in every check that is still open.

    `on_reference` is the same check on the reference device. What it sees is the oracle for the others.
    """
    checks = [check for check in checks if not check.done]
    if not checks:
        return
    pool = checks[0].runner.pool
    runs = _GeneratedRuns(GeneratedInputs(module, pair, pool, steering), checks, on_reference)
    failure = None
    try:
        runs.examine_all()
    except GpuvalError as error:
        failure = error
    cannot_steer = isinstance(failure, UnsupportedError) if failure else runs.only_lost_inputs
    for check in checks:
        if check.done:
            continue
        if cannot_steer and steering == pool.steering and check.device != steering:
            # What the usual steering device cannot run, the device under test may.
            examine_generated(module, pair, [check], on_reference, check.device)
            continue
        # If this entry point is not supported, another one may still run.
        with check.catching_failures(ends_check=not isinstance(failure, UnsupportedError)):
            if failure:
                raise failure
            runs.finish(check)


class _GeneratedRuns:
    """Hands each generated input to every check, and remembers how each check fared."""

    def __init__(
        self, source: GeneratedInputs, checks: Sequence[DeviceCheck], on_reference: DeviceCheck | None
    ) -> None:
        self._source, self._checks, self._on_reference = source, checks, on_reference
        self._compared: set[DeviceCheck] = set()  # the checks that compared some input
        self._too_large: dict[DeviceCheck, LimitError] = {}
        self._untraced: dict[DeviceCheck, Scenario] = {}  # the first on which the instrumented copy failed

    @property
    def only_lost_inputs(self) -> bool:
        return not self._compared and self._source.only_lost_inputs

    def examine_all(self) -> None:
        runs = 0
        for scenario, screening in self._source.make_scenarios():
            self._examine_everywhere(scenario, screening)
            del scenario, screening  # its buffers may be large, and the next input is made before these are rebound
            runs += 1  # noqa: SIM113, as enumerate would keep those buffers
            if self._has_seen_enough(runs):
                return

    def _has_seen_enough(self, runs: int) -> bool:
        open_checks = [check for check in self._checks if not check.done]
        reference = self._on_reference
        if not open_checks or (reference and reference.done and reference.ledger.all(Finding)):
            return True
        # With no site to reach, a few runs that fill the dispatch do. Each point of a sweep must have its turn.
        pair = self._source.pair
        if pair.sites or pair.modules.more_pins or runs < _ENOUGH_RUNS:
            return False
        return all(map(self._has_filled_dispatch, open_checks))

    def _has_filled_dispatch(self, check: DeviceCheck) -> bool:
        extent = self._source.measure_extent()
        runs = [run for run in check.ledger.all(Compared) if run.wrote and extent.entry in run.entries]
        return bool(runs) and not extent.describe_shortfall(runs)

    def _examine_everywhere(self, scenario: Scenario, screening: Screening) -> None:
        oracles: list[Oracle] = []
        reference = self._on_reference
        if reference and (seen := self._examine_in(reference, scenario, screening, ())):
            oracles = [ReferenceDevice(seen)]
        for check in self._checks:
            if self._examine_in(check, scenario, screening, oracles):
                self._compared.add(check)

    def _examine_in(
        self, check: DeviceCheck, scenario: Scenario, screening: Screening, oracles: Sequence[Oracle]
    ) -> Observation | None:
        if check.done:
            return None
        steers = check.device == self._source.steering
        rejected_before = len(check.ledger.all(Rejected))
        seen = None
        with check.catching_failures():
            try:
                seen = check.examine(scenario, oracles, screening if steers else None)
            except LimitError as error:
                if steers or check is self._on_reference:
                    raise
                self._too_large.setdefault(check, error)
        if any(inputs.fault.kind == "driver" for inputs in check.ledger.all(Rejected)[rejected_before:]):
            self._untraced.setdefault(check, scenario)
        return seen

    def finish(self, check: DeviceCheck) -> None:
        """Add the facts about the search as a whole to one check."""
        source, compared = self._source, check in self._compared
        if too_large := self._too_large.get(check):
            if not compared:
                raise too_large
            check.ledger.add(Note(f"some inputs could not run: {too_large}"))
        check.ledger.add(*source.list_search_facts(check.coverage))
        if compared:
            check.ledger.add(*source.list_wanted_states(check.coverage, check.refused_states))
            return
        # An instrumented copy that never ran may have died of what the original dies of. If so, this raises.
        scenario = self._untraced.get(check) or (source.make_first_dropped() if self.only_lost_inputs else None)
        if scenario:
            check.runner.run(scenario, scenario.workload.originals, "original")
