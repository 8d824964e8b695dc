"""Steers inputs through one module: to its sites, to the edge cases of their compares, then through the rest.

It works as a coverage-guided fuzzer does. The instrumented copy sets a coverage *bit* for each block, and for each
outcome of a compare, a select or a limit. To set a new bit, it starts from a *seed*, a kept input that got near, and
has the Solver turn the branches on the way. `schedule` calls the stages, whose names begin with `to_`.

- An input field is *held* once steering has set it. Later steps leave it alone where they can.
- A *remix* gives new random values to all that is not held, so that code which was hard to reach sees several inputs.
- A *graft* copies the held fields of one input into another, to get the effects of both.
- The probes *watch* each compare that a pass changed: they record which of its edge cases came up.
- `ran` is an array of the Corpus, with a flag for each coverage bit. It changes across a `yield`.
- `runs` is how many runs of the shader the Solver may spend on one goal. A goal is tried again only with more.

To change a compare's outcome, it first looks for an input that holds the operand's very value and substitutes the
wanted one, as RedQueen does for fuzzers. For a computed operand it varies one input at a time, by secants and
bisection. The budget counts runs, weighted by loop iterations and compiles, and not seconds, so that a seed repeats.
"""

from bisect import bisect_right
from collections import deque
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from functools import cached_property
from itertools import islice
from typing import NamedTuple

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.harness.inputs import goals, guesses
from gpuval.harness.inputs.corpus import INPUTS_FOR_A_SITE, Corpus
from gpuval.harness.inputs.extremes import list_extremes
from gpuval.harness.inputs.goals import Goal
from gpuval.harness.inputs.mutate import graft
from gpuval.harness.inputs.outcomes import Outcome, OutcomeKind, list_outcomes
from gpuval.harness.inputs.solve import Attempt, Budget, Solver, State
from gpuval.harness.inputs.values import MORE_STYLES, InputGenerator, Style
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.definedness import DefinednessCheck
from gpuval.instrument.probes import DEFAULT_EPSILON, INSIDE, NAN, ZERO, sides_of
from gpuval.instrument.trace import Trace
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction

THOROUGH_RUNS = 200  # for one goal on the way to a site, or at one
USUAL_RUNS = 30  # for any other goal
QUICK_RUNS = 12  # for a first try where there are many goals
_RUNS_FOR_A_SEED = 100  # a goal that may take more than two of these is tried from more seeds
_MAX_SEEDS = 12
_SOLVES_FOR_A_BRANCH = 6  # its condition may have several compares
_MAX_GRAFTS = 3  # for one new path
_MAX_COMPARES = 8  # behind one condition
_FEW_COMPARES = 8  # so many changed compares can each be given goals that are seldom needed
_REMIXES = (Style("signed", "small", "zeros"), Style("unit", "few", "edges"), *MORE_STYLES[:3])
_TAME_REMIXES = (Style("unit", "few"), Style("signed", "small"), Style("mixed", "few"), Style("wide", "small"))

WantedOutcome = tuple[Instruction, bool | None]  # a compare, and the outcome that helps if that is plain


class _Edge(NamedTuple):
    """One way that a conditional branch or a switch can go."""

    source: Block
    target: Block


