"""Proves which blocks of an entry point cannot run, and which instructions cannot change an output.

The proofs hold for every input, every value of a specialisation constant, and every driver that keeps to Vulkan.

1. `walker.py` goes through the code with a range of values for each scalar. A branch goes only the ways that its
   condition's range allows, and narrows the ranges along each. The blocks that it comes to are *live*.
2. On its way, each scalar notes the scalars that it needs. That is not every operand: `x * 0` does not need `x`, and a
   compare whose outcome is proved needs nothing. What is left out in this way is a *premise*.
3. The instructions that an effect needs, by those notes or as a branch that decides whether it runs, are *used*. The
   effects are the outputs, the writes to other memory, discards, barriers, atomics, and all that is not understood.

A live instruction that is not used is *idle*. Of a module that cannot be followed, no instruction is idle.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from operator import attrgetter

from gpuval.spirv.analysis.base import Analysis
from gpuval.spirv.analysis.cfg import ROOT, find_deciders, immediate_dominators
from gpuval.spirv.analysis.control import reachable_blocks
from gpuval.spirv.analysis.ranges.scalars import UNDEFINED, Node
from gpuval.spirv.analysis.ranges.state import BlockRun, CannotProve
from gpuval.spirv.analysis.ranges.walker import RangeWalker
from gpuval.spirv.analysis.reachability import reachable
from gpuval.spirv.edit.context import Context
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.debug import is_debug
from gpuval.spirv.ir.module import Instruction
from gpuval.spirv.reflect.interface import EntryPoint

ALL_COMPONENTS = 0xFFFF  # the mask of an instruction that has no value, or whose value was not taken apart
# These only give a block its place in the control flow, and are used if the block is.
STRUCTURE_OPS = (Op.Branch, Op.Return, Op.Unreachable, Op.SelectionMerge, Op.LoopMerge)


class Proofs:
    """What is proved about the code of one entry point."""

    def __init__(self, ctx: Context, entry: EntryPoint) -> None:
        self._ctx = ctx
        self.live_blocks = list(reachable_blocks(ctx, entry.function))
        walker = RangeWalker(ctx, entry)
        try:
            walker.walk()
        except CannotProve:
            self._visits = []
            return
        self._visits, self._nan_sources = walker.visits, walker.state.nan_sources
        visited = {visit.block for visit in self._visits}
        self.live_blocks = [block for block in self.live_blocks if block in visited]

    @cached_property
    def outcomes(self) -> dict[Instruction, list[object]]:
        """For each instruction: a None for each call in which it can run, and each outcome that is proved for it."""
        outcomes: dict[Instruction, list[object]] = defaultdict(list)
        for visit in self._visits:
            for instruction, _ in (*visit.results, *visit.actions):
                outcomes[instruction].append(None)
            for instruction, outcome in visit.decisions:
                outcomes[instruction].append(outcome)
        return dict(outcomes)

    @cached_property
    def components_used(self) -> dict[Instruction, int]:
        """For each live instruction and label that is used, a bit for each scalar of its value that is.

        The value of a store, an image write or a return is the one that it hands on. An instruction that has a value
        and is used only for its effect, such as an atomic whose result is dropped, has no bit set. Nor is there
        a bit for a scalar that only moves a value which was never set.
        """
        return self._find_used(lambda visit: visit.effects)

    @cached_property
    def used_with_premises(self) -> dict[Instruction, int]:
        """The same as `components_used`, but with the premises of every proof counted as used."""
        used = self._find_used(lambda visit: visit.effects + visit.premises)
        decided = (instruction for visit in self._visits for instruction, _outcome in visit.decisions)
        return used | {instruction: ALL_COMPONENTS for instruction in decided if not instruction.type}

    def _find_used(self, list_roots: Callable[[BlockRun], list[Node]]) -> dict[Instruction, int]:
        if not self._visits:
            code = (each for block in self.live_blocks for each in (block.label, *block.body))
            return {each: ALL_COMPONENTS for each in code if not is_debug(self._ctx, each)}
        deciders = self._deciders
        needed = self._find_needed([root for visit in self._visits for root in list_roots(visit)])
        masks: dict[Instruction, int] = defaultdict(int)
        blocks_that_matter = set()
        for visit in self._visits:
            is_unconditional = not deciders[visit] and (visit.call in needed or not visit.call.needs)
            matters = is_unconditional or visit in needed or not needed.isdisjoint(deciders[visit])
            for instruction, nodes in visit.results:
                for position, node in enumerate(nodes):
                    if node in needed:
                        masks[instruction] |= 0 if node.symbol is UNDEFINED.symbol else 1 << position
                        matters = True
            for instruction, action in visit.actions:
                if action in needed:
                    masks[instruction] |= 0 if self._has_value(instruction) else ALL_COMPONENTS
                    matters = True
            if matters:
                blocks_that_matter.add(visit.block)
        for block in blocks_that_matter.intersection(self.live_blocks):
            masks[block.label] = ALL_COMPONENTS
            masks.update({each: ALL_COMPONENTS for each in block.body if each.opcode in STRUCTURE_OPS})
        return dict(masks)

    def _has_value(self, instruction: Instruction) -> bool:
        return bool(instruction.type) and self._ctx.types[instruction.type].opcode != Op.TypeVoid

    def _find_needed(self, roots: Iterable[Node]) -> set[Node]:
        """Return the nodes that these need. A test for NaN, such as `isnan(0 * x)`, needs all that could cause one."""
        needed: set[Node] = reachable(roots, attrgetter("needs"))
        if not self._nan_sources:
            return needed
        tests = [test for visit in self._visits for test in visit.nan_tests if test in needed]
        return needed | reachable(tests, lambda node: [*node.needs, *self._nan_sources.get(node, ())])

    @cached_property
    def _deciders(self) -> dict[BlockRun, Sequence[Node]]:
        """The branches that directly decide whether each visit happens. This also adds them to its `needs`."""
        numbers = {visit: number for number, visit in enumerate(self._visits, start=ROOT + 1)}
        predecessors = {number: [numbers[each] for each in visit.predecessors] for visit, number in numbers.items()}
        successors: dict[int, list[int]] = {number: [] for number in predecessors}
        for number, sources in predecessors.items():
            for source in sources:
                successors[source].append(number)
        exits = [number for number, onward in successors.items() if not onward]
        endless = predecessors.keys() - reachable(exits, predecessors.__getitem__)
        post_dominators = immediate_dominators({ROOT: [*exits, *endless], **predecessors})
        deciding = find_deciders(successors, post_dominators)
        deciders: dict[BlockRun, Sequence[Node]] = {}
        for visit, number in numbers.items():
            branches = (self._visits[each - ROOT - 1].branch for each in deciding[number])
            deciders[visit] = [branch for branch in branches if branch]
            visit.needs = [*deciders[visit], visit.call]
            if number in endless:  # a loop that cannot end keeps all outputs from being written
                visit.effects.append(visit)
        return deciders


class _ProofsByEntry(Analysis):
    """The proofs that have been made for a module's entry points."""

    def __init__(self, ctx: Context) -> None:
        super().__init__(ctx)
        self._by_entry: dict[EntryPoint, Proofs] = {}

    def spoiled_by(self, inst: Instruction) -> bool:
        return True

    def get(self, entry: EntryPoint) -> Proofs:
        if entry not in self._by_entry:
            self._by_entry[entry] = Proofs(self._ctx, entry)
        return self._by_entry[entry]


def proofs_of(ctx: Context, entry: EntryPoint) -> Proofs:
    """Return the proofs about an entry point, which all who ask share until the module is edited."""
    return ctx.analysis(_ProofsByEntry).get(entry)
