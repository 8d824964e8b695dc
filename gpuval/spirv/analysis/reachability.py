"""Searches of a directed graph that take time linear in its size. A graph is a function from a node to its targets."""

from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Generic, TypeVar

Node = TypeVar("Node", bound=Hashable)
Item = TypeVar("Item", bound=Hashable)


def reachable(starts: Iterable[Node], edges: Callable[[Node], Iterable[Node]]) -> set[Node]:
    """Return the starting nodes, and every node that a path leads to from them."""
    found = set(starts)
    pending = list(found)
    while pending:
        for target in edges(pending.pop()):
            if target not in found:
                found.add(target)
                pending.append(target)
    return found


class BitNumbering(Generic[Item]):
    """A numbering that gives each item a bit of its own, so that a set of items is one integer."""

    def __init__(self) -> None:
        self._items: list[Item] = []
        self._bits: dict[Item, int] = {}

    def bit_of(self, item: Item) -> int:
        if item not in self._bits:
            self._bits[item] = 1 << len(self._items)
            self._items.append(item)
        return self._bits[item]

    def items_in(self, bits: int) -> Iterator[Item]:
        """Yield the items of a set, in the order in which they got their bits."""
        while bits:
            lowest = bits & -bits
            yield self._items[lowest.bit_length() - 1]
            bits ^= lowest


class ReachableBits(Generic[Node]):
    """A cache of the bits that each node can reach: its own, joined with those of every node that it leads to.

    A node is visited once, however many questions are asked. The nodes of a cycle all reach the same bits, so cycles
    are found on the way, by Tarjan's algorithm for strongly connected components.
    """

    def __init__(self, describe: Callable[[Node], tuple[int, Iterable[Node]]]) -> None:
        """`describe` returns a node's own bits, and its targets."""
        self._describe = describe
        self._finished: dict[Node, int] = {}

    def __getitem__(self, node: Node) -> int:
        if node not in self._finished:
            self._search_from(node)
        return self._finished[node]

    def _search_from(self, start: Node) -> None:
        finished = self._finished
        unfinished: list[Node] = []  # visited, and possibly on a cycle that is still open
        position: dict[Node, int] = {}  # in `unfinished`
        earliest: dict[Node, int] = {}  # the lowest position that the node is known to lead back to
        bits: dict[Node, int] = {}
        path: list[tuple[Node, Iterator[Node]]] = []

        def enter(node: Node) -> None:
            position[node] = earliest[node] = len(unfinished)
            unfinished.append(node)
            bits[node], targets = self._describe(node)
            path.append((node, iter(targets)))

        enter(start)
        while path:
            node, targets = path[-1]
            for target in targets:
                if target in finished:
                    bits[node] |= finished[target]
                elif target in position:
                    earliest[node] = min(earliest[node], position[target])
                else:
                    enter(target)
                    break
            else:
                path.pop()
                if earliest[node] == position[node]:
                    finished.update(dict.fromkeys(unfinished[position[node] :], bits[node]))
                    del unfinished[position[node] :]
                if path:
                    parent = path[-1][0]
                    bits[parent] |= bits[node]
                    earliest[parent] = min(earliest[parent], earliest[node])
