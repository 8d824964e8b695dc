"""Finds which accesses to buffers and images a memory barrier keeps in order, as other workgroups see them.

A rewrite can keep every barrier and still break the shader, by moving a store from before a barrier to after it.
So for each barrier this lists the uses of resources that can come before it and after it. Each pair of the two is an
ordering, and `guarantees` raises a doubt for one that the original has and the rewrite lacks.
"""

from collections.abc import Iterator
from itertools import pairwise, product
from typing import NamedTuple

from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.reachability import BitNumbering, ReachableBits
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.memory import accesses_of, barrier_of
from gpuval.spirv.memory_bits import BEYOND_WORKGROUP, BUFFERS_OR_IMAGES
from gpuval.spirv.reflect.places import Place


class _ResourceUse(NamedTuple):
    """A read or a write of one resource that the shader writes."""

    place: Place
    writes: bool


def lost_orderings(old: Flow, new: Flow) -> list[tuple[Instruction, Place]]:
    """Return each barrier of the original that orders two accesses which no barrier of the rewrite does.

    Each comes with the resource of the earlier access. Accesses that the rewrite no longer makes do not count.
    """
    if not (before := _orderings(old)):
        return []
    after = _orderings(new)
    still_made = {use for instruction in new.code for use in _uses_by(new, instruction)}
    return [
        (barrier, earlier.place)
        for (earlier, later), barrier in before.items()
        if (earlier, later) not in after and earlier in still_made and later in still_made
    ]


def _uses_by(flow: Flow, instruction: Instruction) -> Iterator[_ResourceUse]:
    """Yield the instruction's reads and writes of resources that the shader writes. Others need no order."""
    for access in accesses_of(flow.ctx, instruction):
        loads_handle = flow.ctx.type_of(access.target).storage == StorageClass.UniformConstant
        if not loads_handle:
            for place in flow.places_of(access.target) & flow.written:
                yield _ResourceUse(place, access.writes)


def _orderings(flow: Flow) -> dict[tuple[_ResourceUse, _ResourceUse], Instruction]:
    """Return each pair of an earlier and a later use that have a barrier between them, with one such barrier."""
    barriers = [each for each in flow.live_code.values() if _orders_across_workgroups(flow, each)]
    if not barriers:
        return {}
    earlier, later = _UsesBeside(flow, later=False), _UsesBeside(flow, later=True)
    # Many barriers have the same uses around them, and one of those is enough.
    by_surroundings = {(earlier.of(barrier), later.of(barrier)): barrier for barrier in barriers}
    orderings = {}
    for (uses_before, uses_after), barrier in by_surroundings.items():
        for pair in product(uses_before, uses_after):
            orderings[pair] = barrier
    return orderings


def _orders_across_workgroups(flow: Flow, instruction: Instruction) -> bool:
    if not (barrier := barrier_of(instruction)):
        return False
    scope, semantics = flow.layout.integer(barrier.memory_scope), flow.layout.integer(barrier.semantics)
    return scope in BEYOND_WORKGROUP and bool(semantics & BUFFERS_OR_IMAGES)


class _UsesBeside:
    """A table of the uses that can come before each instruction or, with `later`, of those that can come after it.

    A set of uses is an integer with a bit for each. ReachableBits gathers those along the edges of `_step_from`.
    """

    def __init__(self, flow: Flow, later: bool) -> None:
        self._flow, self._numbers = flow, BitNumbering[_ResourceUse]()
        self._within_function: dict[int, int] = {}  # by a function's id: the uses that a call to it makes
        self._neighbours: dict[Instruction, list[Instruction]] = {}  # the next to run, or the last to have run
        for function in flow.functions:
            cfg = flow.ctx.cfg(function)
            edges = cfg.successors if later else cfg.predecessors
            code = {block.id: block.body if later else block.body[::-1] for block in function.blocks}
            for label, body in code.items():
                self._neighbours.update((instruction, [neighbour]) for instruction, neighbour in pairwise(body))
                self._neighbours[body[-1]] = [code[other][0] for other in edges[label]]
        self._bits = ReachableBits(self._step_from)

    def of(self, instruction: Instruction) -> tuple[_ResourceUse, ...]:
        """Return the uses that can come before an instruction, or after it."""
        return tuple(sorted(self._numbers.items_in(self._bits[instruction])))

    def _step_from(self, instruction: Instruction) -> tuple[int, list[Instruction]]:
        """Return the uses that the instruction's neighbours make, and those from which the search goes on."""
        if not (neighbours := self._neighbours[instruction]):  # a function starts or ends: go on at its calls
            function = self._flow.ctx.function_of(instruction)
            assert function
            return 0, self._flow.calls[function.id]
        bits = 0
        for neighbour in neighbours:
            bits |= self._made_by(neighbour)
        return bits, neighbours

    def _made_by(self, instruction: Instruction) -> int:
        """Return the bits of the uses that the instruction makes, itself or in the function that it calls."""
        if instruction.opcode != Op.FunctionCall:
            return sum(map(self._numbers.bit_of, set(_uses_by(self._flow, instruction))))
        callee = instruction.args[0]
        if callee not in self._within_function:
            bits = 0
            for inner in self._flow.ctx.function(callee).instructions():
                bits |= self._made_by(inner)
            self._within_function[callee] = bits
        return self._within_function[callee]
