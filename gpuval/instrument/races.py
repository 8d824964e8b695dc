"""Finds races in a log of accesses, and reads of workgroup memory that nothing has written.

A race seldom shows by running twice: a software driver takes the invocations in the same order each time. So the
shader logs its accesses (accesses.py), and this file looks for two that nothing orders. Its terms are:

- A touch is one invocation reading or writing one address. An access to a vector is several touches.
- A cell is one address of one variable or resource. Each workgroup has its own cells of workgroup memory.
- A phase is the stretch between two workgroup barriers. Touches of one workgroup in different phases are in order.
- A time is a phase, and within it the stretch between two subgroup barriers. It orders the touches of one subgroup.
- A write, unlike a read, comes before later phases and times only once a barrier has released it: see releases.py.
- An actor is whoever makes a touch, usually an invocation. The touches of one actor are in order.
- A plain access is one that is not atomic.

The work is done on arrays with an element for each touch. Touches are grouped by giving them keys, numbered from 0, so
that an array with an element for each key, indexed as `by_key[keys]`, again has one for each touch.

An acquire after a barrier is not asked for, as GLSL's idiom has none. Atomics that release and acquire order nothing
here, so data that they hand over looks like a race. A cooperative matrix counts as all the elements that it covers, for
races and for bounds. Subgroups are those of the device, so a rewrite that drops a workgroup's barrier and has a
subgroup's is in doubt.
"""

from collections.abc import Iterator
from functools import cached_property
from math import prod
from typing import Literal, NamedTuple

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array, Mask
from gpuval.instrument.accesses import (
    ADDRESS,
    ATOMIC_READ,
    DETAIL,
    NOT_LEADER,
    ORDERED_ATOMIC,
    OUTSIDE_IMAGE,
    READ,
    RELEASE,
    SUBGROUP,
    TAG,
    WRITE,
    AccessLog,
)
from gpuval.instrument.barriers import BARRIER_SHIFT, SUBGROUP_SHIFT
from gpuval.instrument.faults import Fault
from gpuval.instrument.releases import TO_SUBGROUP
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory_bits import Semantics

_RACE = "invocations race on the write"
_PRIVATE_RACE = "no barrier orders accesses that lack NonPrivate (`coherent`), so invocations race on the write"
_ACCESS_BITS = (1 << BARRIER_SHIFT) - 1  # of an entry's tag; the bits above them hold the phase
_SUBGROUP_BARRIER_BITS = (1 << SUBGROUP_SHIFT) - 1  # of an entry's SUBGROUP word, and of a time
_NEVER = 1 << 62  # a time after all others
_GROUP_SHIFT, _SPACE_SHIFT = 33, 56  # a cell's 64 bits hold its address, then its workgroup, then its variable
_MAX_PARTNERS = 64  # the touches that are looked at, to find the one that shows a race best
_SUBGROUP_ACTOR = 1 << 32  # added to a leader's lane, it stands for that whole subgroup
_MAX_MATRIX_TOUCHES = 1 << 22  # for the buffers of one run, after which further workgroups are left out


class LoggedFaults(NamedTuple):
    """The first fault of each kind in some logs."""

    race: Fault | None = None  # one that can change a value
    unset_read: Fault | None = None  # of workgroup memory
    order: Fault | None = None  # atomics whose results depend on which invocation comes first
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
    storage_bit: Array
    is_private: Array
    releases: Array


