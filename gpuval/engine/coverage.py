"""What must run before a check may pass, and what the instrumented copies saw there."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import count

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.engine.execute import Observation
from gpuval.engine.scenario import EntryKey, key_of_entry
from gpuval.instrument.accesses import BUFFERS
from gpuval.instrument.definedness import Screening
from gpuval.instrument.probes import CLASS_NAMES, FALSE, TRUE, Watch
from gpuval.pairs.entry_points import EntryPointPair, LiveSite, live_sites
from gpuval.passes.sites.site import Site
from gpuval.results.result import Doubt, DoubtKind, SiteEvidence
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.reflect.interface import EntryPoint, entry_points
from gpuval.verdict.ledger import MustRun

ORIGINAL, REWRITE = 0, 1


class CompareTally(Struct):
    """What one compare saw, over all runs."""

    seen: int = 0
    executions: int = 0
    flips: int = 0

    def add(self, watch: Watch, records: Array) -> None:
        self.seen |= int(np.bitwise_or.reduce(records[:, watch.seen]))
        self.executions += int(records[:, watch.executions].sum())
        self.flips += int(records[:, watch.flips].sum())


class Coverage:
    """Numbers the targets: each site or block, in each version of each entry point that can run it."""

    def __init__(self, pairs: Mapping[str, Sequence[EntryPointPair]], name_modules: bool = False) -> None:
        """`pairs` holds the entry points that are run, by module."""
        self._pairs, self._name_modules = pairs, name_modules
        self.must_run: list[MustRun] = []
        self.doubts: list[Doubt] = []
        self._sites: dict[MustRun, tuple[str, Site]] = {}
        self._numbers = count()
        self._targets: dict[tuple[EntryKey, int], list[tuple[int, Sequence[int]]]] = defaultdict(list)
        self._ran: dict[tuple[str, int], set[int | None]] = defaultdict(set)
        self._compares: dict[tuple[str, int, int | None], CompareTally] = defaultdict(CompareTally)
        for module, entries in pairs.items():
            if entries and entries[0].modules.rewrite.sites:
                self._require(module, entries)

    def _target(self, module: str, entry: EntryPoint, side: int, anchors: Sequence[int]) -> frozenset[int]:
        if not anchors:
            return frozenset()
        self._targets[key_of_entry(module, entry), side].append((number := next(self._numbers), anchors))
        return frozenset([number])

    def _require(self, module: str, pairs: Sequence[EntryPointPair]) -> None:
        rewrite = pairs[0].modules.rewrite
        found: dict[int, list[tuple[EntryPoint, LiveSite]]] = defaultdict(list)
        for pair in pairs if not rewrite.mostly_rewritten else ():
            for site in pair.sites:
                found[site.number].append((pair.entry, site))
        in_those_run = {site.number for pair in pairs for site in pair.sites}
        for entry, sites in _other_entries(pairs, self._pairs.values()):
            if sites and not entry.runnable:
                text = f"the {entry.stage} entry point {entry.name} changed, and gpuval does not run that stage"
                self.doubts.append(Doubt(DoubtKind.UNSUPPORTED, text))
            for site in sites if entry.runnable else ():
                found[site.number] += [(entry, site)] * (site.number not in in_those_run)
        for number in sorted(filter(found.get, found)):
            old = [self._target(module, entry, ORIGINAL, site.original) for entry, site in found[number]]
            new = [self._target(module, entry, REWRITE, site.rewrite) for entry, site in found[number]]
            whole = rewrite.sites[number]
            targets = frozenset[int]().union(*old), frozenset[int]().union(*new)
            reads = any(_reads_data(pair.rewrite.flow, whole.rewrite) for pair in pairs)
            self.must_run.append(MustRun(whole.location or whole.description, *targets, may_be_guard=not reads))
            self._sites[self.must_run[-1]] = module, whole
        for pair in pairs if rewrite.mostly_rewritten else ():
            for anchors in pair.original.anchors:
                self.must_run.append(MustRun("", self._target(module, pair.entry, ORIGINAL, anchors), is_block=True))
            for anchors in pair.rewrite.anchors:
                targets = frozenset(), self._target(module, pair.entry, REWRITE, anchors)
                self.must_run.append(MustRun("", *targets, True, not _reads_data(pair.rewrite.flow, anchors)))

    def reached(self, key: EntryKey, side: int, ran: Collection[int | None]) -> frozenset[int]:
        """The targets among these origins."""
        return frozenset(
            number for number, anchors in self._targets.get((key, side), ()) if any(at in ran for at in anchors)
        )

    def add(self, seen: Observation) -> frozenset[int]:
        """Takes a comparison that concluded, and gives the targets that ran in it."""
        reached = frozenset[int]()
        sides: tuple[Sequence[Screening | None], ...] = seen.screenings, seen.rewrite_screenings
        for side, screenings in enumerate(sides):
            for use, screening in zip(seen.scenario.workload.uses, screenings, strict=True):
                if not (screening and (trace := screening.trace)):
                    continue
                ran = trace.origins(np.asarray(screening.bits.any(axis=0)))
                self._ran[use.module, side] |= ran
                reached |= self.reached(use.entry_key, side, ran)
                for compare, watch in trace.tracer.probes.watches.items():
                    lanes = screening.bits[:, trace.tracer.bit_at[compare.origin]]
                    self._compares[use.module, side, compare.origin].add(watch, trace.records[lanes])
        return reached

    def sites(self, missed: Collection[MustRun]) -> tuple[SiteEvidence, ...]:
        return tuple(self._evidence(module, site, each not in missed) for each, (module, site) in self._sites.items())

    def _evidence(self, module: str, site: Site, executed: bool) -> SiteEvidence:
        old, new = (
            [self._compares[module, side, at] for at in anchors if (module, side, at) in self._compares]
            for side, anchors in enumerate((site.original, site.rewrite))
        )
        tallies = old or new
        seen = int(np.bitwise_or.reduce([0, *(tally.seen for tally in tallies)]))
        return SiteEvidence(
            description=f"{module}: " * self._name_modules + site.description,
            pass_name=site.pass_name,
            location=site.location,
            executed=executed,
            executions=sum(tally.executions for tally in tallies),
            operands=tuple(name for bit, name in CLASS_NAMES.items() if seen & bit),
            outcomes=tuple(outcome for bit, outcome in ((FALSE, False), (TRUE, True)) if seen & bit),
            flips=sum(tally.flips for tally in old) if site.epsilon else None,
        )

    def blocks(self) -> tuple[int, int] | None:
        """How many ran, of how many: in the original, and in the rewrite too where it is new throughout."""
        ran = total = 0
        for module, pairs in self._pairs.items():
            both = any(pair.modules.rewrite.mostly_rewritten and pair.modules.changed for pair in pairs)
            for side in (ORIGINAL, REWRITE)[: 1 + both]:
                flows = [(pair.original, pair.rewrite)[side].flow for pair in pairs]
                labels = {block.label.origin for flow in flows for block in flow.live_blocks}
                ran, total = ran + len(labels & self._ran[module, side]), total + len(labels)
        return (ran, total) if ran else None


def _reads_data(flow: Flow, anchors: Sequence[int]) -> bool:
    """Whether the blocks of these origins read an image, or a buffer at an index that is no constant."""
    ctx = flow.ctx
    blocks = {ctx.block_of(flow.live_code[at]) for at in anchors if at in flow.live_code}
    code = [i for block in blocks if block for i in block.body]
    loads = (i.args[0] for i in code if i.opcode == Op.Load and ctx.type_of(i.args[0]).storage in BUFFERS)
    indexed = any(not all(map(ctx.constants.get, flow.origin(pointer)[1])) for pointer in loads)
    return indexed or any(OP_CLASSES[i.opcode] == "Image" and "Query" not in i.name for i in code)


def _other_entries(
    pairs: Sequence[EntryPointPair], tested: Iterable[Sequence[EntryPointPair]]
) -> Iterator[tuple[EntryPoint, list[LiveSite]]]:
    """The entry points that are not run under any name of the module, new ones too, with their sites."""
    old, new, sites = pairs[0].original.flow.ctx, pairs[0].rewrite.flow.ctx, pairs[0].modules.rewrite.sites
    before = {(entry.name, entry.model): entry for entry in entry_points(old)}
    alike = (pair for each in tested for pair in each if pair.modules.original == pairs[0].modules.original)
    run = {(pair.entry.name, pair.entry.model) for pair in alike}
    for entry in entry_points(new):
        if (key := (entry.name, entry.model)) not in run:
            yield entry, live_sites(sites, (old, before.get(key)), (new, entry))
