"""Finds the sums that a compiler may fuse and reorder, also where local variables hold their parts."""

from functools import cache
from math import prod
from typing import NamedTuple

from gpuval.instrument.rounding.precision import FloatControls, FloatRules
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.local_variables import LocalVariables
from gpuval.spirv.analysis.pointers import choices_of
from gpuval.spirv.analysis.reachability import BitNumbering, ReachableBits
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Function, Instruction
from gpuval.spirv.loops import Loops
from gpuval.spirv.trips import TripCounts

_SUMS = (Op.FAdd, Op.FSub)
_PRODUCTS = (Op.FMul, Op.VectorTimesScalar)
_SCALINGS = (*_PRODUCTS, Op.FDiv)
_COMPUTED_MEMORY = (StorageClass.Function, StorageClass.Private, StorageClass.Workgroup, StorageClass.Output)
_MAX_ADDENDS = 8  # a longer sum is taken in parts
_MAX_UNROLLED = 256  # iterations, beyond which no compiler is taken to unroll a loop


class Summand(NamedTuple):
    """One addend of a sum in the original."""

    negative: bool
    factors: tuple[int, ...]  # the id of a value, or those of the two factors of a product


class SumFinder:
    """An analysis that flattens each tree of additions, negations and products into one list of addends.

    `sums` has the addends by the instruction at the root of each tree. `absorbed` has the inner instructions that
    nothing but their tree uses, which need no move of their own. It stays empty without `absorbs`.
    """

    def __init__(self, flow: Flow, controls: FloatControls, absorbs: bool) -> None:
        self._ctx, self._controls = flow.ctx, controls
        self._forwarded: dict[int, int] = {}  # the value that a load of a local variable is sure to get
        for function in flow.functions:
            self._forwarded |= flow.ctx.analysis(LocalVariables).forwarded_values(function)
        self._is_input = cache(self._is_made_of_inputs)
        self._additions_left = 0  # that the tree being flattened may still take in
        self.sums: dict[Instruction, list[Summand]] = {}
        self.absorbed: set[Instruction] = set()
        for root in reversed(flow.code):  # a root comes after its tree
            if root.opcode in _SUMS and root not in self.absorbed and self._may_rearrange(root, root):
                self._additions_left = _MAX_ADDENDS - 1
                addends = self._flatten_sum(root, root, negative=False, only_for_root=absorbs)
                if not self._stands_alone(root, addends):
                    self.sums[root] = addends

    def is_chained(self, instruction: Instruction) -> bool:
        """Tell whether it multiplies or divides the result of other arithmetic, and may be rearranged with that."""
        if instruction.opcode not in _SCALINGS:
            return False
        sources = map(self._find_source, instruction.operand_ids())
        return any(each.opcode in (*_SCALINGS, *_SUMS) and self._may_rearrange(each, instruction) for each in sources)

    def _may_rearrange(self, instruction: Instruction, root: Instruction) -> bool:
        """Tell whether both instructions are under the same rules, and those let a compiler fuse and reorder them."""
        width = self._ctx.types.scalar(root.type).width
        if width not in self._controls.by_width:
            return False
        rules = self._controls.find_rules(instruction, width)
        return not rules.precise and (instruction is root or rules == self._controls.find_rules(root, width))

    def _flatten_sum(self, sum_: Instruction, root: Instruction, negative: bool, only_for_root: bool) -> list[Summand]:
        """Return the addends of an FAdd or FSub. `only_for_root` says that nothing but the root needs its result."""
        self._additions_left -= 1
        left, right = sum_.operand_ids()
        right_is_negative = not negative if sum_.opcode == Op.FSub else negative
        addends = self._flatten_operand(left, root, negative, only_for_root)
        return addends + self._flatten_operand(right, root, right_is_negative, only_for_root)

    def _flatten_operand(self, id: int, root: Instruction, negative: bool, only_for_root: bool) -> list[Summand]:
        """Return the addends that one operand in a tree comes to."""
        source = self._find_source(id)
        has_room = source.opcode in _SUMS and self._additions_left > 0
        if not ((has_room or source.opcode in (*_PRODUCTS, Op.FNegate)) and self._may_rearrange(source, root)):
            return [Summand(negative, (id,))]
        only_for_root = only_for_root and source.id == id and len(self._list_users(id)) == 1
        if only_for_root:
            self.absorbed.add(source)
        if source.opcode in _PRODUCTS:
            return [Summand(negative, tuple(source.operand_ids()))]
        if source.opcode == Op.FNegate:
            (negated,) = source.operand_ids()
            return self._flatten_operand(negated, root, not negative, only_for_root)
        return self._flatten_sum(source, root, negative, only_for_root)

    def _find_source(self, id: int) -> Instruction:
        """Return the instruction that computes a value, looking through local variables of full precision."""
        while id in self._forwarded and not self._controls.is_relaxed(id):
            id = self._forwarded[id]
        return self._ctx.definition(id)

    def _stands_alone(self, sum_: Instruction, addends: list[Summand]) -> bool:
        """Tell whether it adds two inputs and is no factor, so that there is nothing to rearrange it with."""
        if len(addends) > 2 or any(user.opcode in _PRODUCTS for user in self._list_users(sum_.id)):
            return False
        if any(self._find_source(id).opcode == Op.FNegate for id in sum_.operand_ids()):
            return False
        return all(len(each.factors) == 1 and self._is_input(each.factors[0]) for each in addends)

    def _is_made_of_inputs(self, id: int) -> bool:
        """Tell whether no float arithmetic of this shader can have gone into a value."""
        source = self._find_source(id)
        if source.opcode == Op.Load:
            (pointer, *_) = source.operand_ids()
            return self._ctx.type_of(pointer).storage not in _COMPUTED_MEMORY
        if source.opcode in (Op.CompositeExtract, Op.VectorShuffle, Op.CompositeConstruct):
            return all(map(self._is_input, source.operand_ids()))
        is_constant = not self._ctx.function_of(source)
        return is_constant or source.opcode in (Op.ConvertSToF, Op.ConvertUToF)

    def _list_users(self, id: int) -> list[Instruction]:
        """Return the code that uses a value, without its names, decorations and debug information."""
        ctx = self._ctx
        return [user for user in ctx.users(id) if ctx.function_of(user) and not is_debug(ctx, user)]


