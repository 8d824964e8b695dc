"""Which passes, and which of their sites, it takes. This is pure: the caller says what works."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, combinations, islice
from typing import TypeVar

Item = TypeVar("Item")
Specs = tuple[str, ...]  # passes in order, each as -p takes it

MAX_COMBINATIONS = 60


def fewest(items: Sequence[Item], works: Callable[[tuple[Item, ...]], bool]) -> tuple[Item, ...]:
    """Of items that work together, a part that works and can spare none. Halves go first, then smaller runs."""
    kept, size = tuple(items), max(len(items) // 2, 1)
    while True:
        before = kept
        for start in reversed(range(0, len(kept), size)):
            if (rest := kept[:start] + kept[start + size :]) and works(rest):
                kept = rest
        if size == 1 and kept == before:
            return kept
        size = max(size // 2, 1)


def all_together(specs: Specs, start: Item, apply: Callable[[str, Item], Item]) -> Specs:
    """Each pass that finds work, and then again any that finds more in what the rest made."""
    together: Specs = ()
    for spec in specs * 2:
        if together[-1:] != (spec,) and (made := apply(spec, start)) != start:
            together, start = (*together, spec), made
    return together


def combined(together: Specs, works: Callable[[Specs], bool]) -> Iterator[Specs]:
    """Combinations that work, the likeliest first. All together may fail where one pass meets a fault of its own."""
    if together[1:] and works(together):
        yield fewest(together, works)
    some = chain(*(combinations(together, count) for count in (2, 3)))
    but_one = combinations(together, len(together) - 1) if together[4:] else ()
    for specs in islice(dict.fromkeys(chain(but_one, some)), MAX_COMBINATIONS):
        if works(specs):
            yield fewest(specs, works)
