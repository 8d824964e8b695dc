"""How often each loop runs, where scalar evolution can tell."""

import operator
from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

from gpuval.spirv.analysis.base import FunctionAnalysis
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.evolution import Evolution, Recurrence
from gpuval.spirv.ir.module import Block, Function
from gpuval.spirv.loops import Loop, Loops

_Test = Callable[[int, int], bool]

# Each compare's test, and whether it reads its operands as signed.
_COMPARES: dict[int, tuple[_Test, bool]] = {
    Op.IEqual: (operator.eq, True),
    Op.INotEqual: (operator.ne, True),
    Op.SLessThan: (operator.lt, True),
    Op.SLessThanEqual: (operator.le, True),
    Op.SGreaterThan: (operator.gt, True),
    Op.SGreaterThanEqual: (operator.ge, True),
    Op.ULessThan: (operator.lt, False),
    Op.ULessThanEqual: (operator.le, False),
    Op.UGreaterThan: (operator.gt, False),
    Op.UGreaterThanEqual: (operator.ge, False),
}


@dataclass(frozen=True)
class Trips:
    """The trip count of one loop, exact or an upper bound."""

    count: int
    exact: bool  # otherwise the loop has another way out, and this is the most


class TripCounts(FunctionAnalysis):
    """The known trip counts of a function's loops, by loop header.

    A trip is an iteration that gets by the exit test, or any iteration where the test comes last.
    """

    built_on = (Evolution,)

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        cfg, loops = ctx.cfg(function), ctx.analysis(Loops, function)
        exits: dict[Loop, list[Block]] = {loop: [] for loop in loops.by_header.values()}
        for label, innermost in loops.innermost.items():
            block = cfg.blocks[label]
            if innermost.merge in cfg.successors[label]:
                exits[innermost].append(block)
            elif not cfg.successors[label] and block.terminator.opcode != Op.Unreachable:
                for loop in loops.around(label):
                    exits[loop].append(block)
        self.by_header: dict[int, Trips] = {}
        for loop, blocks in exits.items():
            if counts := [count for block in blocks if (count := self._count(loop, block)) is not None]:
                self.by_header[loop.header] = Trips(min(counts), len(blocks) == 1)

    def _count(self, loop: Loop, block: Block) -> int | None:
        ctx, branch = self._ctx, block.terminator
        if branch.opcode != Op.BranchConditional or not ctx.dominators(self.function).dominates(
            block.id, loop.latch or 0
        ):
            return None
        compare, leaves_on = ctx.definition(branch.args[0]), branch.args[1] == loop.merge
        if compare.opcode == Op.LogicalNot:
            compare, leaves_on = ctx.definition(compare.args[0]), not leaves_on
        if compare.opcode not in _COMPARES:
            return None
        a, b = map(ctx.analysis(Evolution, self.function).of, compare.args)
        if not a or not b or not {a.loop, b.loop} <= {None, loop.header}:
            return None
        first = _first_pass(a, b, *_COMPARES[compare.opcode], ctx.type_of(compare.args[0]).width, leaves_on)
        return None if first is None else first + (block.id == loop.latch)


def _first_pass(a: Recurrence, b: Recurrence, test: _Test, signed: bool, width: int, outcome: bool) -> int | None:
    """The first pass in which the test has this outcome, unless an operand wraps round before."""
    if not 0 < width <= 64:
        return None
    size = 1 << width
    low = -size // 2 if signed else 0
    lines = [((each.start - low) % size + low, (each.step + size // 2) % size - size // 2) for each in (a, b)]
    room = (((low + size - 1 if step > 0 else low) - start) // step + 1 for start, step in lines if step)
    passes = range(min(1 << 62, min(room, default=1)))
    gap, closing = lines[0][0] - lines[1][0], lines[0][1] - lines[1][1]
    # The outcome can change only where the two lines meet.
    meeting = bisect_left(passes, True, key=lambda n: (gap + closing * n) * gap <= 0)
    candidates = (n for n in (0, meeting, meeting + 1) if n in passes)
    return next((n for n in candidates if test(gap + closing * n, 0) == outcome), None)
