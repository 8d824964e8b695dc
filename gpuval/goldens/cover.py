"""Keeps those of many inputs that each show something which the others do not.

An input *shows* two kinds of thing. One is a value that is *observed* on it: a fault in that value would move an output
further than the golden lets pass. The other is a *path*: a block that ran, an outcome of a compare or a select, or a
compare whose sides were equal. What an input is the first to show is its *gain*.
"""

from collections.abc import Hashable, Iterable, Set
from typing import NamedTuple

import numpy as np

from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.observed.values import ObservedValues
from gpuval.engine.scenario import Scenario
from gpuval.goldens.sight import Sight
from gpuval.instrument.definedness import Screening
from gpuval.instrument.mutants import PointComponent
from gpuval.instrument.mutation_points import PointChooser
from gpuval.spirv.analysis.flow import Flow


class OfferedInput(NamedTuple):
    """An input that may be stored, with the screening of the shader on it."""

    scenario: Scenario
    screening: Screening


class _Gain(NamedTuple):
    """What an input was the first to show."""

    blocks: int
    values: Set[PointComponent] = frozenset()
    other_paths: int = 0

    @property
    def worth(self) -> tuple[int, int]:
        return self.blocks + len(self.values), self.other_paths


class InputCover:
    """The inputs of one entry point that have been worth keeping so far, and all that they show."""

    def __init__(self, flow: Flow, runner: ScenarioRunner, observes: bool, aims: Iterable[int]) -> None:
        """`aims` are the origins of the blocks and sites that should run. Without `observes`, only those count."""
        self._flow, self._runner, self._observes = flow, runner, observes
        self._values = ObservedValues(PointChooser(flow).for_all_code() if observes else {})
        self._observations: dict[Scenario, Observation] = {}
        self._unreached: set[int | None] = set(aims)
        self._reached_by_offers: set[int | None] = set()  # of the aims, those that no required input was first at
        self._paths: set[Hashable] = set()
        self._gains: dict[OfferedInput, _Gain] = {}  # of the inputs that are kept and not required

    @property
    def unobserved(self) -> Set[int]:
        """The origins of the values that have run, and that no input has observed."""
        return self._values.unobserved

    @property
    def wants_more(self) -> bool:
        """Whether a further input may have a gain."""
        return self._observes or bool(self._unreached)

    def require(self, given: OfferedInput) -> None:
        """Take in an input that is stored whatever it shows."""
        self._measure(given)

    def offer(self, offered: OfferedInput) -> None:
        """Keep an input if it has a gain."""
        self._reached_by_offers |= self._unreached & _find_origins_run(offered.screening)
        gain = self._measure(offered)
        if any(gain):
            self._gains[offered] = gain
        else:
            self._observations.pop(offered.scenario, None)

    def reaches_new_code(self, screening: Screening) -> bool:
        """Tell whether an input runs a block or a site that none so far has."""
        return not self._unreached.isdisjoint(_find_origins_run(screening))

    def pick(self, usual: int, most: int) -> list[OfferedInput]:
        """Return the best of the inputs that were kept, in the order that they were offered.

        Beyond the `usual` number, it takes only those that observe a value which the others do not, up to `most`.
        """
        offered = list(self._gains)
        needed = self._drop_repeated_blocks() if len(offered) > usual else offered
        best = sorted(offered, key=lambda each: (each in needed, self._gains[each].worth), reverse=True)
        picked = set(best[:usual])
        given_up = {value for each in best[usual:] for value in self._gains[each].values}
        self._values.forget(given_up)
        # A later input often shows all that an earlier one did, since the search builds on its earlier ones.
        for each in reversed(offered):
            if each in picked and given_up & self._values.pending:
                self._observe(each)
        for each in best[usual:]:
            if len(picked) < most and self._gains[each].values & self._values.pending and self._observe(each):
                picked.add(each)
        return [each for each in offered if each in picked]

    def _drop_repeated_blocks(self) -> list[OfferedInput]:
        """Return the kept inputs without those whose only gain is blocks that later ones run too."""
        needed, missing = [], self._reached_by_offers.copy()
        for offered, gain in reversed(self._gains.items()):
            ran = _find_origins_run(offered.screening)
            if gain.values or not missing.isdisjoint(ran):
                needed.append(offered)
                missing -= ran
        return needed

    def _measure(self, offered: OfferedInput) -> _Gain:
        """Add what an input shows to what is known, and return its gain."""
        reached = self._unreached & _find_origins_run(offered.screening)
        self._unreached -= reached
        if not self._observes:
            return _Gain(len(reached))
        paths = _list_paths(offered.screening) - self._paths
        self._paths |= paths
        return _Gain(len(reached), self._observe(offered), len(paths))

    def _observe(self, offered: OfferedInput) -> set[PointComponent]:
        """Return the values that an input observes, of those that are still wanted."""
        scenario, screening = offered
        if not self._values.pending:
            return set()
        if scenario not in self._observations:
            self._observations[scenario] = self._runner.observe(scenario, [screening])
        # Other drivers may differ as Vulkan allows, so a fault must show beyond that. For large buffers, working that
        # out would take minutes.
        builder = scenario.workload.builder
        is_large = bool(builder and builder.large)
        accepts_rounding = self._runner.pool.settings.tolerance_of(None, other_device=True).vulkan and not is_large
        (use,) = scenario.workload.uses
        return self._values.add(self._observations[scenario], use, accepts_rounding)

    def describe(self, is_pinned: bool) -> Sight:
        """Return how much of the shader the required inputs and the kept ones show.

        With `is_pinned`, the user has fixed some values, and so may have chosen to leave most of the code out.
        """
        flow, values = self._flow, self._values
        writes = {write.origin for write in flow.output_writes}
        computed = [each for each in values.wanted if each.origin not in writes]
        if is_pinned:
            computed = [each for each in computed if each.origin in values.ran]
        return Sight(
            observed=len(values.wanted) - len(values.pending),
            wanted=len(values.wanted),
            unobserved=tuple(flow.where(flow.live_code[origin]) for origin in sorted(values.unobserved)),
            computed_wanted=len(computed),
            computed_observed=sum(each not in values.pending for each in computed),
            is_lower_bound=bool(values.failure) or values.was_cut_short,
        )


def _find_origins_run(screening: Screening) -> set[int | None]:
    """Return the origins of the code that any invocation ran. `bits` has a row of coverage for each invocation."""
    return screening.trace.origins(np.asarray(screening.bits.any(axis=0))) if screening.trace else set()


def _list_paths(screening: Screening) -> set[Hashable]:
    """Return each bit of coverage that an input set, and each kind of operand that a watched compare saw."""
    trace = screening.trace
    if not trace:
        return set()
    paths: set[Hashable] = set(np.flatnonzero(screening.bits.any(axis=0)).tolist())
    for compare, watch in trace.tracer.probes.watches.items():
        kinds = int(np.bitwise_or.reduce(trace.records[:, watch.seen]))
        paths.update((compare.origin, bit) for bit in range(kinds.bit_length()) if kinds >> bit & 1)
    return paths
