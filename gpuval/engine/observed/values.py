"""Follows which values of one entry point, in one of the two modules, have been observed on the inputs so far.

The mutants run on the steering device, whatever device is under test. So all devices share the runs, a phone is spared
hundreds of them, and no GPU is handed a kernel whose invocations part at a barrier.
"""

from collections.abc import Hashable, Iterator, Set
from functools import cached_property

import numpy as np

from gpuval.base.digests import digest_of_value
from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.compare.arrays import Array
from gpuval.engine.observation import Observation
from gpuval.engine.observed.compared import ComparedOutputs, RepairedOutputs
from gpuval.engine.observed.mutant_search import MutantSearch, Teams
from gpuval.engine.scenario import MutantAnswer, Use
from gpuval.instrument.definedness import Screening
from gpuval.instrument.entry import validated
from gpuval.instrument.launch import Launch
from gpuval.instrument.mutants import MutantCopy, PointComponent
from gpuval.instrument.mutation_points import COMPONENTS, Points, can_mutate
from gpuval.instrument.trace import Trace
from gpuval.instrument.tracer import Tracer
from gpuval.runtime.devices import Device
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.ir.module import Instruction

# The budget, in the unit of `Trace.cost`: one run of a small shader.
_BASIC_BUDGET = 3000
_BUDGET_FOR_EACH_COMPONENT = 4
_BUDGET_FOR_EACH_FORGOTTEN = 16
_LEAST_RUNS = 3 * COMPONENTS  # that an input may have beyond the budget, if it runs a point which none before it has
_CORNER_SHARE = 1 / 32  # of the invocations
_MOST_LANES_IN_TEAMS = 4096


