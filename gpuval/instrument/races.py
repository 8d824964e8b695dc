"""Finds races in a log of accesses, and reads of workgroup memory that nothing has written.

A race seldom shows by running twice: a software driver takes the invocations in the same order each time.
"""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask
from gpuval.instrument.accesses import ATOMIC_READ, DETAIL, NOT_LEADER, ORDERED_ATOMIC, READ, TAG, WRITE, AccessLog
from gpuval.instrument.barriers import BARRIER_SHIFT
from gpuval.instrument.faults import Fault
from gpuval.spirv.ir.module import Instruction

_RACE = "invocations race on the write"
_LAST_PHASE = (1 << BARRIER_SHIFT) - 1
_SUBGROUP_ACTOR = 1 << 32  # added to a leader's lane, it stands for that whole subgroup
_MAX_MATRIX_TOUCHES = 1 << 22  # for the buffers of one run, after which further workgroups are left out


class LoggedFaults(NamedTuple):
    """The first fault of each kind in some logs."""

    race: Fault | None = None
    unset_read: Fault | None = None
    order: Fault | None = None
    any_race: Fault | None = None  # also one in which all store the same value, as shipping kernels let them


class Race(NamedTuple):
    """A write, and an access by another invocation that nothing orders against it."""

    write: Instruction
    other: Instruction
    both_store: bool  # neither reads
    within_group: bool
    lanes: tuple[int, int]  # counted workgroup by workgroup


class _AccessTable(NamedTuple):
    """The fields of the log's SharedAccesses, each as an array."""

    space: Array
    kind: Array
    reads: Array
    span: Array
    lines: Array


class _Touches(NamedTuple):
    """Arrays with one element for each time that an invocation touched an address."""

    access: Array  # the index in the log's `accesses`
    phase: Array  # the number of barriers that the invocation had passed
    lane: Array  # counted workgroup by workgroup
    address: Array
    detail: Array

    def take(self, indices: Array) -> "_Touches":
        return _Touches(*(each[indices] for each in self))

    def repeat(self, counts: Array, steps: Array | int) -> "_Touches":
        """Return each touch so many times, with its address advancing by its step each time."""
        repeated = self.take(np.repeat(np.arange(len(counts)), counts))
        repetition = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        advance = repetition * (steps if isinstance(steps, int) else np.repeat(steps, counts))
        return repeated._replace(address=(repeated.address + advance) % 2**32)


class _Conflicts(NamedTuple):
    """What is true of each set of touches that nothing orders against each other."""

    clash: Mask  # several invocations make them, and their order matters
    racing: Mask  # and one is no atomic
    unlike: Mask  # and they are not all stores of one value
    any_reads: Mask


class _ClashingWrites(NamedTuple):
    """Which touches are writes that nothing orders against another invocation's touch."""

    any: Mask
    racing: Mask  # one of the two is no atomic
    unlike: Mask  # and they are not all stores of one value
    apart: Mask  # it is racing, and they are not all one store in one workgroup


