"""Steers inputs through one module: to its sites, to the edges of their compares, then through the rest."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence, Set
from functools import cached_property
from itertools import islice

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
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Instruction

_SITE_RUNS = 200  # for one goal on the way to a site, or at one
_OTHER_RUNS = 30
_SEEDS = 2
_GRAFTS = 3
_FEW_SITES = 8
_REMIXES = (Style("signed", "small", "zeros"), Style("unit", "few", "edges"), *MORE_STYLES[:3])

Edge = tuple[Block, Block]


class Steering:
    """Its generators yield candidates. The caller screens each, and calls `learn` for those that it keeps."""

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
        self.tracer = tracer = definedness.tracer
        self.flow, self.ctx = tracer.flow, tracer.flow.ctx
        self._blocks = {tracer.bit_at[b.label.origin]: b for f in tracer.flow.functions for b in f.blocks}
        self._sites = [
            bits for site in anchors if (bits := sorted({tracer.bit_at[at] for at in site if at in tracer.bit_at}))
        ]
        self._ran_elsewhere = {tracer.bit_at[at] for at in ran_elsewhere if at in tracer.bit_at}
        self._site_bits = sorted({bit for bits in self._sites for bit in bits})
        self._corpus: list[tuple[State, Array, bool]] = []  # with what it ran, and whether a site was among that
        self._ran = np.zeros(tracer.probes.bits, np.bool_)
        # A changed value shows only if the path after it lets it, so paths count again in lanes that ran a site.
        self._ran_with_site = self._ran.copy()
        self._seen = dict.fromkeys(tracer.probes.watches, 0)
        self._anchors = {at for site in anchors for at in site}
        self._edgy: list[State] = []
        self.first_at_sites: list[State] = []  # each ran some part of a site that none before it did
        self.first_elsewhere: list[State] = []  # or went a new way in an invocation that ran a site
        self._tried_edges: set[Edge] = set()
        self._tried_goals: set[tuple[Instruction, int]] = set()

    def learn(self, state: State, trace: Trace) -> None:
        bits = trace.bits[:, : len(self._ran)]
        with_site = bits[bits[:, self._site_bits].any(axis=1)]
        self._corpus.append((state, trace.ran, len(with_site) > 0))
        if not self.values.builder.large and (new := with_site.any(axis=0) & ~self._ran_with_site).any():
            (self.first_at_sites if new[self._site_bits].any() else self.first_elsewhere).append(state)
        self._ran |= trace.ran[: len(self._ran)]
        self._ran_with_site |= with_site.any(axis=0)
        for compare, watch in self.tracer.probes.watches.items():
            self._seen[compare] |= int(np.bitwise_or.reduce(trace.records[:, watch.seen]))
        if self.values.builder.large and self.reached_all:
            del self._corpus[:]

    @property
    def reached_all(self) -> bool:
        return all(map(self._reached, self._sites))

    def _reached(self, site: list[int]) -> bool:
        return bool(self._ran[site].any()) or not self._ran_elsewhere.isdisjoint(site)

    def to_sites(self, edges: bool = True) -> Iterator[State]:
        self._tried_edges.clear()
        for bits in self._sites:
            for bit in bits:
                if not self._reached(bits):
                    yield from self._reach(bit, self._ran, _SITE_RUNS)
                    yield from self._remix(bit) if self._ran[bit] and edges else ()
        for compare in self.tracer.probes.watches if edges else ():
            yield from self._edges_of(compare)

    def specialised(self) -> Iterator[State]:
        """Each specialisation constant that a site reads gets other values, with all else as it was."""
        anchored = [i for i in self.flow.code if i.origin in self._anchors and self._ran[self.tracer.bit_at[i.origin]]]
        if anchored:
            bit = self.tracer.bit_at[anchored[0].origin]
            seed = self._seeds(bit)[0]
            operands = [id for i in anchored for id in i.operand_ids()]
            for state in self._guessed(seed, guesses.specialisations(self.values, self.flow, operands, seed.inputs)):
                self._trace(state)  # charges the compile
                yield state
                yield from self._remix(bit, 1, state)

    def to_extremes(self) -> Iterator[State]:
        """At the sites: each label of a switch, both sides of `min`, `max` and `clamp`, wrap-around, and high bits."""
        switches = [i for i in self.flow.code if i.opcode == Op.Switch and i.origin in self._anchors]
        compares = [i for i in self.tracer.probes.watches if not COMPARES[i.opcode].floating][:_FEW_SITES]
        for at in (*switches, *self.tracer.aimed_at, *compares):
            width = self.ctx.types.scalar(self.ctx.type_of(sides_of(at)[0]).id).width
            wishes = goals.one_bit_apart(at, width) if at in compares else goals.extremes(at, width)
            # The keys follow those of a compare's outcomes, which are their bits.
            for key, goal in enumerate(wishes, self.tracer.probes.bits):
                yield from filter(None, [self._aim(goal, key, _OTHER_RUNS)])

    def elsewhere(self) -> Iterator[State]:
        ran = self._ran_with_site if self._ran_with_site.any() else self._ran
        yield from self._choices(
            filter(lambda i: i.origin in self._anchors, self.tracer.probes.choice_bits), ran, _SITE_RUNS
        )
        for bit in self._blocks:
            if not ran[bit] and self.budget.left > 0:
                yield from self._reach(bit, ran, _OTHER_RUNS)
                yield from self._spread(bit, self._corpus[-1][0]) if ran[bit] else ()
        for compare, bits in self.tracer.probes.outcome_bits.items():
            for wanted, bit in enumerate(bits):
                if not ran[bit] and (state := self._aim(goals.outcome(compare, bool(wanted)), bit, _OTHER_RUNS)):
                    yield state
                    yield from self._spread(bit, state)
        selects = self.tracer.probes.choice_bits
        yield from self._choices((select for select in selects if select.origin not in self._anchors), ran, _OTHER_RUNS)

    def _choices(self, selects: Iterable[Instruction], ran: Array, runs: float) -> Iterator[State]:
        for select in selects:
            for wanted, bit in enumerate(self.tracer.probes.choice_bits[select]):
                for seed in self._seeds(self.tracer.bit_at[select.origin]):
                    if not ran[bit] and (state := self._satisfy(select.args[0], bool(wanted), bit, seed, runs)):
                        yield state
                        yield from self._spread(bit, state)

    def _spread(self, bit: int, state: State) -> Iterator[State]:
        """Takes a new path again with other values, and with those that put the sites on their edges."""
        yield from self._remix(bit, 1, state)
        for edgy in self._edgy[:_GRAFTS]:
            inputs = edgy.inputs
            for column in state.held - edgy.held:
                inputs = column.set(inputs, column.get(state.inputs))
            grafted = State(inputs, state.held | edgy.held)
            if self.budget.left > 0 and (trace := self._trace(grafted)) and trace.ran[bit]:
                yield grafted

    def _edges_of(self, compare: Instruction) -> Iterator[State]:
        """Reached is not yet tested: both outcomes, equal sides, sides just apart, and NaN."""
        wishes = [(ZERO, goals.equal(compare), _SITE_RUNS)]
        if COMPARES[compare.opcode].floating:
            epsilon = self.tracer.probes.watched[compare.origin or 0] or DEFAULT_EPSILON
            wishes.append((INSIDE, goals.near(compare, epsilon), _SITE_RUNS // 2))
            wishes += [] if self.values.finite else [(NAN, goals.unordered(compare), _OTHER_RUNS)]
        wishes += [(kind, goals.outcome(compare, kind == TRUE), _SITE_RUNS) for kind in (TRUE, FALSE)]
        for kind, goal, runs in wishes:
            # An edge met by chance came with other odd values, which may have washed its effect out.
            again = kind in (ZERO, INSIDE, NAN) and len(self._seen) <= _FEW_SITES
            if (again or not self._seen[compare] & kind) and (state := self._aim(goal, -kind, runs)):
                self._edgy.append(state)
                yield state
                yield from self._remix(self.tracer.bit_at[compare.origin], 1, state)

    def _seeds(self, bit: int) -> list[State]:
        """The newest and the first input that ran this, among those that ran a site if any did."""
        ran = [(state, with_site) for state, bits, with_site in self._corpus if bits[bit]]
        best = [state for state, with_site in ran if with_site] or [state for state, _ in ran]
        steered = [state for state in best if state.held]
        return list(dict.fromkeys([*best[:1], *(steered or best[1:2])[-1:]]))[:_SEEDS]

    def _aim(self, goal: Goal, key: int, runs: float) -> State | None:
        """Each goal of a compare, told apart by `key`, is tried once."""
        bit = self.tracer.bit_at[goal.at.origin]
        if self._ran[bit] and (goal.at, key) not in self._tried_goals:
            self._tried_goals.add((goal.at, key))
            for seed in self._seeds(bit):
                if sample := self._solve(goal, seed, None, runs):
                    return sample.state
        return None

    def _solve(self, goal: Goal, state: State, among: Array | None, runs: float) -> Attempt | None:
        if self.budget.left <= 0:
            return None
        return Solver(self.definedness, self.values, self.budget, goal, runs).solve(state, among)

    def _reach(self, bit: int, ran: Array, runs: float) -> Iterator[State]:
        target = self._blocks[max(start for start in self._blocks if start <= bit)]
        while not ran[bit] and self.budget.left > 0:
            edge = next((edge for edge in self._frontier(target, ran) if edge not in self._tried_edges), None)
            if not edge:
                return
            self._tried_edges.add(edge)
            for seed in self._seeds(self._bit(edge[0])):
                if state := self._take(edge, seed, runs):
                    yield state
                    if ran[self._bit(edge[1])]:
                        break

    def _bit(self, block: Block) -> int:
        return self.tracer.bit_at[block.label.origin]

    def _frontier(self, target: Block, ran: Array) -> Iterator[Edge]:
        """The branches from code that ran towards the target, the nearest first."""
        pending, seen = deque([target]), {target}
        while pending:
            block = pending.popleft()
            function = self.ctx.function_of(block.label)
            assert function
            cfg = self.ctx.cfg(function)
            earlier = [cfg.blocks[label] for label in cfg.predecessors.get(block.id, ())]
            if block is function.blocks[0]:
                earlier = list(filter(None, map(self.ctx.block_of, self.flow.calls[function.id])))
            for before in earlier:
                if ran[self._bit(before)] and len(before.successors()) > 1 and block.id in before.successors():
                    yield before, block
                elif not ran[self._bit(before)] and before not in seen:
                    seen.add(before)
                    pending.append(before)

    def _take(self, edge: Edge, state: State, runs: float) -> State | None:
        branch, bit = edge[0].terminator, self._bit(edge[1])
        if branch.opcode == Op.Switch:
            sample = self._solve(goals.case(branch, edge[1].id), state, None, runs)
            return sample.state if sample else None
        return self._satisfy(branch.args[0], branch.args[1] == edge[1].id, bit, state, runs)

    def _satisfy(self, condition: int, wanted: bool, bit: int, state: State, runs: float) -> State | None:
        """`bit` tells when the condition came out as wanted."""
        deciders = list(islice(self.flow.find_compares(condition, wanted), 8))
        if found := self._decide(deciders, bit, state, runs):
            return found
        compares = [compare for compare, _ in deciders]
        for guess in self._guessed(
            state, guesses.for_branch(self.values, self.flow, condition, compares, state.inputs)
        ):
            if (trace := self._trace(guess)) and trace.ran[bit]:
                return guess
        # A later condition cannot be watched once meeting it has undone an earlier one, so meet it blind first.
        for guess in self._guessed(state, guesses.equalities(self.values, self.flow, compares[1:])):
            if found := self._decide(deciders, bit, guess, runs):
                return found
        return None

    def _decide(
        self, deciders: list[tuple[Instruction, bool | None]], bit: int, state: State, runs: float
    ) -> State | None:
        """Meets the conditions in turn, in the same lanes. Twice, as meeting one may undo another."""
        for _ in range(1 + (len(deciders) > 1)):
            among = None
            for compare, wanted in deciders:
                for truth in (True, False) if wanted is None else (wanted,):
                    sample = self._solve(goals.outcome(compare, truth), state, among, runs)
                    if sample and sample.trace.ran[bit]:
                        return sample.state
                    if sample and wanted is not None:
                        state, among = sample.state, sample.lanes[sample.met.all(axis=1)]
        return None

    def _guessed(self, state: State, tries: Iterator[guesses.Guess]) -> Iterator[State]:
        for column, value in tries:
            if self.budget.left > 0 and self.values.allowed(column, value):
                yield State(column.set(state.inputs, value), state.held | {column})

    def _trace(self, state: State) -> Trace | None:
        trace = self.definedness.trace(state.inputs)
        self.budget.charge(self.values.builder, state.inputs, trace)
        return trace

    @cached_property
    def _switches(self) -> set[InputField]:
        """The uniforms that decide branches for all lanes at once."""
        branches = (i for i in self.flow.code if i.opcode in (Op.BranchConditional, Op.Switch))
        columns = self.values.feeding(self.flow, [branch.args[0] for branch in branches])
        return {column for column in columns if column.memory.role == "uniform"}

    def _remix(self, bit: int, count: int = len(_REMIXES), state: State | None = None) -> Iterator[State]:
        """New values for all that steering did not set, so that hard-won code sees more than one input."""
        state = state or next(state for state, bits, _ in reversed(self._corpus) if bits[bit])
        for style in _REMIXES[:count]:
            for kept in (state.held, state.held | self._switches):
                change = [column for column in self.values.free if column not in kept]
                mixed = State(self.values.make(style, state.inputs, change), state.held)
                if change and self.budget.left > 0 and (trace := self._trace(mixed)) and trace.bits[:, bit].any():
                    yield mixed
                    break
