"""The values of a dry run, and the trail of steps that made them.

A value is a Cell, a Reference, or a tuple of values for a vector, a matrix, an array or a struct.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from gpuval.pairs.dry_run.lanes import ALL_LANES, Fingerprint, GaveUpError, draw, flags_of, other_than
from gpuval.pairs.dry_run.numbers import Number

Value: TypeAlias = Any
Part = tuple[int, Number]  # some lanes, and the number that they hold
Use = tuple[int, int]  # a step, and the lanes in which its result is used

MAX_STEPS = 600_000
NO_STEP = 0
_MAX_SHARES = 32


class Cell:
    """One scalar, or a handle such as an image.

    A boolean is the lanes in which it is true. A number is kept in parts, so that a variable which holds a constant in
    the running lanes is known to.
    """

    __slots__ = ("_joined", "parts", "step", "true_in")

    def __init__(self, parts: Sequence[Part] = (), true_in: int = 0, step: int = NO_STEP) -> None:
        self.parts, self.true_in, self.step = parts, true_in, step
        self._joined: Number | None = None

    @staticmethod
    def of(number: Number, step: int = NO_STEP) -> "Cell":
        return Cell(((ALL_LANES, number),), step=step)

    def number(self, lanes: int) -> Number:
        """Return the number in these lanes. It may be anything in the others."""
        if len(self.parts) == 1:
            return self.parts[0][1]
        if not self.parts:
            return Number(flags_of(self.true_in).astype(np.int64))
        numbers = [number for holders, number in self.parts if holders & lanes]
        if all(numbers[0].is_same_as(each) for each in numbers[1:]):
            return numbers[0]
        if not self._joined:
            joined = self.parts[0][1].fingerprint
            for holders, number in self.parts[1:]:
                joined = np.where(flags_of(holders), number.fingerprint, joined)
            self._joined = Number(joined)
        return self._joined


def split_by_constants(cells: Sequence[Cell], lanes: int) -> list[tuple[int, list[Number]]]:
    """Divide some lanes so that each cell holds one constant, or none, in each share. Return those with the numbers.

    An optimiser folds `(c ? 2.0 : 3.0) * 0.1` on each side of the choice, and so must the dry run.
    """
    shares = [lanes]
    for cell in cells:
        if len(cell.parts) > 1:
            by_value: dict[float | None, int] = defaultdict(int)
            for holders, number in cell.parts:
                by_value[number.value] |= holders
            shares = [both for share in shares for holders in by_value.values() if (both := share & holders)]
    if len(shares) > _MAX_SHARES:
        shares = [lanes]
    return [(share, [cell.number(share) for cell in cells]) for share in shares]


class Reference(NamedTuple):
    """A variable, and the indices of a part of it."""

    variable: int
    indices: tuple[Cell, ...] = ()


def cells_of(value: Value) -> Iterator[Cell]:
    if isinstance(value, Cell):
        yield value
    elif isinstance(value, Reference):
        raise GaveUpError("a pointer is used as a value")
    else:
        for each in value:
            yield from cells_of(each)


def fingerprints_of(value: Value, lanes: int) -> list[Fingerprint]:
    return [cell.number(lanes).fingerprint for cell in cells_of(value)]


class Trail:
    """The steps of one dry run. It tells afterwards which of them reached an output."""

    def __init__(self) -> None:
        self._uses: list[Iterable[Use]] = [()]
        self._made_by: dict[int, tuple[int, int]] = {}  # by step: the origin of an instruction, and a component
        self._ends: list[Use] = []

    def add(self, uses: Iterable[Use], origin: int | None = None, component: int = 0) -> int:
        """Return a new step. It has an origin if an instruction computed it, and none if it only chooses."""
        step = len(self._uses)
        if step > MAX_STEPS:
            raise GaveUpError("the shader is too long")
        self._uses.append(uses)
        if origin is not None:
            self._made_by[step] = origin, component
        return step

    def end_at(self, step: int, lanes: int) -> None:
        """Take note that a step is compared between the two modules, or decides a branch."""
        self._ends.append((step, lanes))

    def find_reaching(self) -> dict[int, int]:
        """Return, by origin, a bit for each component that reached an end in some lane."""
        reached = [0] * len(self._uses)
        for step, lanes in self._ends:
            reached[step] |= lanes
        components: dict[int, int] = defaultdict(int)
        for step in range(len(reached) - 1, NO_STEP, -1):
            if reached_in := reached.pop():
                for used, lanes in self._uses[step]:
                    reached[used] |= reached_in & lanes
                if step in self._made_by:
                    origin, component = self._made_by[step]
                    components[origin] |= 1 << component
        return dict(components)

    def choose(self, lanes: int, chosen: Value, other: Value) -> Value:
        """Return a value that is `chosen` in these lanes, and `other` in the rest."""
        if chosen is other or lanes == ALL_LANES:
            return chosen
        if isinstance(chosen, Cell):
            return self.choose_cell(
                lanes, chosen, other, self.add(((chosen.step, lanes), (other.step, other_than(lanes))))
            )
        if not isinstance(chosen, Reference):
            return tuple(self.choose(lanes, *pair) for pair in zip(chosen, other, strict=True))
        if chosen.variable != other.variable or len(chosen.indices) != len(other.indices):
            raise GaveUpError("a pointer is chosen at run time")
        return Reference(chosen.variable, self.choose(lanes, chosen.indices, other.indices))

    @staticmethod
    def choose_cell(lanes: int, chosen: Cell, other: Cell, step: int) -> Cell:
        rest = other_than(lanes)
        if not chosen.parts:
            return Cell(true_in=chosen.true_in & lanes | other.true_in & rest, step=step)
        parts = [(kept, number) for holders, number in chosen.parts if (kept := holders & lanes)]
        parts += [(kept, number) for holders, number in other.parts if (kept := holders & rest)]
        return Cell(parts, step=step)

    def forget_constants(self, now: Value, before: Value, lanes: int) -> Value:
        """Return a value that a loop hands to its next trip, with an unknown number for each constant that changed.

        A counter then stands for any trip, so that two trips can answer for all.
        """
        if now is before or isinstance(now, Reference):
            return now
        if not isinstance(now, Cell):
            return tuple(self.forget_constants(*pair, lanes) for pair in zip(now, before, strict=True))
        for holders, number in now.parts:
            if number.value is not None:
                unchanged = sum(held for held, old in before.parts if number.is_same_as(old))
                if changed := holders & lanes & ~unchanged:
                    now = self.choose_cell(changed, Cell.of(Number(draw(number.fingerprint))), now, now.step)
        return now
