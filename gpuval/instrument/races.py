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
from gpuval.instrument.accesses import ATOMIC_READ, ENTRY_WORDS, ORDERED_ATOMIC, READ, WRITE, AccessLog, LogRoom
from gpuval.instrument.faults import Fault
from gpuval.spirv.ir.module import Instruction

_RACE = "invocations race on the write"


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


class _Clashes(NamedTuple):
    """Which logged accesses are writes that nothing orders against another invocation's access."""

    racing: Mask  # one of the two is no atomic
    unlike: Mask  # and they are not all stores of one value
    apart: Mask  # and they are not all one store in one workgroup
    any: Mask


class LoggedAccesses(Struct, frozen=True, eq=False, dict=True):
    """What one log holds after a run."""

    log: AccessLog
    entries: Array  # by invocation, in the order that it made them

    @classmethod
    def read(cls, log: AccessLog, room: LogRoom, words: Array) -> "LoggedAccesses":
        return cls(log, words[room.start : room.end].reshape(room.lanes, room.depth, ENTRY_WORDS))

    @cached_property
    def _table(self) -> Array:
        return np.array([(a.space, a.kind, a.reads, a.span) for a in self.log.accesses], np.int64).reshape(-1, 4)

    @cached_property
    def _rows(self) -> Array:
        """For each scalar accessed: the access's number, the barriers passed, the invocation, address and hash."""
        lane, depth = np.nonzero(self.entries[..., 0])
        tag, address, stored = self.entries[lane, depth].astype(np.int64).T
        rows = np.array([(tag & 0xFFFF) - 1, epoch := tag >> 16, lane, address, stored])
        if self.log.of_workgroup:
            # Past the barrier before which an invocation's log filled up, its writes would be missed.
            last = self.entries[:, -1, 0].reshape(-1, self._group_size)
            known = epoch <= np.where(last, last >> 16, 0xFFFF).min(axis=1, initial=0xFFFF)[lane // self._group_size]
            rows = rows[:, np.flatnonzero(known)[np.argsort(epoch[known], kind="stable")]]
        spans = self._table[rows[0], 3]
        whole = max(int(np.gcd.reduce(spans, initial=0)), 1)
        if not (rows[3] % whole).any():
            spans, rows[3] = spans // whole, rows[3] // whole
        if (spans > 1).any():
            rows = np.repeat(rows, spans, axis=1)
            rows[3] += np.arange(spans.sum()) - np.repeat(np.cumsum(spans) - spans, spans)
        return rows

    @property
    def _group_size(self) -> int:
        return prod(self.log.flow.interface.local_size)

    @cached_property
    def _writes(self) -> Mask:
        kind = self._table[self._rows[0], 1]
        return np.asarray((kind != READ) & (kind != ATOMIC_READ))

    @cached_property
    def _cells(self) -> Array:
        number, _, lane, address, _ = self._rows
        return _ranks(self._table[number, 0] << 56 | lane // self._group_size * self.log.of_workgroup << 33 | address)

    @cached_property
    def _clashes(self) -> "_Clashes":
        (number, epoch, lane, _, stored), cell = self._rows, self._cells
        kind, found = self._table[number, 1], _Clashes(*np.zeros((4, len(cell)), np.bool_))
        if not len(cell) or cell.max() == len(cell) - 1:
            return found
        # Two accesses are ordered by one invocation making both, or by a barrier of their workgroup between them.
        group = lane // self._group_size
        tests = [(_ranks(cell << 16 | epoch) if epoch.any() else cell, lane)]
        tests += [(cell, group)] * bool(epoch.any() and not self.log.of_workgroup)
        for key, who in tests:
            clash, racing, reads, unlike = _clashing(key, who, kind, stored)
            apart = racing & (reads | _varies(key, group) | _varies(key, number))
            for mask, keys in zip(found, (racing, unlike, apart, clash), strict=True):
                mask |= keys[key] & self._writes
        return found

    def races(self, team: int = 1, barriers_order: bool = True) -> Iterator[Race]:
        """One for each instruction that writes in a race. Each `team` invocations in a row are taken to be in step."""
        (number, epoch, lane, _, stored), cell = self._rows, self._cells
        if not len(cell):
            return
        kind, (group, place) = self._table[number, 1], np.divmod(lane, self._group_size)
        in_phase = _ranks(_ranks(cell << 16 | epoch * barriers_order) << 24 | group)
        for key, who in (in_phase, place // team), (cell, group):
            writes = np.flatnonzero(_clashing(key, who, kind, stored)[3][key] & self._writes)
            for row in writes[np.unique(number[writes], return_index=True)[1]]:
                others = np.flatnonzero((key == key[row]) & (who != who[row]))
                other = min(others[:64], key=lambda at: (kind[at] > WRITE, kind[at]))
                if min(kind[row], kind[other]) <= WRITE:
                    pair = (self.log.accesses[number[at]].instruction for at in (row, other))
                    stores = bool(kind[row] == kind[other] == WRITE)
                    yield Race(next(pair), next(pair), stores, key is in_phase, (int(lane[row]), int(lane[other])))

    def racing_writes(self, alike_within_groups: bool) -> int:
        """`alike_within_groups` takes one store to give one value wherever a workgroup's invocations race on it."""
        return int((self._clashes.apart if alike_within_groups else self._clashes.racing).sum())

    @cached_property
    def unset_reads(self) -> Array:
        """The number of the first access to each cell of workgroup memory, where that reads it."""
        first = self._rows[0][np.unique(self._cells, return_index=True)[1] if self.log.of_workgroup else slice(0)]
        return np.asarray(first[self._table[first, 2] == 1])

    def faults(self) -> "LoggedFaults":
        number, clashes = self._rows[0], self._clashes
        return LoggedFaults(
            self._fault("race", _RACE, number[clashes.unlike]),
            self._fault("unset", "workgroup memory is read before it is written", self.unset_reads),
            self._fault("order", "the order of invocations decides the atomic", number[clashes.any & ~clashes.racing]),
            self._fault("race", _RACE, number[clashes.racing]),
        )

    def _fault(self, kind: Literal["race", "unset", "order"], what: str, accesses: Array) -> Fault | None:
        if not accesses.size:
            return None
        at, flow = self.log.accesses[accesses[0]].instruction, self.log.flow
        return Fault(kind, f"{what} at {flow.where(at)}", location=flow.ctx.location(at))


def _clashing(key: Array, who: Array, kind: Array, stored: Array) -> tuple[Array, Array, Array, Array]:
    """For each key: whether its accesses clash, race, include a read, and race other than by storing one value."""
    clash = _varies(key, who) & (_varies(key, kind) | _any(key, (kind == WRITE) | (kind == ORDERED_ATOMIC)))
    racing, reads = clash & _any(key, kind <= WRITE), _any(key, kind != WRITE)
    return clash, racing, reads, racing & (reads | _varies(key, stored) | _any(key, stored == 0))


def _ranks(keys: Array) -> Array:
    return np.unique(keys, return_inverse=True)[1].astype(np.int64)


def _varies(key: Array, values: Array) -> Array:
    """For each key, whether its rows hold more than one value."""
    sample = np.zeros(key.max() + 1, np.int64)
    sample[key] = values
    return np.asarray(np.bincount(key, values != sample[key]) > 0)


def _any(key: Array, holds: Array) -> Array:
    """For each key, whether this holds in some row."""
    return np.asarray(np.bincount(key, holds) > 0)
