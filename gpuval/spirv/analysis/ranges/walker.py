"""Walks through an entry point as if to run it on all inputs at once.

Each call is followed into its function, so a function is walked once for every call. A loop's body is walked with a
guess at the ranges that each iteration starts from, and again with wider ones until an iteration stays within them.
Only that last walk is kept.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from gpuval.spirv.analysis.control import is_only_unreachable
from gpuval.spirv.analysis.ranges.accesses import Accesses
from gpuval.spirv.analysis.ranges.conditions import range_at
from gpuval.spirv.analysis.ranges.edges import Edge, deciding_node, find_ways_on, join_facts, join_memory, join_values
from gpuval.spirv.analysis.ranges.intervals import Interval, contains, union, widen
from gpuval.spirv.analysis.ranges.scalars import Facts, Node, ScalarNode, Symbol, Value, copy_of
from gpuval.spirv.analysis.ranges.state import BlockRun, CannotProve, WalkState
from gpuval.spirv.analysis.ranges.steps import Steps
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Block, Function, Instruction
from gpuval.spirv.loops import Loops
from gpuval.spirv.reflect.interface import EntryPoint

_MAX_STEPS = 400_000  # instructions evaluated in all, which takes a few seconds
_MAX_NESTING = 60  # of calls and loops
_RETURN = 0  # stands for a label, as the target of a function's returns
_BRANCHES = (Op.Branch, Op.BranchConditional, Op.Switch)

_Pending = defaultdict[int, list[Edge]]  # the edges into the blocks that are still to be walked, by label
_Slot = tuple[int, int]  # the id of a variable or a phi, and the position of one scalar in it
# The scalars that one iteration of a loop may replace for the next. Each has the range that it may then have, or None
# if it is only ever replaced by a copy of itself.
_Guesses = dict[_Slot, Interval | None]


class _Frame(NamedTuple):
    """One call of a function."""

    blocks: dict[int, Block]
    regions: dict[int | None, list[int]]  # see `_list_regions`
    call: Node
    path: tuple[int, ...]  # the ids of the calls that lead here


class RangeWalker:
    """One walk through an entry point, which leaves a BlockRun for each piece of code that can run."""

    def __init__(self, ctx: Context, entry: EntryPoint) -> None:
        self._ctx, self._entry = ctx, entry
        self.state = WalkState(ctx)
        self.visits: list[BlockRun] = []
        self._accesses = Accesses(self.state, entry)
        self._steps = Steps(self.state, self._accesses)
        self._regions: dict[Function, dict[int | None, list[int]]] = {}
        self._carried: dict[tuple[int, ...], _Guesses] = defaultdict(dict)  # by the path of calls, and the header
        self._steps_left = _MAX_STEPS
        self._nesting = 0

    def walk(self) -> None:
        """Walk the entry point. Raise CannotProve if it cannot be followed."""
        self._accesses.declare_globals()
        call = Node()
        for edge in self._walk_function(self._ctx.function(self._entry.function), call, path=(), callers=[]):
            for output in self._accesses.outputs:
                edge.source.effects += edge.memory[output]

    def _walk_function(
        self, function: Function, call: Node, path: tuple[int, ...], callers: list[BlockRun]
    ) -> list[Edge]:
        """Walk a function from the present state, and return the edges by which it returns."""
        if not function.blocks:
            raise CannotProve("a function has no body")
        if function not in self._regions:
            self._regions[function] = _list_regions(self._ctx, function)
        frame = _Frame(self._ctx.cfg(function).blocks, self._regions[function], call, path)
        outer_variables = list(self.state.memory)
        pending: _Pending = defaultdict(list)
        self._begin_visit(frame, function.blocks[0], callers)
        self._walk_region(frame, None, pending)
        returns = pending.pop(_RETURN, [])
        if pending:
            raise CannotProve("the control flow is not structured")
        return [edge._replace(memory={each: edge.memory[each] for each in outer_variables}) for edge in returns]

    def _walk_region(self, frame: _Frame, loop: int | None, pending: _Pending) -> None:
        """Walk a function's body or a loop's, whose first block has just been entered."""
        self._nesting += 1
        if self._nesting > _MAX_NESTING:
            raise CannotProve("calls and loops are nested too deeply")
        self._run_block(frame, pending)
        for label in frame.regions[loop]:
            edges = pending.pop(label, None)
            if not edges:
                continue
            if label in frame.regions:
                self._walk_loop(frame, frame.blocks[label], edges, pending)
            else:
                self._enter(frame, frame.blocks[label], edges)
                self._run_block(frame, pending)
        self._nesting -= 1

    def _begin_visit(self, frame: _Frame, block: Block, predecessors: list[BlockRun]) -> BlockRun:
        self.state.visit = visit = BlockRun(block, frame.call, predecessors)
        self.visits.append(visit)
        return visit

    def _meet(self, frame: _Frame, block: Block, edges: list[Edge]) -> BlockRun:
        """Begin a BlockRun, with the memory and the facts that these edges bring."""
        self.state.memory, self.state.facts = join_memory(edges), join_facts(edges)
        return self._begin_visit(frame, block, [edge.source for edge in edges])

    def _enter(self, frame: _Frame, block: Block, edges: list[Edge]) -> None:
        """Begin a BlockRun at the top of a block, and evaluate its phis."""
        visit = self._meet(frame, block, edges)
        for position, phi in enumerate(self._steps[block].phis):
            self.state.values[phi.id] = value = join_values(edges, position)
            visit.results.append((phi, value))
            sources = phi.args[1::2]
            if len(edges) < len(sources):
                self.state.note_decision(phi, sorted(sources.index(edge.source.block.id) for edge in edges), ())

    def _run_block(self, frame: _Frame, pending: _Pending) -> None:
        """Evaluate the block that has just been entered, and add the edges that leave it to `pending`."""
        state, values = self.state, self.state.values
        _phis, steps, terminator = self._steps[state.visit.block]
        self._steps_left -= len(steps) + 1
        if self._steps_left < 0:
            raise CannotProve("the entry point is too large")
        for instruction, step in steps:
            if step:
                values[instruction.id] = value = step(instruction)
                state.visit.results.append((instruction, value))
            elif not self._call(frame, instruction):
                return
        if terminator.opcode in _BRANCHES:
            self._branch(frame, terminator, pending)
        elif terminator.opcode in (Op.Return, Op.ReturnValue):
            returned = [copy_of(values[operand], state.visit) for operand in terminator.args]
            state.visit.results += [(terminator, value) for value in returned]
            pending[_RETURN].append(Edge(state.visit, state.memory, state.facts, returned))
        elif not is_only_unreachable(self._ctx, state.visit.block):  # it ends the invocation
            self._accesses.evaluate_other(terminator)

    def _call(self, frame: _Frame, instruction: Instruction) -> bool:
        """Follow a call, and tell whether it can return."""
        state = self.state
        callee_id, *arguments = instruction.args
        callee, caller = self._ctx.function(callee_id), state.visit
        for parameter, argument in zip(callee.parameters, arguments, strict=True):
            state.values[parameter.id] = state.values[argument]
        call = Node([frame.call])
        caller.actions.append((instruction, call))
        returns = self._walk_function(callee, call, (*frame.path, instruction.id), [caller])
        if not returns:
            return False
        visit = self._meet(frame, caller.block, returns)
        if returns[0].values:
            state.values[instruction.id] = value = join_values(returns, 0)
            visit.results.append((instruction, value))
        return True

    def _branch(self, frame: _Frame, terminator: Instruction, pending: _Pending) -> None:
        state, visit = self.state, self.state.visit
        ways = find_ways_on(state, terminator)
        if terminator.opcode != Op.Branch:
            condition = state.values[terminator.args[0]]
            if len(ways) > 1:
                visit.branch = Node([*condition, visit])
                visit.actions.append((terminator, visit.branch))
            targets = visit.block.successors()
            if len(ways) < len(set(targets)):
                state.note_decision(terminator, tuple(target in ways for target in targets), condition)
        for label, facts in ways.items():
            phis = self._steps[frame.blocks[label]].phis
            brought = [state.values[_find_incoming(phi, visit.block.id)] for phi in phis]
            memory = state.memory.copy() if len(ways) > 1 else state.memory
            pending[label].append(Edge(visit, memory, facts, brought))

    def _walk_loop(self, frame: _Frame, header: Block, entries: list[Edge], pending: _Pending) -> None:
        state = self.state
        self._enter(frame, header, entries)
        entry, facts, memory = state.visit, state.facts, state.memory
        phis = [phi.id for phi in self._steps[header].phis]
        on_entry = memory | {phi: state.values[phi] for phi in phis}
        carried = self._carried[*frame.path, header.id]
        visits_before = len(self.visits)
        while True:
            del self.visits[visits_before:]
            state.facts = facts
            visit = self._begin_visit(frame, header, [entry])
            at_top = self._guess_at_top(on_entry, carried)
            state.memory = {variable: at_top[variable] for variable in memory}
            for phi in phis:
                state.values[phi] = value = copy_of(at_top[phi])
                visit.results.append((self._ctx.definition(phi), value))
            inner: _Pending = defaultdict(list)
            self._walk_region(frame, header.id, inner)
            back_edges = inner.pop(header.id, [])
            changes = [change for edge in back_edges for change in _list_changes(edge, phis, at_top)]
            if not _widen_guesses(carried, changes, facts):
                break
        visit.predecessors += [edge.source for edge in back_edges]
        for edge, slot, before, after in changes:
            variable_or_phi, _position = slot
            before.needs = [*before.needs, after]
            if variable_or_phi in phis:
                before.needs = [*before.needs, deciding_node(edge)]
        for label, edges in inner.items():
            pending[label] += edges

    def _guess_at_top(self, on_entry: dict[int, Value], carried: _Guesses) -> dict[int, Value]:
        """Return the variables and phis as they may be at the top of any iteration."""
        at_top = on_entry.copy()
        for (id, position), values in carried.items():
            value = at_top[id]
            first = value[position]
            symbol = Symbol(union(self.state.range_of(first), values)) if values else first.symbol
            scalar = ScalarNode(symbol, (first,))
            at_top[id] = (*value[:position], scalar, *value[position + 1 :])
        return at_top


class _LoopChange(NamedTuple):
    """A scalar that an iteration of a loop replaces."""

    edge: Edge  # back to the top
    slot: _Slot
    before: ScalarNode
    after: ScalarNode


def _list_changes(edge: Edge, phis: list[int], at_top: dict[int, Value]) -> Iterator[_LoopChange]:
    """Yield the scalars of variables and phis that this edge brings back to the top of a loop changed."""
    for id, value in (*edge.memory.items(), *zip(phis, edge.values, strict=True)):
        if value is not at_top[id]:
            for position, (before, after) in enumerate(zip(at_top[id], value, strict=True)):
                if before is not after:
                    yield _LoopChange(edge, (id, position), before, after)


def _widen_guesses(carried: _Guesses, changes: list[_LoopChange], facts_at_top: Facts) -> bool:
    """Widen the guesses to hold what an iteration has made of them, and tell whether any had to be."""
    has_grown = False
    for edge, slot, before, after in changes:
        guess, found = range_at(facts_at_top, before.symbol), range_at(edge.facts, after.symbol)
        earlier = carried.get(slot)
        if after.symbol is before.symbol:
            has_grown |= slot not in carried
            carried[slot] = earlier
        elif not (earlier and contains(guess, found)):
            carried[slot] = union(earlier or guess, widen(guess, found))
            has_grown = True
    return has_grown


def _find_incoming(phi: Instruction, label: int) -> int:
    """Return the id of the value that a phi has when it is entered from this block."""
    values, labels = phi.args[::2], phi.args[1::2]
    return values[labels.index(label)]


def _list_regions(ctx: Context, function: Function) -> dict[int | None, list[int]]:
    """Return the labels of the blocks in each loop, by its header, and by None those that are in no loop.

    Each list is in an order in which to walk them. It lacks its region's first block, and has only the header of a loop
    within the region.
    """
    loops = ctx.analysis(Loops, function)
    regions: dict[int | None, list[int]] = {header: [] for header in (None, *loops.by_header)}
    for label in ctx.cfg(function).order[1:]:
        loop = loops.innermost.get(label)
        if not loop:
            regions[None].append(label)
        else:
            regions[loop.parent if loop.header == label else loop.header].append(label)
    return regions
