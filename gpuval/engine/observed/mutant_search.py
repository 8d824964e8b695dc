"""Finds which of many values are observed on one input, in few runs of the mutant copy.

A *candidate* is one component of one point (see `instrument/mutation_points.py`). One run for each would be too slow
for a large shader, so two shortcuts come first:

- Many candidates are mutated at once. If no output moves, none of them is observed. Otherwise the group is split.
- Where invocations cannot affect each other, each *team* of them mutates a candidate of its own in the same run. A team
  is one invocation, or the four pixels of a quad, which share derivatives. Each output element is laid to the team that
  writes it.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence, Set
from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.engine.differences import Output
from gpuval.engine.observed.compared import ComparedOutputs
from gpuval.instrument.influence import Influence
from gpuval.instrument.mutants import Mutant, Mutation, PointComponent, set_to

# These are of the size of a real fault, such as a wrong sign or a dropped term. A huge one would show even where the
# output is saturated, and so vouch for code in which real faults hide.
MUTATIONS = (
    Mutation(scale=1.25, offset=0.125, integer_scale=1, integer_offset=1),  # this also turns a boolean round
    Mutation(scale=-0.25, offset=-0.0625, integer_scale=0, integer_offset=0),
)
_MARK_WRITES = set_to(0.3671875, 93)  # unlikely values for a shader to write
_SPLIT_INTO = 6
_FEW_CANDIDATES = 24  # so many are tried in whole runs, as finding the owners of the elements would cost more
_NO_OWNER = -1


class Teams(NamedTuple):
    """The invocations of one launch, in groups that cannot affect each other's outputs."""

    of_lane: Array  # the number of each lane's team
    writes: Sequence[int]  # the origins of the points that write outputs
    running: dict[int, Array]  # by the origin of a point that a team may mutate alone: the teams in which it ran

    @property
    def size(self) -> int:
        """The number of teams."""
        return int(self.of_lane.max()) + 1


