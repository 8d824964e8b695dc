"""Aims at values that have been computed, but that have not yet changed an output which was compared.

Such a value is *unobserved*. Something after it *masks* it: a select or a branch that goes the other way, a `min`,
`max` or `clamp` at its bound, a factor of zero, or a much larger term. The engine says which values those are.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Set
from itertools import chain, islice

from gpuval.harness.inputs.outcomes import Outcome, OutcomeKind
from gpuval.harness.inputs.pairing import CodeOrder, add_outcome
from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.steer import Steering
from gpuval.instrument.trace import has_bit
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_PRODUCTS = (Op.FMul, Op.IMul, Op.VectorTimesScalar, Op.MatrixTimesScalar, Op.Dot, Op.FDiv, Op.ExtInst)
_MASKS_IN_A_TURN = 6  # to try to open
_INPUTS_IN_A_TURN = 2  # that open a mask; as many again are remixes
_FRUITLESS_TURNS = 8  # shared among the blocks, of which each gets at least one
_COMPARING_COST = 10  # in runs: what the engine spends on an input, roughly


class Unmasker:
    """The search for inputs on which the unobserved values of one module matter."""

    def __init__(self, steering: Steering, find_unobserved: Callable[[], Set[int]]) -> None:
        self._steering, self._find_unobserved = steering, find_unobserved
        self._flow, self._corpus = steering.flow, steering.corpus
        self._order = CodeOrder(steering)
        self._tried: set[tuple[int, int]] = set()  # the bit of a block, and that of an outcome

    def to_unobserved(self, effort: float) -> Iterator[State]:
        """Yield inputs for each block with unobserved values, in turns, for as long as those turns observe some."""
        fruitless_turns: dict[int, int] = defaultdict(int)
        patience = effort * max(1, _FRUITLESS_TURNS // max(len(self._group_by_block()), 1))
        while blocks := [each for each in self._group_by_block() if fruitless_turns[each[0]] < patience]:
            for bit, instructions in blocks:
                if self._steering.budget.left <= 0:
                    return
                if not (before := self._keep_unobserved(instructions)):
                    continue
                for state in self._take_turn(bit, before):
                    self._steering.budget.left -= _COMPARING_COST
                    yield state
                    if not self._keep_unobserved(before):
                        break
                if self._keep_unobserved(before) == before:
                    fruitless_turns[bit] += 1

    def _keep_unobserved(self, instructions: list[Instruction]) -> list[Instruction]:
        unobserved = self._find_unobserved()
        return [each for each in instructions if each.origin in unobserved]

    def _group_by_block(self) -> list[tuple[int, list[Instruction]]]:
        """Return the bit of each block that ran in this round with its unobserved values, those with most first."""
        by_bit = defaultdict(list)
        for origin in sorted(self._find_unobserved() & self._flow.live_code.keys()):
            instruction = self._flow.live_code[origin]
            if self._corpus.ran[bit := self._steering.bit_of(instruction)]:
                by_bit[bit].append(instruction)
        return sorted(by_bit.items(), key=lambda block: -len(block[1]))

    def _take_turn(self, bit: int, instructions: list[Instruction]) -> Iterator[State]:
        opened = islice(self._open_masks(bit, instructions), _INPUTS_IN_A_TURN)
        return chain(opened, self._steering.remix(bit, _INPUTS_IN_A_TURN))

    def _open_masks(self, bit: int, instructions: list[Instruction]) -> Iterator[State]:
        """Yield inputs on which an invocation that runs the block has an outcome that none of those has had."""
        beside = self._corpus.find_bits_beside(bit)
        closed = (each for each in self._list_masks(instructions) if not beside[each.bit])
        for outcome in islice((each for each in closed if (bit, each.bit) not in self._tried), _MASKS_IN_A_TURN):
            self._tried.add((bit, outcome.bit))
            for state in add_outcome(self._steering, bit, outcome):
                trace = self._steering.trace(state)
                if trace and (has_bit(trace.packed_bits, bit) & has_bit(trace.packed_bits, outcome.bit)).any():
                    yield state
                    break

    def _list_masks(self, instructions: list[Instruction]) -> Iterator[Outcome]:
        """Yield the outcomes that may decide whether these values get out: those on their way, then in factors."""
        flow = self._flow
        downstream = flow.graph.forward_slice(instructions, by_control=False)
        conditions = {each.operand_ids()[0] for each in downstream if each.opcode == Op.Select}
        blocks = set(filter(None, map(flow.ctx.block_of, downstream)))
        deciders = {decider.terminator for block in blocks for decider in flow.deciders_of(block)}
        conditions |= {branch.operand_ids()[0] for branch in deciders}
        compares = {compare for condition in conditions for compare, _ in flow.find_compares(condition, True)}
        on_the_way = downstream | deciders | compares
        behind_factors = flow.behind((each for each in downstream if each.opcode in _PRODUCTS), by_control=False)
        for masks in on_the_way, behind_factors - on_the_way:
            for outcome in self._steering.outcomes:
                is_mask = outcome.kind != OutcomeKind.TIE and outcome.goal.at in masks
                if is_mask and self._order.may_both_run(instructions[0], outcome.goal.at):
                    yield outcome
