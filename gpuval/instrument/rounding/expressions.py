"""Finds the sums that a compiler may fuse and reorder, across the local variables that hold their parts."""

from math import prod
from typing import NamedTuple

from gpuval.instrument.rounding.precision import FloatControls
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.loops import Loops
from gpuval.spirv.trips import TripCounts

_SUMS = (Op.FAdd, Op.FSub)
_PRODUCTS = (Op.FMul, Op.VectorTimesScalar)
_SCALINGS = (*_PRODUCTS, Op.FDiv)
_OWN_MEMORY = (StorageClass.Function, StorageClass.Private, StorageClass.Workgroup, StorageClass.Output)
_MAX_ADDENDS = 8  # a longer sum is taken in parts
_MAX_UNROLLED = 256


class Summand(NamedTuple):
    """One addend of a sum: a value, or the two factors of a product."""

    negative: bool
    factors: tuple[int, ...]


class SumFinder:
    """`sums` has the addends of each sum that may be rearranged, and `absorbed` what only such sums use."""

    def __init__(self, flow: Flow, controls: FloatControls, absorbs: bool) -> None:
        self._flow, self._ctx, self._controls = flow, flow.ctx, controls
        self._stored = _stored_values(flow)
        self.sums: dict[Instruction, list[Summand]] = {}
        self.absorbed: set[Instruction] = set()
        for i in reversed(flow.code):
            if i.opcode in _SUMS and i not in self.absorbed and self._may_rearrange(i, i):
                self._room = _MAX_ADDENDS - 1
                addends = self._operands(i, i, False, absorbs)
                if not self._stands_alone(i, addends):
                    self.sums[i] = addends

    def hidden_steps(self, sum_: Instruction) -> int:
        """The additions in short loops that led to its addends. Once unrolled, they can be reordered with it."""
        ctx, function = self._ctx, self._ctx.function_of(sum_)
        pending, seen = [each.factors[0] for each in self.sums[sum_] if len(each.factors) == 1], set[int]()
        if not (function and Op.LoopMerge in self._flow.opcodes):
            return 0
        loops, trips = ctx.analysis(Loops, function), ctx.analysis(TripCounts, function).by_header

        def loops_around(i: Instruction) -> set[int]:
            block = ctx.block_of(i) if ctx.function_of(i) is function else None
            return {loop.header for loop in loops.around(block.id)} if block else set()

        steps, own = 0, loops_around(sum_)
        while pending:
            if (id := pending.pop()) in seen:
                continue
            seen.add(id)
            at = ctx.definition(id)
            if at.opcode == Op.Load:
                pending += self._flow.assigned.get(self._flow.origin(at.args[0])[0].id, ())
            elif at.opcode == Op.Phi:
                pending += at.args[::2]
            elif at.opcode in _SUMS and self._may_rearrange(at, sum_):
                headers = loops_around(at) - own
                if (
                    headers
                    and headers <= trips.keys()
                    and (n := prod(trips[h].count for h in headers)) <= _MAX_UNROLLED
                ):
                    steps += n
        return min(steps, _MAX_UNROLLED)

    def is_chained(self, i: Instruction) -> bool:
        """Whether it multiplies or divides the result of other arithmetic, and may be rearranged with that."""
        before = map(self._source, i.args) if i.opcode in _SCALINGS else ()
        return any(each.opcode in (*_SCALINGS, *_SUMS) and self._may_rearrange(each, i) for each in before)

    def _may_rearrange(self, i: Instruction, root: Instruction) -> bool:
        width = self._ctx.types.scalar(root.type).width
        if width not in self._controls.by_width:
            return False
        rules = self._controls.of(i, width)
        return not rules.precise and rules == self._controls.of(root, width)

    def _operands(self, sum_: Instruction, root: Instruction, negative: bool, private: bool) -> list[Summand]:
        self._room -= 1
        left = self._addends(sum_.args[0], root, negative, private)
        return left + self._addends(sum_.args[1], root, negative != (sum_.opcode == Op.FSub), private)

    def _addends(self, id: int, root: Instruction, negative: bool, private: bool) -> list[Summand]:
        """`private` says that nothing but the root needs the instruction that uses this value."""
        at = self._source(id)
        opens = at.opcode in (*_PRODUCTS, Op.FNegate) or (at.opcode in _SUMS and self._room > 0)
        if not (opens and self._may_rearrange(at, root)):
            return [Summand(negative, (id,))]
        if private := private and at.id == id and len(_users(self._ctx, id)) == 1:
            self.absorbed.add(at)
        if at.opcode in _PRODUCTS:
            return [Summand(negative, tuple(at.args))]
        if at.opcode == Op.FNegate:
            return self._addends(at.args[0], root, not negative, private)
        return self._operands(at, root, negative, private)

    def _source(self, id: int) -> Instruction:
        while id in self._stored and not self._controls.is_relaxed(id):
            id = self._stored[id]
        return self._ctx.definition(id)

    def _stands_alone(self, sum_: Instruction, addends: list[Summand]) -> bool:
        """Whether it adds two inputs, and is no factor: then there is nothing to rearrange it with."""
        if len(addends) > 2 or any(user.opcode in _PRODUCTS for user in _users(self._ctx, sum_.id)):
            return False
        plain = (self._source(id).opcode != Op.FNegate for id in sum_.args)
        return all(plain) and all(len(each.factors) == 1 and self._is_input(each.factors[0]) for each in addends)

    def _is_input(self, id: int) -> bool:
        at = self._source(id)
        if at.opcode == Op.Load:
            return self._ctx.type_of(at.args[0]).storage not in _OWN_MEMORY
        if at.opcode in (Op.CompositeExtract, Op.VectorShuffle, Op.CompositeConstruct):
            return all(map(self._is_input, at.operand_ids()))
        return at.opcode in (Op.ConvertSToF, Op.ConvertUToF) or not self._ctx.function_of(at)


def _users(ctx: Context, id: int) -> list[Instruction]:
    return [user for user in ctx.users(id) if ctx.function_of(user) and not is_debug(ctx, user)]


def _stored_values(flow: Flow) -> dict[int, int]:
    """For each load of a local variable that can only get one value, that value."""
    ctx, found = flow.ctx, {}
    for function in flow.functions:
        only_store: dict[int, Instruction | None] = {}  # of each variable that is only loaded and stored whole
        for variable in (i for i in function.blocks[0].body if i.opcode == Op.Variable):
            others = [user for user in _users(ctx, variable.id) if user.opcode != Op.Load]
            if all(user.opcode == Op.Store and user.args[0] == variable.id for user in others):
                only_store[variable.id] = others[0] if len(others) == 1 else None
        for block in function.blocks:
            latest: dict[int, int] = {}
            for i in (i for i in block.body if i.opcode in (Op.Load, Op.Store) and i.args[0] in only_store):
                if i.opcode == Op.Store:
                    latest[i.args[0]] = i.args[1]
                elif i.args[0] in latest:
                    found[i.id] = latest[i.args[0]]
                elif store := only_store[i.args[0]]:
                    home = ctx.block_of(store)
                    if home and home is not block and ctx.dominators(function).dominates(home.id, block.id):
                        found[i.id] = store.args[1]
    return found