class MutantSearch:
    """The search on one input."""

    def __init__(
        self, influence: Influence[Mutant], compared: ComparedOutputs, most_runs: float, seed: int, conditions: Set[int]
    ) -> None:
        """`conditions` are the points whose values are booleans.

        A real fault in one is just like its mutant. So a NaN counts for it, as the 0/0 after a loop that never ran.
        """
        self._conditions = conditions
        self._dice = np.random.default_rng(seed)
        self._influence, self._compared, self._most_runs = influence, compared, most_runs
        self.runs = 0
        self.observed: set[PointComponent] = set()
        self.was_cut_short = False  # whether the runs were used up before every candidate was settled

    def search(self, candidates: Sequence[PointComponent], teams: Teams | None) -> None:
        """Add to `observed` each of these candidates for which some mutation moves a compared output."""
        for mutation in MUTATIONS:
            groups = self._keep_moving(self._group(candidates, in_halves=mutation is MUTATIONS[0]), mutation)
            promising = [candidate for group in groups for candidate in group]
            if teams and len(promising) > _FEW_CANDIDATES:
                self._search_by_team([each for each in promising if each.origin in teams.running], teams)
                teams = None
            while groups:
                # With too few runs for all, splitting every group would settle none. So one is followed to its end.
                is_affordable = sum(map(len, groups)) <= self._most_runs - self.runs
                waiting, splitting = ([], groups) if is_affordable else (groups[:-1], groups[-1:])
                parts = [part for group in splitting for part in _split(self._drop_observed(group))]
                groups = waiting + self._keep_moving(parts, mutation)

    def _group(self, candidates: Sequence[PointComponent], in_halves: bool) -> list[list[PointComponent]]:
        """Return a group for each component, or two at random: two mutations can cancel, as in `a - b`."""
        groups = defaultdict(list)
        for candidate in self._drop_observed(candidates):
            half = self._dice.integers(2) if in_halves else 0
            groups[candidate.component, half, candidate.origin in self._conditions].append(candidate)
        return list(groups.values())

    def _drop_observed(self, candidates: Sequence[PointComponent]) -> list[PointComponent]:
        return [each for each in candidates if each not in self.observed]

    def _find_moved(self, mutants: Sequence[Mutant]) -> Iterator[Iterator[tuple[Output, Array]]]:
        """Run as many of these mutants as can be afforded, and yield the compared elements that each moves."""
        affordable = mutants[: max(0, int(self._most_runs) - self.runs)]
        self.was_cut_short |= len(affordable) < len(mutants)
        self.runs += len(affordable)
        if affordable:
            plain = self._influence.plain
            for mutant, outputs in zip(affordable, self._influence.outputs_with(affordable), strict=True):
                nan_counts = bool(mutant.points) and all(origin in self._conditions for origin in mutant.points)
                yield self._compared.find_moved(plain, outputs, nan_counts)

    def _keep_moving(self, groups: list[list[PointComponent]], mutation: Mutation) -> list[list[PointComponent]]:
        """Mutate each group in a run of its own. Return those that move an output, but for the single candidates."""
        mutants = [Mutant(mutation, [each.origin for each in group], 1 << group[0].component) for group in groups]
        moving = [group for group, moved in zip(groups, self._find_moved(mutants), strict=False) if next(moved, None)]
        self.observed.update(group[0] for group in moving if len(group) == 1)
        return [group for group in moving if len(group) > 1]

    def _search_by_team(self, candidates: Sequence[PointComponent], teams: Teams) -> None:
        """Give each candidate to some team, again and again, for as long as that finds more than whole runs would."""
        if len(candidates) <= _FEW_CANDIDATES or not (owners := self._find_owners(teams)):
            return
        for mutation in cycle(MUTATIONS):
            deals = _deal(self._drop_observed(candidates), teams, self._dice)
            mutants = [Mutant(mutation, by_lane=[deal[team] for team in teams.of_lane.tolist()]) for deal in deals]
            observed_before = len(self.observed)
            for deal, moved in zip(deals, self._find_moved(mutants), strict=False):
                for output, where in moved:
                    if output in owners:
                        moved_teams = set(owners[output][where].tolist()) - {_NO_OWNER}
                        self.observed.update(filter(None, (deal[team] for team in moved_teams)))
            if len(self.observed) - observed_before <= len(deals) // 2:
                return

    def _find_owners(self, teams: Teams) -> dict[Output, Array]:
        """Return, for each element of each output, the one team that writes it, or _NO_OWNER.

        For each bit of a team's number, the teams that have it spoil their writes in one run, and the others in
        another. An element with one owner changes in exactly one of the two.
        """
        bits = range((teams.size - 1).bit_length())
        halves = [(teams.of_lane >> bit & 1) == half for bit in bits for half in (0, 1)]
        self.runs += len(halves)
        plain = self._influence.plain
        runs = self._influence.outputs_with([Mutant(_MARK_WRITES, teams.writes, lanes=half) for half in halves])
        changed_by_run = [{each.output: each.where for each in self._compared.find_changed(plain, run)} for run in runs]
        owners = {}
        for output in {output for changed in changed_by_run for output in changed}:
            unchanged = np.zeros(output.field.shape, np.bool_)
            changes = np.stack([changed.get(output, unchanged) for changed in changed_by_run])
            without_bit, with_bit = changes[0::2], changes[1::2]
            numbers = sum(with_bit[bit].astype(np.int64) << bit for bit in bits)
            owners[output] = np.where((with_bit != without_bit).all(axis=0), numbers, _NO_OWNER)
        return owners


def _split(group: list[PointComponent]) -> list[list[PointComponent]]:
    size = max(1, -(-len(group) // _SPLIT_INTO))
    return [group[first : first + size] for first in range(0, len(group), size)]


def _deal(
    candidates: Sequence[PointComponent], teams: Teams, dice: np.random.Generator
) -> list[list[PointComponent | None]]:
    """Return, for as few runs as it takes, what each team is to mutate. A team gets only what it ran.

    Each candidate is dealt once, or several times if that fills a run.
    """
    hands: list[list[PointComponent]] = [[] for _ in range(teams.size)]
    to_deal = list(islice(cycle(candidates), max(len(candidates), teams.size)))
    load = dice.random(teams.size)  # the size of each hand, and a fraction that breaks ties
    for index in dice.permutation(len(to_deal)).tolist():
        able = teams.running[to_deal[index].origin]
        team = able[load[able].argmin()]
        hands[team].append(to_deal[index])
        load[team] += 1
    runs = max(map(len, hands))
    return [[hand[run % len(hand)] if hand else None for hand in hands] for run in range(runs)]
