"""Tells when a derivative is taken in a quad of pixels that has diverged, or lost one to a discard.

A derivative cannot tell that itself. So each branch that decides whether it runs asks first, while the quad is still
whole, if all four pixels agree.
"""

from collections.abc import Sequence
from functools import reduce
from operator import or_

from gpuval.instrument.control import PrivateWord
from gpuval.instrument.copies import InstrumentedCopy
from gpuval.instrument.protocol import Instrument
from gpuval.instrument.undefined_values import Condition, UndefinedValues, can_replace
from gpuval.instrument.walker import Visit
from gpuval.spirv.analysis.reachability import BitNumbering, ReachableBits
from gpuval.spirv.edit.values import Value
from gpuval.spirv.enums import Capability, ExecutionModel, Op
from gpuval.spirv.ir.grammar import OP_CLASSES, OP_NAMES
from gpuval.spirv.ir.module import Block, Instruction

_KILLS = (Op.Kill, Op.TerminateInvocation)
_TAKING_DERIVATIVES = frozenset(
    opcode
    for opcode, name in OP_NAMES.items()
    if opcode == Op.ImageQueryLod or name.endswith("ImplicitLod") or OP_CLASSES[opcode] == "Derivative"
)
# Blocks that end in a branch, each with whether a quad that splits there is surely incomplete afterwards.
_Branches = dict[Block, bool]


def takes_derivative(instruction: Instruction) -> bool:
    return instruction.opcode in _TAKING_DERIVATIVES


class Divergence(Instrument):
    """The instrument that notes, for each branch ahead of a derivative, whether it ever split the quad."""

    opcodes = _TAKING_DERIVATIVES | {Op.BranchConditional, Op.Switch}

    def __init__(self, copy: InstrumentedCopy, undefined_values: UndefinedValues) -> None:
        super().__init__(copy)
        self._values = undefined_values
        self._known: dict[Block, _Branches] = {}
        self._block_bits = BitNumbering[int]()
        self._later_blocks = ReachableBits(self._describe_block)  # the blocks that each one leads to, by its label
        self._ahead = self._find_branches_ahead()  # by the block of each derivative
        branches = {branch for found in self._ahead.values() for branch in found}
        self._split = {branch: PrivateWord(self.emit) for branch in sorted(branches, key=lambda block: block.id)}
        if self._split:
            self.emit.ctx.add_capability(Capability.DerivativeControl)

    def _find_branches_ahead(self) -> dict[Block, _Branches]:
        flow = self.flow
        if flow.interface.entry.model != ExecutionModel.Fragment or flow.opcodes.isdisjoint(_TAKING_DERIVATIVES):
            return {}
        # A discard in the entry function is an exit like any other. One in a function that it calls is not seen there.
        before_discards: _Branches = {}
        for function in flow.functions[1:]:
            for block in function.blocks:
                if block.terminator.opcode in _KILLS:
                    direct = flow.deciders_of(block)
                    before_discards |= {branch: branch in direct for branch in self._find_deciding_branches(block)}
        blocks = (flow.ctx.block_of(each) for each in flow.code if takes_derivative(each))
        return {block: before_discards | self._find_deciding_branches(block) for block in blocks if block}

    def _find_deciding_branches(self, block: Block) -> _Branches:
        """Return all the branches that decide whether a block runs, in its own function and in the callers."""
        if block in self._known:
            return self._known[block]
        flow, found = self.flow, self._known.setdefault(block, {})
        function = flow.ctx.function_of(block.label)
        assert function
        direct = flow.deciders_of(block)
        own_bit = self._block_bits.bit_of(block.id)
        pending = list(direct)
        while pending:
            if (branch := pending.pop()) not in found:
                always_leads_here = all(self._later_blocks[label] & own_bit for label in branch.successors())
                found[branch] = branch in direct or not always_leads_here
                pending += flow.deciders_of(branch)
        calls = flow.calls[function.id]
        for caller in filter(None, map(flow.ctx.block_of, calls)):
            found |= {branch: sure and len(calls) == 1 for branch, sure in self._find_deciding_branches(caller).items()}
        return found

    def _describe_block(self, label: int) -> tuple[int, Sequence[int]]:
        """Return a block's own bit, and the labels of its successors."""
        block = self.flow.ctx.block_of(self.flow.ctx.definition(label))
        assert block
        return self._block_bits.bit_of(label), block.successors()

    def before(self, visit: Visit) -> None:
        if visit.block not in self._split or takes_derivative(visit.original):
            return
        emit = self.emit
        choice = self.copy.walker.current(visit.original.operand_ids()[0])  # the condition or the selector
        word = emit.to_uint(choice) if visit.opcode == Op.Switch else emit.select(choice, 1, 0)
        # The first step sees the two pixels beside this one, and the second the one across.
        beside = emit(Op.FwidthFine, emit.convert(Op.ConvertUToF, word, emit.float32))
        split = (beside + emit(Op.FwidthFine, beside)).differs(0.0)
        self._split[visit.block].set_bits(emit.select(split, 1, 0))

    def after(self, visit: Visit) -> None:
        ahead = self._ahead.get(visit.block)
        if not (ahead and can_replace(self.flow.ctx, visit.original.type)):
            return
        what = "a derivative" if OP_CLASSES[visit.opcode] == "Derivative" else "an implicit level of detail"
        surely = self._has_split([branch for branch, sure in ahead.items() if sure])
        perhaps = self._has_split([branch for branch, sure in ahead.items() if not sure])
        self._values.replace(visit, f"{what} in divergent flow or after a discard", Condition(surely, perhaps))

    def _has_split(self, branches: list[Block]) -> Value | None:
        """Emit the test of whether any of these branches has split the quad. Return None if there are none."""
        if not branches:
            return None
        return reduce(or_, [self._split[branch].load() for branch in branches]).differs(0)
