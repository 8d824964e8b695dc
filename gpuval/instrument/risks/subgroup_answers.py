"""Works out the results of subgroup operations from a log of their operands, at any size.

SubgroupRunner calls `answer_operations` after each run; subgroup_log.py has the layout of an entry. Here a site is one
subgroup instruction, a lane is a place in a subgroup, and an execution is one subgroup running one site once.
All executions of a site are worked out together, in arrays that are indexed by execution, lane and word.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gpuval.compare.arrays import Array, Mask
from gpuval.instrument.risks.subgroup_log import ABSENT, ANSWER, CONTEXT, LANE, OPERAND, RESULT, SITE, SubgroupSite
from gpuval.spirv.enums import Op

_INCLUSIVE, _EXCLUSIVE = 1, 2  # the scans of SPIR-V's GroupOperation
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


def answer_operations(log: Array, sites: Sequence[SubgroupSite], size: int, group_size: int) -> Array:
    """Return an array like the log, by invocation, entry and word, in which only the host's half of each is filled."""
    invocations, entries = np.nonzero(log[..., SITE])
    logged = log[invocations, entries]
    groups, places = np.divmod(invocations, group_size)
    subgroups = groups * group_size + places // size  # a distinct number for each, with gaps
    lanes = places % size
    answers = np.zeros_like(logged)
    answers[:, ANSWER + SITE], answers[:, ANSWER + CONTEXT] = logged[:, SITE], logged[:, CONTEXT]
    for number in np.unique(logged[:, SITE]).tolist():
        rows = np.flatnonzero(logged[:, SITE] == number)
        # The lanes of one subgroup that reach a site in the same context execute it together.
        _, executions = np.unique(subgroups[rows] << 32 | logged[rows, CONTEXT], return_inverse=True)
        table = np.zeros((executions.max() + 1, size, ANSWER), "<u4")  # the shader's half is the words before ANSWER
        table[executions, lanes[rows]] = logged[rows, :ANSWER]
        with np.errstate(all="ignore"):
            results, undefined = _execute(sites[number - 1], table)
        answers[rows, RESULT:] = results[executions, lanes[rows]]
        answers[rows, ABSENT] = undefined[executions, lanes[rows]]
    answered_log = np.zeros_like(log)
    answered_log[invocations, entries] = answers
    return answered_log


def _execute(site: SubgroupSite, table: Array) -> tuple[Array, Mask]:
    """Return an operation's four result words, and whether they are undefined, by execution and lane.

    `table` has the shader's half of each entry by execution and lane, and zeros for a lane that is not active.
    """
    size = table.shape[1]
    active = table[..., SITE] > 0
    operand = np.ascontiguousarray(table[..., OPERAND:])  # the value, as four words
    lane_operand = table[..., LANE].astype(np.int64)  # a shuffle's id, mask or delta, or a ballot's bit index
    lane = np.broadcast_to(np.arange(size), active.shape)
    first_active = active.argmax(axis=1)[:, None]
    cluster = site.cluster or size
    undefined = np.zeros(active.shape, np.bool_)
    if cluster > size:
        return operand, np.ones(active.shape, np.bool_)
    if site.opcode in _FUNCTIONS:
        return _reduce_or_scan(site, operand.view(site.dtype), active, cluster).view("<u4"), undefined
    if (source := _find_source_lanes(site.opcode, lane, lane_operand, first_active, cluster)) is not None:
        execution, inside = np.arange(len(table))[:, None], source.clip(0, size - 1)
        source_is_absent = (source != inside) | ~active[execution, inside]
        return operand[execution, inside], source_is_absent
    results = np.zeros_like(operand)
    if site.opcode == Op.GroupNonUniformBallot:
        votes = np.pad(operand[..., 0] > 0, ((0, 0), (0, _BALLOT_BITS - size)))
        results[...] = np.packbits(votes, axis=1, bitorder="little").view("<u4")[:, None]
    elif site.opcode == Op.GroupNonUniformElect:
        results[..., 0] = lane == first_active
    elif site.opcode == Op.GroupNonUniformAllEqual:
        values = operand.view(site.dtype)
        like_first = (values == np.take_along_axis(values, first_active[..., None], 1)).all(axis=2)
        results[..., 0] = (like_first | ~active).all(axis=1, keepdims=True)
    else:
        ballots = np.unpackbits(operand.view(np.uint8), axis=2, count=size, bitorder="little")
        results[..., 0], undefined = _inspect_ballots(site, ballots, lane, lane_operand)
    return results, undefined


def _find_source_lanes(
    opcode: int, lane: Array, lane_operand: Array, first_active: Array, cluster: int
) -> Array | None:
    """Return the lane that each lane reads, or None for an operation that does not move values between lanes."""
    sources: dict[int, Array] = {
        Op.GroupNonUniformBroadcastFirst: np.broadcast_to(first_active, lane.shape),
        Op.GroupNonUniformBroadcast: lane_operand,
        Op.GroupNonUniformShuffle: lane_operand,
        Op.GroupNonUniformShuffleXor: lane ^ lane_operand,
        Op.GroupNonUniformShuffleUp: lane - lane_operand,
        Op.GroupNonUniformShuffleDown: lane + lane_operand,
        Op.GroupNonUniformRotateKHR: lane - lane % cluster + (lane + lane_operand) % cluster,
    }
    return sources.get(opcode)


def _reduce_or_scan(site: SubgroupSite, values: Array, active: Mask, cluster: int) -> Array:
    """Return the result of an operation that combines the values of each cluster's active lanes."""
    function, dtype = _FUNCTIONS[site.opcode], values.dtype
    identity = np.array(_find_identity(function, dtype)).astype(dtype)
    by_cluster = np.where(active[..., None], values, identity).reshape(-1, cluster, values.shape[2])
    totals = function.accumulate(by_cluster, axis=1, dtype=dtype)
    if site.scan == _EXCLUSIVE:
        totals = np.concatenate([np.full_like(totals[:, :1], identity), totals[:, :-1]], axis=1)
    elif site.scan != _INCLUSIVE:  # a reduction gives every lane the last total
        totals = np.repeat(totals[:, -1:], cluster, axis=1)
    return np.ascontiguousarray(totals).reshape(*active.shape, -1)


def _find_identity(function: np.ufunc, dtype: np.dtype[Any]) -> Any:
    """Return the value that leaves any other unchanged under this function."""
    if function not in (np.fmin, np.fmax):
        return function.identity
    lowest, highest = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return highest if function is np.fmin else lowest


def _inspect_ballots(site: SubgroupSite, ballots: Array, lane: Array, lane_operand: Array) -> tuple[Array, Mask]:
    """Return the result of an operation on the bits of each lane's own ballot, and whether it is undefined."""
    size = ballots.shape[2]
    if site.opcode == Op.GroupNonUniformBallotBitCount:
        # Each lane counts the bits below `end`.
        end = {_INCLUSIVE: lane + 1, _EXCLUSIVE: lane}.get(site.scan, np.full_like(lane, size))
        return (ballots * (np.arange(size) < end[..., None])).sum(axis=2), np.zeros(lane.shape, np.bool_)
    is_empty = ballots.sum(axis=2) == 0
    if site.opcode == Op.GroupNonUniformBallotFindLSB:
        return ballots.argmax(axis=2), is_empty
    if site.opcode == Op.GroupNonUniformBallotFindMSB:
        return size - 1 - ballots[..., ::-1].argmax(axis=2), is_empty
    index = lane if site.opcode == Op.GroupNonUniformInverseBallot else lane_operand
    return np.take_along_axis(ballots, index[..., None] % size, 2)[..., 0], index >= size