class ObservedValues:
    """Some points of one entry point, and what the compared inputs have shown of each. Points go by their origins."""

    def __init__(self, points: Points, of_rewrite: bool = False, may_be_undefined: Set[int] = frozenset()) -> None:
        """A point in `may_be_undefined` is asked about only once it has run in an invocation that is defined.

        A point of the rewrite is also settled if it moves an output that only the original leaves undefined.
        """
        self.of_rewrite, self._may_be_undefined = of_rewrite, may_be_undefined
        self.repairs: set[PointComponent] = set()  # those that were settled so
        self.wanted = frozenset(_list_components(points))
        self.pending = set(self.wanted)  # not yet observed
        self.ran: set[int] = set()  # in a compared run
        self.ran_defined: set[int] = set()  # in an invocation that lost no output as undefined
        self.failure = ""  # why the mutant copy could not run on some input
        self.was_cut_short = False  # whether the budget ended while mutants still moved outputs
        self._budget = float(_BASIC_BUDGET + _BUDGET_FOR_EACH_COMPONENT * len(self.wanted))
        self._inputs = 0  # that had something to observe
        self._copies: dict[Hashable, MutantCopy] = {}
        self._points_in: dict[Hashable, set[int]] = {}  # the origins that each copy can mutate

    def require(self, points: Points) -> None:
        """Ask for more points from now on."""
        new = frozenset(_list_components(points)) - self.wanted
        if new:
            self.wanted |= new
            self.pending |= new
            self._copies.clear()

    def forget(self, observed: Set[PointComponent]) -> None:
        """Ask again for values that were observed, as the input which observed them is given up."""
        self.pending |= observed
        self._budget = max(self._budget, 0) + _BUDGET_FOR_EACH_FORGOTTEN * len(observed)
        origins = {each.origin for each in observed}
        self._copies = {key: copy for key, copy in self._copies.items() if origins <= self._points_in[key]}

    @property
    def unobserved(self) -> set[int]:
        """The points that ran, and that have a component which no input has observed."""
        never_defined = self._may_be_undefined - self.ran_defined
        return ({each.origin for each in self.pending} & self.ran) - never_defined

    def count(self) -> tuple[int, int]:
        """Return how many values were observed, and how many had to be. Each component of a vector is one."""
        never_defined = self._may_be_undefined - self.ran_defined
        excused = self.repairs | {each for each in self.pending if each.origin in never_defined}
        return len(self.wanted - self.pending - excused), len(self.wanted - excused)

    @property
    def is_mostly_tested(self) -> bool:
        """Whether half of the values were observed. If runs were too few to tell, those that ran defined count too."""
        observed, wanted = self.count()
        if self.was_cut_short:
            observed += sum(each.origin in self.ran_defined for each in self.pending)
        return 2 * observed >= wanted

    def add(self, seen: Observation, use: Use, accepts_rounding: bool = False) -> set[PointComponent]:
        """Take note of one compared input, and return what it is the first to observe.

        With `accepts_rounding`, an output must move further than Vulkan allows.
        """
        screenings = seen.rewrite_screenings if self.of_rewrite else seen.screenings
        screening = screenings[seen.scenario.workload.uses.index(use)]
        if not (self.pending and screening and screening.trace):
            return set()
        ran_here = screening.trace.origins(np.asarray(screening.bits.any(axis=0)))
        candidates = sorted(each for each in self.pending if each.origin in ran_here)
        runs_new_point = self._note_what_ran(candidates, screening, screening.trace, has_undefined=bool(seen.ignored))
        if not candidates or (self._budget <= 0 and not runs_new_point):
            return set()
        self._inputs += 1
        observed: set[PointComponent] = set()
        try:
            observed = self._settle(seen, use, screening.trace, candidates, ComparedOutputs(seen, accepts_rounding))
            rest = [each for each in candidates if each not in observed]
            if self.of_rewrite and rest and (repaired := RepairedOutputs(seen, screening)).repaired:
                self.repairs |= self._settle(seen, use, screening.trace, rest, repaired)
                self._settle_rest_of_repairs()
            if not self.of_rewrite and seen.ignored:
                self._settle_corner_cases(seen, use, screening)
        except GpuvalError as error:
            self.failure, self._budget = str(error), 0  # a driver may take the whole time limit to fail again
        return observed

    def _settle_rest_of_repairs(self) -> None:
        """Settle all components of a value that was only ever seen to repair, as a vector's first value does."""
        compared = {each.origin for each in self.wanted - self.pending - self.repairs}
        only_repairing = {each.origin for each in self.repairs} - compared
        rest = {each for each in self.pending if each.origin in only_repairing}
        self.pending -= rest
        self.repairs |= rest

    def _settle_corner_cases(self, seen: Observation, use: Use, screening: Screening) -> None:
        """Settle the original's code that only a few undefined invocations run, if the rewrite repairs their outputs.

        Such code leads up to an undefined case that the rewrite has taken out, as one of `INT_MIN / -1`.
        """
        assert screening.trace
        share_running, bit_at = screening.bits.mean(axis=0), screening.trace.tracer.bit_at
        only_undefined = (each for each in self.pending if each.origin not in self.ran_defined)
        corners = {each for each in only_undefined if 0 < share_running[bit_at[each.origin]] <= _CORNER_SHARE}
        of_rewrite = seen.rewrite_screenings[seen.scenario.workload.uses.index(use)] if corners else None
        if of_rewrite and RepairedOutputs(seen, of_rewrite).repaired:
            self.pending -= corners
            self.repairs |= corners

    def _settle(
        self, seen: Observation, use: Use, trace: Trace, candidates: list[PointComponent], outputs: ComparedOutputs
    ) -> set[PointComponent]:
        """Return the candidates that move these outputs, which are then no longer pending."""
        searches = seen.scenario.measured.mutants  # the checks of all devices ask the same
        step = seen.scenario.workload.uses.index(use)
        asked = step, self.of_rewrite, type(outputs).__name__, outputs.accepts_rounding
        key = digest_of_value((*asked, *map(tuple, candidates)))
        if key not in searches:
            most_runs = max(self._budget / trace.cost, _LEAST_RUNS)
            searches[key] = self._search(seen, use, trace, candidates, outputs, most_runs)
        answer = searches[key]
        observed = {PointComponent(*each) for each in answer.observed}
        self._budget -= answer.runs * trace.cost
        self.was_cut_short |= answer.was_cut_short
        self.pending -= observed
        return observed

    def _note_what_ran(
        self, candidates: list[PointComponent], screening: Screening, trace: Trace, has_undefined: bool
    ) -> bool:
        """Add to `ran` and `ran_defined`, and return whether any point ran for the first time."""
        origins = {each.origin for each in candidates}
        is_defined = trace.records[:, trace.tracer.met_word] == 0
        defined_bits = screening.bits[is_defined] if has_undefined else screening.bits
        self.ran_defined |= origins & trace.origins(np.asarray(defined_bits.any(axis=0)))
        new = origins - self.ran
        self.ran |= new
        return bool(new)

    def _search(
        self,
        seen: Observation,
        use: Use,
        trace: Trace,
        candidates: list[PointComponent],
        compared: ComparedOutputs,
        most_runs: float,
    ) -> MutantAnswer:
        """Run the mutants, and return what they observed."""
        workload, pool = seen.scenario.workload, seen.runner.pool
        launch = workload.launch(use, workload.rewrites if self.of_rewrite else workload.originals)
        copy = self._get_copy(trace.tracer.flow, launch, workload.states)
        teams = _TeamMaker(copy, trace).make(candidates) if launch is workload.builder else None

        def search_on(device: Device) -> MutantSearch:
            influence = copy.influence(pool.tracing(device), seen.scenario.inputs, trace.longest)
            search = MutantSearch(influence, compared, most_runs, self._inputs, copy.conditions)
            search.search(candidates, teams)
            return search

        try:
            search = search_on(pool.steering)
        except UnsupportedError:  # what the steering device cannot run, the device under test may
            search = search_on(seen.runner.device)
        return MutantAnswer(search.runs, search.was_cut_short, sorted(search.observed))

    def _get_copy(self, flow: Flow, launch: Launch, states: Hashable) -> MutantCopy:
        """Return a copy with every pending point. Another pipeline state costs a compile anyway, so it gets its own."""
        key = flow, Tracer.built_in(launch), states
        if key not in self._copies:
            origins = sorted({each.origin for each in self.pending})
            by_origin = {each.origin: each for each in flow.code}
            points = dict.fromkeys([*(by_origin[origin] for origin in origins), *_list_mutable_writes(flow)])
            self._points_in[key] = set(origins)
            self._copies[key] = validated(MutantCopy(flow, launch, list(points)))
        return self._copies[key].on(launch)


