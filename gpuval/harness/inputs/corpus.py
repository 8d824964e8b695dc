"""Keeps the inputs on which the original is defined, with what each ran in one module. Searches start from these.

A coverage bit *counts* on an input if it was set whatever stood in for undefined values, as a check asks the same.
"""

from collections.abc import Iterable, Sequence, Set
from typing import Any, NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.inputs.solve import State
from gpuval.instrument.trace import Trace, has_bit, unpack_bits
from gpuval.instrument.tracer import Tracer

INPUTS_FOR_A_SITE = 3  # one input alone may hide a fault there, by its odd values
_ENOUGH_LANES = 4  # with usable outputs, for an input to be as good a seed as any
_SPARE_OFFERS = 3  # for a bit that the inputs which set it keep failing to make count
_SPARE_SURE_OFFERS = 8  # the same, where it was set in an invocation that made no undefined value


class CorpusEntry(NamedTuple):
    """An input on which the original is defined, with the coverage bits that count on it."""

    state: State
    paths: Array  # the distinct coverages of its invocations, each packed into a row of words
    ran: Array  # a flag for each bit
    ran_a_site: bool
    iterations: int  # of loops, in its busiest invocation
    usable: Array | None  # by invocation: the share of its outputs that could show a fault, if that is known
    telling: Array  # for each bit: how many invocations with usable outputs set it, up to a few


