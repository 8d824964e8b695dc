"""Works out the results of subgroup operations from a log of their operands, at any size."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuval.compare.arrays import Array, Mask
from gpuval.instrument.risks.subgroup_log import ABSENT, ANSWER, CONTEXT, LANE, OPERAND, RESULT, SITE, SubgroupSite
from gpuval.spirv.enums import Op

_INCLUSIVE, _EXCLUSIVE = 1, 2
_BALLOT_BITS = 128
_FUNCTIONS: dict[int, np.ufunc] = {
    **dict.fromkeys((Op.GroupNonUniformIAdd, Op.GroupNonUniformFAdd), np.add),
    **dict.fromkeys((Op.GroupNonUniformIMul, Op.GroupNonUniformFMul), np.multiply),
    **dict.fromkeys((Op.GroupNonUniformSMin, Op.GroupNonUniformUMin, Op.GroupNonUniformFMin), np.fmin),
    **dict.fromkeys((Op.GroupNonUniformSMax, Op.GroupNonUniformUMax, Op.GroupNonUniformFMax), np.fmax),
    **dict.fromkeys((Op.GroupNonUniformBitwiseAnd, Op.GroupNonUniformLogicalAnd), np.bitwise_and),
    **dict.fromkeys((Op.GroupNonUniformBitwiseOr, Op.GroupNonUniformLogicalOr), np.bitwise_or),
    **dict.fromkeys((Op.GroupNonUniformBitwiseXor, Op.GroupNonUniformLogicalXor), np.bitwise_xor),
    Op.GroupNonUniformAll: np.bitwise_and,
    Op.GroupNonUniformAny: np.bitwise_or,
}


def answer_operations(log: Array, sites: Sequence[SubgroupSite], size: int, group: int) -> Array:
    """The log, by invocation and entry, with only the host's half filled. `group` invocations make a workgroup."""
    answers = np.zeros_like(log)
    places, entries = np.nonzero(log[..., SITE])
    rows = log[places, entries]
    subgroups, lanes = places // group * group + places % group // size, places % group % size
    for number in np.unique(rows[:, SITE]).tolist():
        at = np.flatnonzero(rows[:, SITE] == number)
        meetings = np.unique(subgroups[at] << 32 | rows[at, CONTEXT], return_inverse=True)[1]
        table, seats = np.zeros((meetings.max() + 1, size, ANSWER), "<u4"), (meetings, lanes[at])
        table[seats] = rows[at, :ANSWER]
        with np.errstate(all="ignore"):
            results, absent = _results(sites[number - 1], table)
        rows[at, ANSWER:ABSENT], rows[at, ABSENT], rows[at, RESULT:] = rows[at, :LANE], absent[seats], results[seats]
    answers[places, entries, ANSWER:] = rows[:, ANSWER:]
    return answers


def _results(site: SubgroupSite, table: Array) -> tuple[Array, Mask]:
    """By meeting and lane: four words, and whether they are undefined."""
    active, given = table[..., SITE] > 0, table[..., LANE].astype(np.int64)
    words, size = np.ascontiguousarray(table[..., OPERAND:]), table.shape[1]
    lane, first = np.broadcast_to(np.arange(size), active.shape), active.argmax(axis=1)[:, None]
    cluster, defined = site.cluster or size, np.zeros(active.shape, np.bool_)
    if cluster > size:
        return words, ~defined
    if site.opcode in _FUNCTIONS:
        return _combined(site, words.view(site.dtype), active, cluster).view("<u4"), defined
    if (source := _source(site.opcode, lane, given, first, cluster)) is not None:
        meeting, inside = np.arange(len(table))[:, None], source.clip(0, size - 1)
        return words[meeting, inside], (source != inside) | ~active[meeting, inside]
    results = np.zeros_like(words)
    if site.opcode == Op.GroupNonUniformBallot:
        votes = np.pad(words[..., 0] > 0, ((0, 0), (0, _BALLOT_BITS - size)))
        results[...] = np.packbits(votes, axis=1, bitorder="little").view("<u4")[:, None]
    elif site.opcode == Op.GroupNonUniformElect:
        results[..., 0] = lane == first
    elif site.opcode == Op.GroupNonUniformAllEqual:
        values = words.view(site.dtype)
        alike = (values == np.take_along_axis(values, first[..., None], 1)).all(axis=2)
        results[..., 0] = (alike | ~active).all(axis=1, keepdims=True)
    else:
        bits = np.unpackbits(words.view(np.uint8), axis=2, count=size, bitorder="little")
        results[..., 0], defined = _of_ballot(site, bits, lane, given)
    return results, defined


def _source(opcode: int, lane: Array, given: Array, first: Array, cluster: int) -> Array | None:
    """The lane that each lane reads, for an operation that moves values."""
    sources: dict[int, Array] = {
        Op.GroupNonUniformBroadcastFirst: first + 0 * lane,
        Op.GroupNonUniformBroadcast: given,
        Op.GroupNonUniformShuffle: given,
        Op.GroupNonUniformShuffleXor: lane ^ given,
        Op.GroupNonUniformShuffleUp: lane - given,
        Op.GroupNonUniformShuffleDown: lane + given,
        Op.GroupNonUniformRotateKHR: lane - lane % cluster + (lane + given) % cluster,
    }
    return sources.get(opcode)


def _combined(site: SubgroupSite, values: Array, active: Mask, cluster: int) -> Array:
    function, dtype = _FUNCTIONS[site.opcode], values.dtype
    identity = np.array(_identity(function, dtype)).astype(dtype)
    values = np.where(active[..., None], values, identity).reshape(-1, cluster, values.shape[2])
    totals = function.accumulate(values, axis=1, dtype=dtype)
    if site.scan == _EXCLUSIVE:
        totals = np.concatenate([np.full_like(totals[:, :1], identity), totals[:, :-1]], axis=1)
    elif site.scan != _INCLUSIVE:
        totals = np.repeat(totals[:, -1:], cluster, axis=1)
    return np.ascontiguousarray(totals).reshape(*active.shape, -1)


def _identity(function: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if function not in (np.fmin, np.fmax):
        return function.identity
    low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return high if function is np.fmin else low


def _of_ballot(site: SubgroupSite, bits: Array, lane: Array, given: Array) -> tuple[Array, Mask]:
    """`bits` has each lane's own ballot. The result, and whether it is undefined."""
    size, never = bits.shape[2], np.zeros(lane.shape, np.bool_)
    if site.opcode == Op.GroupNonUniformBallotBitCount:
        end = {_INCLUSIVE: lane + 1, _EXCLUSIVE: lane}.get(site.scan, 0 * lane + size)
        return (bits * (np.arange(size) < end[..., None])).sum(axis=2), never
    if site.opcode == Op.GroupNonUniformBallotFindLSB:
        return bits.argmax(axis=2), bits.sum(axis=2) == 0
    if site.opcode == Op.GroupNonUniformBallotFindMSB:
        return size - 1 - bits[..., ::-1].argmax(axis=2), bits.sum(axis=2) == 0
    index = lane if site.opcode == Op.GroupNonUniformInverseBallot else given
    return np.take_along_axis(bits, index[..., None] % size, 2)[..., 0], index >= size
