"""Which blocks can run at all, and which branches decide whether a block does."""

from __future__ import annotations

from collections.abc import Iterator

from gpuval.spirv.analysis.cfg import Cfg, FlowAnalysis, PostDominators, find_deciders
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Block, Function


class ControlDependence(FlowAnalysis):
    """For each block of a function, the blocks whose branch directly decides whether it runs. All by label."""

    built_on = (Cfg, PostDominators)

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        cfg, tree = ctx.cfg(function), ctx.post_dominators(function)
        deciders = find_deciders({label: cfg.successors[label] for label in cfg.order}, tree.parents)
        self.deciders = {label: deciders[label] for label in cfg.blocks}


def reachable_blocks(ctx: Context, entry_function: int) -> Iterator[Block]:
    """Yield the blocks that a path leads to, minding constant branches and OpUnreachable. Some may still never run."""
    start = ctx.function(entry_function)
    pending, seen = [(start, block) for block in start.blocks[:1]], set()
    while pending:
        function, block = pending.pop()
        if block in seen or is_only_unreachable(ctx, block):
            continue
        seen.add(block)
        yield block
        pending += [(function, ctx.cfg(function).blocks[label]) for label in reversed(_taken(ctx, block))]
        callees = (ctx.function(i.args[0]) for i in block.body if i.opcode == Op.FunctionCall)
        pending += [(callee, first) for callee in callees for first in callee.blocks[:1]]


def is_only_unreachable(ctx: Context, block: Block) -> bool:
    """Tell whether the block does nothing but declare that it never runs."""
    idle = (Op.Unreachable, Op.Phi, Op.Undef, Op.Nop)
    return block.terminator.opcode == Op.Unreachable and all(i.opcode in idle or is_debug(ctx, i) for i in block.body)


def _taken(ctx: Context, block: Block) -> list[int]:
    last = block.terminator
    constant = ctx.constants.get(last.args[0]) if last.opcode in (Op.BranchConditional, Op.Switch) else None
    if not constant:
        return block.successors()
    if last.opcode == Op.BranchConditional:
        return [last.args[1 if constant.value else 2]]
    width, mask = max(constant.type.width // 32, 1), (1 << constant.type.width) - 1
    for at in last.id_positions[2:]:
        if sum(word << 32 * n for n, word in enumerate(last.args[at - width : at])) & mask == constant.bits & mask:
            return [last.args[at]]
    return [last.args[1]]
