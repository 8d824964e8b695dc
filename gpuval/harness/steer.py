"""Steers inputs through one module: to its sites, to the edges of their compares, then through the rest."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

import numpy as np

from gpuval.harness import goals
from gpuval.harness.goals import Goal
from gpuval.harness.memory import Array, Column
from gpuval.harness.probes import INSIDE, NAN, ZERO
from gpuval.harness.relations import COMPARES
from gpuval.harness.screen import Screen
from gpuval.harness.solve import Budget, Sample, Solver, State, feeding
from gpuval.harness.tracer import Trace
from gpuval.harness.values import DEFAULT_EPSILON, MORE_STYLES, Style, Values
from gpuval.spirv.enums import Op
from gpuval.spirv.ir import Block, Instruction

_SITE_RUNS = 200  # for one goal on the way to a site, or at one
_OTHER_RUNS = 30
_SEEDS = 2
_REMIXES = (Style("signed", "small", "zeros"), Style("unit", "few", "edges"), *MORE_STYLES[:3])

Edge = tuple[Block, Block]


class Steering:
    """Its generators yield candidates. The caller screens each, and calls `learn` for those that it keeps."""

    def __init__(self, screen: Screen, values: Values, budget: Budget, anchors: Sequence[Sequence[int]]) -> None:
        """`anchors` has, for each site, the origins of instructions any of which counts as the site."""
        self.screen, self.values, self.budget = screen, values, budget
        self.tracer = tracer = screen.tracer
        self.ctx = tracer.flow.ctx
        self._blocks = {tracer.bit_at[b.label.origin]: b for f in tracer.flow.functions for b in f.blocks}
        self._sites = [
            bits for site in anchors if (bits := sorted({tracer.bit_at[at] for at in site if at in tracer.bit_at}))
        ]
        self._site_bits = sorted({bit for bits in self._sites for bit in bits})
        self._corpus: list[tuple[State, Array, bool]] = []  # with what it ran, and whether a site was among that
        self._ran = np.zeros(tracer.probes.bits, np.bool_)
        # A changed value shows only if the path after it lets it, so paths count again in lanes that ran a site.
        self._ran_with_site = self._ran.copy()
        self._seen = dict.fromkeys(tracer.probes.watches, 0)
        self._tried: set[object] = set()

    def learn(self, state: State, trace: Trace) -> None:
        bits = trace.bits[:, : len(self._ran)]
        with_site = bits[bits[:, self._site_bits].any(axis=1)]
        self._corpus.append((state, trace.ran, len(with_site) > 0))
        self._ran |= trace.ran[: len(self._ran)]
        self._ran_with_site |= with_site.any(axis=0)
        for compare, watch in self.tracer.probes.watches.items():
            self._seen[compare] |= int(np.bitwise_or.reduce(trace.records[:, watch.seen]))

    @property
    def reached_all(self) -> bool:
        return all(self._ran[bits].any() for bits in self._sites)

    def to_sites(self) -> Iterator[State]:
        self._tried = {key for key in self._tried if not isinstance(key, tuple) or isinstance(key[0], Instruction)}
        for bits in self._sites:
            for bit in bits:
                if not self._ran[bits].any():
                    yield from self._reach(bit, self._ran, _SITE_RUNS)
                    yield from self._remix(bit) if self._ran[bit] else ()
        for compare in self.tracer.probes.watches:
            yield from self._edges_of(compare)

    def elsewhere(self) -> Iterator[State]:
        ran = self._ran_with_site if self._ran_with_site.any() else self._ran
        for bit in self._blocks:
            if not ran[bit] and self.budget.left > 0:
                yield from self._reach(bit, ran, _OTHER_RUNS)
                yield from self._remix(bit, 2) if ran[bit] else ()
        for compare, bits in self.tracer.probes.outcome_bits.items():
            for wanted, bit in enumerate(bits):
                if not ran[bit]:
                    yield from self._aim(goals.outcome(compare, bool(wanted)), bit, _OTHER_RUNS)

    def _edges_of(self, compare: Instruction) -> Iterator[State]:
        """Reached is not yet tested: both outcomes, equal sides, sides just apart, and NaN."""
        for wanted, bit in enumerate(self.tracer.probes.outcome_bits[compare]):
            if not self._ran[bit]:
                yield from self._aim(goals.outcome(compare, bool(wanted)), bit, _SITE_RUNS, remixes=2)
        wishes = [(ZERO, goals.equal(compare), _SITE_RUNS)]
        if COMPARES[compare.opcode].floating:
            epsilon = self.tracer.probes.watched[compare.origin or 0] or DEFAULT_EPSILON
            wishes.append((INSIDE, goals.near(compare, epsilon), _SITE_RUNS // 2))
            wishes += [] if self.values.finite else [(NAN, goals.unordered(compare), _OTHER_RUNS)]
        for kind, goal, runs in wishes:
            if not self._seen[compare] & kind:
                yield from self._aim(goal, -kind, runs, remixes=2)

    def _seeds(self, bit: int) -> list[State]:
        """The newest and the first input that ran this, among those that ran a site if any did."""
        ran = [(state, with_site) for state, bits, with_site in self._corpus if bits[bit]]
        best = [state for state, with_site in ran if with_site] or [state for state, _ in ran]
        steered = [state for state in best if state.pinned]
        return list(dict.fromkeys([*best[:1], *(steered or best[1:2])[-1:]]))[:_SEEDS]

    def _aim(self, goal: Goal, key: int, runs: float, remixes: int = 0) -> Iterator[State]:
        bit = self.tracer.bit_at[goal.at.origin]
        if not self._ran[bit] or (goal.at, key) in self._tried:
            return
        self._tried.add((goal.at, key))
        for seed in self._seeds(bit):
            if self.budget.left > 0 and (sample := self._solve(goal, seed, None, runs)):
                yield sample.state
                yield from self._remix(bit, remixes, sample.state)
                return

    def _solve(self, goal: Goal, state: State, among: Array | None, runs: float) -> Sample | None:
        return Solver(self.screen, self.values, self.budget, goal, runs).solve(state, among)

    def _reach(self, bit: int, ran: Array, runs: float) -> Iterator[State]:
        target = self._blocks[max(start for start in self._blocks if start <= bit)]
        while not ran[bit] and self.budget.left > 0:
            edge = next((edge for edge in self._frontier(target, ran) if edge not in self._tried), None)
            if not edge:
                return
            self._tried.add(edge)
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
                earlier = list(filter(None, map(self.ctx.block_of, self.tracer.flow.calls[function.id])))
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
        deciders = list(self.tracer.flow.deciders(branch.args[0], branch.args[1] == edge[1].id))[:8]
        start = state
        # Twice, as meeting one condition may undo another on the same input.
        for _ in range(1 + (len(deciders) > 1)):
            among = None
            for compare, wanted in deciders:
                for truth in (True, False) if wanted is None else (wanted,):
                    if self.budget.left > 0 and (
                        sample := self._solve(goals.outcome(compare, truth), state, among, runs)
                    ):
                        if sample.trace.bits[:, bit].any():
                            return sample.state
                        if wanted is not None:
                            state, among = sample.state, sample.lanes[sample.met.all(axis=1)]
        return self._toggle(branch.args[0], start, lambda trace: bool(trace.bits[:, bit].any()), not deciders)

    def _toggle(self, condition: int, state: State, taken: Callable[[Trace], bool], floats_too: bool) -> State | None:
        """For conditions that no compare decides: a Boolean specialisation constant, isnan or isinf."""
        for column in feeding(self.values, self.screen, [condition])[:6]:
            floating = floats_too and column.field.dtype[1] == "f"
            choices = (
                [1 - column.get(state.inputs).item()] if column.field.kind == "bool" else [np.nan, np.inf] * floating
            )
            for value in choices:
                if self.budget.left > 0 and self.values.allowed(column, value):
                    changed = State(column.set(state.inputs, value), state.pinned | {column})
                    if (trace := self._trace(changed)) and taken(trace):
                        return changed
        return None

    def _trace(self, state: State) -> Trace | None:
        trace = self.screen.trace(state.inputs)
        self.budget.charge(state.inputs, trace)
        return trace

    @cached_property
    def _switches(self) -> set[Column]:
        """The uniforms that decide branches for all lanes at once."""
        branches = (i for i in self.tracer.flow.code if i.opcode in (Op.BranchConditional, Op.Switch))
        columns = feeding(self.values, self.screen, [branch.args[0] for branch in branches])
        return {column for column in columns if column.memory.role == "uniform"}

    def _remix(self, bit: int, count: int = len(_REMIXES), state: State | None = None) -> Iterator[State]:
        """New values for all that steering did not set, so that hard-won code sees more than one input."""
        state = state or next(state for state, bits, _ in reversed(self._corpus) if bits[bit])
        for style in _REMIXES[:count]:
            for kept in (state.pinned, state.pinned | self._switches):
                change = [column for column in self.values.free if column not in kept]
                mixed = State(self.values.make(style, state.inputs, change), state.pinned)
                if change and self.budget.left > 0 and (trace := self._trace(mixed)) and trace.bits[:, bit].any():
                    yield mixed
                    break