class Corpus:
    """The kept inputs of one round, and their coverage of one module.

    Its arrays have an element for each coverage bit. `add` updates them in place.
    """

    def __init__(self, tracer: Tracer, anchors: Sequence[Sequence[int]], ran_elsewhere: Set[int | None]) -> None:
        """`anchors` has, for each site, the origins of instructions any of which counts as the site.

        A site with an origin in `ran_elsewhere` need not be reached here.
        """
        self._tracer = tracer
        self.sites = [bits for site in anchors if (bits := sorted(self._bits_of(site)))]  # the bits of each
        self.site_bits = sorted({bit for site in self.sites for bit in site})
        self._ran_elsewhere = self._bits_of(ran_elsewhere)

        size = 32 * len(tracer.coverage.columns)
        self.kept: list[CorpusEntry] = []
        self.ran = np.zeros(size, np.bool_)
        # A changed value shows only if the path after it lets it, so paths count again in invocations that ran a site.
        self.ran_with_site = np.zeros(size, np.bool_)
        self.times_run = np.zeros(size, np.int64)  # on how many inputs
        self.cases_seen = dict.fromkeys(tracer.probes.watches, 0)  # for each changed compare: TRUE, ZERO, NAN and so on
        self.firsts: list[State] = []  # each set some bit that none before it did
        self.first_at_sites: list[CorpusEntry] = []  # each ran some part of a site that none before it did
        self.first_elsewhere: list[CorpusEntry] = []  # each went a new way in an invocation that ran a site

        self._is_site = np.zeros(size, np.bool_)
        self._is_site[self.site_bits] = True
        self._site_words = _pack(self._is_site)
        self._times_wanted = np.where(self._is_site, INPUTS_FOR_A_SITE, 1)
        self._times_offered = np.zeros(size, np.int64)

    def _bits_of(self, origins: Iterable[int | None]) -> set[int]:
        bit_at = self._tracer.bit_at
        return {bit_at[origin] for origin in origins if origin in bit_at}

    def add(self, state: State, trace: Trace, counted: Array | None = None, usable: Array | None = None) -> None:
        """Keep an input. `counted` has the bits that count, by invocation, if those are fewer than the trace's."""
        paths = list_distinct_rows(trace.packed_bits if counted is None else _pack(counted))
        with_site = self._find_bits_with_site(paths)
        ran = _join(paths)
        lanes = ran * _ENOUGH_LANES if usable is None else usable**4 @ (trace.bits if counted is None else counted)
        telling = np.minimum(lanes, _ENOUGH_LANES)
        kept = CorpusEntry(state, paths, ran, bool(with_site.any()), trace.longest, usable, telling)
        self.kept.append(kept)
        new_bits = with_site & ~self.ran_with_site
        is_large = self._tracer.launch.large  # such inputs take too much memory to keep
        if new_bits.any() and not is_large:
            (self.first_at_sites if new_bits[self.site_bits].any() else self.first_elsewhere).append(kept)
        if (kept.ran & ~self.ran).any() and not is_large:
            self.firsts.append(state)
        self.ran |= kept.ran
        self.times_run += kept.ran
        self.ran_with_site |= with_site
        for compare, cases in zip(self.cases_seen, self._list_cases(trace), strict=True):
            self.cases_seen[compare] |= cases
        if is_large and self.reached_all:
            self.kept.clear()

    def _find_bits_with_site(self, paths: Array) -> Array:
        return _join(paths[(paths & self._site_words).any(axis=1)])

    def _list_cases(self, trace: Trace) -> list[int]:
        """Return the edge cases that each changed compare met in one run."""
        columns = [watch.seen for watch in self._tracer.probes.watches.values()]
        return list(np.bitwise_or.reduce(trace.records[:, columns], axis=0).tolist())

    def is_at_new_site(self, trace: Trace) -> bool:
        """Tell whether a run reached some part of a site that no kept input has."""
        return bool((trace.ran & self._is_site & ~self.ran).any())

    def offer(self, trace: Trace) -> bool:
        """Tell whether an input that is not screened yet would add coverage.

        Each bit is a reason only a few times, since screening may drop the input, or find that the bit does not count.
        """
        paths = trace.packed_bits
        is_wanted = (trace.ran & (self.times_run < self._times_wanted)) | (
            self._find_bits_with_site(paths) & ~self.ran_with_site
        )
        if is_wanted.any():
            is_sure = _join(paths[trace.records[:, self._tracer.met_word] == 0])
            most_offers = self._times_wanted + np.where(is_sure, _SPARE_SURE_OFFERS, _SPARE_OFFERS)
            if (is_wanted & (self._times_offered < most_offers)).any():
                self._times_offered += is_wanted
                return True
        return any(cases & ~seen for cases, seen in zip(self._list_cases(trace), self.cases_seen.values(), strict=True))

    @property
    def reached_all(self) -> bool:
        """Whether every site has run."""
        return all(map(self.has_reached, self.sites))

    @property
    def reached_new_site(self) -> bool:
        """Whether a site has run here that had not elsewhere."""
        return any(self.ran[site].any() and self._ran_elsewhere.isdisjoint(site) for site in self.sites)

    def list_origins_run(self) -> set[int | None]:
        return self._tracer.coverage.find_origins(self.ran)

    def has_reached(self, site: list[int]) -> bool:
        return bool(self.ran[site].any()) or not self._ran_elsewhere.isdisjoint(site)

    def list_inputs_with(self, bit: int) -> list[State]:
        """Return the kept inputs that set a bit, the earliest first: only those that also ran a site, if any did.

        Those that lost their outputs there are left out if others did not, as what is made from them would too.
        """
        kept = [each for each in self.kept if each.ran[bit]]
        kept = [each for each in kept if each.ran_a_site] or kept
        least = max((each.telling[bit] for each in kept), default=0) / _ENOUGH_LANES
        return [each.state for each in kept if each.telling[bit] >= least]

    def choose_seeds(self, bit: int, count: int = 2) -> list[State]:
        """Return inputs to start from: the first that set this bit, the latest steered one, and then the next ones."""
        states = self.list_inputs_with(bit)
        steered = [state for state in states if state.held]
        return list(dict.fromkeys(states[:1] + steered[-1:] + states[1:count]))[:count]

    def find_bits_beside(self, bit: int) -> Array:
        """Return the bits that were set in some invocation that also set this one."""
        beside = np.zeros_like(self.ran)
        for each in self.kept:
            if each.ran[bit]:
                beside |= _join(each.paths[has_bit(each.paths, bit)])
        return beside


def list_distinct_rows(words: Array) -> Array:
    """Return each row once. It is many times quicker than `np.unique` along an axis."""
    row_type = np.dtype((np.void, words.shape[1] * words.itemsize))
    rows: list[Any] = np.ascontiguousarray(words).view(row_type).ravel().tolist()  # each as bytes
    distinct = dict.fromkeys(rows)
    return np.frombuffer(b"".join(distinct), words.dtype).reshape(len(distinct), words.shape[1])


def _pack(flags: Array) -> Array:
    return np.packbits(flags, axis=-1, bitorder="little").view(np.uint32)


def _join(paths: Array) -> Array:
    """Return a flag for each bit: whether any of these rows has it."""
    return unpack_bits(np.bitwise_or.reduce(paths, axis=0))
