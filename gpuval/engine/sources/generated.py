"""Yields the scenarios that the harness makes up for one entry point. They are made once, for all devices.

The harness's Explorer searches for inputs, and screens each on the steering device. It hands out those on which the
original is defined, and *drops* the others. This file turns the first into Scenarios. It also tells the Ledger what the
search learnt besides, so that `decide` can say whether the inputs that were compared were enough.
"""

from collections.abc import Iterator, Mapping
from functools import partial

from msgspec.structs import replace

from gpuval.engine.coverage import ORIGINAL, REWRITE, Coverage
from gpuval.engine.observed.sites import ObservedSites
from gpuval.engine.scenario import GeneratedWorkload, Scenario, entry_name, key_of_entry
from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.rounds import ScreenedInput
from gpuval.harness.options import PipelineState
from gpuval.harness.stages.extent import tells_groups_apart
from gpuval.instrument.definedness import Screening
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.states import code_needing
from gpuval.pool.devices import DevicePool
from gpuval.results.result import Doubt, DoubtKind
from gpuval.runtime.devices import Device
from gpuval.verdict.ledger import Extent, Fact, Guarded, Rejected, Wanted


class GeneratedInputs:
    """The inputs for one entry point, as one device steers them."""

    def __init__(
        self, module: str, pair: EntryPointPair, pool: DevicePool, steering: Device, observed: ObservedSites
    ) -> None:
        """The search aims at the values that `observed` still lacks."""
        self.pair, self.steering = pair, steering
        self._module, self._pool = module, pool
        self._entry = entry_name(module, pair.entry)
        self._key = key_of_entry(module, pair.entry)
        # `fit` keeps the images to formats that every device of the run has.
        points = [replace(pins, fit=pool.fit) for pins in pair.modules.all_pins]
        run, unobserved = pool.tracing(steering), partial(observed.find_unobserved, self._key)
        self._explorer = Explorer(pair.original, pair.rewrite, run, pool.settings.search, points, unobserved)
        self._workload: GeneratedWorkload | None = None  # only the latest is kept, as its buffers may be large

    def make_scenarios(self) -> Iterator[tuple[Scenario, Screening]]:
        """Yield each scenario, with the original's screening on the steering device."""
        return map(self._with_screening, self._explorer.trials())

    def _with_screening(self, found: ScreenedInput) -> tuple[Scenario, Screening]:
        return self._make_scenario(found), found.screening

    def _make_scenario(self, found: ScreenedInput) -> Scenario:
        if not self._workload or self._workload.builder is not found.builder:
            self._workload = None  # free its buffers before the next is built
            # The search may have changed the modules, as to make invocations take turns. `found.entry` has those.
            pair = replace(
                self.pair,
                modules=replace(self.pair.modules, pins=found.builder.pins),
                original=found.entry.original,
                rewrite=found.entry.rewrite or self.pair.rewrite,
            )
            tolerance = self._pool.settings.tolerance
            self._workload = GeneratedWorkload(pair, found.builder, found.entry, tolerance, self._module)
        return Scenario(self._workload, found.screening.inputs)

    @property
    def only_lost_inputs(self) -> bool:
        """Tell whether inputs were dropped, and all of them because the driver failed on the instrumented copy."""
        return {fault.kind for fault in self._explorer.progress.dropped} == {"driver"}

    def make_first_dropped(self) -> Scenario | None:
        """Return the scenario for the plainest input, if that input was dropped."""
        dropped = self._explorer.first  # it is kept only if the original was undefined on it
        return self._make_scenario(dropped) if dropped else None

    def measure_extent(self) -> Extent:
        """Return how much of the dispatch any input so far has filled, even one that was dropped.

        Compared inputs that fill much less leave a doubt. An empty Extent asks for nothing: a draw has no dispatch,
        and one that the user fixed is theirs to choose.
        """
        explorer, pair = self._explorer, self.pair
        if pair.entry.stage != "compute" or pair.modules.pins.groups:
            return Extent(self._entry)
        # If the kernel has arrays of a fixed length that end with the first workgroup, no more are asked for.
        needs_several_groups = tells_groups_apart(pair.original.flow) and not explorer.needs_one_group
        progress = explorer.progress
        return Extent(
            self._entry,
            writers=progress.most_writers,
            tells_groups_apart=needs_several_groups,
            several_groups_write=needs_several_groups and progress.most_groups > 1,
        )

    def list_search_facts(self, coverage: Coverage) -> Iterator[Fact]:
        """Yield what the search learnt on inputs that it did not hand out."""
        progress = self._explorer.progress
        # If a site ran only on dropped inputs, the doubt can then name the fault that they had.
        reached = coverage.find_targets(self._key, ORIGINAL, progress.dropped_origins)
        for fault, count in progress.dropped.items():
            yield Rejected(fault, count, reached)
        # New code such as a test for a zero divisor can run only where the original is undefined, and counts even so.
        yield Guarded(coverage.find_targets(self._key, REWRITE, progress.ran_where_undefined))
        yield self.measure_extent()
        if open_goals := self._explorer.open_goals:
            more = f", and {len(open_goals) - 1:,} more" if len(open_goals) > 1 else ""
            text = f"the budget ended before the search had tried {open_goals[0]}{more}; raise --budget"
            yield Doubt(DoubtKind.UNFINISHED, text)

    def list_wanted_states(self, coverage: Coverage, refused: Mapping[PipelineState, str]) -> Iterator[Wanted]:
        """Yield the pipeline states, such as several views, in which the modules must have been compared.

        Each comes with the doubt to give if they were not. `refused` has those that the device cannot run, with why.
        """
        flows = self.pair.original.flow, self.pair.rewrite.flow
        for state, why_not_made in self._explorer.wanted.items():
            # A shader that indexes a short array by vertex is undefined at any other first vertex.
            if state is PipelineState.OFFSETS:
                continue
            why_not = refused.get(state, why_not_made)  # empty if the state could be both made and run
            if why_not:
                yield Wanted(self._entry, state, f"nothing was compared with {state}: {why_not}")
                continue
            yield Wanted(self._entry, state, f"nothing was compared with {state}")
            for side, instruction in code_needing(self.pair, state):
                text = f"changed code at {flows[side].where(instruction)} never ran with {state}"
                yield Wanted(self._entry, state, text, coverage.find_targets(self._key, side, {instruction.origin}))
