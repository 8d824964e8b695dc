"""Yields the scenarios that the harness makes up for one entry point. They are made once, for all devices.

The harness's Explorer searches for inputs, and screens each on the steering device. It hands out those on which the
original is defined, and *drops* the others. This file turns the first into Scenarios. It also tells the Ledger what the
search learnt besides, so that `decide` can say whether the inputs that were compared were enough.

If the cache has the same search from an earlier run, its inputs and facts are used, and the Explorer never starts.
"""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from itertools import starmap

from msgspec.structs import replace

from gpuval.engine.cached.entries import CacheEntry, describe_device
from gpuval.engine.cached.ledgers import PackedLedger
from gpuval.engine.cached.searches import FoundInputs, SearchRecorder, SearchSummary
from gpuval.engine.coverage import ORIGINAL, REWRITE, Coverage
from gpuval.engine.observed.sites import ObservedSites
from gpuval.engine.scenario import GeneratedWorkload, MutantAnswers, Scenario, entry_name, key_of_entry
from gpuval.engine.sources.base import InputSource
from gpuval.harness.inputs.explore import Explorer
from gpuval.harness.inputs.rounds import ScreenedInput
from gpuval.harness.job_builder import JobBuilder
from gpuval.harness.options import PipelineState
from gpuval.harness.stages.extent import tells_groups_apart
from gpuval.harness.versions import Versions
from gpuval.instrument.definedness import Screening
from gpuval.instrument.entry import InstrumentedEntry
from gpuval.instrument.launch import Inputs
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.states import code_needing
from gpuval.pool.devices import DevicePool
from gpuval.runtime.devices import Device
from gpuval.verdict.ledger import Extent, Fact, Guarded, Ledger, OpenGoals, Rejected, Wanted


