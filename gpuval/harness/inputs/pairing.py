"""Aims at two outcomes in one invocation, where each has come up but never with the other."""

from collections.abc import Iterator
from functools import cache
from itertools import combinations

from gpuval.harness.inputs.mutate import graft
from gpuval.harness.inputs.outcomes import Outcome
from gpuval.harness.inputs.patterns import Patterns
from gpuval.harness.inputs.solve import State
from gpuval.harness.inputs.steer import QUICK_RUNS, Steering
from gpuval.instrument.trace import has_bit
from gpuval.spirv.analysis.reachability import reachable
from gpuval.spirv.ir.module import Block, Instruction

_MAX_OUTCOMES = 128  # the rarest; common ones meet by chance
_MAX_PAIRS = 100  # to aim at, with the default budget


def to_pairs(steering: Steering, patterns: Patterns, effort: float) -> Iterator[State]:
    """Yield candidates for each pair of decisions that has not come up, the rarest first, and then for many at once.

    The caller must show each candidate to `patterns` before it asks for the next.
    """
    corpus = steering.corpus
    decisions = [each for each in steering.outcomes if each.is_decision and corpus.ran[each.bit]]
    rarest = sorted(decisions, key=lambda each: corpus.times_run[each.bit])[:_MAX_OUTCOMES]
    patterns.follow_pairs([each.bit for each in rarest], (kept.paths for kept in corpus.kept))
    order = CodeOrder(steering)
    pairs_left = _MAX_PAIRS * effort
    for places in sorted(combinations(range(len(rarest)), 2), key=sum):
        rarer, other = (rarest[place] for place in places)
        if patterns.together[places] or not order.may_both_come_up(rarer, other):
            continue
        if pairs_left <= 0 or steering.budget.left <= 0:
            break
        pairs_left -= 1
        for candidate in add_outcome(steering, rarer.bit, other):
            yield candidate
            if patterns.together[places]:
                break
    yield from _pile_up(steering, rarest)


def _pile_up(steering: Steering, outcomes: list[Outcome]) -> Iterator[State]:
    """Yield an input with the steered values of ever more outcomes in it, each of which no generated input had."""
    donors = [steering.corpus.choose_seeds(each.bit, count=1)[0] for each in outcomes]
    steered = list(dict.fromkeys(donor for donor in donors if donor.held))
    if len(steered) < 3:
        return
    # Where two donors hold one field the earlier wins, so the other order gives other combinations.
    for piled, *others in steered, steered[::-1]:
        for donor in others:
            if not donor.held <= piled.held and steering.budget.left > 0:
                piled = graft(piled, donor, donor.held - piled.held)
                yield piled


def add_outcome(steering: Steering, bit: int, outcome: Outcome) -> Iterator[State]:
    """Yield candidates in which an invocation may both set a bit and have an outcome: by a graft, then by solving."""
    behind = steering.list_fields_behind(outcome.goal.at)
    [seed] = steering.corpus.choose_seeds(bit, count=1)
    for donor in steering.corpus.choose_seeds(outcome.bit, count=1):
        # What steering set in the donor takes it to the instruction, and the nearest inputs decide the outcome.
        taken = [each for each in steering.values.free if each in donor.held or each in behind[:2]]
        if taken := [each for each in taken if each not in seed.held]:
            yield graft(seed, donor, taken)
    if behind and (trace := steering.trace(seed)):
        lanes = has_bit(trace.packed_bits, bit) & has_bit(trace.packed_bits, outcome.ran_bit)
        if lanes.any() and (attempt := steering.solve(outcome.goal, seed, QUICK_RUNS, among=lanes.nonzero()[0])):
            yield attempt.state


class CodeOrder:
    """What the control flow of one module says about which instructions can run in the same invocation."""

    def __init__(self, steering: Steering) -> None:
        self._steering, self._ctx = steering, steering.flow.ctx
        self._find_blocks_after = cache(self._search_blocks_after)

    def _search_blocks_after(self, block: Block) -> set[int]:
        function = self._ctx.function_of(block.label)
        assert function
        successors = self._ctx.cfg(function).successors
        return reachable([block.id], successors.__getitem__)

    def may_both_come_up(self, first: Outcome, second: Outcome) -> bool:
        """Tell whether two outcomes are worth aiming at together.

        Two of one instruction are left to the search for sequences. Two that only the same single input decides mostly
        exclude each other, and the dictionary tries the values at which they may not.
        """
        first_at, second_at = first.goal.at, second.goal.at
        if first_at is second_at or not self.may_both_run(first_at, second_at):
            return False
        behind_first, behind_second = map(self._steering.list_fields_behind, (first_at, second_at))
        is_one_scalar = len(behind_first) == 1 and not behind_first[0].field.shape
        return bool(behind_first and behind_second) and not (is_one_scalar and behind_first == behind_second)

    def may_both_run(self, first: Instruction, second: Instruction) -> bool:
        """Tell whether either instruction can follow the other. In different functions, that is taken to be so."""
        ctx = self._ctx
        first_block, second_block = ctx.block_of(first), ctx.block_of(second)
        if not (first_block and second_block) or ctx.function_of(first) is not ctx.function_of(second):
            return True
        if second_block.id in self._find_blocks_after(first_block):
            return True
        return first_block.id in self._find_blocks_after(second_block)
