"""Finds a small part of a list that still has some property, by delta debugging.

It serves every such search: for the inputs of a witness, the code of a shader, the passes and sites of a cure, the
variables to make highp, and the probes that hide a fault.
"""

from collections.abc import Callable, Sequence
from math import ceil, inf
from typing import NamedTuple, TypeVar

Item = TypeVar("Item")


class TryBudget(NamedTuple):
    """When a search gives up, and returns the smallest part that it has so far."""

    tries: float = inf
    # Going on takes two tries for each item, so a long list is cut no finer once this many of its pieces must stay.
    pieces: float = inf
    short_list: int = 24  # a list of at most this length is not long


UNLIMITED = TryBudget()


def minimise(
    items: Sequence[Item],
    holds: Callable[[tuple[Item, ...]], bool],
    budget: TryBudget = UNLIMITED,
    may_be_empty: bool = True,
) -> tuple[Item, ...]:
    """Return a part of the items, in their order, of which `holds` is true. It is taken to be true of them all.

    It tries dropping everything, then halves, then quarters, and so on, always from the end. Unless the budget stops
    it, no single item can be dropped from the result. The result is the last part of which `holds` was true, and no
    part is tried twice. Without `may_be_empty`, the empty part fails, and `holds` is not asked about it.
    """
    kept = tuple(range(len(items)))  # by position, since items need not be hashable
    failed: set[tuple[int, ...]] = set()
    size, tries = len(kept), 0
    while kept:
        before = kept
        for start in reversed(range(0, len(kept), size)):
            rest = kept[:start] + kept[start + size :]
            if rest in failed:
                continue
            if tries >= budget.tries:
                return tuple(items[at] for at in kept)
            tries += 1
            if (rest or may_be_empty) and holds(tuple(items[at] for at in rest)):
                kept = rest
            else:
                failed.add(rest)
        needs_many_pieces = len(kept) > budget.short_list and ceil(len(kept) / size) >= budget.pieces
        if needs_many_pieces or (size == 1 and kept == before):
            break
        size = ceil(size / 2)
    return tuple(items[at] for at in kept)


def take_most(
    items: Sequence[Item], can_take: Callable[[list[Item]], bool], budget: TryBudget = UNLIMITED
) -> list[Item]:
    """Find a large part of the items that `can_take` accepts, and return the few that had to be spared."""

    def holds(spared: Sequence[int]) -> bool:
        return can_take([items[at] for at in sorted(set(range(len(items))).difference(spared))])

    return [items[at] for at in minimise(range(len(items)), holds, budget)]
