"""Requires the changed code of a check to be observed, and says which of it was not, and why.

A DeviceCheck has one ObservedSites. For a rewrite with sites, the values of each site must be observed. For a module
that was rewritten throughout, all values of both modules must be.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from typing import TYPE_CHECKING, NamedTuple

from gpuval.engine.observation import Observation
from gpuval.engine.observed.compared import RepairedOutputs
from gpuval.engine.observed.values import ObservedValues
from gpuval.engine.output_notes import OutputNotes
from gpuval.engine.scenario import EntryKey, Use, key_of_entry
from gpuval.instrument.divergence import takes_derivative
from gpuval.instrument.mutation_points import PointChooser, Points
from gpuval.pairs.entry_points import EntryPointPair
from gpuval.pairs.idle_code import find_used_components
from gpuval.pairs.lone_limits import find_lone_limits
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.local_variables import LocalVariables
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Instruction
from gpuval.verdict.ledger import Unobserved

if TYPE_CHECKING:
    from gpuval.pairs.dry_run.agreement import Vouched

_LONE_LIMIT = "is a min, max or clamp that only one module has, and its bound changed no output on any input tried"


class _Side(NamedTuple):
    """One entry point in one of the two modules, with the values in it that must be observed."""

    module: str
    flow: Flow
    values: ObservedValues
    sites: dict[int, Points]  # by the number of each site; empty if the module was rewritten throughout

    def find_sites(self, origins: Set[int]) -> list[int]:
        """Return the numbers of the sites that hold any of these points."""
        return [number for number, points in self.sites.items() if not origins.isdisjoint(points)]


class ObservedSites:
    """The values that one check must observe, and what its comparisons have observed so far."""

    def __init__(self, pairs: Mapping[str, Sequence[EntryPointPair]]) -> None:
        self._sides: dict[tuple[EntryKey, bool], _Side] = {}  # by entry point, and whether it is the rewrite's
        self._has_tolerance = False
        self._may_rearrange = True  # whether every comparison so far let the rewrite round otherwise
        self._rewritten_throughout: dict[EntryKey, EntryPointPair] = {}
        self._lone_limits: dict[EntryKey, list[tuple[Flow, Instruction]]] = {}  # those that are in doubt
        self._vouched: dict[tuple[EntryKey, bool], Vouched] = {}
        for module, entries in pairs.items():
            for pair in entries:
                if pair.runs_changed_code:
                    self._require(module, pair)

    def _require(self, module: str, pair: EntryPointPair) -> None:
        key = key_of_entry(module, pair.entry)
        if pair.modules.rewrite.mostly_rewritten:
            self._rewritten_throughout[key] = pair
        else:
            self._lone_limits[key] = list(find_lone_limits(pair))
        for side in _make_sides(module, pair):
            self._sides[key, side.values.of_rewrite] = side

    def add(self, seen: Observation, accepts_rounding: bool) -> None:
        """Take note of a comparison that concluded."""
        self._has_tolerance |= accepts_rounding or not all(output.tolerance.is_exact for output in seen.outputs)
        self._may_rearrange &= all(output.tolerance.vulkan for output in seen.outputs)
        for use in seen.scenario.workload.uses:
            if (use.entry_key, True) not in self._sides:
                continue
            old, new = self._sides[use.entry_key, False], self._sides[use.entry_key, True]
            if self._lone_limits.get(use.entry_key):
                self._excuse_lone_limits(seen, use)
            new.values.add(seen, use, accepts_rounding)
            # Code that only moved undefined outputs does not vouch for the value that it replaces.
            for number in new.find_sites({each.origin for each in new.values.repairs}):
                old.values.require(old.sites[number])
            old.values.add(seen, use, accepts_rounding)

    def _excuse_lone_limits(self, seen: Observation, use: Use) -> None:
        """Excuse all limits if the rewrite repairs an output, and else those whose inputs have no guessed range."""
        workload, limits = seen.scenario.workload, self._lone_limits[use.entry_key]
        of_rewrite = seen.rewrite_screenings[workload.uses.index(use)]
        if of_rewrite and RepairedOutputs(seen, of_rewrite).repaired:
            limits.clear()
        if seen.scenario.given or not workload.builder:
            return
        guessed = [each for each in workload.builder.free if not each.declared]
        for flow, limit in list(limits):
            sources = flow.graph.source_set(limit.operand_ids())
            if not any(each.is_part_of(source) for each in guessed for source in sources):
                limits.remove((flow, limit))

    def find_unobserved(self, key: EntryKey, of_rewrite: bool) -> Set[int]:
        """Return the origins of the values that ran and have not been observed, for the search to aim at."""
        side = self._sides.get((key, of_rewrite))
        return side.values.unobserved if side else frozenset()

    def find_unobserved_sites(self) -> set[tuple[str, int]]:
        """Return the module and the number of each site that has a value which has not been observed."""
        sides = self._sides.values()
        return {(side.module, number) for side in sides for number in side.find_sites(side.values.unobserved)}

    @property
    def has_unobserved(self) -> bool:
        return any(side.values.unobserved for side in self._sides.values())

    @property
    def has_repairs(self) -> bool:
        """Whether some new code was seen to act only where the original is undefined."""
        return any(side.values.repairs for side in self._sides.values())

    def count(self) -> tuple[int, int] | None:
        """Return how many values were observed and how many had to be, or None if none had to."""
        counts = [side.values.count() for side in self._sides.values()]
        observed, wanted = sum(each for each, _ in counts), sum(each for _, each in counts)
        return (observed, wanted) if wanted else None

    def dry_run(self) -> Iterator[tuple[EntryKey, bool, Set[int | None]]]:
        """Ask a dry run about what the inputs left untested. Yield each side with the labels that it vouches for.

        A dry run says nothing of the driver, so it stands in only for the lesser part of an entry point's values.
        """
        for key, pair in self._rewritten_throughout.items():
            sides = self._sides[key, False], self._sides[key, True]
            if not all(side.values.is_mostly_tested for side in sides):
                continue
            for side, vouched in zip(sides, pair.dry_run(self._may_rearrange) or (), strict=False):
                self._vouched[key, side.values.of_rewrite] = vouched
                left = (side.flow.live_code[origin] for origin in _find_left(side.values, vouched))
                blocks_left = filter(None, map(side.flow.ctx.block_of, left))
                yield key, side.values.of_rewrite, vouched.labels - {block.label.origin for block in blocks_left}

    def list_facts(self, outputs: OutputNotes) -> Iterator[Unobserved]:
        """Yield a fact for each value that ran and was not observed. Only the first of each side gets its cause."""
        for key, side in self._sides.items():
            doubted = side.values.unobserved
            if key in self._vouched:
                doubted &= _find_left(side.values, self._vouched[key])
            # A value that ran only where the shader is undefined has the more useful cause, so it comes first.
            origins = sorted(doubted, key=lambda origin: (origin in side.values.ran_defined, origin))
            for position, origin in enumerate(origins):
                point = side.flow.live_code[origin]
                cause = "" if position else self._explain(side, point, outputs)
                yield Unobserved(side.flow.where(point), cause)
            for origin in sorted(side.values.unobserved - doubted):
                yield Unobserved(side.flow.where(side.flow.live_code[origin]), is_computed_alike=True)

    def list_lone_limits(self) -> list[Unobserved]:
        """Return a fact for each limit that only one module has. It holds if the modules never differed."""
        limits = (each for of_entry in self._lone_limits.values() for each in of_entry)
        return [Unobserved(flow.where(limit), _LONE_LIMIT) for flow, limit in limits]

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


def _find_left(values: ObservedValues, vouched: "Vouched") -> set[int]:
    """Return the origins of the values that neither an input nor the dry run has answered for."""
    return {origin for origin, component in values.pending if not vouched.components.get(origin, 0) >> component & 1}


def _make_sides(module: str, pair: EntryPointPair) -> tuple[_Side, _Side]:
    """Return the original and the rewrite of an entry point, each with the points that must be observed in it."""
    old, new = pair.original.flow, pair.rewrite.flow
    in_old, in_new = map(PointChooser, (old, new), find_used_components(pair))
    if pair.modules.rewrite.mostly_rewritten:
        old_values, new_values = (
            ObservedValues(in_old.for_all_code()),
            ObservedValues(in_new.for_all_code(), of_rewrite=True),
        )
        return _Side(module, old, old_values, {}), _Side(module, new, new_values, {})
    old_points = {site.number: in_old.for_site(site.original) for site in pair.sites}
    new_points = {site.number: in_new.for_site(site.rewrite) for site in pair.sites}
    # A single value that new code replaces is observed when that code is, which spares a copy of the original.
    at_once = [points for number, points in old_points.items() if len(points) > 1 or not new_points[number]]
    maybe_undefined = [old_points[site.number] for site in pair.sites if _may_be_undefined(old, site.original)]
    old_values = ObservedValues(_join(at_once), may_be_undefined=_join(maybe_undefined).keys())
    new_values = ObservedValues(_join(new_points.values()), of_rewrite=True)
    return _Side(module, old, old_values, old_points), _Side(module, new, new_values, new_points)


def _may_be_undefined(flow: Flow, origins: Sequence[int]) -> bool:
    """Tell whether some code may be undefined on every input, as a derivative in divergent flow or an unset value is.

    An operand outside a function's domain is not among these, as the search can find inputs that avoid it.
    """
    ctx = flow.ctx
    for instruction in filter(None, map(flow.live_code.get, origins)):
        for each in (instruction, *map(ctx.definition, instruction.operand_ids())):
            if takes_derivative(each) or OP_CLASSES[each.opcode] == "Non-Uniform" or each.opcode == Op.Undef:
                return True
        if instruction.opcode == Op.Load:
            variable = flow.origin(instruction.args[0]).root
            function = ctx.function_of(variable) if variable.opcode == Op.Variable else None
            if function and ctx.analysis(LocalVariables).may_be_unset(variable, function):
                return True
    return False


def _join(of_sites: Iterable[Points]) -> Points:
    return {origin: components for points in of_sites for origin, components in points.items()}
