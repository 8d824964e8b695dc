"""Finds the sums that a compiler may fuse and reorder, also where local variables hold their parts.

Vulkan lets a compiler evaluate `a * b - (c + d)` in any order ("Evaluation of Expressions"), so its error has to be
bounded as a whole. The instructions of such an expression form a *tree*, whose *root* is the last addition. This module
flattens each tree into its addends, here `+a*b, -c, -d`, and `operations.py` computes their sum with a random error.
"""

from functools import cache, cached_property
from typing import NamedTuple

from gpuval.instrument.rounding.precision import FloatControls
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.local_variables import LocalVariables
from gpuval.spirv.enums import Op, StorageClass
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction

SUM_OPCODES = (Op.FAdd, Op.FSub)
_PRODUCTS = (Op.FMul, Op.VectorTimesScalar)
_SCALINGS = (*_PRODUCTS, Op.FDiv)
_MERGEABLE = (*SUM_OPCODES, *_SCALINGS, Op.FNegate, Op.Dot)
# Memory that may hold what this shader computed.
_COMPUTED_MEMORY = (StorageClass.Function, StorageClass.Private, StorageClass.Workgroup, StorageClass.Output)
_MAX_ADDENDS = 8  # a longer sum is taken in parts


class Summand(NamedTuple):
    """One addend of a sum in the original."""

    negative: bool
    factors: tuple[int, ...]  # the id of a value, or those of the two factors of a product