class LoopSums:
    """An analysis of the additions in short loops that lead to a later sum.

    Once a compiler has unrolled such a loop, it may reorder them with that sum, whose bound must then count them.
    """

    def __init__(self, flow: Flow, controls: FloatControls) -> None:
        self._flow, self._ctx, self._controls = flow, flow.ctx, controls
        self._additions = BitNumbering[Instruction]()
        self._additions_behind = ReachableBits(self._describe_value)
        self._count_steps = cache(self._count_steps_uncached)  # many sums may load the same accumulator

    def count_earlier_steps(self, sum_: Instruction, addends: list[Summand], rules: FloatRules) -> int:
        """Return how many additions in unrollable loops may have made the addends of a sum under these rules."""
        if Op.LoopMerge not in self._flow.opcodes:
            return 0
        additions = 0
        for addend in addends:
            if len(addend.factors) == 1:
                additions |= self._additions_behind[addend.factors[0]]
        width = self._ctx.types.scalar(sum_.type).width
        return self._count_steps(additions, self._ctx.function_of(sum_), self._find_loops_around(sum_), width, rules)

    def _count_steps_uncached(
        self, additions: int, function: Function, own_loops: frozenset[int], width: int, rules: FloatRules
    ) -> int:
        """Return how often a set of additions runs in loops of the function other than `own_loops`."""
        trips = self._ctx.analysis(TripCounts, function).by_header
        steps = 0
        for addition in self._additions.items_in(additions):
            if self._ctx.function_of(addition) is not function or self._controls.find_rules(addition, width) != rules:
                continue
            headers = self._find_loops_around(addition) - own_loops
            if headers and all(header in trips for header in headers):
                iterations = prod(trips[header].count for header in headers)
                if iterations <= _MAX_UNROLLED:
                    steps += iterations
            if steps >= _MAX_UNROLLED:
                return _MAX_UNROLLED
        return steps

    def _describe_value(self, id: int) -> tuple[int, list[int]]:
        """Return the bit of a value that is an addition in a loop, or else the values that it may be a copy of.

        A negative id stands for all that the dependence graph says may be assigned to the variable of that id.
        """
        if id < 0:
            return 0, self._flow.assigned.get(-id, [])
        definition = self._ctx.definition(id)
        if definition.opcode == Op.Load:
            (pointer, *_) = definition.operand_ids()
            return 0, [-self._flow.origin(pointer).root.id]
        if definition.opcode == Op.Phi:
            return 0, list(choices_of(definition))
        if definition.opcode in _SUMS and self._find_loops_around(definition):
            return self._additions.bit_of(definition), []
        return 0, []

    def _find_loops_around(self, instruction: Instruction) -> frozenset[int]:
        """Return the headers of the loops that hold an instruction."""
        function, block = self._ctx.function_of(instruction), self._ctx.block_of(instruction)
        assert function and block
        return frozenset(loop.header for loop in self._ctx.analysis(Loops, function).around(block.id))
