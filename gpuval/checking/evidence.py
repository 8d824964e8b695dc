"""Adds up, over the runs on one device, what ran and what the outputs were like."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from gpuval.checking.entry_points import EntryPointPair, live_blocks
from gpuval.checking.modules import ModulePair
from gpuval.checking.observe import Observation
from gpuval.compare.arrays import Array, bits
from gpuval.instrument.probes import CLASS_NAMES, FALSE, TRUE, Watch
from gpuval.instrument.tracer import Trace, Tracer
from gpuval.passes.sites.site import Site
from gpuval.results.result import SiteEvidence

_SAMPLE = 1 << 16  # elements of one output that are looked at for variety


@dataclass
class Tally:
    seen: int = 0
    executions: int = 0
    flips: int = 0

    def add(self, watch: Watch, records: Array) -> None:
        self.seen |= int(np.bitwise_or.reduce(records[:, watch.seen]))
        self.executions += int(records[:, watch.executions].sum())
        self.flips += int(records[:, watch.flips].sum())


def site_evidence(site: Site, executed: bool, tallies: list[Tally]) -> SiteEvidence:
    seen = int(np.bitwise_or.reduce([0, *(tally.seen for tally in tallies)]))
    return SiteEvidence(
        description=site.description,
        pass_name=site.pass_name,
        location=site.location,
        executed=executed,
        executions=sum(tally.executions for tally in tallies),
        operands=tuple(name for bit, name in CLASS_NAMES.items() if seen & bit),
        outcomes=tuple(outcome for bit, outcome in ((FALSE, False), (TRUE, True)) if seen & bit),
        flips=sum(tally.flips for tally in tallies) if site.epsilon else None,
    )


class Coverage:
    """Of one module."""

    def __init__(self) -> None:
        self._bits: dict[Tracer, Array] = {}
        self.compares: dict[int | None, Tally] = defaultdict(Tally)

    def add(self, trace: Trace, lane_bits: Array) -> None:
        self._bits[trace.tracer] = np.asarray(lane_bits.any(axis=0)) | self._bits.get(trace.tracer, False)
        for compare, watch in trace.tracer.probes.watches.items():
            reached = lane_bits[:, trace.tracer.bit_at[compare.origin]]
            self.compares[compare.origin].add(watch, trace.records[reached])

    def ran(self) -> set[int | None]:
        return {at for tracer, ran in self._bits.items() for at, bit in tracer.bit_at.items() if ran[bit]}


class Evidence:
    def __init__(self, subject: ModulePair, pairs: list[EntryPointPair]) -> None:
        self.subject, self.pairs = subject, pairs
        self.original, self.rewrite = Coverage(), Coverage()
        self.runs = 0
        self.wrote = False  # some defined element
        self.undefined: Counter[str] = Counter()  # by output: runs in which part of it was
        self._values: set[bytes] = set()  # up to two of those written, to tell whether they ever vary
        self._numbers = False

    def add(self, seen: Observation) -> None:
        screening = seen.screening
        assert screening.trace
        self.runs += 1
        self.original.add(screening.trace, screening.bits)
        for output in seen.observer.outputs:
            after, undefined = output.of(seen.original), output.any_byte(seen.ignored)
            self.undefined[output.field.name] += bool(undefined.any())
            if len(self._values) > 1 and self._numbers:
                continue
            written = (bits(after) != bits(output.of(screening.inputs))) & ~undefined
            if written.any():
                self.wrote = True
                if after.size > _SAMPLE:
                    start = int(np.argmax(written)) * len(after) // after.size
                    rows = slice(start, start + 1 + _SAMPLE * len(after) // after.size)
                    after, written = after[rows], written[rows]
                self._numbers |= not np.isnan(after[written]).all()
                # A colour counts as one value.
                whole = after[written.any(axis=-1)] if output.field.kind == "texel" else after[written]
                odd = whole[(bits(whole) != bits(whole[:1])).reshape(len(whole), -1).any(axis=1)]
                self._values |= {whole[:1].tobytes(), odd[:1].tobytes()} - {b""}

    def sites(self) -> tuple[SiteEvidence, ...]:
        if self.subject.rewrite.mostly_rewritten:
            return ()
        old, new = self.original.ran(), self.rewrite.ran()
        return tuple(self._site(site, old, new) for site in self.subject.rewrite.sites)

    def _site(self, site: Site, old: set[int | None], new: set[int | None]) -> SiteEvidence:
        both = self.subject.rewrite.aligned and site.rewrite
        executed = not old.isdisjoint(site.original) and not (both and new.isdisjoint(site.rewrite))
        tallies = [self.original.compares[at] for at in site.original if at in self.original.compares]
        tallies = tallies or [self.rewrite.compares[at] for at in site.rewrite if at in self.rewrite.compares]
        return site_evidence(site, executed, tallies)

    def blocks(self) -> tuple[int, int]:
        """Of the original, and of the rewrite too where it is new throughout."""
        sides = [(self.original, [pair.original for pair in self.pairs])]
        sides += [(self.rewrite, [pair.rewrite for pair in self.pairs])] * self.subject.rewrite.mostly_rewritten
        ran = total = 0
        for coverage, entries in sides:
            labels = {block.label.origin for side in entries for block in live_blocks(side.flow)}
            ran, total = ran + len(labels & coverage.ran()), total + len(labels)
        return ran, total

    def notes(self) -> Iterator[str]:
        if self.wrote and not self._numbers:
            yield "every output was NaN"
        elif len(self._values) == 1:
            yield "the output was constant"
        if always := [name for name, runs in self.undefined.items() if runs == self.runs]:
            yield f"the original leaves part of {', '.join(always)} undefined, and that part was not compared"