class GeneratedInputs:
    """The inputs for one entry point, as one device steers them."""

    def __init__(
        self,
        module: str,
        pair: EntryPointPair,
        pool: DevicePool,
        steering: Device,
        observed: ObservedSites,
        given: Sequence[InputSource],
        vertex: EntryPointPair | None = None,
    ) -> None:
        """The search aims at the values that `observed` still lacks, after the inputs of the `given` sources.

        `vertex` is the other stage of a program, which is tested in the same draws.
        """
        self._vertex = vertex
        self.pair, self.steering = pair, steering
        self._module, self._pool = module, pool
        self._entry = entry_name(module, pair.entry)
        self._key = key_of_entry(module, pair.entry)
        # `fit` keeps the images to formats that every device of the run has.
        points = [replace(pins, fit=pool.fit) for pins in pair.modules.all_pins]
        run, unobserved = pool.tracing(steering), partial(observed.find_unobserved, self._key)
        search, seeds = pool.settings.search, pair.modules.seeds
        self._explorer = Explorer(pair.original, pair.rewrite, run, search, points, unobserved, seeds)
        self._workload: GeneratedWorkload | None = None  # only the latest is kept, as its buffers may be large
        devices = describe_device(steering), describe_device(pool.reference)
        question = replace(pair.modules, name=""), self._key, pool.fit, devices, tuple(given)
        for_any_report = pool.view(settings=replace(pool.settings, details=False, cost=False))
        self._cache = CacheEntry(FoundInputs, for_any_report, question)
        self._earlier = self._cache.load()
        self._recorder = SearchRecorder() if self._cache.is_on and not self._earlier else None

    def make_scenarios(self) -> Iterator[tuple[Scenario, Screening | None]]:
        """Yield each scenario, with the original's screening on the steering device if the search has just made it."""
        if self._earlier:
            versions = Versions(self.pair.original, self.pair.rewrite, self.pair.modules.pins)
            return starmap(self._with_mutants, self._earlier.unpack(versions))
        return map(self._with_screening, self._explorer.trials())

    def _with_screening(self, found: ScreenedInput) -> tuple[Scenario, Screening]:
        is_new_launch = not self._has_workload_for(found.builder)
        scenario = self._make_scenario(found.builder, found.entry, found.screening.inputs)
        if self._recorder:
            self._recorder.add(found, is_new_launch, scenario.measured.mutants)
        return scenario, found.screening

    def _with_mutants(
        self, builder: JobBuilder, entry: InstrumentedEntry, inputs: Inputs, mutants: MutantAnswers
    ) -> tuple[Scenario, None]:
        scenario = self._make_scenario(builder, entry, inputs)
        scenario.measured.mutants.update(mutants)
        return scenario, None

    def _has_workload_for(self, builder: JobBuilder) -> bool:
        return self._workload is not None and self._workload.builder is builder

    def _make_scenario(self, builder: JobBuilder, entry: InstrumentedEntry, inputs: Inputs) -> Scenario:
        if not (self._workload and self._has_workload_for(builder)):
            self._workload = None  # free its buffers before the next is built
            # The search may have changed the modules, as to make invocations take turns. `entry` has those.
            pair = replace(
                self.pair,
                modules=replace(self.pair.modules, pins=builder.pins),
                original=entry.original,
                rewrite=entry.rewrite or self.pair.rewrite,
            )
            tolerance = self._pool.settings.tolerance
            self._workload = GeneratedWorkload(pair, builder, entry, tolerance, self._module, self._vertex)
        return Scenario(self._workload, inputs)

    def keep_whole_search(self, coverage: Coverage) -> None:
        """Put the search in the cache. Call this only once `make_scenarios` has come to its end."""
        if self._recorder:
            facts = PackedLedger(Ledger(facts=list(self.list_search_facts(coverage))))
            if search := self._recorder.finish(SearchSummary(facts, self._explorer.wanted)):
                self._cache.save(search)

    @property
    def only_lost_inputs(self) -> bool:
        """Tell whether inputs were dropped, and all of them because the driver failed on the instrumented copy."""
        return {fault.kind for fault in self._explorer.progress.dropped} == {"driver"}

    def make_first_dropped(self) -> Scenario | None:
        """Return the scenario for the plainest input, if that input was dropped."""
        dropped = self._explorer.first  # it is kept only if the original was undefined on it
        return self._make_scenario(dropped.builder, dropped.entry, dropped.screening.inputs) if dropped else None

    def measure_extent(self) -> Extent:
        """Return how much of the dispatch any input so far has filled, even one that was dropped.

        Compared inputs that fill much less leave a doubt. An empty Extent asks for nothing: a draw has no dispatch,
        and one that the user fixed is theirs to choose.
        """
        if self._earlier:
            return self._earlier.summary.facts.ledger.all(Extent)[0]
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
        if self._earlier:
            yield from self._earlier.summary.facts.ledger.facts
            return
        progress = self._explorer.progress
        # If a site ran only on dropped inputs, the doubt can then name the fault that they had.
        reached = coverage.find_targets(self._key, ORIGINAL, progress.dropped_origins)
        for fault, count in progress.dropped.items():
            yield Rejected(fault, count, reached)
        # New code such as a test for a zero divisor can run only where the original is undefined, and counts even so.
        yield Guarded(coverage.find_targets(self._key, REWRITE, progress.ran_where_undefined))
        yield self.measure_extent()
        if open_goals := self._explorer.open_goals:
            yield OpenGoals(open_goals[0], len(open_goals))

    def list_wanted_states(self, coverage: Coverage, refused: Mapping[PipelineState, str]) -> Iterator[Wanted]:
        """Yield the pipeline states, such as several views, in which the modules must have been compared.

        Each comes with the doubt to give if they were not. `refused` has those that the device cannot run, with why.
        """
        flows = self.pair.original.flow, self.pair.rewrite.flow
        wanted = self._earlier.summary.wanted if self._earlier else self._explorer.wanted
        for state, why_not_made in wanted.items():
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
