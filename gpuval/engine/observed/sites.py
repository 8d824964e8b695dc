"""Requires the changed code of a check to be observed, and says which of it was not, and why.

A DeviceCheck has one ObservedSites. For a rewrite with sites, the values of each site must be observed. For a module
that was rewritten throughout, all values of both modules must be.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import NamedTuple

from gpuval.engine.observation import Observation
from gpuval.engine.observed.values import ObservedValues
from gpuval.engine.output_notes import OutputNotes
from gpuval.engine.scenario import EntryKey, key_of_entry
from gpuval.instrument.mutation_points import PointChooser, Points
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.ir.module import Instruction
from gpuval.verdict.ledger import Unobserved


class _Side(NamedTuple):
    """One entry point in one of the two modules, with the values in it that must be observed."""

    module: str
    flow: Flow
    values: ObservedValues
    sites: dict[int, list[int]]  # by the origin of a point, the numbers of its sites; empty if rewritten throughout


class ObservedSites:
    """The values that one check must observe, and what its comparisons have observed so far."""

    def __init__(self, pairs: Mapping[str, Sequence[EntryPointPair]]) -> None:
        self._sides: dict[tuple[EntryKey, bool], _Side] = {}  # by entry point, and whether it is the rewrite's
        self._has_tolerance = False
        for module, entries in pairs.items():
            for pair in entries:
                if pair.runs_changed_code:
                    for side in _make_sides(module, pair):
                        self._sides[key_of_entry(module, pair.entry), side.values.of_rewrite] = side

    def add(self, seen: Observation, accepts_rounding: bool) -> None:
        """Take note of a comparison that concluded."""
        self._has_tolerance |= accepts_rounding or not all(output.tolerance.is_exact for output in seen.outputs)
        for use in seen.scenario.workload.uses:
            for of_rewrite in (False, True):
                if side := self._sides.get((use.entry_key, of_rewrite)):
                    side.values.add(seen, use, accepts_rounding)

    def find_unobserved(self, key: EntryKey, of_rewrite: bool) -> Set[int]:
        """Return the origins of the values that ran and have not been observed, for the search to aim at."""
        side = self._sides.get((key, of_rewrite))
        return side.values.unobserved if side else frozenset()

    def find_unobserved_sites(self) -> set[tuple[str, int]]:
        """Return the module and the number of each site that has a value which has not been observed."""
        return {
            (side.module, number)
            for side in self._sides.values()
            for pending in side.values.pending
            for number in side.sites.get(pending.origin, ())
        }

    def count(self) -> tuple[int, int] | None:
        """Return how many values were observed and how many had to be, or None if none had to."""
        wanted = sum(len(side.values.wanted) for side in self._sides.values())
        pending = sum(len(side.values.pending) for side in self._sides.values())
        return (wanted - pending, wanted) if wanted else None

    def list_facts(self, outputs: OutputNotes) -> Iterator[Unobserved]:
        """Yield a fact for each value that ran and was not observed. Only the first of each side gets its cause."""
        for side in self._sides.values():
            # A value that ran only where the shader is undefined has the more useful cause, so it comes first.
            origins = sorted(side.values.unobserved, key=lambda origin: (origin in side.values.ran_defined, origin))
            for position, origin in enumerate(origins):
                point = side.flow.live_code[origin]
                cause = "" if position else self._explain(side, point, outputs)
                yield Unobserved(side.flow.where(point), cause)

    def _explain(self, side: _Side, point: Instruction, outputs: OutputNotes) -> str:
        """Say why a fault at a point that ran would not have shown."""
        values = side.values
        if values.failure:
            return f"could not be mutated: {values.failure}"
        reached = side.flow.graph.forward_slice([point])
        names = outputs.name_outputs(side.flow, [write for write in side.flow.output_writes if write in reached])
        listed = ", ".join(f"`{name}`" for name in names)
        undefined = [name for name in names if outputs.was_undefined(name)]
        if undefined and point.origin not in values.ran_defined:
            return f"reaches only {listed}, which is undefined {outputs.describe_cause(undefined[0])}".rstrip()
        if values.was_cut_short:
            return "was not mutated on every input, as that would take too many runs"
        target = listed or "any output"
        by_how_much = " by more than the tolerance" if self._has_tolerance else ""
        return f"did not change {target}{by_how_much} on any input that was tried"


def _make_sides(module: str, pair: EntryPointPair) -> Iterator[_Side]:
    """Yield the original and the rewrite of an entry point, each with the points that must be observed in it."""
    old, new = pair.original.flow, pair.rewrite.flow
    in_old, in_new = PointChooser(old), PointChooser(new)
    if pair.modules.rewrite.mostly_rewritten:
        yield _Side(module, old, ObservedValues(in_old.for_all_code()), {})
        yield _Side(module, new, ObservedValues(in_new.for_all_code(), of_rewrite=True), {})
        return
    new_points = {site.number: in_new.for_site(site.rewrite) for site in pair.sites}
    old_points = {site.number: in_old.for_site(site.original) for site in pair.sites}
    # A single value that new code replaces is observed when that code is, which spares a copy of the original.
    old_points = {number: points for number, points in old_points.items() if len(points) > 1 or not new_points[number]}
    yield _make_side(module, old, old_points, of_rewrite=False)
    yield _make_side(module, new, new_points, of_rewrite=True)


def _make_side(module: str, flow: Flow, by_site: Mapping[int, Points], of_rewrite: bool) -> _Side:
    points: Points = {}
    sites: dict[int, list[int]] = {}
    for number, own in by_site.items():
        points |= own
        for origin in own:
            sites.setdefault(origin, []).append(number)
    return _Side(module, flow, ObservedValues(points, of_rewrite), sites)
