"""Searches for the passes, and the sites of those, that a cure takes. The caller tells it what works."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import TypeVar

from gpuval.base.minimise import TryBudget, minimise

Item = TypeVar("Item")
Specs = tuple[str, ...]  # passes in order, each as -p takes it

MAX_COMBINATIONS = 60
_BUDGET = TryBudget(pieces=8)


def find_fewest(items: Sequence[Item], works: Callable[[tuple[Item, ...]], bool]) -> tuple[Item, ...]:
    """Return the fewest of some passes or sites that work as they all do together. A cure has at least one."""
    return minimise(items, works, _BUDGET, may_be_empty=False)


def chain_all(specs: Specs, start: Item, apply: Callable[[str, Item], Item]) -> Specs:
    """Return each pass that changes something when all are applied in turn, and then each that finds more work."""
    chained: Specs = ()
    current = start
    for spec in (*specs, *specs):  # two rounds
        if chained and chained[-1] == spec:
            continue
        changed = apply(spec, current)
        if changed != current:
            chained, current = (*chained, spec), changed
    return chained


def find_combinations(every: Specs, works: Callable[[Specs], bool]) -> Iterator[Specs]:
    """Yield combinations of these passes that work, each cut down to its fewest, and the likeliest first.

    All together may fail where one pass meets a fault of its own, so smaller combinations are tried too.
    """
    if len(every) > 1 and works(every):
        yield find_fewest(every, works)
    # With four passes or fewer, leaving one out gives no more than the pairs and triples below.
    all_but_one = combinations(every, len(every) - 1) if len(every) > 4 else ()
    smaller = dict.fromkeys(chain(all_but_one, combinations(every, 2), combinations(every, 3)))
    for specs in islice(smaller, MAX_COMBINATIONS):
        if works(specs):
            yield find_fewest(specs, works)