class _Touches(NamedTuple):
    """Arrays with one element for each time that an invocation touched an address."""

    entry: Array  # the index among all the entries of the log
    access: Array  # the index in the log's `accesses`
    time: Array  # the phase, shifted by SUBGROUP_SHIFT, plus the subgroup barriers since it began
    lane: Array  # counted workgroup by workgroup
    address: Array
    detail: Array  # the entry's DETAIL word: a hash of the value stored, or a cooperative matrix's stride

    @property
    def phase(self) -> Array:
        """The number of workgroup barriers that the invocation had passed."""
        return self.time >> SUBGROUP_SHIFT

    def take(self, indices: Array) -> "_Touches":
        return _Touches(*(each[indices] for each in self))

    def repeat(self, counts: Array, steps: Array | int) -> "_Touches":
        """Return each touch so many times, with its address advancing by its step each time."""
        repeated = self.take(np.repeat(np.arange(len(counts)), counts))
        # This counts 0, 1, 2 and so on within the repeats of each touch.
        repetition = np.arange(counts.sum()) - np.repeat(np.cumsum(counts) - counts, counts)
        advance = repetition * (steps if isinstance(steps, int) else np.repeat(steps, counts))
        return repeated._replace(address=(repeated.address + advance) % 2**32)


class _Conflicts(NamedTuple):
    """What is true of each set of touches that share a key. Each mask has an element for each key."""

    clash: Mask  # several actors make them, and their order matters
    racing: Mask  # they clash, and one is plain
    harmful: Mask  # they race, and are not all stores of the same value
    any_reads: Mask  # one is a read or an atomic


class _ClashingWrites(NamedTuple):
    """Which touches are writes in a set with a conflict. Each mask has an element for each touch."""

    clash: Mask  # these three are as in _Conflicts
    racing: Mask
    harmful: Mask
    beyond_one_store: Mask  # the set races, and is more than one store instruction run within one workgroup


