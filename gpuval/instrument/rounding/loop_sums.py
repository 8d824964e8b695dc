"""Counts the additions in short loops that lead to a later sum.

In `for (n = 0; n < 48; n++) sum += x; result = 1.0 + sum;` a compiler may unroll the loop, and then add all 49 terms in
any order. So the error allowed for the last addition must count 48 earlier steps. `operations.py` asks for that count.

A set of additions is kept as an integer with one bit for each, which `BitNumbering` hands out. `ReachableBits` unites
those sets along a graph, here from a value back through the loads and phis that it may be a copy of.
"""

from functools import cache
from math import prod

from gpuval.instrument.rounding.expressions import SUM_OPCODES, Summand
from gpuval.instrument.rounding.precision import FloatControls, FloatRules
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.pointers import choices_of
from gpuval.spirv.analysis.reachability import BitNumbering, ReachableBits
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Function, Instruction
from gpuval.spirv.loops import Loops
from gpuval.spirv.trips import TripCounts

_MAX_UNROLLED = 256  # iterations, beyond which no compiler is taken to unroll a loop


class LoopSums:
    """An analysis of which additions in loops each value may come from, and of how often those run."""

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
                (value,) = addend.factors
                additions |= self._additions_behind[value]
        width = self._ctx.types.scalar(sum_.type).width
        return self._count_steps(additions, self._ctx.function_of(sum_), self._find_loops_around(sum_), width, rules)

    def _count_steps_uncached(
        self, additions: int, function: Function, own_loops: frozenset[int], width: int, rules: FloatRules
    ) -> int:
        """Return how often a set of additions runs in unrollable loops of the function, up to _MAX_UNROLLED.

        `own_loops` are the headers of the loops around the later sum, which repeat it too and so do not count.
        """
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
        """Describe one node of the graph: return its own set of additions, and the nodes that it may be a copy of.

        A node is a value's id, or a variable's id negated, which stands for all that may be stored in that variable.
        """
        if id < 0:
            return 0, self._flow.assigned.get(-id, [])
        definition = self._ctx.definition(id)
        if definition.opcode == Op.Load:
            (pointer, *_) = definition.operand_ids()
            return 0, [-self._flow.origin(pointer).root.id]
        if definition.opcode == Op.Phi:
            return 0, list(choices_of(definition))
        if definition.opcode in SUM_OPCODES and self._find_loops_around(definition):
            return self._additions.bit_of(definition), []
        return 0, []

    def _find_loops_around(self, instruction: Instruction) -> frozenset[int]:
        """Return the headers of the loops that hold an instruction."""
        function, block = self._ctx.function_of(instruction), self._ctx.block_of(instruction)
        assert function and block
        return frozenset(loop.header for loop in self._ctx.analysis(Loops, function).around(block.id))
