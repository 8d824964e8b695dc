"""Works out which code must run before a check may pass, and follows which of it the instrumented copies saw run.

A DeviceCheck has one Coverage. It makes a MustRun for each site, or for each block if the module was rewritten
throughout, and turns each comparison into the set of targets that ran. The Ledger sets the two against each other.

- A *side* is the original or the rewrite.
- A *target* is a number for one site or block, on one side, in one entry point.
- A *guard* is new code that only checks for an undefined case, such as a zero divisor. It can run only where the
  original is undefined, so the Ledger excuses it. Code that reads data is never taken for one.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence, Set
from itertools import count
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.compare.arrays import Array
from gpuval.engine.observation import Observation
from gpuval.engine.scenario import EntryKey, Use, key_of_entry
from gpuval.instrument.accesses import BUFFERS
from gpuval.instrument.definedness import Screening
from gpuval.instrument.probes import CLASS_NAMES, FALSE, TRUE, Watch
from gpuval.pairs.entry_points import EntryPointPair, LiveSite, live_sites
from gpuval.passes.sites.site import Rewrite, Site
from gpuval.results.places import merge_places
from gpuval.results.result import Doubt, DoubtKind, SiteEvidence
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Block, Instruction
from gpuval.spirv.reflect.interface import EntryPoint, entry_points
from gpuval.verdict.ledger import MustRun, all_targets

ORIGINAL, REWRITE = 0, 1  # the two sides
SiteInEntry = tuple[EntryPoint, LiveSite]


class CompareTally(Struct):
    """What one compare instruction saw, over all runs."""

    seen: int = 0  # the bits of `instrument/probes.py`: one for each kind of operand, and each outcome
    executions: int = 0
    flips: int = 0  # the executions whose outcome a pass with an epsilon would change

    def add(self, watch: Watch, records: Array, invocations: Array) -> None:
        """Add the flagged invocations. `records` has a row for each, and `watch` names the columns of this compare."""
        self.seen |= int(np.bitwise_or.reduce(records[invocations, watch.seen]))
        self.executions += int(records[invocations, watch.executions].sum())
        if watch.flips is not None:
            self.flips += int(records[invocations, watch.flips].sum())


class _Target(NamedTuple):
    """One site or block, on one side, in one entry point."""

    number: int
    origins: Sequence[int]  # it counts as run if any of these instructions ran


class Coverage:
    """The code that one check must run, and what its comparisons have run so far."""

    def __init__(self, pairs: Mapping[str, Sequence[EntryPointPair]], name_modules: bool = False) -> None:
        """`pairs` holds the entry points that are run, by module. `name_modules` puts that name in each site."""
        self._pairs, self._name_modules = pairs, name_modules
        self.must_run: list[MustRun] = []
        self.doubts: list[Doubt] = []
        self._reading_blocks: dict[Flow, set[Block | None]] = {}  # a cache for `_reads_data`
        self._sites: dict[MustRun, tuple[str, int, Site]] = {}  # each with its module and its number there
        self._next_number = count()
        self._targets: dict[tuple[EntryKey, int], list[_Target]] = defaultdict(list)  # by entry point and side
        self._origins_run: dict[tuple[str, int], set[int | None]] = defaultdict(set)  # by module and side
        # By module, side and the compare's origin.
        self._tallies: dict[tuple[str, int, int | None], CompareTally] = defaultdict(CompareTally)
        for module, entries in pairs.items():
            if entries and _get_rewrite(entries).sites:
                self._require_sites(module, entries)
                if _get_rewrite(entries).mostly_rewritten:
                    self._require_blocks(module, entries)

    def _add_target(self, module: str, entry: EntryPoint, side: int, origins: Sequence[int]) -> frozenset[int]:
        """Number a new target, and return a set of just it. The set is empty if this side has no such code."""
        if not origins:
            return frozenset()
        number = next(self._next_number)
        self._targets[key_of_entry(module, entry), side].append(_Target(number, origins))
        return frozenset([number])

    def _require_sites(self, module: str, pairs: Sequence[EntryPointPair]) -> None:
        """Add a MustRun for each site of a module, with its targets on both sides in each entry point that has it."""
        by_number = self._find_sites_to_run(pairs)
        for number, places in sorted(by_number.items()):
            site = _get_rewrite(pairs).sites[number]
            old = all_targets([self._add_target(module, entry, ORIGINAL, live.original) for entry, live in places])
            new = all_targets([self._add_target(module, entry, REWRITE, live.rewrite) for entry, live in places])
            reads_data = any(self._reads_data(pair.rewrite.flow, site.rewrite) for pair in pairs)
            code = MustRun(
                site.location or site.description, in_original=old, in_rewrite=new, may_be_guard=not reads_data
            )
            self.must_run.append(code)
            self._sites[code] = module, number, site

    def _find_sites_to_run(self, pairs: Sequence[EntryPointPair]) -> dict[int, list[SiteInEntry]]:
        """Return, by each site's number, the entry points in which it must run.

        A site that only an untested entry point has is among them. It can never run, and so leaves a doubt. In a
        module that was rewritten throughout, those are the only sites, as blocks stand in for the others.
        """
        found: dict[int, list[SiteInEntry]] = defaultdict(list)
        if not _get_rewrite(pairs).mostly_rewritten:
            for pair in pairs:
                for site in pair.sites:
                    found[site.number].append((pair.entry, site))
        in_tested_entries = {site.number for pair in pairs for site in pair.sites}
        for entry, sites in _find_untested_entries(pairs, self._pairs.values()):
            if entry.runnable:
                for site in sites:
                    if site.number not in in_tested_entries:
                        found[site.number].append((entry, site))
            elif sites:
                text = f"the {entry.stage} entry point {entry.name} changed, and gpuval does not run that stage"
                self.doubts.append(Doubt(DoubtKind.UNSUPPORTED, text))
        return found

    def _require_blocks(self, module: str, pairs: Sequence[EntryPointPair]) -> None:
        """Add a MustRun for each block of either side. Here, `anchors` has the origin of each block's label."""
        for pair in pairs:
            for origins in pair.original.anchors:
                old = self._add_target(module, pair.entry, ORIGINAL, origins)
                self.must_run.append(MustRun(_find_place(pair.original.flow, origins), old, is_block=True))
            for origins in pair.rewrite.anchors:
                new = self._add_target(module, pair.entry, REWRITE, origins)
                may_be_guard = not self._reads_data(pair.rewrite.flow, origins)
                place = _find_place(pair.rewrite.flow, origins)
                self.must_run.append(MustRun(place, frozenset(), new, is_block=True, may_be_guard=may_be_guard))

    def _reads_data(self, flow: Flow, origins: Sequence[int]) -> bool:
        """Tell whether the blocks that hold these origins read an image, or a buffer at an index that varies."""
        if flow not in self._reading_blocks:
            self._reading_blocks[flow] = {flow.ctx.block_of(each) for each in flow.code if _is_data_read(flow, each)}
        blocks = (flow.ctx.block_of(flow.live_code[origin]) for origin in origins if origin in flow.live_code)
        return not self._reading_blocks[flow].isdisjoint(blocks)

    def find_targets(self, key: EntryKey, side: int, ran: Collection[int | None]) -> frozenset[int]:
        """Return the targets that count as run if the instructions with these origins ran."""
        targets = self._targets.get((key, side), ())
        return frozenset(number for number, origins in targets if any(origin in ran for origin in origins))

    def add(self, seen: Observation) -> frozenset[int]:
        """Take note of a comparison that concluded, and return the targets that ran in it."""
        reached = frozenset[int]()
        for use, old, new in zip(seen.scenario.workload.uses, seen.screenings, seen.rewrite_screenings, strict=False):
            reached |= self._add_screening(use, ORIGINAL, old) | self._add_screening(use, REWRITE, new)
        return reached

    def _add_screening(self, use: Use, side: int, screening: Screening | None) -> frozenset[int]:
        """Take note of what ran in one step on one side, and return its targets.

        `screening.bits` has a row for each invocation, and a column for each stretch of code that it may have run.
        """
        if not (screening and screening.trace):
            return frozenset()
        trace = screening.trace
        ran = trace.origins(np.asarray(screening.bits.any(axis=0)))
        self._origins_run[use.module, side] |= ran
        for compare, watch in trace.tracer.probes.watches.items():
            tally = self._tallies[use.module, side, compare.origin]
            if compare.origin in ran:
                tally.add(watch, trace.records, screening.bits[:, trace.tracer.bit_at[compare.origin]])
        return self.find_targets(use.entry_key, side, ran)

    def describe_sites(
        self, missed: Collection[MustRun], unobserved: Set[tuple[str, int]] | None
    ) -> tuple[SiteEvidence, ...]:
        """Return what was seen at each site. `unobserved` has sites by module and number, if that was measured."""
        described = []
        for code, (module, number, site) in self._sites.items():
            evidence = self._describe(module, site, executed=code not in missed)
            if unobserved is not None:
                evidence = replace(evidence, observed=evidence.executed and (module, number) not in unobserved)
            described.append(evidence)
        return tuple(described)

    def _get_tallies(self, module: str, side: int, origins: Sequence[int]) -> list[CompareTally]:
        return [self._tallies[module, side, origin] for origin in origins if (module, side, origin) in self._tallies]

    def _describe(self, module: str, site: Site, executed: bool) -> SiteEvidence:
        """Sum up the compares of one site: the original's, or the rewrite's where the original has none."""
        in_original = self._get_tallies(module, ORIGINAL, site.original)
        tallies = in_original or self._get_tallies(module, REWRITE, site.rewrite)
        seen = 0
        for tally in tallies:
            seen |= tally.seen
        return SiteEvidence(
            description=f"{module}: {site.description}" if self._name_modules else site.description,
            pass_name=site.pass_name,
            location=site.location,
            executed=executed,
            executions=sum(tally.executions for tally in tallies),
            operands=tuple(name for bit, name in CLASS_NAMES.items() if seen & bit),
            outcomes=tuple(outcome for bit, outcome in ((FALSE, False), (TRUE, True)) if seen & bit),
            flips=sum(tally.flips for tally in in_original) if site.epsilon else None,
        )

    def count_blocks(self) -> tuple[int, int] | None:
        """Return how many blocks ran and how many there are, or None if none ran."""
        have_run = [has_run for _, _, has_run in self._list_blocks()]
        return (sum(have_run), len(have_run)) if any(have_run) else None

    def list_missed_lines(self) -> tuple[str, ...]:
        """Return the lines of the blocks that never ran, if any block ran."""
        places = []
        for flow, block, has_run in self._list_blocks() if self._origins_run else ():
            if not has_run:
                lines = [flow.ctx.location(each) for each in block.body if each.opcode != Op.Branch]
                places += list(filter(None, lines)) or [_find_place(flow, [block.label.origin or 0])]
        return merge_places(places)

    def _list_blocks(self) -> Iterator[tuple[Flow, Block, bool]]:
        """Yield each block that can run, and whether it has.

        These are the original's blocks, and the rewrite's too where the module was rewritten throughout.
        """
        for module, pairs in self._pairs.items():
            flows_by_side = {ORIGINAL: [pair.original.flow for pair in pairs]}
            if any(pair.modules.rewrite.mostly_rewritten and pair.modules.changed for pair in pairs):
                flows_by_side[REWRITE] = [pair.rewrite.flow for pair in pairs]
            for side, flows in flows_by_side.items():
                blocks = {block.label.origin: (flow, block) for flow in flows for block in flow.live_blocks}
                for origin, (flow, block) in blocks.items():
                    yield flow, block, origin in self._origins_run.get((module, side), ())


