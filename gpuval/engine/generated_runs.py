"""Examines the generated inputs of one entry point on every device of a check.

`engine/flow.py` calls `examine_generated`. Inputs are searched for on one device, the *steering* device, and each is
handed to the DeviceCheck of every device. An input is *lost* if the driver dies or hangs on the instrumented copy.
"""

from collections.abc import Sequence

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.oracles.reference import ReferenceDevice
from gpuval.engine.scenario import Scenario
from gpuval.engine.sources.base import InputSource
from gpuval.engine.sources.generated import GeneratedInputs
from gpuval.harness.module_names import VERTEX
from gpuval.instrument.definedness import Screening
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.results.failures import Failed
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import LimitError
from gpuval.verdict.decide import find_heaviest
from gpuval.verdict.element_class import ACCUSING
from gpuval.verdict.ledger import Compared, Finding, Note, Rejected

_ENOUGH_RUNS = 4  # where there is no site to test


def examine_generated(
    module: str,
    pair: EntryPointPair,
    checks: Sequence[DeviceCheck],
    on_reference: DeviceCheck | None,
    steering: Device,
    given: Sequence[InputSource],
) -> None:
    """Generate inputs on the steering device, and examine each in every check that is still open.

    `on_reference` is the same check on the reference device. What it sees is the oracle for the others. `given` are the
    sources whose inputs the checks have examined already.
    """
    checks = [check for check in checks if not check.done]
    if not checks:
        return
    pool = checks[0].runner.pool
    vertex = checks[0].pairs[VERTEX][0] if pair.modules.pins.linked_vertex else None
    source = GeneratedInputs(module, pair, pool, steering, checks[0].observed, given, vertex)
    runs = _GeneratedRuns(source, checks, on_reference)
    failure = None
    try:
        runs.examine_all()
    except GpuvalError as error:
        failure = error
    is_unsupported = isinstance(failure, UnsupportedError)
    could_not_steer = is_unsupported if failure else runs.only_lost_inputs
    for check in checks:
        if check.done:
            continue
        if could_not_steer and steering == pool.steering and check.device != steering:
            # What the usual steering device cannot run, the device under test may.
            examine_generated(module, pair, [check], on_reference, check.device, given)
            continue
        # If this entry point is not supported, another one may still run.
        with check.catching_failures(ends_check=not is_unsupported):
            if failure:
                raise failure  # the search failed for all devices, so each check records it
            runs.finish(check)


class _GeneratedRuns:
    """The generated inputs of one entry point on their way to every check, and how each check fared."""

    def __init__(
        self, source: GeneratedInputs, checks: Sequence[DeviceCheck], on_reference: DeviceCheck | None
    ) -> None:
        self._source, self._checks, self._on_reference = source, checks, on_reference
        self._compared: set[DeviceCheck] = set()  # the checks that compared some input
        self._too_large: dict[DeviceCheck, LimitError] = {}  # the first input that was over a device's limits
        self._first_lost: dict[DeviceCheck, Scenario] = {}  # the first input that each check lost

    @property
    def only_lost_inputs(self) -> bool:
        """Tell whether nothing was compared, because the steering device lost every input."""
        return not self._compared and self._source.only_lost_inputs

    def examine_all(self) -> None:
        """Examine one input after another, until the search ends or more would tell nothing."""
        runs = 0
        for scenario, screening in self._source.make_scenarios():
            self._examine_everywhere(scenario, screening)
            del scenario, screening  # its buffers may be large, and the next input is made before these are rebound
            runs += 1  # noqa: SIM113, as enumerate would keep those buffers
            if self._has_seen_enough(runs):
                return
        if self._has_guided_search(self._checks[0]):
            self._source.keep_whole_search(self._checks[0].coverage)

    def _has_guided_search(self, check: DeviceCheck) -> bool:
        """Tell whether the check that says what is still unobserved said so to the end, and took every input.

        If it did not, the search may have ended sooner than it would for another device.
        """
        has_stopped = check.done or find_heaviest(check.ledger, *ACCUSING) or check.ledger.all(Failed)
        return check in self._compared and not (has_stopped or check in self._too_large or check.refused_states)

    def _has_seen_enough(self, runs: int) -> bool:
        """Tell whether the search can stop early, after this many inputs."""
        open_checks = [check for check in self._checks if not check.done]
        if not open_checks:
            return True
        reference = self._on_reference
        if reference and reference.done and reference.ledger.all(Finding):
            return True  # the pass is wrong on the reference, which is the result for every device
        pair = self._source.pair
        has_sweep = bool(pair.modules.more_pins)
        if pair.sites or has_sweep or pair.modules.is_linked:
            return False  # each site must be steered to, and each point of a sweep must have its turn
        return runs >= _ENOUGH_RUNS and all(map(self._has_filled_dispatch, open_checks))

    def _has_filled_dispatch(self, check: DeviceCheck) -> bool:
        """Tell whether the compared runs had about as many workgroups and invocations writing as the kernel can."""
        extent = self._source.measure_extent()
        runs = [run for run in check.ledger.all(Compared) if run.wrote and extent.entry in run.entries]
        return bool(runs) and not extent.describe_shortfall(runs)

    def _examine_everywhere(self, scenario: Scenario, screening: Screening | None) -> None:
        """Examine one input on the reference, if there is one, and then in each check with that as its oracle."""
        oracles: list[Oracle] = []
        reference = self._on_reference
        if reference and (seen := self._examine_in(reference, scenario, screening, oracles=())):
            oracles = [ReferenceDevice(seen)]
        for check in self._checks:
            if self._examine_in(check, scenario, screening, oracles):
                self._compared.add(check)

    def _examine_in(
        self, check: DeviceCheck, scenario: Scenario, screening: Screening | None, oracles: Sequence[Oracle]
    ) -> Observation | None:
        """Examine one input in one check, and return what was seen if it was compared.

        `screening`, if there is one, was made on the steering device, so any other device must make its own.
        """
        if check.done:
            return None
        is_steering_device = check.device == self._source.steering
        rejected_before = len(check.ledger.all(Rejected))
        seen = None
        with check.catching_failures():
            try:
                seen = check.examine(scenario, oracles, known=screening if is_steering_device else None)
            except LimitError as error:
                # A device with lower limits may skip an input. Those that the others depend on may not.
                if is_steering_device or check is self._on_reference:
                    raise
                self._too_large.setdefault(check, error)
        newly_rejected = check.ledger.all(Rejected)[rejected_before:]
        if any(rejected.fault.kind == "driver" for rejected in newly_rejected):
            self._first_lost.setdefault(check, scenario)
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
        else:
            self._run_original_on_lost_input(check)

    def _run_original_on_lost_input(self, check: DeviceCheck) -> None:
        """Raise the driver's failure if the plain original dies too, since that is a finding and no mere doubt."""
        scenario = self._first_lost.get(check)
        if not scenario and self.only_lost_inputs:
            scenario = self._source.make_first_dropped()
        if scenario:
            check.runner.run(scenario, scenario.workload.originals, "original")