def _list_components(points: Points) -> Iterator[PointComponent]:
    for origin, components in points.items():
        yield from (PointComponent(origin, component) for component in range(COMPONENTS) if components >> component & 1)


def _list_mutable_writes(flow: Flow) -> list[Instruction]:
    return [write for write in flow.output_writes if can_mutate(flow.ctx, write)]


class _TeamMaker:
    """The division of a generated dispatch or draw into teams of invocations."""

    def __init__(self, copy: MutantCopy, trace: Trace) -> None:
        self._flow, self._launch, self._trace = copy.flow, copy.launch, trace

    def make(self, candidates: list[PointComponent]) -> Teams | None:
        """Return the teams, or None if any invocation may affect any other."""
        flow, launch = self._flow, self._launch
        has_atomics = any(access.atomic for access in flow.graph.accesses)
        if flow.shares_values or has_atomics or launch.serial or not 8 < launch.lanes <= _MOST_LANES_IN_TEAMS:
            return None
        of_lane = self._number_teams()
        running_by_bit: dict[int, Array] = {}
        running = {}
        for origin in {each.origin for each in candidates} - self._placing_origins:
            bit = self._trace.tracer.bit_at[origin]
            if bit not in running_by_bit:
                running_by_bit[bit] = np.unique(of_lane[self._trace.bits[:, bit]])
            running[origin] = running_by_bit[bit]
        return Teams(of_lane, [write.origin or 0 for write in _list_mutable_writes(flow)], running)

    def _number_teams(self) -> Array:
        """Return each lane's team. In a fragment shader that is its quad, with all samples and views of it."""
        lanes = np.arange(self._launch.lanes)
        if self._flow.interface.entry.stage != "fragment":
            return lanes
        width, height, _ = self._launch.grid
        x, y = lanes % width, lanes // width % height
        return np.asarray(y // 2 * ((width + 1) // 2) + x // 2)

    @cached_property
    def _placing_origins(self) -> set[int | None]:
        """The code that says where a buffer or an image is written. Its mutants may write another team's elements."""
        flow = self._flow
        writes = [access for access in flow.graph.accesses if access.writes and flow.places_of(access.target)]
        addresses = [id for each in writes for id in (each.coordinate, *flow.origin(each.target).indices) if id]
        return {each.origin for each in flow.behind(map(flow.ctx.definition, addresses))}