class LoggedAccesses(Struct, frozen=True, eq=False, dict=True):
    """What one AccessLog holds after a run."""

    log: AccessLog
    entries: Array  # by invocation, by the order in which it made them, and by word

    @property
    def _group_size(self) -> int:
        return prod(self.log.flow.interface.local_size)

    @cached_property
    def _table(self) -> _AccessTable:
        rows = [[getattr(each, name) for name in _AccessTable._fields] for each in self.log.accesses]
        return _AccessTable(*np.array(rows, np.int64).reshape(-1, len(_AccessTable._fields)).T)

    def hash_addresses(self) -> int:
        """Return a hash of who touched what and when. It leaves out the values stored, but not a matrix's stride."""
        words = self.entries if self._table.lines.any() else np.delete(self.entries, DETAIL, axis=-1)
        return hash(words.tobytes())

    @cached_property
    def _touches(self) -> _Touches:
        """The log's entries, with one element for each address that they cover."""
        lane, depth = np.nonzero(self.entries[..., TAG])  # an entry that was never written has a tag of 0
        words = self.entries[lane, depth].astype(np.int64)
        entry, access = lane * self.entries.shape[1] + depth, (words[:, TAG] & _ACCESS_BITS) - 1
        touches = _Touches(entry, access, self._read_times(words), lane, words[:, ADDRESS], words[:, DETAIL])
        is_discarded = (self._table.storage_bit[access] == Semantics.ImageMemory) & (touches.address == OUTSIDE_IMAGE)
        touches_nothing = is_discarded | (self._table.kind[access] == RELEASE)
        if touches_nothing.any():
            touches = touches.take(np.flatnonzero(~touches_nothing))
        if self.log.of_workgroup:
            touches = self._keep_complete_times(touches)
        if self._table.lines.any():
            touches = self._expand_matrices(touches)
        spans = self._table.span[touches.access]
        # Where all accesses are to whole vectors, one address for each vector is enough.
        granule = max(int(np.gcd.reduce(spans, initial=0)), 1)
        if not (touches.address % granule).any():
            spans, touches = spans // granule, touches._replace(address=touches.address // granule)
        return touches.repeat(spans, steps=1) if (spans > 1).any() else touches

    def _read_times(self, entries: Array) -> Array:
        """Return the time of each of these entries, whose last axis is their words."""
        times = entries[..., TAG].astype(np.int64) >> BARRIER_SHIFT << SUBGROUP_SHIFT
        if self.log.has_subgroup_words:
            times |= entries[..., SUBGROUP] & _SUBGROUP_BARRIER_BITS
        return times

    @cached_property
    def _filled_at(self) -> Array:
        """For each invocation, the time at which its log filled up, or _NEVER."""
        last_entries = self.entries[:, -1]
        return np.where(last_entries[:, TAG], self._read_times(last_entries), _NEVER)

    def _keep_complete_times(self, touches: _Touches) -> _Touches:
        """Sort by time, and drop those after the one at which an invocation's log filled up, as they lack writes."""
        earliest_in_group = self._filled_at.reshape(-1, self._group_size).min(axis=1, initial=_NEVER)
        kept = np.flatnonzero(touches.time <= earliest_in_group[touches.lane // self._group_size])
        return touches.take(kept[np.argsort(touches.time[kept], kind="stable")])

    def _expand_matrices(self, touches: _Touches) -> _Touches:
        """Replace each subgroup's entries for a cooperative matrix by one touch for each row or column of it."""
        is_matrix = self._table.lines[touches.access] > 0
        is_duplicate = is_matrix & (touches.detail == NOT_LEADER)  # the entry of the subgroup's first lane is enough
        touches = touches.take(np.flatnonzero(~is_duplicate))

        # Keep as many workgroups as fit, but at least two, so that a race between workgroups can show.
        group = touches.lane // self._group_size
        sizes = (self._table.lines * self._table.span)[touches.access]
        running_total = np.bincount(group, sizes).cumsum()
        groups_that_fit = max(2, int((running_total <= _MAX_MATRIX_TOUCHES).sum()))
        touches = touches.take(np.flatnonzero(group < groups_that_fit))

        lines = self._table.lines[touches.access]  # 0 for what is no matrix
        strides = np.where(lines > 0, touches.detail, 0)
        hashes = np.where(lines > 0, 0, touches.detail)
        return touches._replace(detail=hashes).repeat(np.maximum(lines, 1), steps=strides)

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
    def _subgroups(self) -> Array:
        """The id of each touch's subgroup within its workgroup. Only a log that `has_subgroup_words` tells."""
        return self.entries[..., SUBGROUP].ravel()[self._touches.entry].astype(np.int64) >> SUBGROUP_SHIFT

    @cached_property
    def _cells(self) -> Array:
        """The number of each touch's cell. They count from 0, with no gaps."""
        memory = self._table.space[self._touches.access] << _SPACE_SHIFT | self._touches.address
        if self.log.of_workgroup:
            memory |= self._groups << _GROUP_SHIFT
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
        position = np.arange(len(is_matrix))  # one lane's touches are in the order in which it made them
        keys = _key_by(self._cells, _rank(touches.time), touches.lane)
        first_store = np.full(keys.max() + 1, len(position))  # by key; past the end where there is none
        stores = is_matrix & self._writes
        np.minimum.at(first_store, keys[stores], position[stores])
        loads_own_store = is_matrix & ~self._writes & (first_store[keys] < position)
        actors = touches.lane.astype(np.int64)
        actors[is_matrix] += _SUBGROUP_ACTOR
        actors[loads_own_store] += _SUBGROUP_ACTOR  # yet another actor, so that the load races with that store
        return actors

    @cached_property
    def _clashes(self) -> _ClashingWrites:
        """The writes that nothing orders against another actor's touch of the same cell."""
        touches, cells = self._touches, self._cells
        clash, racing, harmful, beyond_one_store = np.zeros((4, len(cells)), np.bool_)
        is_touched_twice = len(cells) > 0 and cells.max() + 1 < len(cells)
        if is_touched_twice:
            for keys, actors in self._list_unordered_sets():
                conflicts = _find_conflicts(keys, actors, self._kinds, touches.detail)
                is_mixed = conflicts.any_reads | _varies(keys, self._groups) | _varies(keys, touches.access)
                clash |= conflicts.clash[keys] & self._writes
                racing |= conflicts.racing[keys] & self._writes
                harmful |= conflicts.harmful[keys] & self._writes
                beyond_one_store |= (conflicts.racing & is_mixed)[keys] & self._writes
            writes, others = self._find_unreleased(self._actors, self.log.has_subgroup_words)
            clash[writes] = racing[writes] = beyond_one_store[writes] = True
            harmful[writes[~self._store_same_value(writes, others)]] = True
        return _ClashingWrites(clash, racing, harmful, beyond_one_store)

    def _list_unordered_sets(self) -> list[tuple[Array, Array]]:
        """Return pairs of keys and actors, such that nothing orders two touches with one key and different actors."""
        if not self._touches.time.any():  # no barrier was passed
            return [(self._cells, self._actors)]
        within_a_phase = self._split_by_subgroup(_key_by(self._cells, self._touches.phase))
        if self.log.of_workgroup:
            return within_a_phase
        between_workgroups = self._cells, self._groups  # no barrier orders these
        return [*within_a_phase, between_workgroups]

    def _split_by_subgroup(self, by_phase: Array) -> list[tuple[Array, Array]]:
        """Return the unordered sets within a phase: those of different subgroups, and those of one at one time."""
        if not self.log.has_subgroup_words:
            return [(by_phase, self._actors)]
        at_one_time = _key_by(by_phase, self._touches.time & _SUBGROUP_BARRIER_BITS, self._subgroups)
        return [(by_phase, self._subgroups), (at_one_time, self._actors)]

    def _find_unreleased(self, actors: Array, by_subgroup: bool) -> tuple[Array, Array]:
        """Return writes, and for each a touch by another actor that waits for it at a barrier, and need not see it.

        Subgroup barriers count only with `by_subgroup`. It is enough to hold each touch to the write just before it.
        """
        touches = self._touches
        if not self.log.has_releases:
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        writes, others = _pair_with_last_write(_key_by(self._cells, self._groups), touches.time, self._writes)
        phases = touches.phase
        waits = phases[others] > phases[writes]
        sees = phases[others] > self._find_release_times(writes, shift=0) >> SUBGROUP_SHIFT
        if by_subgroup:
            together = self._subgroups[writes] == self._subgroups[others]
            waits |= together & (touches.time[others] > touches.time[writes])
            sees |= together & (touches.time[others] > self._find_release_times(writes, shift=TO_SUBGROUP))
        one_is_plain = _is_plain(self._kinds[writes]) | _is_plain(self._kinds[others])
        races = waits & ~sees & one_is_plain & (actors[writes] != actors[others])
        return writes[races], others[races]

    def _find_release_times(self, writes: Array, shift: int) -> Array:
        """Return when each of these writes was released: to the workgroup, or with TO_SUBGROUP to the subgroup."""
        touches, tags = self._touches, self.entries[..., TAG].astype(np.int64)
        releases = np.where(tags, self._table.releases[(tags & _ACCESS_BITS) - 1], 0)  # by invocation and entry
        times, needed = self._read_times(self.entries), self._table.storage_bit[touches.access[writes]] << shift
        released_at = self._filled_at[touches.lane[writes]]  # a log that is full may have lost the release
        for bit in np.unique(needed):
            candidates = np.where(releases & bit, times, _NEVER)
            next_release = np.minimum.accumulate(candidates[:, ::-1], axis=1)[:, ::-1].ravel()
            sooner = np.minimum(released_at, next_release[touches.entry[writes]])
            released_at = np.where(needed == bit, sooner, released_at)
        return np.asarray(released_at)

    def _store_same_value(self, writes: Array, others: Array) -> Mask:
        """Tell, for each pair of touches, whether both are plain stores of one known value."""
        kinds, hashes = self._kinds, self._touches.detail
        both_store = (kinds[writes] == WRITE) & (kinds[others] == WRITE)
        return np.asarray(both_store & (hashes[writes] == hashes[others]) & (hashes[writes] != 0))

    def races(self, team: int = 0) -> Iterator[Race]:
        """Yield a race for each instruction that writes in one, for `audit` to report.

        With a `team`, the device's own subgroups and their barriers do not count. Instead, so many invocations in a row
        count as one actor, as an emulated subgroup with barriers of its own does.
        """
        touches, cells = self._touches, self._cells
        if not len(cells):
            return
        by_phase = _key_by(cells, touches.phase, self._groups)
        teams = self._actors if team <= 1 else touches.lane % self._group_size // team
        for keys, actors in [(by_phase, teams)] if team else self._split_by_subgroup(by_phase):
            yield from self._pair_up(keys, actors, within_group=True)
        writes, others = self._find_unreleased(teams, by_subgroup=self.log.has_subgroup_words and not team)
        harmful = np.flatnonzero(~self._store_same_value(writes, others))
        _, first_of_each_access = np.unique(touches.access[writes[harmful]], return_index=True)
        for pair in harmful[first_of_each_access]:
            yield self._make_race(writes[pair], others[pair], within_group=True)
        yield from self._pair_up(cells, self._groups, within_group=False)

    def _pair_up(self, keys: Array, actors: Array, within_group: bool) -> Iterator[Race]:
        """Yield a race for each write that shares its key with another actor, unless all store the same value."""
        touches, kinds = self._touches, self._kinds
        writes = np.flatnonzero(_find_conflicts(keys, actors, kinds, touches.detail).harmful[keys] & self._writes)
        _, first_of_each_access = np.unique(touches.access[writes], return_index=True)
        for write in writes[first_of_each_access]:
            others = np.flatnonzero((keys == keys[write]) & (actors != actors[write]))
            # A plain read shows the race best, then a plain write, and the kinds are numbered in that order.
            other = min(others[:_MAX_PARTNERS], key=lambda touch: kinds[touch])
            if _is_plain(kinds[[write, other]]).any():
                yield self._make_race(write, other, within_group)

    def _make_race(self, write: int, other: int, within_group: bool) -> Race:
        """Return the race between two touches, given by their indices."""
        touches, kinds = self._touches, self._kinds
        return Race(
            write=self.log.accesses[touches.access[write]].instruction,
            other=self.log.accesses[touches.access[other]].instruction,
            both_store=bool(kinds[write] == WRITE and kinds[other] == WRITE),
            within_group=within_group,
            lanes=(int(touches.lane[write]), int(touches.lane[other])),
        )

    def racing_writes(self, alike_within_groups: bool) -> int:
        """Count the writes that race. `alike_within_groups` excuses one store that races only within a workgroup."""
        return int((self._clashes.beyond_one_store if alike_within_groups else self._clashes.racing).sum())

    @cached_property
    def unset_reads(self) -> Array:
        """For each cell of workgroup memory that is read before it is written, the index of the access that reads."""
        if not self.log.of_workgroup:
            return np.zeros(0, np.int64)
        _, first_touches = np.unique(self._cells, return_index=True)  # the touches are sorted by time
        accesses = self._touches.access[first_touches]
        return np.asarray(accesses[self._table.reads[accesses] == 1])

    def faults(self) -> LoggedFaults:
        """Return the first fault of each kind in this log."""
        access, clashes = self._touches.access, self._clashes
        only_atomics_clash = clashes.clash & ~clashes.racing
        return LoggedFaults(
            race=self._describe("race", _RACE, access[clashes.harmful]),
            unset_read=self._describe("unset", "workgroup memory is read before it is written", self.unset_reads),
            order=self._describe("order", "the order of invocations decides the atomic", access[only_atomics_clash]),
            any_race=self._describe("race", _RACE, access[clashes.racing]),
        )

    def find_private_handover(self) -> Fault | None:
        """Return a race in which a write and another actor's touch share a cell, and one of them is private.

        It is a race only under the Vulkan memory model, and there whatever barriers stand between the two.
        """
        touches = self._touches
        private = np.flatnonzero(self._table.is_private[touches.access])
        if self.log.of_workgroup or not private.size:
            return None
        for partners in self._writes, ~self._writes:
            own, others = _pair_with_other_actor(self._cells, self._actors, private, np.flatnonzero(partners))
            races = (self._writes[own] | self._writes[others]) & ~self._store_same_value(own, others)
            writes = np.where(self._writes[own], own, others)[races]
            if writes.size:
                return self._describe("race", _PRIVATE_RACE, touches.access[writes])
        return None

    def _describe(self, kind: Literal["race", "unset", "order"], what: str, accesses: Array) -> Fault | None:
        """Return a fault at the first of these accesses, if there is any."""
        if not accesses.size:
            return None
        at, flow = self.log.accesses[accesses[0]].instruction, self.log.flow
        return Fault(kind, f"{what} at {flow.where(at)}", location=flow.ctx.location(at))


def _find_conflicts(keys: Array, actors: Array, kinds: Array, hashes: Array) -> _Conflicts:
    """Judge each set of touches that share a key."""
    # The order does not matter if all are reads, or all are the same commuting atomic.
    order_matters = _varies(keys, kinds) | _any(keys, (kinds == WRITE) | (kinds == ORDERED_ATOMIC))
    clash = _varies(keys, actors) & order_matters
    racing = clash & _any(keys, _is_plain(kinds))
    any_reads = _any(keys, kinds != WRITE)
    values_may_differ = _varies(keys, hashes) | _any(keys, hashes == 0)  # a hash of 0 is an unknown value
    harmful = racing & (any_reads | values_may_differ)
    return _Conflicts(clash, racing, harmful, any_reads)


def _pair_with_last_write(keys: Array, times: Array, writes: Mask) -> tuple[Array, Array]:
    """Return the index of the last write with the same key before each touch that has one, and that touch's index."""
    order = np.lexsort((times, keys))
    last_write = np.maximum.accumulate(np.where(writes[order], np.arange(len(order)), -1))[:-1]
    earlier, later = order[last_write], order[1:]
    has_one = (last_write >= 0) & (keys[earlier] == keys[later])
    return earlier[has_one], later[has_one]


def _pair_with_other_actor(keys: Array, actors: Array, touches: Array, partners: Array) -> tuple[Array, Array]:
    """Return those of some touches that share a key with a partner by another actor, and for each such a partner."""
    if not partners.size:
        return partners, partners
    partners = partners[np.lexsort((actors[partners], keys[partners]))]
    # If any partner with a key has another actor, then the first or the last with that key has.
    first = np.searchsorted(keys[partners], keys[touches], side="left")
    last = np.searchsorted(keys[partners], keys[touches], side="right") - 1
    own, others = np.tile(touches, 2), partners.take(np.concatenate([first, last]), mode="clip")
    is_pair = (keys[own] == keys[others]) & (actors[own] != actors[others])
    return own[is_pair], others[is_pair]


def _is_plain(kinds: Array) -> Mask:
    return np.asarray((kinds == READ) | (kinds == WRITE))


def _key_by(keys: Array, *further: Array) -> Array:
    """Return keys that are equal for the touches which agree in all these arrays. Their values must fit in 32 bits."""
    for values in further:
        keys = _rank(keys << 32 | values)
    return keys


def _rank(keys: Array) -> Array:
    """Number the distinct keys from 0 on, and return each key's number."""
    return np.unique(keys, return_inverse=True)[1].astype(np.int64)


def _varies(keys: Array, values: Array) -> Array:
    """Tell, for each key, whether its touches hold more than one value."""
    sample = np.zeros(keys.max() + 1, np.int64)
    sample[keys] = values  # any one of each key's values
    return np.asarray(np.bincount(keys, values != sample[keys]) > 0)


def _any(keys: Array, holds: Array) -> Array:
    """Tell, for each key, whether this holds for any of its touches."""
    return np.asarray(np.bincount(keys, holds) > 0)
