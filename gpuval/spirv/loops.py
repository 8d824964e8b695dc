"""Structured control flow: the constructs that each block is in, and the loops among them."""

from collections.abc import Iterator
from dataclasses import dataclass

from gpuval.spirv.analysis.cfg import Dominators, FlowAnalysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Function


class Structure(FlowAnalysis):
    """The nesting of structured control flow: the header of the innermost construct around each reachable block.

    A header is outside its own construct.
    """

    built_on = (Dominators,)

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        cfg, dominators = ctx.cfg(function), ctx.dominators(function)
        self.header: dict[int, int | None] = {}
        named: dict[int, int | None] = {}  # merge blocks and continue targets, placed by their headers
        for label in cfg.order:
            above = dominators.parent(label)
            inherited = above if not above or cfg.blocks[above].merge else self.header[above]
            self.header[label] = named.get(label, inherited)
            if merge := cfg.blocks[label].merge:
                named.setdefault(merge.args[0], self.header[label])
                if merge.opcode == Op.LoopMerge:
                    named[merge.args[1]] = label


@dataclass(frozen=True)
class Loop:
    """One structured loop: its header, merge and latch blocks, and where it is nested."""

    header: int
    merge: int
    latch: int | None  # the block that branches back, if one can be reached
    parent: int | None  # the header of the loop around it
    depth: int  # 1 for an outermost loop


class Loops(FlowAnalysis):
    """The loops of a function, and the innermost one around each block."""

    built_on = (Structure,)

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        cfg, dominators = ctx.cfg(function), ctx.dominators(function)
        self.by_header: dict[int, Loop] = {}  # outer before inner
        self.innermost: dict[int, Loop] = {}  # by block; a loop holds its own header
        for label, header in ctx.analysis(Structure, function).header.items():
            around = self.innermost.get(header or 0)
            if (merge := cfg.blocks[label].merge) and merge.opcode == Op.LoopMerge:
                latch = next((each for each in cfg.predecessors[label] if dominators.dominates(label, each)), None)
                parent, depth = (around.header, around.depth + 1) if around else (None, 1)
                around = self.by_header[label] = Loop(label, merge.args[0], latch, parent, depth)
            if around:
                self.innermost[label] = around

    def around(self, label: int) -> Iterator[Loop]:
        """The loops that hold a block, innermost first."""
        loop = self.innermost.get(label)
        while loop:
            yield loop
            loop = self.by_header.get(loop.parent or 0)
