"""Steers inputs through one module: to its sites, to the edge cases of their compares, then through the rest.

It works as a coverage-guided fuzzer does. The instrumented copy sets a coverage *bit* for each block, and for each
outcome of a compare or a select. To set a new bit, it starts from a *seed*, a kept input that got near, and has the
Solver turn the branches on the way. `schedule` calls the stages, whose names begin with `to_`.

- An input field is *held* once steering has set it. Later steps leave it alone where they can.
- A *remix* gives new random values to all that is not held, so that code which was hard to reach sees several inputs.
- A *graft* copies the held fields of one input into another, to get the effects of both.
- The probes *watch* each compare that a pass changed: they record which of its edge cases came up.
- `ran` is an array with a flag for each coverage bit. `learn` updates it in place, so it changes across a `yield`.
- `runs` is how many runs of the shader the Solver may spend on one goal.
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
from gpuval.harness.inputs.goals import Goal
from gpuval.harness.inputs.solve import Attempt, Budget, Solver, State
from gpuval.harness.inputs.values import MORE_STYLES, InputGenerator, Style
from gpuval.harness.resources.blocks import InputField
from gpuval.instrument.definedness import DefinednessCheck
from gpuval.instrument.probes import DEFAULT_EPSILON, FALSE, INSIDE, NAN, TRUE, ZERO, sides_of
from gpuval.instrument.trace import Trace
from gpuval.spirv.analysis.flow import Flow
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction

_SITE_RUNS = 200  # for one goal on the way to a site, or at one
_OTHER_RUNS = 30  # for any other goal
_MAX_GRAFTS = 3  # for one new path
_MAX_COMPARES = 8  # behind one condition
_FEW_SITES = 8  # so many changed compares can each be given goals that are seldom needed
_REMIXES = (Style("signed", "small", "zeros"), Style("unit", "few", "edges"), *MORE_STYLES[:3])

WantedOutcome = tuple[Instruction, bool | None]  # a compare, and the outcome that helps if that is plain


class _Edge(NamedTuple):
    """One way that a conditional branch or a switch can go."""

    source: Block
    target: Block


class _KeptInput(NamedTuple):
    """An input on which the shader is defined, with the coverage bits that it set."""

    state: State
    ran: Array
    ran_a_site: bool


class Steering:
    """The search for inputs that reach new code in one module.

    Its generators yield candidates. The caller screens each, and calls `learn` for those that it keeps before it asks
    for the next.
    """

    def __init__(
        self,
        definedness: DefinednessCheck,
        values: InputGenerator,
        budget: Budget,
        anchors: Sequence[Sequence[int]],
        ran_elsewhere: Set[int | None],
    ) -> None:
        """`anchors` has, for each site, the origins of instructions any of which counts as the site.

        A site with an origin in `ran_elsewhere` need not be reached here.
        """
        self.definedness, self.values, self.budget = definedness, values, budget
        self._tracer = tracer = definedness.tracer
        self._flow, self._probes, self._bit_at = tracer.flow, tracer.probes, tracer.bit_at
        blocks = (block for function in tracer.flow.functions for block in function.blocks)
        self._block_at_bit = {self._bit_of(block.label): block for block in blocks}
        self._block_bits = sorted(self._block_at_bit)

        self._site_origins = {origin for site in anchors for origin in site}
        # For each site, its coverage bits.
        self._sites = [bits for site in anchors if (bits := sorted(self._bits_of(site)))]
        self._site_bits = sorted(self._bits_of(self._site_origins))
        self._ran_elsewhere = self._bits_of(ran_elsewhere)

        self._kept: list[_KeptInput] = []
        self._ran = np.zeros(self._probes.bits, np.bool_)
        # A changed value shows only if the path after it lets it, so paths count again in invocations that ran a site.
        self._ran_with_site = self._ran.copy()
        self._cases_seen = dict.fromkeys(self._probes.watches, 0)  # for each changed compare: TRUE, ZERO, NAN and so on
        self._at_edge_cases: list[State] = []
        self._tried_edges: set[_Edge] = set()
        self._tried_goals: set[tuple[Instruction, Hashable]] = set()
        self.first_at_sites: list[State] = []  # each ran some part of a site that none before it did
        self.first_elsewhere: list[State] = []  # each went a new way in an invocation that ran a site

    def _bit_of(self, instruction: Instruction) -> int:
        return self._bit_at[instruction.origin]

    def _bits_of(self, origins: Iterable[int | None]) -> set[int]:
        return {self._bit_at[origin] for origin in origins if origin in self._bit_at}

    def learn(self, state: State, trace: Trace) -> None:
        """Keep an input to start from later, and note what it reached."""
        is_large = self.values.builder.large
        by_invocation = trace.bits[:, : len(self._ran)]
        ran_a_site = by_invocation[:, self._site_bits].any(axis=1)
        with_site = by_invocation[ran_a_site].any(axis=0)
        self._kept.append(_KeptInput(state, trace.ran, bool(ran_a_site.any())))
        new_bits = with_site & ~self._ran_with_site
        if not is_large:  # large inputs take too much memory to keep
            if new_bits[self._site_bits].any():
                self.first_at_sites.append(state)
            elif new_bits.any():
                self.first_elsewhere.append(state)
        self._ran |= trace.ran[: len(self._ran)]
        self._ran_with_site |= with_site
        for compare, watch in self._probes.watches.items():
            self._cases_seen[compare] |= int(np.bitwise_or.reduce(trace.records[:, watch.seen]))
        if is_large and self.reached_all:
            self._kept.clear()

    @property
    def reached_all(self) -> bool:
        """Whether every site has run."""
        return all(map(self._has_reached, self._sites))

    def _has_reached(self, site: list[int]) -> bool:
        return bool(self._ran[site].any()) or not self._ran_elsewhere.isdisjoint(site)

    # The stages of steering

    def to_sites(self, edges: bool = True) -> Iterator[State]:
        """Yield inputs that reach each site, and with `edges` those that put each changed compare on its edge cases."""
        self._tried_edges.clear()
        for site in self._sites:
            for bit in site:
                if not self._has_reached(site):
                    yield from self._reach(bit, self._ran, _SITE_RUNS)
                    if self._ran[bit] and edges:
                        yield from self._remix(bit)
        if edges:
            for compare in self._probes.watches:
                yield from self._to_edge_cases(compare)

    def to_other_constants(self) -> Iterator[State]:
        """Yield inputs in which each specialisation constant that a site reads has another value."""
        changed = [i for i in self._flow.code if i.origin in self._site_origins and self._ran[self._bit_of(i)]]
        if not changed:
            return
        bit = self._bit_of(changed[0])
        seed = self._seeds_for(bit)[0]
        operands = [operand for instruction in changed for operand in instruction.operand_ids()]
        for state in self._apply_each(seed, guesses.specialisations(self.values, self._flow, operands, seed.inputs)):
            self._trace(state)  # charges the compile
            yield state
            yield from self._remix(bit, count=1, state=state)

    def to_extremes(self) -> Iterator[State]:
        """Yield inputs for each case of a changed switch, each side of `min` or `max`, wrap-around, and high bits."""
        ctx = self._flow.ctx
        switches = [i for i in self._flow.code if i.opcode == Op.Switch and i.origin in self._site_origins]
        integer_compares = [i for i in self._probes.watches if not COMPARES[i.opcode].floating][:_FEW_SITES]
        arithmetic = self._tracer.aimed_at  # changed min, max and clamp, and changed arithmetic that can wrap
        for instruction in (*switches, *arithmetic, *integer_compares):
            width = ctx.types.scalar(ctx.type_of(sides_of(instruction)[0]).id).width
            make_goals = goals.one_bit_apart if instruction in integer_compares else goals.extremes
            for number, goal in enumerate(make_goals(instruction, width)):
                if state := self._aim_once(goal, ("extreme", number), _OTHER_RUNS):
                    yield state

    def to_other_code(self) -> Iterator[State]:
        """Yield inputs for the blocks and outcomes that have not yet run in an invocation that ran a site."""
        ran = self._ran_with_site if self._ran_with_site.any() else self._ran
        selects = self._probes.choice_bits
        yield from self._to_both_choices(
            [each for each in selects if each.origin in self._site_origins], ran, _SITE_RUNS
        )
        for bit in self._block_at_bit:
            if not ran[bit] and self.budget.left > 0:
                yield from self._reach(bit, ran, _OTHER_RUNS)
                if ran[bit]:
                    yield from self._revisit(bit, self._kept[-1].state)
        for compare, bits in self._probes.outcome_bits.items():
            for wanted, bit in zip((False, True), bits, strict=True):
                if ran[bit]:
                    continue
                if state := self._aim_once(goals.outcome(compare, wanted), ("outcome", bit), _OTHER_RUNS):
                    yield state
                    yield from self._revisit(bit, state)
        unchanged_selects = [each for each in selects if each.origin not in self._site_origins]
        yield from self._to_both_choices(unchanged_selects, ran, _OTHER_RUNS)

    def _to_both_choices(self, selects: Iterable[Instruction], ran: Array, runs: float) -> Iterator[State]:
        """Yield inputs on which each OpSelect takes the operand that it has not taken yet."""
        for select in selects:
            condition = select.args[0]
            for wanted, bit in zip((False, True), self._probes.choice_bits[select], strict=True):
                for seed in self._seeds_for(self._bit_of(select)):
                    if not ran[bit] and (state := self._satisfy(condition, wanted, bit, seed, runs)):
                        yield state
                        yield from self._revisit(bit, state)

    def _to_edge_cases(self, compare: Instruction) -> Iterator[State]:
        """Yield inputs on which a changed compare has equal sides, sides just apart, a NaN, and each outcome."""
        cases = [(ZERO, goals.equal(compare), _SITE_RUNS)]
        if COMPARES[compare.opcode].floating:
            epsilon = self._probes.watched[compare.origin or 0] or DEFAULT_EPSILON
            cases.append((INSIDE, goals.near(compare, epsilon), _SITE_RUNS // 2))
            if not self.values.finite:
                cases.append((NAN, goals.unordered(compare), _OTHER_RUNS))
        cases.append((TRUE, goals.outcome(compare, True), _SITE_RUNS))
        cases.append((FALSE, goals.outcome(compare, False), _SITE_RUNS))
        for case, goal, runs in cases:
            # An edge case that was met by chance came with other odd values, which may have hidden its effect.
            worth_repeating = case in (ZERO, INSIDE, NAN) and len(self._cases_seen) <= _FEW_SITES
            if self._cases_seen[compare] & case and not worth_repeating:
                continue
            if state := self._aim_once(goal, ("edge case", case), runs):
                self._at_edge_cases.append(state)
                yield state
                yield from self._remix(self._bit_of(compare), count=1, state=state)

    # Reaching a block

    def _reach(self, bit: int, ran: Array, runs: float) -> Iterator[State]:
        """Yield inputs that each take one more branch towards a coverage bit, until `ran` has it."""
        target = self._block_with_bit(bit)
        while not ran[bit] and self.budget.left > 0:
            edge = next((edge for edge in self._edges_towards(target, ran) if edge not in self._tried_edges), None)
            if not edge:
                return
            self._tried_edges.add(edge)
            for seed in self._seeds_for(self._bit_of(edge.source.label)):
                if state := self._take(edge, seed, runs):
                    yield state
                    if ran[self._bit_of(edge.target.label)]:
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
            for earlier in _blocks_before(self._flow, block):
                if ran[self._bit_of(earlier.label)]:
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
            attempt = self._solve(goals.case(branch, edge.target.id), state, runs)
            return attempt.state if attempt else None
        condition, if_true, *_ = branch.args
        return self._satisfy(condition, if_true == edge.target.id, self._bit_of(edge.target.label), state, runs)

    def _satisfy(self, condition: int, wanted: bool, bit: int, state: State, runs: float) -> State | None:
        """Return the input changed so that a condition comes out as wanted, which sets this coverage bit, or None."""
        outcomes = list(islice(self._flow.find_compares(condition, wanted), _MAX_COMPARES))
        if found := self._meet_in_turn(outcomes, bit, state, runs):
            return found
        compares = [compare for compare, _ in outcomes]
        for guess in self._apply_each(
            state, guesses.for_branch(self.values, self._flow, condition, compares, state.inputs)
        ):
            if (trace := self._trace(guess)) and trace.ran[bit]:
                return guess
        # In `a && b`, changing an input for b may make a false, and then b no longer runs or logs its operands.
        # So guess a value that meets b first, and solve a from there.
        for guess in self._apply_each(state, guesses.equalities(self.values, self._flow, compares[1:])):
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
                    attempt = self._solve(goals.outcome(compare, outcome), state, runs, among=lanes)
                    if attempt and attempt.trace.ran[bit]:
                        return attempt.state
                    if attempt and wanted is not None:
                        state, lanes = attempt.state, attempt.lanes[attempt.met.all(axis=1)]
        return None

    # Single steps

    def _seeds_for(self, bit: int) -> list[State]:
        """Return up to two kept inputs to start from: the first that set this bit, and the latest steered one.

        Inputs that also ran a site are preferred.
        """
        kept = [each for each in self._kept if each.ran[bit]]
        states = [each.state for each in kept if each.ran_a_site] or [each.state for each in kept]
        steered = [state for state in states if state.held]
        second = steered[-1:] or states[1:2]
        return list(dict.fromkeys(states[:1] + second))

    def _aim_once(self, goal: Goal, key: Hashable, runs: float) -> State | None:
        """Return an input that meets the goal, or None. Each goal of an instruction, by its `key`, is tried once."""
        bit = self._bit_of(goal.at)
        if not self._ran[bit] or (goal.at, key) in self._tried_goals:
            return None
        self._tried_goals.add((goal.at, key))
        for seed in self._seeds_for(bit):
            if attempt := self._solve(goal, seed, runs):
                return attempt.state
        return None

    def _solve(self, goal: Goal, state: State, runs: float, among: Array | None = None) -> Attempt | None:
        """Return a run that meets the goal, in one of the invocations `among` if those are given, or None."""
        if self.budget.left <= 0:
            return None
        return Solver(self.definedness, self.values, self.budget, goal, runs).solve(state, among)

    def _apply_each(self, state: State, tries: Iterator[guesses.Guess]) -> Iterator[State]:
        """Yield the input with one guess at a time in it."""
        for input_field, value in tries:
            if self.budget.left > 0 and self.values.allowed(input_field, value):
                yield State(input_field.set(state.inputs, value), state.held | {input_field})

    def _trace(self, state: State) -> Trace | None:
        """Run the instrumented copy on an input, and charge the budget. Return None if the driver failed."""
        trace = self.definedness.trace(state.inputs)
        self.budget.charge(self.values.builder, state.inputs, trace)
        return trace

    def _revisit(self, bit: int, state: State) -> Iterator[State]:
        """Yield inputs that take a new path again: with other values, and with those that gave edge cases at sites."""
        yield from self._remix(bit, count=1, state=state)
        for edge_case in self._at_edge_cases[:_MAX_GRAFTS]:
            inputs = edge_case.inputs
            for input_field in state.held - edge_case.held:
                inputs = input_field.set(inputs, input_field.get(state.inputs))
            grafted = State(inputs, state.held | edge_case.held)
            if self.budget.left > 0 and (trace := self._trace(grafted)) and trace.ran[bit]:
                yield grafted

    @cached_property
    def _branching_uniforms(self) -> set[InputField]:
        """The uniforms that branches depend on. They turn those for all invocations at once."""
        conditions = self._flow.branch_conditions
        return {each for each in self.values.feeding(self._flow, conditions) if each.role == "uniform"}

    def _remix(self, bit: int, count: int = len(_REMIXES), state: State | None = None) -> Iterator[State]:
        """Yield up to `count` inputs that still set the bit, with new values for all that steering did not set.

        It starts from `state`, or else from the latest kept input that set the bit.
        """
        state = state or next(each.state for each in reversed(self._kept) if each.ran[bit])
        for style in _REMIXES[:count]:
            # If new values lose the bit, try once more with the uniforms that decide branches left as they are.
            for fixed in (state.held, state.held | self._branching_uniforms):
                change = [input_field for input_field in self.values.free if input_field not in fixed]
                mixed = State(self.values.make(style, state.inputs, change), state.held)
                if change and self.budget.left > 0 and (trace := self._trace(mixed)) and trace.bits[:, bit].any():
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
