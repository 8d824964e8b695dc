"""Control flow of one function, and its dominator trees. Blocks go by their label ids."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from gpuval.spirv.analysis.base import FunctionAnalysis
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.grammar import OP_CLASSES
from gpuval.spirv.ir.module import Function, Instruction

if TYPE_CHECKING:
    from gpuval.spirv.edit.context import Context

Graph = Mapping[int, Sequence[int]]

_FLOW_OPS = frozenset(op for op, group in OP_CLASSES.items() if group == "Control-Flow") - {Op.Phi}
ROOT = 0  # no id is 0


def reverse_post_order(start: int, edges: Graph) -> list[int]:
    order, seen, stack = [], {start}, [(start, iter(edges[start]))]
    while stack:
        for node in stack[-1][1]:
            if node not in seen:
                seen.add(node)
                stack.append((node, iter(edges[node])))
                break
        else:
            order.append(stack.pop()[0])
    return order[::-1]


class FlowAnalysis(FunctionAnalysis):
    """An analysis of one function that stays valid until its control flow changes."""

    def spoiled_by(self, inst: Instruction) -> bool:
        return inst.opcode in _FLOW_OPS


class Cfg(FlowAnalysis):
    """The control-flow graph of a function: each block's successors and predecessors."""

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        self.blocks = {block.id: block for block in function.blocks}
        self.successors = {
            block.id: [label for label in dict.fromkeys(block.successors()) if label in self.blocks]
            for block in function.blocks
        }
        self.predecessors: dict[int, list[int]] = {label: [] for label in self.blocks}
        for label, successors in self.successors.items():
            for successor in successors:
                self.predecessors[successor].append(label)
        # Of reachable blocks only.
        self.order = reverse_post_order(function.blocks[0].id, self.successors) if function.blocks else []


def immediate_dominators(edges: Graph) -> dict[int, int]:
    """Return each node's immediate dominator, from ROOT, by Cooper, Harvey and Kennedy's iteration."""
    order = reverse_post_order(ROOT, edges)
    rank = {node: index for index, node in enumerate(order)}
    # Latest first, so that many early exits to one block each climb a single step.
    sources: list[list[int]] = [[] for _ in order]
    for node in reversed(order):
        for target in edges[node]:
            sources[rank[target]].append(rank[node])
    parent = [0] + [-1] * (len(order) - 1)
    changed = True
    while changed:
        changed = False
        for node in range(1, len(order)):
            best, *others = (source for source in sources[node] if parent[source] >= 0)
            for other in others:
                while best != other:
                    best, other = (parent[best], other) if best > other else (best, parent[other])
            changed |= parent[node] != best
            parent[node] = best
    return {order[node]: order[parent[node]] for node in range(1, len(order))}


def find_deciders(successors: Graph, post_dominators: Mapping[int, int]) -> dict[int, list[int]]:
    """Return, for each node, the nodes whose branch directly decides whether it runs.

    `post_dominators` has each node's immediate post-dominator.
    """
    deciders: dict[int, list[int]] = defaultdict(list)
    for node, targets in successors.items():
        if len(targets) > 1:
            for at in targets:
                while at != ROOT and at != post_dominators.get(node):
                    deciders[at].append(node)
                    at = post_dominators.get(at, ROOT)
    return deciders


class _Tree(FlowAnalysis):
    """A dominator tree over a function's blocks, in either direction of control flow."""

    built_on = (Cfg,)

    def _grow(self, edges: Graph) -> None:
        self.parents = immediate_dominators(edges)
        # A subtree is a run of numbers, which makes `dominates` two comparisons.
        self._size = dict.fromkeys([ROOT, *self.parents], 1)
        for node, parent in reversed(self.parents.items()):
            self._size[parent] += self._size[node]
        self._first, free = {}, {ROOT: 1}
        for node, parent in self.parents.items():
            self._first[node] = free[parent]
            free[node] = free[parent] + 1
            free[parent] += self._size[node]

    def parent(self, label: int) -> int | None:
        return self.parents.get(label) or None

    def dominates(self, a: int, b: int) -> bool:
        """Every block dominates itself. One that is outside the tree has no other relation."""
        if a not in self._first or b not in self._first:
            return a == b
        return 0 <= self._first[b] - self._first[a] < self._size[a]


class Dominators(_Tree):
    """The dominator tree: a block dominates another if every path from the entry to that one passes through it."""

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        cfg = ctx.cfg(function)
        self._grow({ROOT: cfg.order[:1], **cfg.successors})


class PostDominators(_Tree):
    """The post-dominator tree: a block post-dominates another if every path from that one to an exit passes it."""

    def __init__(self, ctx: Context, function: Function) -> None:
        super().__init__(ctx, function)
        cfg = ctx.cfg(function)
        self._grow({ROOT: [label for label, onward in cfg.successors.items() if not onward], **cfg.predecessors})