def _find_place(flow: Flow, origins: Sequence[int]) -> str:
    """Return where a block is, given its label. One with no line of its own takes that of the branch to it."""
    label = flow.live_code[origins[0]]
    block = flow.ctx.block_of(label)
    assert block
    lines = (flow.ctx.location(each) for each in (label, *(decider.terminator for decider in flow.deciders_of(block))))
    return next(filter(None, lines), "") or flow.where(label)


def _get_rewrite(pairs: Sequence[EntryPointPair]) -> Rewrite:
    """Return the rewritten module that these entry points are all part of."""
    return pairs[0].modules.rewrite


def _is_data_read(flow: Flow, instruction: Instruction) -> bool:
    """Tell whether an instruction reads an image, or loads from a buffer at an index that is no constant."""
    if instruction.opcode != Op.Load:
        return OP_CLASSES[instruction.opcode] == "Image" and "Query" not in instruction.name
    pointer, *_memory_operands = instruction.args
    if flow.ctx.type_of(pointer).storage not in BUFFERS:
        return False
    _variable, indices = flow.origin(pointer)
    return not all(flow.ctx.constants.get(index) for index in indices)


def _find_untested_entries(
    pairs: Sequence[EntryPointPair], tested: Iterable[Sequence[EntryPointPair]]
) -> Iterator[tuple[EntryPoint, list[LiveSite]]]:
    """Yield each entry point of the rewrite that this check does not run, with the sites that it holds."""
    modules = pairs[0].modules
    old, new = pairs[0].original.flow.ctx, pairs[0].rewrite.flow.ctx
    in_original = {(entry.name, entry.model): entry for entry in entry_points(old)}
    # A script or a case may run one module under several names.
    of_this_module = (pair for entries in tested for pair in entries if pair.modules.original == modules.original)
    run = {(pair.entry.name, pair.entry.model) for pair in of_this_module}
    for entry in entry_points(new):
        key = entry.name, entry.model
        if key not in run:
            yield entry, live_sites(modules.rewrite.sites, (old, in_original.get(key)), (new, entry))
