"""Guesses which functions and blocks of two modules are each other's. A poor guess costs sites, and hides nothing."""

from collections import Counter, deque
from collections.abc import Callable, Hashable, Iterable
from typing import TypeVar

from gpuval.passes.sites.sequences import match_in_order
from gpuval.passes.sites.shapes import Shapes
from gpuval.spirv.ir.module import Block, Function, Instruction

T = TypeVar("T")


def _groups(items: Iterable[T], key: Callable[[T], Hashable]) -> dict[Hashable, list[T]]:
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups


def _alike(ours: dict[Hashable, list[T]], theirs: dict[Hashable, list[T]], even: bool) -> list[tuple[T, T]]:
    """Pairs in order within each group. With `even`, only in groups of the same size."""
    both = [(group, theirs[key]) for key, group in ours.items() if key and key in theirs]
    return [pair for a, b in both if not even or len(a) == len(b) for pair in zip(a, b, strict=False)]


def match_entry_points(old: Shapes, new: Shapes) -> dict[Instruction, Instruction]:
    pairs: dict[Instruction, Instruction] = {}
    keys: list[Callable[[Instruction], Hashable]] = [lambda e: (e.args[0], e.string(2)), lambda e: (e.args[0],)]
    for key in keys:
        taken = {*pairs, *pairs.values()}
        ours, theirs = (_groups((e for e in side.ctx.entry_points() if e not in taken), key) for side in (old, new))
        pairs.update(_alike(ours, theirs, even=False))
    return pairs


def match_functions(old: Shapes, new: Shapes, entries: dict[Instruction, Instruction]) -> dict[Function, Function]:
    roots = {a.args[1]: b.args[1] for a, b in entries.items()}
    partners = {b: a for a, b in roots.items()}  # one to one, even where entry points share a function
    ours, theirs = ({f.id: f for f in [*side.ctx.call_tree(), *side.ctx.module.functions]} for side in (old, new))
    pairs = {ours[a]: theirs[b] for b, a in partners.items() if a in ours and b in theirs}

    def unpaired(side: Shapes, functions: dict[int, Function], level: int) -> dict[Hashable, list[Function]]:
        taken = {*pairs, *pairs.values()}
        return _groups((f for f in functions.values() if f not in taken), lambda f: _function_key(side, f, level))

    for level in range(4):
        pairs.update(_alike(unpaired(old, ours, level), unpaired(new, theirs, level), even=level < 2))
    return pairs


def _function_key(side: Shapes, function: Function, level: int) -> Hashable:
    if level == 0:
        return frozenset(Counter(side.deep[i] for block in function.blocks for i in side.code[block]).items())
    return side.ctx.name(function.id) if level == 1 else side.declared[function.id] if level == 2 else True


class _Blocks:
    """The basic blocks of the original or the rewritten function, each with fingerprints to match it by."""

    def __init__(self, side: Shapes, function: Function) -> None:
        self.all = function.blocks
        self.shapes = {block: [side.shallow[inst] for inst in side.code[block]] for block in self.all}
        self.shallow = {block: side.number(*shapes) for block, shapes in self.shapes.items()}
        self.deep = {block: side.number(*(side.deep[inst] for inst in side.code[block])) for block in self.all}
        self._by_label = {block.id: block for block in self.all}

    def distinctive(self) -> dict[Hashable, list[Block]]:
        """The blocks that do more than branch, and are like no other."""
        groups = _groups((block for block in self.all if len(self.shapes[block]) > 2), self.deep.get)
        return {key: group for key, group in groups.items() if len(group) == 1}

    def onward(self, block: Block) -> list[Block]:
        """The targets of its branch, then the merge and continue blocks that it names."""
        labels = block.successors() + (block.merge.operand_ids() if block.merge else [])
        return [self._by_label[label] for label in labels if label in self._by_label]


class BlockMatcher:
    """A pairing of a function's basic blocks before and after a rewrite.

    It starts from the sure pairs and spreads along the branches, asking for less and less likeness.
    """

    def __init__(self, old: Shapes, new: Shapes, ours: Function, theirs: Function) -> None:
        self._old, self._new = _Blocks(old, ours), _Blocks(new, theirs)
        self.pairs: dict[Block, Block] = {}
        self._taken: set[Block] = set()
        for a, b in zip(ours.blocks[:1], theirs.blocks[:1], strict=False):
            self._pair(a, b)
        for a, b in _alike(self._old.distinctive(), self._new.distinctive(), even=True):
            self._pair(a, b)
        self._spread(1.0)
        self._spread(0.5)
        self._by_layout()
        self._spread(0.0)

    def _pair(self, a: Block, b: Block) -> bool:
        if a in self._taken or b in self._taken:
            return False
        self.pairs[a] = b
        self._taken |= {a, b}
        return True

    def _likeness(self, a: Block, b: Block) -> float:
        if self._old.shallow[a] == self._new.shallow[b]:
            return 1.0
        ours, theirs = Counter(self._old.shapes[a]), Counter(self._new.shapes[b])
        return 2 * (ours & theirs).total() / (ours.total() + theirs.total() + 1)

    def _spread(self, least: float) -> None:
        pending = deque(self.pairs.items() if len(self.pairs) < len(self._old.all) else ())
        while pending:
            a, b = pending.popleft()
            ours, theirs = self._old.onward(a), self._new.onward(b)
            # Merge and continue blocks first: they stay themselves when the branch's targets change.
            in_place = list(zip(ours[::-1], theirs[::-1], strict=False))
            equal = [(x, y) for x, y in in_place if self._old.shallow[x] == self._new.shallow[y]]
            moved = _alike(_groups(ours, self._old.shallow.get), _groups(theirs, self._new.shallow.get), even=True)
            for x, y in equal + moved + in_place:
                if x not in self._taken and y not in self._taken and self._likeness(x, y) >= least:
                    self._pair(x, y)
                    pending.append((x, y))

    def _by_layout(self) -> None:
        ours, theirs = ([block for block in side.all if block not in self._taken] for side in (self._old, self._new))
        for i, j in match_in_order(([self._old.shallow[b] for b in ours], [self._new.shallow[b] for b in theirs])):
            self._pair(ours[i], theirs[j])