class LoggedAccesses(Struct, frozen=True, eq=False, dict=True):
    """What one AccessLog holds after a run."""

    log: AccessLog
    entries: Array  # by invocation, by the order in which it made them, and by word

    @property
    def _group_size(self) -> int:
        return prod(self.log.flow.interface.local_size)

    @cached_property
    def _table(self) -> _AccessTable:
        rows = [(each.space, each.kind, each.reads, each.span, each.lines) for each in self.log.accesses]
        return _AccessTable(*np.array(rows, np.int64).reshape(-1, len(_AccessTable._fields)).T)

    def hash_addresses(self) -> int:
        """Return a hash of who touched what and when. It leaves out the values stored, but not a matrix's stride."""
        words = self.entries if self._table.lines.any() else self.entries[..., :DETAIL]
        return hash(words.tobytes())

    @cached_property
    def _touches(self) -> _Touches:
        """The log's entries, with one element for each address that they cover."""
        lane, depth = np.nonzero(self.entries[..., TAG])
        tag, address, detail = self.entries[lane, depth].astype(np.int64).T
        touches = _Touches((tag & _LAST_PHASE) - 1, tag >> BARRIER_SHIFT, lane, address, detail)
        if self.log.of_workgroup:
            touches = self._keep_complete_phases(touches)
        if self._table.lines.any():
            touches = self._expand_matrices(touches)
        spans = self._table.span[touches.access]
        # Where all accesses are to whole vectors, one address for each vector is enough.
        granule = max(int(np.gcd.reduce(spans, initial=0)), 1)
        if not (touches.address % granule).any():
            spans, touches = spans // granule, touches._replace(address=touches.address // granule)
        return touches.repeat(spans, 1) if (spans > 1).any() else touches

    def _keep_complete_phases(self, touches: _Touches) -> _Touches:
        """Sort by phase, and drop those after the one in which an invocation's log filled up, as they lack writes."""
        last_tags = self.entries[:, -1, TAG].reshape(-1, self._group_size)
        filled_in = np.where(last_tags, last_tags >> BARRIER_SHIFT, _LAST_PHASE).min(axis=1, initial=_LAST_PHASE)
        kept = np.flatnonzero(touches.phase <= filled_in[touches.lane // self._group_size])
        return touches.take(kept[np.argsort(touches.phase[kept], kind="stable")])

    def _expand_matrices(self, touches: _Touches) -> _Touches:
        """Replace each subgroup's entries for a cooperative matrix by one touch for each row or column of it."""
        is_matrix = self._table.lines[touches.access] > 0
        touches = touches.take(np.flatnonzero(~is_matrix | (touches.detail != NOT_LEADER)))
        group = touches.lane // self._group_size
        sizes = (self._table.lines * self._table.span)[touches.access]
        groups_that_fit = max(2, int((np.bincount(group, sizes).cumsum() <= _MAX_MATRIX_TOUCHES).sum()))
        touches = touches.take(np.flatnonzero(group < groups_that_fit))
        lines = self._table.lines[touches.access]
        strides, hashes = np.where(lines, touches.detail, 0), np.where(lines, 0, touches.detail)
        return touches._replace(detail=hashes).repeat(np.maximum(lines, 1), strides)

    @cached_property
    def _kinds(self) -> Array:
        return np.asarray(self._table.kind[self._touches.access])

    @cached_property
    def _writes(self) -> Mask:
        return np.asarray((self._kinds != READ) & (self._kinds != ATOMIC_READ))

    @cached_property
    def _groups(self) -> Array:
        return self._touches.lane // self._group_size

    @cached_property
    def _cells(self) -> Array:
        """A number for each touch, from 0 on, which is equal for those of the same memory."""
        memory = self._table.space[self._touches.access] << 56 | self._touches.address
        if self.log.of_workgroup:
            memory |= self._groups << 33
        return _rank(memory)

    @cached_property
    def _actors(self) -> Array:
        """Who makes each touch. The touches of one actor are in order.

        Any invocation of a subgroup may touch any element of a cooperative matrix, so the subgroup is an actor of its
        own. It may store over what it has loaded, but to load what it has stored it needs a barrier.
        """
        touches = self._touches
        is_matrix = self._table.lines[touches.access] > 0
        if not is_matrix.any():
            return touches.lane
        order, keys = np.arange(len(is_matrix)), _rank(_rank(self._cells << 16 | touches.phase) << 24 | touches.lane)
        first_store = np.full(keys.max() + 1, len(order))
        stores = is_matrix & self._writes
        np.minimum.at(first_store, keys[stores], order[stores])
        loads_own_store = is_matrix & ~self._writes & (first_store[keys] < order)
        return np.asarray(touches.lane + _SUBGROUP_ACTOR * (is_matrix.astype(np.int64) + loads_own_store))

    @cached_property
    def _clashes(self) -> _ClashingWrites:
        touches, cells = self._touches, self._cells
        found = _ClashingWrites(*np.zeros((4, len(cells)), np.bool_))
        if not len(cells) or cells.max() == len(cells) - 1:  # no memory was touched twice
            return found
        # Two touches are ordered by one invocation making both, or by a barrier of their workgroup between them.
        if not touches.phase.any():
            unordered = [(cells, self._actors)]
        else:
            unordered = [(_rank(cells << 16 | touches.phase), self._actors)]
            if not self.log.of_workgroup:
                unordered.append((cells, self._groups))
        for keys, actors in unordered:
            clash, racing, unlike, any_reads = _find_conflicts(keys, actors, self._kinds, touches.detail)
            apart = racing & (any_reads | _varies(keys, self._groups) | _varies(keys, touches.access))
            for mask, by_key in zip(found, (clash, racing, unlike, apart), strict=True):
                mask |= by_key[keys] & self._writes
        return found

    def races(self, team: int = 1, barriers_order: bool = True) -> Iterator[Race]:
        """Yield a race for each instruction that writes in one. Each `team` invocations in a row count as in step."""
        touches, cells = self._touches, self._cells
        if not len(cells):
            return
        phases = touches.phase if barriers_order else 0
        by_phase_and_group = _rank(_rank(cells << 16 | phases) << 24 | self._groups)
        teams = self._actors if team == 1 else touches.lane % self._group_size // team
        yield from self._pair_up(by_phase_and_group, teams, within_group=True)
        yield from self._pair_up(cells, self._groups, within_group=False)

    def _pair_up(self, keys: Array, actors: Array, within_group: bool) -> Iterator[Race]:
        """Yield a race for each write that shares its key with another actor, unless all store the same value."""
        touches, kinds = self._touches, self._kinds
        writes = np.flatnonzero(_find_conflicts(keys, actors, kinds, touches.detail).unlike[keys] & self._writes)
        _, first_of_each_access = np.unique(touches.access[writes], return_index=True)
        for write in writes[first_of_each_access]:
            others = np.flatnonzero((keys == keys[write]) & (actors != actors[write]))
            other = min(others[:64], key=kinds.__getitem__)  # a plain read shows the race best, then a plain write
            if min(kinds[write], kinds[other]) <= WRITE:
                yield Race(
                    self.log.accesses[touches.access[write]].instruction,
                    self.log.accesses[touches.access[other]].instruction,
                    bool(kinds[write] == kinds[other] == WRITE),
                    within_group,
                    (int(touches.lane[write]), int(touches.lane[other])),
                )

    def racing_writes(self, alike_within_groups: bool) -> int:
        """Count the writes that race. `alike_within_groups` excuses one store that races only within a workgroup."""
        return int((self._clashes.apart if alike_within_groups else self._clashes.racing).sum())

    @cached_property
    def unset_reads(self) -> Array:
        """For each cell of workgroup memory that is read before it is written, the index of the access that reads."""
        if not self.log.of_workgroup:
            return np.zeros(0, np.int64)
        _, first_touches = np.unique(self._cells, return_index=True)
        accesses = self._touches.access[first_touches]
        return np.asarray(accesses[self._table.reads[accesses] == 1])

    def faults(self) -> LoggedFaults:
        access, clashes = self._touches.access, self._clashes
        return LoggedFaults(
            self._describe("race", _RACE, access[clashes.unlike]),
            self._describe("unset", "workgroup memory is read before it is written", self.unset_reads),
            self._describe(
                "order", "the order of invocations decides the atomic", access[clashes.any & ~clashes.racing]
            ),
            self._describe("race", _RACE, access[clashes.racing]),
        )

    def _describe(self, kind: Literal["race", "unset", "order"], what: str, accesses: Array) -> Fault | None:
        """Return a fault at the first of these accesses, if there is any."""
        if not accesses.size:
            return None
        at, flow = self.log.accesses[accesses[0]].instruction, self.log.flow
        return Fault(kind, f"{what} at {flow.where(at)}", location=flow.ctx.location(at))


def _find_conflicts(keys: Array, actors: Array, kinds: Array, hashes: Array) -> _Conflicts:
    """Judge each set of touches that share a key."""
    order_matters = _varies(keys, kinds) | _any(keys, (kinds == WRITE) | (kinds == ORDERED_ATOMIC))
    clash = _varies(keys, actors) & order_matters
    racing, any_reads = clash & _any(keys, kinds <= WRITE), _any(keys, kinds != WRITE)
    unlike = racing & (any_reads | _varies(keys, hashes) | _any(keys, hashes == 0))
    return _Conflicts(clash, racing, unlike, any_reads)


def _rank(keys: Array) -> Array:
    """Number the distinct keys from 0 on, and return each key's number."""
    return np.unique(keys, return_inverse=True)[1].astype(np.int64)


def _varies(keys: Array, values: Array) -> Array:
    """Tell, for each key, whether its touches hold more than one value."""
    sample = np.zeros(keys.max() + 1, np.int64)
    sample[keys] = values
    return np.asarray(np.bincount(keys, values != sample[keys]) > 0)


def _any(keys: Array, holds: Array) -> Array:
    """Tell, for each key, whether this holds for any of its touches."""
    return np.asarray(np.bincount(keys, holds) > 0)