class Steering:
    """The search for inputs that reach new code in one module.

    Its generators yield candidates. The caller screens each, and adds those that it keeps to the `corpus` before it
    asks for the next.
    """

    def __init__(
        self,
        definedness: DefinednessCheck,
        values: InputGenerator,
        budget: Budget,
        anchors: Sequence[Sequence[int]],
        ran_elsewhere: Set[int | None],
    ) -> None:
        """`anchors` and `ran_elsewhere` are as for a Corpus."""
        self.definedness, self.values, self.budget = definedness, values, budget
        self._tracer = tracer = definedness.tracer
        self.flow, self._probes = tracer.flow, tracer.probes
        self.corpus = Corpus(tracer, anchors, ran_elsewhere)
        blocks = (block for function in tracer.flow.functions for block in function.blocks)
        self._block_at_bit = {self.bit_of(block.label): block for block in blocks}
        self._block_bits = sorted(self._block_at_bit)
        self._site_origins = {origin for site in anchors for origin in site}

        self._at_edge_cases: list[State] = []
        self._runs_tried: dict[Hashable, float] = {}  # by goal: the most that it was given
        self._fields_behind: dict[Instruction, list[InputField]] = {}
        self.untried: dict[Hashable, str] = {}  # the goals for which no budget was left, each described for the user

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return list_outcomes(self._tracer)

    def bit_of(self, instruction: Instruction) -> int:
        """Return the coverage bit that says an instruction ran."""
        return self._tracer.bit_at[instruction.origin]

    def list_fields_behind(self, instruction: Instruction) -> list[InputField]:
        """Return the free inputs that the sides of a compare, a switch or a limit come from, the nearest first."""
        if instruction not in self._fields_behind:
            self._fields_behind[instruction] = self.values.feeding(self.flow, sides_of(instruction))
        return self._fields_behind[instruction]

    def list_loop_tests(self) -> list[Instruction]:
        """Return the compares that may end a loop."""
        found = (self.flow.find_compares(condition, True) for condition in self.flow.loop_conditions)
        return list(dict.fromkeys(compare for compares in found for compare, _ in compares))

    def find_missing_outcomes(self) -> Iterator[Outcome]:
        """Yield the outcomes, of instructions that have run, which no invocation that ran a site has had."""
        ran = self._get_coverage_that_matters()
        return (each for each in self.outcomes if self.corpus.ran[each.ran_bit] and not ran[each.bit])

    def _get_coverage_that_matters(self) -> Array:
        return self.corpus.ran_with_site if self.corpus.ran_with_site.any() else self.corpus.ran

    # The stages of steering

    def to_sites(self, runs: float, remixes: int = 0) -> Iterator[State]:
        """Yield inputs that reach each site that has not run, each followed by so many remixes."""
        corpus = self.corpus
        for site in corpus.sites:
            for bit in site:
                if not corpus.has_reached(site):
                    yield from self._reach(bit, corpus.ran, runs)
                    if corpus.ran[bit]:
                        yield from self._remix(bit, _REMIXES[:remixes])

    def to_rare_sites(self) -> Iterator[State]:
        """Yield remixes for the sites that have run on fewer inputs than they should."""
        for bit in self.corpus.site_bits:
            if 0 < (times := int(self.corpus.times_run[bit])) < INPUTS_FOR_A_SITE:
                yield from self.remix(bit, INPUTS_FOR_A_SITE - times)

    def to_edge_cases(self, runs: float) -> Iterator[State]:
        """Yield inputs on which each changed compare has equal sides, sides just apart, a NaN, and each outcome."""
        corpus = self.corpus
        for compare in self._probes.watches:
            for case, goal, most_runs in self._list_edge_cases(compare):
                # An edge case that was met by chance came with other odd values, which may have hidden its effect.
                # It was met all the same, so with no budget left it is no open goal.
                is_worth_repeating = len(corpus.cases_seen) <= _FEW_COMPARES and self.budget.left > 0
                if corpus.cases_seen[compare] & case and not is_worth_repeating:
                    continue
                key = compare, "edge case", case
                yield from self._to_edge_case(goal, key, min(runs, most_runs), "an edge case of the compare")
            for wanted in True, False:
                if not corpus.ran[bit := self._probes.outcome_bits[compare][wanted]]:
                    yield from self._to_edge_case(goals.outcome(compare, wanted), bit, runs, OutcomeKind.COMPARE)

    def _list_edge_cases(self, compare: Instruction) -> Iterator[tuple[int, Goal, float]]:
        """Yield each edge case of a changed compare, with its goal and the most runs that it is worth."""
        yield ZERO, goals.equal(compare), np.inf
        if COMPARES[compare.opcode].floating:
            epsilon = self._probes.watched[compare.origin or 0] or DEFAULT_EPSILON
            yield INSIDE, goals.near(compare, epsilon), THOROUGH_RUNS / 2
            if not self.values.finite:
                yield NAN, goals.unordered(compare), USUAL_RUNS

    def _to_edge_case(self, goal: Goal, key: Hashable, runs: float, name: str) -> Iterator[State]:
        if state := self._aim_at(goal, key, runs, name):
            self._at_edge_cases.append(state)
            yield state
            yield from self._remix(self.bit_of(goal.at), _REMIXES[:1], state)

    def to_other_constants(self) -> Iterator[State]:
        """Yield inputs in which each specialisation constant that a site reads has another value."""
        changed = [i for i in self.flow.code if i.origin in self._site_origins and self.corpus.ran[self.bit_of(i)]]
        if not changed:
            return
        bit = self.bit_of(changed[0])
        [seed] = self.corpus.choose_seeds(bit, count=1)
        operands = [operand for instruction in changed for operand in instruction.operand_ids()]
        for state in self._apply_each(seed, guesses.specialisations(self.values, self.flow, operands, seed.inputs)):
            self.trace(state)  # charges the compile
            yield state
            yield from self._remix(bit, _REMIXES[:1], state)

    def to_extremes(self, runs: float) -> Iterator[State]:
        """Yield inputs for each case of a changed switch, each side of `min` or `max`, wrap-around, and high bits."""
        for key, goal in self._extremes.items():
            if state := self._aim_at(goal, key, runs, "an extreme operand"):
                yield state

    @cached_property
    def _extremes(self) -> dict[Hashable, Goal]:
        return list_extremes(self._tracer.aimed_at, self.values, self.flow, self._site_origins)

    def to_changed_selects(self, runs: float) -> Iterator[State]:
        """Yield inputs on which each changed select takes the operand that it has not taken yet."""
        selects = [each for each in self._probes.choice_bits if each.origin in self._site_origins]
        return self._to_both_choices(selects, runs)

    def to_other_code(self, runs: float) -> Iterator[State]:
        """Yield inputs for the blocks, and the choices of selects, that no invocation which ran a site has had."""
        ran = self._get_coverage_that_matters()
        for block in self.flow.live_blocks:
            if not ran[bit := self.bit_of(block.label)]:
                yield from self._reach(bit, ran, runs)
                if ran[bit]:
                    yield from self._revisit(bit, self.corpus.kept[-1].state)
        yield from self._to_both_choices(self._probes.choice_bits, runs)

    def to_outcomes(self, runs: float, only_at_sites: bool = False) -> Iterator[State]:
        """Yield inputs for the missing outcomes of compares, switches and limits."""
        site_bits = set(self.corpus.site_bits)
        for outcome in self.find_missing_outcomes():
            if only_at_sites and outcome.ran_bit not in site_bits:
                continue
            if state := self._aim_at(outcome.goal, outcome.bit, runs, outcome.kind):
                yield state
                yield from self._revisit(outcome.bit, state)

    def _to_both_choices(self, selects: Iterable[Instruction], runs: float) -> Iterator[State]:
        ran = self._get_coverage_that_matters()
        for select in selects:
            condition, _if_true, _if_false = select.args
            for wanted, bit in zip((False, True), self._probes.choice_bits[select], strict=True):
                seeds = [] if ran[bit] else self._choose_seeds(self.bit_of(select), runs)
                if seeds and self._begin_try(bit, runs, "a choice of the select", select):
                    for seed in seeds:
                        if not ran[bit] and (state := self._satisfy(condition, wanted, bit, seed, runs)):
                            yield state
                            yield from self._revisit(bit, state)

    # Reaching a block

    def _reach(self, bit: int, ran: Array, runs: float) -> Iterator[State]:
        """Yield inputs that each take one more branch towards a coverage bit, until `ran` has it."""
        target, tried_now = self._block_with_bit(bit), set[_Edge]()
        while not ran[bit]:
            edge = next((edge for edge in self._edges_towards(target, ran) if edge not in tried_now), None)
            if not edge:
                return
            tried_now.add(edge)
            seeds = self._choose_seeds(self.bit_of(edge.source.label), runs)
            if not self._begin_try(edge, runs, "a way of the branch", edge.source.terminator):
                continue
            for seed in seeds:
                if state := self._take(edge, seed, runs):
                    yield state
                    if ran[self.bit_of(edge.target.label)]:
                        break

    def _block_with_bit(self, bit: int) -> Block:
        """Return the block that a coverage bit belongs to. A block's bits follow that of its label."""
        label_bit = self._block_bits[bisect_right(self._block_bits, bit) - 1]
        return self._block_at_bit[label_bit]

    def _edges_towards(self, target: Block, ran: Array) -> Iterator[_Edge]:
        """Yield the branches that lead from code that ran towards the target, the nearest first."""
        pending, seen = deque([target]), {target}
        while pending:
            block = pending.popleft()
            for earlier in _blocks_before(self.flow, block):
                if ran[self.bit_of(earlier.label)]:
                    successors = earlier.successors()
                    if len(successors) > 1 and block.id in successors:
                        yield _Edge(earlier, block)
                elif earlier not in seen:
                    seen.add(earlier)
                    pending.append(earlier)

    def _take(self, edge: _Edge, state: State, runs: float) -> State | None:
        """Return the input changed so that some invocation goes along the edge, or None."""
        branch = edge.source.terminator
        if branch.opcode == Op.Switch:
            attempt = self.solve(goals.case(branch, edge.target.id), state, runs)
            return attempt.state if attempt else None
        condition, if_true, *_ = branch.args
        return self._satisfy(condition, if_true == edge.target.id, self.bit_of(edge.target.label), state, runs)

    def _satisfy(self, condition: int, wanted: bool, bit: int, state: State, runs: float) -> State | None:
        """Return the input changed so that a condition comes out as wanted, which sets this coverage bit, or None."""
        with self.budget.at_most(runs * _SOLVES_FOR_A_BRANCH):
            return self._solve_or_guess(condition, wanted, bit, state, runs)

    def _solve_or_guess(self, condition: int, wanted: bool, bit: int, state: State, runs: float) -> State | None:
        outcomes = list(islice(self.flow.find_compares(condition, wanted), _MAX_COMPARES))
        if found := self._meet_in_turn(outcomes, bit, state, runs):
            return found
        compares = [compare for compare, _ in outcomes]
        for guess in self._apply_each(
            state, guesses.for_branch(self.values, self.flow, condition, compares, state.inputs)
        ):
            if (trace := self.trace(guess)) and trace.ran[bit]:
                return guess
        # In `a && b`, changing an input for b may make a false, and then b no longer runs or logs its operands.
        # So guess a value that meets b first, and solve a from there.
        for guess in self._apply_each(state, guesses.equalities(self.values, self.flow, compares[1:])):
            if found := self._meet_in_turn(outcomes, bit, guess, runs):
                return found
        return None

    def _meet_in_turn(self, outcomes: list[WantedOutcome], bit: int, state: State, runs: float) -> State | None:
        """Meet the compares one after another in the same invocations, until the coverage bit is set."""
        passes = 2 if len(outcomes) > 1 else 1  # meeting one may undo another
        for _ in range(passes):
            lanes = None  # the invocations that have met all compares so far; at first, any will do
            for compare, wanted in outcomes:
                for outcome in (True, False) if wanted is None else (wanted,):
                    attempt = self.solve(goals.outcome(compare, outcome), state, runs, among=lanes)
                    if attempt and attempt.trace.ran[bit]:
                        return attempt.state
                    if attempt and wanted is not None:
                        state, lanes = attempt.state, attempt.lanes[attempt.met.all(axis=1)]
        return None

    # Single steps

    def _choose_seeds(self, bit: int, runs: float) -> list[State]:
        count = 1 if runs <= QUICK_RUNS else min(max(int(runs // _RUNS_FOR_A_SEED), 2), _MAX_SEEDS)
        return self.corpus.choose_seeds(bit, count)

    def _begin_try(self, key: Hashable, runs: float, name: str, at: Instruction) -> bool:
        """Tell whether to try a goal now, and if so note that. `name` and `at` describe it in case it stays untried."""
        if self._runs_tried.get(key, 0) >= runs:
            return False
        if self.budget.left <= 0:
            if key not in self._runs_tried:
                self.untried[key] = f"{name} at {self.flow.where(at)}"
            return False
        self._runs_tried[key] = runs
        self.untried.pop(key, None)
        return True

    def forget_failed_branches(self) -> None:
        """Let each branch be tried again, as the seeds have changed since. It still counts as tried."""
        for key in self._runs_tried:
            if isinstance(key, _Edge):
                self._runs_tried[key] = 0

    def _aim_at(self, goal: Goal, key: Hashable, runs: float, name: str) -> State | None:
        """Return an input that meets the goal, or None. A goal is known by its `key`, and is met only once."""
        bit = self.bit_of(goal.at)
        if not self.corpus.ran[bit] or not self.list_fields_behind(goal.at):
            return None
        if self._begin_try(key, runs, name, goal.at):
            for seed in self._choose_seeds(bit, runs):
                if attempt := self.solve(goal, seed, runs):
                    self._runs_tried[key] = np.inf
                    return attempt.state
        return None

    def solve(self, goal: Goal, state: State, runs: float, among: Array | None = None) -> Attempt | None:
        """Return a run that meets the goal, in one of the invocations `among` if those are given, or None."""
        if self.budget.left <= 0:
            return None
        return Solver(self.definedness, self.values, self.budget, goal, runs).solve(state, among)

    def _apply_each(self, state: State, tries: Iterator[guesses.Guess]) -> Iterator[State]:
        """Yield the input with one guess at a time in it."""
        for input_field, value in tries:
            if self.budget.left > 0 and self.values.allowed(input_field, value):
                yield State(input_field.set(state.inputs, value), state.held | {input_field})

    def trace(self, state: State) -> Trace | None:
        """Run the instrumented copy on an input, and charge the budget. Return None if the driver failed."""
        trace = self.definedness.trace(state.inputs)
        self.budget.charge(self.values.builder, state.inputs, trace)
        return trace

    def _revisit(self, bit: int, state: State) -> Iterator[State]:
        """Yield inputs that take a new path again: with other values, and with those that gave edge cases at sites."""
        yield from self._remix(bit, _REMIXES[:1], state)
        if len(self.corpus.cases_seen) > _FEW_COMPARES:
            return
        for edge_case in self._at_edge_cases[:_MAX_GRAFTS]:
            grafted = graft(edge_case, state, state.held - edge_case.held)
            if self.budget.left > 0 and (trace := self.trace(grafted)) and trace.ran[bit]:
                yield grafted

    @cached_property
    def _branching_uniforms(self) -> set[InputField]:
        """The uniforms that branches depend on. They turn those for all invocations at once."""
        conditions = self.flow.branch_conditions
        return {each for each in self.values.feeding(self.flow, conditions) if each.role == "uniform"}

    def remix(self, bit: int, count: int) -> Iterator[State]:
        """Yield up to `count` remixes of inputs that set a bit, with no special values, and different in each call."""
        dice = self.values.dice
        for _ in range(count):
            yield from self._remix(bit, [dice.pick(_TAME_REMIXES)], dice.pick(self.corpus.list_inputs_with(bit)))

    def _remix(self, bit: int, styles: Sequence[Style], state: State | None = None) -> Iterator[State]:
        """Yield an input in each style that still sets the bit, with new values for all that steering did not set.

        It starts from `state`, or else from the latest kept input that set the bit.
        """
        for style in styles:
            state = state or self.corpus.list_inputs_with(bit)[-1]
            # If new values lose the bit, try once more with the uniforms that decide branches left as they are.
            for fixed in (state.held, state.held | self._branching_uniforms):
                change = [input_field for input_field in self.values.free if input_field not in fixed]
                if not change or self.budget.left <= 0:
                    break
                mixed = State(self.values.make(style, state.inputs, change), state.held)
                if (trace := self.trace(mixed)) and trace.ran[bit]:
                    yield mixed
                    break


def _blocks_before(flow: Flow, block: Block) -> list[Block]:
    """Return the blocks that branch to this one, or for a function's first block those that call the function."""
    function = flow.ctx.function_of(block.label)
    assert function
    if block is function.blocks[0]:
        return list(filter(None, map(flow.ctx.block_of, flow.calls[function.id])))
    cfg = flow.ctx.cfg(function)
    return [cfg.blocks[label] for label in cfg.predecessors[block.id]]
