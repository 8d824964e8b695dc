"""Tells when a derivative is taken in a quad of pixels that has diverged, or lost one to a discard.

A derivative cannot tell that itself. So each branch that decides whether it runs asks first, while the quad is still
whole, if all four pixels agree.
"""

from collections.abc import Mapping

from gpuval.instrument.domains import Undefined
from gpuval.instrument.emit import IdEmitter
from gpuval.instrument.undefined_values import Condition
from gpuval.spirv.analysis.cfg import reverse_post_order
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.enums import Capability, ExecutionModel, Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Block, Instruction

_KILLS = (Op.Kill, Op.TerminateInvocation)


def takes_derivative(instruction: Instruction) -> bool:
    implicit = instruction.opcode == Op.ImageQueryLod or instruction.name.endswith("ImplicitLod")
    return implicit or OP_CLASSES[instruction.opcode] == "Derivative"


class Divergence:
    """The instrument that notes, for each branch ahead of a derivative, whether it ever split the quad."""

    def __init__(self, emit: IdEmitter, flow: Flow) -> None:
        self.emit, self.flow = emit, flow
        self._known: dict[Block, dict[Block, bool]] = {}
        fragment = flow.interface.entry.model == ExecutionModel.Fragment
        blocks = {flow.ctx.block_of(i) for i in flow.code if fragment and takes_derivative(i)}
        # A discard in the entry function is an exit like any other. One in a function that it calls is not seen there.
        kills = [b for f in flow.functions[1:] for b in f.blocks if b.terminator.opcode in _KILLS and blocks]
        killers = {branch: branch in flow.deciders_of(kill) for kill in kills for branch in self._branches(kill)}
        self._ahead = {block: killers | self._branches(block) for block in blocks if block}
        branches = {branch for found in self._ahead.values() for branch in found}
        self._split = {branch: emit.counter() for branch in sorted(branches, key=lambda block: block.id)}
        if self._split:
            emit.ctx.add_capability(Capability.DerivativeControl)

    def _branches(self, block: Block) -> dict[Block, bool]:
        """All that decide whether it runs, each with whether a split there surely leaves the quad incomplete."""
        if block in self._known:
            return self._known[block]
        flow, found = self.flow, self._known.setdefault(block, {})
        function = flow.ctx.function_of(block.label)
        assert function
        cfg, direct = flow.ctx.cfg(function), flow.deciders_of(block)
        pending, leading = list(direct), set(reverse_post_order(block.id, cfg.predecessors))
        while pending:
            if (branch := pending.pop()) not in found:
                found[branch] = branch in direct or not leading.issuperset(branch.successors())
                pending += flow.deciders_of(branch)
        calls = flow.calls[function.id]
        for caller in filter(None, map(flow.ctx.block_of, calls)):
            found |= {branch: sure and len(calls) == 1 for branch, sure in self._branches(caller).items()}
        return found

    def before_branch(self, block: Block, renamed: Mapping[int, int]) -> None:
        if block not in self._split:
            return
        emit, last = self.emit, block.terminator
        value = renamed.get(last.args[0], last.args[0])
        word = (
            emit.to_uint(value, self.flow.ctx.type_of(last.args[0]).id)
            if last.opcode == Op.Switch
            else emit.choose(value, 1)
        )
        # The first step sees the two pixels beside this one, and the second the one across.
        beside = emit(Op.FwidthFine, emit.float, emit(Op.ConvertUToF, emit.float, word))
        spread = emit(Op.FAdd, emit.float, beside, emit(Op.FwidthFine, emit.float, beside))
        split = emit(Op.FUnordNotEqual, emit.bool, spread, emit.constant(emit.float, 0.0))
        emit.update(self._split[block], Op.BitwiseOr, emit.choose(split, 1))

    def of(self, original: Instruction, block: Block) -> Undefined | None:
        if not (self._ahead.get(block) and takes_derivative(original)):
            return None
        what = "a derivative" if OP_CLASSES[original.opcode] == "Derivative" else "an implicit level of detail"
        sure, unsure = ([b for b, surely in self._ahead[block].items() if surely is kind] for kind in (True, False))
        return f"{what} in divergent flow or after a discard", Condition(self._any(sure), self._any(unsure))

    def _any(self, branches: list[Block]) -> int:
        emit, word = self.emit, self.emit.word(0)
        for branch in branches:
            word = emit(Op.BitwiseOr, emit.uint, word, emit(Op.Load, emit.uint, self._split[branch]))
        return emit(Op.INotEqual, emit.bool, word, emit.word(0)) if branches else 0