class SumFinder:
    """An analysis that flattens each tree of additions, negations and products into one list of addends.

    `sums` has the addends by the instruction at the root of each tree. `absorbed` has the inner instructions that
    nothing but their tree uses, which need no error of their own. It is empty without `absorbs_inner_parts`.
    """

    def __init__(self, flow: Flow, controls: FloatControls, absorbs_inner_parts: bool) -> None:
        self._ctx, self._code, self._controls = flow.ctx, flow.code, controls
        self._forwarded: dict[int, int] = {}  # the value that a load of a local variable is sure to get
        for function in flow.functions:
            self._forwarded |= flow.ctx.analysis(LocalVariables).forwarded_values(function)
        self._is_made_of_inputs = cache(self._is_made_of_inputs_uncached)
        self._additions_left = 0  # that the tree being flattened may still take in
        self.sums: dict[Instruction, list[Summand]] = {}
        self.absorbed: set[Instruction] = set()
        for root in reversed(flow.code):  # a root comes after its tree
            if root.opcode in SUM_OPCODES and root not in self.absorbed and self._may_rearrange(root):
                self._additions_left = _MAX_ADDENDS - 1
                addends = self._flatten_sum(root, root=root, negative=False, may_absorb=absorbs_inner_parts)
                if not self._is_lone_addition(root, addends):
                    self.sums[root] = addends

    def is_chained(self, instruction: Instruction) -> bool:
        """Tell whether it multiplies or divides the result of other arithmetic, and may be rearranged with that."""
        if instruction.opcode not in _SCALINGS:
            return False
        sources = map(self._find_source, instruction.operand_ids())
        return any(each.opcode in (*_SCALINGS, *SUM_OPCODES) and self._may_merge(each, instruction) for each in sources)

    def find_sum_behind(self, factor: int, product: Instruction) -> Instruction | None:
        """Return the addition whose result is this factor, if a compiler may multiply the product out over it."""
        source = self._find_source(factor)
        if source.opcode == Op.FNegate:
            (negated,) = source.operand_ids()
            source = self._find_source(negated)
        is_sum = source.opcode in SUM_OPCODES and self._may_merge(source, product)
        return source if is_sum and self._may_reorder(product) else None

    @cached_property
    def intermediates(self) -> set[Instruction]:
        """The arithmetic that a compiler may merge with later arithmetic, so that its own result need never exist."""
        found = set()
        for user in self._code:
            if user.opcode in _MERGEABLE:
                sources = map(self._find_source, user.operand_ids())
                found |= {each for each in sources if each.opcode in _MERGEABLE and self._may_merge(each, user)}
        return found

    def _may_reorder(self, instruction: Instruction) -> bool:
        return not self._controls.find_rules(instruction, self._ctx.types.scalar(instruction.type).width).keeps_order

    def _may_rearrange(self, instruction: Instruction) -> bool:
        """Tell whether an instruction's rules let a compiler fuse and reorder it."""
        width = self._ctx.types.scalar(instruction.type).width
        return width in self._controls.by_width and not self._controls.find_rules(instruction, width).precise

    def _may_merge(self, part: Instruction, root: Instruction) -> bool:
        """Tell whether a compiler may rearrange two instructions together. They must be under the same rules."""
        if not self._may_rearrange(root):
            return False
        width = self._ctx.types.scalar(root.type).width
        return self._controls.find_rules(part, width) == self._controls.find_rules(root, width)

    def _flatten_sum(self, sum_: Instruction, root: Instruction, negative: bool, may_absorb: bool) -> list[Summand]:
        """Return the addends of an FAdd or FSub in the tree of `root`, with their signs flipped if `negative`.

        `may_absorb` says that nothing but the root needs its result, so that its operands may join `absorbed`.
        """
        self._additions_left -= 1
        left, right = sum_.operand_ids()
        right_is_negative = not negative if sum_.opcode == Op.FSub else negative
        addends = self._flatten_operand(left, root, negative, may_absorb)
        return addends + self._flatten_operand(right, root, right_is_negative, may_absorb)

    def _flatten_operand(self, id: int, root: Instruction, negative: bool, may_absorb: bool) -> list[Summand]:
        """Return the addends that one operand in a tree comes to."""
        source = self._find_source(id)
        if not self._joins_tree(source, root):
            return [Summand(negative, (id,))]
        passes_through_variable = source.id != id  # which other code may read
        may_absorb = may_absorb and not passes_through_variable and len(self._list_users(id)) == 1
        if may_absorb:
            self.absorbed.add(source)
        if source.opcode in _PRODUCTS:
            return [Summand(negative, tuple(source.operand_ids()))]
        if source.opcode == Op.FNegate:
            (negated,) = source.operand_ids()
            return self._flatten_operand(negated, root, not negative, may_absorb)
        return self._flatten_sum(source, root, negative, may_absorb)

    def _joins_tree(self, source: Instruction, root: Instruction) -> bool:
        """Tell whether the instruction behind an operand is flattened too, rather than taken as one addend."""
        if source.opcode in SUM_OPCODES:
            return self._additions_left > 0 and self._may_merge(source, root) and self._may_reorder(root)
        return source.opcode in (*_PRODUCTS, Op.FNegate) and self._may_merge(source, root)

    def _find_source(self, id: int) -> Instruction:
        """Return the instruction that computes a value, looking through local variables of full precision."""
        while id in self._forwarded and not self._controls.is_relaxed(id):
            id = self._forwarded[id]
        return self._ctx.definition(id)

    def _is_lone_addition(self, sum_: Instruction, addends: list[Summand]) -> bool:
        """Tell whether it adds two inputs and is no factor, so that there is nothing to rearrange it with.

        Such an addition stays out of `sums`, and gets the tighter bound of one correct rounding.
        """
        if len(addends) > 2 or any(user.opcode in _PRODUCTS for user in self._list_users(sum_.id)):
            return False
        if any(self._find_source(id).opcode == Op.FNegate for id in sum_.operand_ids()):
            return False
        return all(len(each.factors) == 1 and self._is_made_of_inputs(each.factors[0]) for each in addends)

    def _is_made_of_inputs_uncached(self, id: int) -> bool:
        """Tell whether no float arithmetic of this shader can have gone into a value."""
        source = self._find_source(id)
        if source.opcode == Op.Load:
            (pointer, *_) = source.operand_ids()
            return self._ctx.type_of(pointer).storage not in _COMPUTED_MEMORY
        if source.opcode in (Op.CompositeExtract, Op.VectorShuffle, Op.CompositeConstruct):
            return all(map(self._is_made_of_inputs, source.operand_ids()))
        is_constant = not self._ctx.function_of(source)
        return is_constant or source.opcode in (Op.ConvertSToF, Op.ConvertUToF)

    def _list_users(self, id: int) -> list[Instruction]:
        """Return the code that uses a value, without its names, decorations and debug information."""
        ctx = self._ctx
        return [user for user in ctx.users(id) if ctx.function_of(user) and not is_debug(ctx, user)]
