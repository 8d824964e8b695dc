"""Inputs that the harness makes up and steers, once for all the devices of a check."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.engine.coverage import ORIGINAL, REWRITE
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.oracles.reference import ReferenceDevice
from gpuval.engine.scenario import GeneratedWorkload, Scenario, entry_name, key_of_entry
from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.rounds import ScreenedInput
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.options import PipelineState
from gpuval.harness.stages.extent import tells_groups_apart
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.states import code_needing
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import LimitError
from gpuval.verdict.ledger import Compared, Extent, Finding, Guarded, Rejected, Wanted

_ENOUGH_RUNS = 4  # where there is no site to test


def feed_generated(
    module: str, pair: EntryPointPair, checks: Sequence[DeviceCheck], referee: DeviceCheck | None, steering: Device
) -> None:
    """`referee` is the same check on the reference device."""
    if not (checks := [check for check in checks if not check.done]):
        return
    pool = checks[0].pool
    exploration = _Exploration(module, pair, checks, referee, steering)
    try:
        exploration.run()
        stuck, failure = exploration.only_died, None
    except GpuvalError as error:
        stuck, failure = isinstance(error, UnsupportedError), error
    for check in (check for check in checks if not check.done):
        if stuck and steering == pool.steering != check.device:
            # What the steering driver cannot run, another device may.
            feed_generated(module, pair, [check], referee, check.device)
            continue
        with check.failing(ends=not isinstance(failure, UnsupportedError)):  # another entry point may still run
            if failure:
                raise failure
            exploration.close(check)


class _Exploration:
    """One entry point's inputs, as one device steers them."""

    def __init__(
        self,
        module: str,
        pair: EntryPointPair,
        checks: Sequence[DeviceCheck],
        referee: DeviceCheck | None,
        steering: Device,
    ) -> None:
        self._pair, self._checks, self._referee, self._steering = pair, checks, referee, steering
        self._module, self._entry = module, entry_name(module, pair.entry)
        self._pool = pool = checks[0].pool
        points = [replace(pins, fit=pool.fit) for pins in pair.modules.all_pins]
        self._explorer = Explorer(pair.original, pair.rewrite, pool.tracing(steering), pool.settings.search, points)
        self._too_large: dict[DeviceCheck, LimitError] = {}
        self._workloads: dict[JobBuilder, GeneratedWorkload] = {}
        self._compared: set[DeviceCheck] = set()
        self._untraced: dict[DeviceCheck, Scenario] = {}

    @property
    def only_died(self) -> bool:
        return not self._compared and {fault.kind for fault in self._explorer.progress.dropped} == {"driver"}

    def run(self) -> None:
        # Through map, so that no input outlives its turn: its buffers may be large.
        for runs, _ in enumerate(map(self._examine, self._explorer.trials()), 1):
            active = [check for check in self._checks if not check.done]
            if not active or (self._referee and self._referee.done and self._referee.ledger.all(Finding)):
                return
            if runs >= _ENOUGH_RUNS and not self._pair.sites and all(map(self._wrote, active)):
                return

    def _wrote(self, check: DeviceCheck) -> bool:
        """Also whether the inputs so far have filled the dispatch, and every point of a sweep has had its turn."""
        extent = self._extent()
        runs = [each for each in check.ledger.all(Compared) if each.wrote and extent.entry in each.entries]
        return bool(runs) and not extent.shortfall(runs) and not self._pair.modules.more_pins

    def _extent(self) -> Extent:
        explorer, pair = self._explorer, self._pair
        name, progress = self._entry, explorer.progress
        if pair.entry.stage != "compute" or pair.modules.pins.groups:
            return Extent(name)
        several = tells_groups_apart(pair.original.flow) and not explorer.needs_one_group
        return Extent(name, progress.most_writers, several, several and progress.most_groups > 1)

    def _scenario(self, found: ScreenedInput) -> Scenario:
        if found.builder not in self._workloads:
            tolerance = self._pool.settings.tolerance
            modules = replace(self._pair.modules, pins=found.builder.pins)
            pair = replace(
                self._pair,
                modules=modules,
                original=found.entry.original,
                rewrite=found.entry.rewrite or self._pair.rewrite,
            )
            self._workloads = {}  # an earlier one is not used again, and its buffers may be large
            self._workloads[found.builder] = GeneratedWorkload(
                pair, found.builder, found.entry, tolerance, self._module
            )
        return Scenario(self._workloads[found.builder], found.screening.inputs)

    def _examine(self, found: ScreenedInput) -> None:
        scenario, oracles = self._scenario(found), list[Oracle]()
        for check in filter(None, (self._referee, *self._checks)):
            if check.done:
                continue
            with check.failing():
                before = len(check.ledger.outcomes)
                try:
                    seen = check.examine(scenario, oracles, found.screening if check.device == self._steering else None)
                except LimitError as error:
                    if check is self._referee or check.device == self._steering:
                        raise
                    self._too_large.setdefault(check, error)
                    continue
                if seen and check is self._referee:
                    oracles = [ReferenceDevice(check.runner, seen)]
                elif seen:
                    self._compared.add(check)
                elif any(
                    isinstance(each, Rejected) and each.fault.kind == "driver"
                    for each in check.ledger.outcomes[before:]
                ):
                    self._untraced.setdefault(check, scenario)

    def _wanted(self, check: DeviceCheck) -> Iterator[Wanted]:
        key, flows = key_of_entry(self._module, self._pair.entry), (self._pair.original.flow, self._pair.rewrite.flow)
        for state, why in self._explorer.wanted.items():
            why = check.lacking.get(state, why)
            # A shader that indexes a short array by vertex is undefined at any other first one.
            if state is not PipelineState.OFFSETS and check in self._compared:
                yield Wanted(self._entry, state, f"nothing was compared with {state}" + f": {why}" * bool(why))
                for side, i in code_needing(self._pair, state) if not why else ():
                    text = f"changed code at {flows[side].where(i)} never ran with {state}"
                    yield Wanted(self._entry, state, text, check.coverage.reached(key, side, {i.origin}))

    def close(self, check: DeviceCheck) -> None:
        """Records the inputs that were rejected, and what ran on them."""
        if error := self._too_large.get(check):
            if check not in self._compared:
                raise error
            check.ledger.notes.append(f"some inputs could not run: {error}")
        explorer, key = self._explorer, key_of_entry(self._module, self._pair.entry)
        reached = check.coverage.reached(key, ORIGINAL, explorer.progress.dropped_origins)
        check.ledger.add(*(Rejected(fault, number, reached) for fault, number in explorer.progress.dropped.items()))
        check.ledger.add(Guarded(check.coverage.reached(key, REWRITE, explorer.progress.ran_where_undefined)))
        check.ledger.add(self._extent(), *self._wanted(check))
        # An instrumented copy that never ran may have died of what the original dies of.
        first = self._scenario(explorer.first) if self.only_died and explorer.first else None
        if check not in self._compared and (scenario := self._untraced.get(check, first)):
            check.runner.run(scenario, scenario.workload.originals, "original")
