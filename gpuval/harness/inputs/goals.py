"""Defines the goals that steering can set for the operands of one compare, switch or arithmetic instruction.

Steering makes a Goal with one of the functions here, and the Solver changes inputs until some invocation meets it. The
two operands are the *sides*. An *aim* is a value for one side that would meet the goal if the other side stayed put.
"""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.instrument.probes import sides_of
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.ir.module import Instruction

LEFT, RIGHT = 0, 1  # the sides
_MAX_LABELS = 64  # of a switch, that each get a goal
_FLOAT_STEP = 1 / 64  # of a value's size: far enough that rounding does not undo it
_FAR_INTEGER_STEP = 17  # to get past a run of cases in a switch


class Goal(Struct, frozen=True):
    """A condition on the two operands, or sides, of one instruction, which steering wants some invocation to meet."""

    at: Instruction
    met: Callable[[Array, Array], Array]  # takes the left and the right side, and answers element by element
    literal: int | None = None  # a number to hold one side against, as a switch has no second side
    steered_side: int = LEFT  # with a literal: the side that must meet it, while the literal stands for the other
    margin: float = 0.0  # a gap between the sides that is worth trying
    flipped: int = 0  # bits in which it is worth trying to have integer sides differ

    @property
    def operands(self) -> dict[int, int]:
        """The id of each side that inputs should move."""
        sides = dict(enumerate(sides_of(self.at)))
        return sides if self.literal is None else {self.steered_side: sides[self.steered_side]}

    def aims(self, other: Array, side: int) -> list[Array]:
        """Return values for one side, LEFT or RIGHT, that meet the goal against the other side's, the best first."""
        with np.errstate(all="ignore"):
            if other.dtype.kind == "f":
                step = np.maximum(np.abs(other), 1) * _FLOAT_STEP
                candidates = [other + self.margin, other + step, other - step, np.full_like(other, np.nan)]
                candidates += [np.nextafter(other, other.dtype.type(end)) for end in (np.inf, -np.inf)]
            elif self.flipped:
                candidates = [other ^ np.array(self.flipped, np.uint64).astype(other.dtype)]
            else:
                candidates = [other, other + 1, other - 1, other + 2, other + _FAR_INTEGER_STEP]
        if side == LEFT:
            return [aim for aim in candidates if self.met(aim, other).any()]
        return [aim for aim in candidates if self.met(other, aim).any()]


def outcome(compare: Instruction, wanted: bool) -> Goal:
    """Return the goal that the compare comes out true, or false."""
    return Goal(compare, lambda left, right: COMPARES[compare.opcode].holds(left, right) == wanted)


def equal(compare: Instruction) -> Goal:
    """Return the goal that the sides are equal."""
    return Goal(compare, np.equal)


def near(compare: Instruction, epsilon: float) -> Goal:
    """Return the goal that the sides differ, but by less than epsilon."""

    def met(left: Array, right: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray((left != right) & (np.abs(left - right) < epsilon))

    return Goal(compare, met, margin=epsilon / 2)


def unordered(compare: Instruction) -> Goal:
    """Return the goal that a side is NaN."""
    return Goal(compare, lambda left, right: np.isnan(left) | np.isnan(right))


def between(limit: Instruction, width: float) -> Goal:
    """Return the goal that the left side is below the right one, by less than `width`."""
    return Goal(limit, lambda left, right: (left < right) & (left > right - width), margin=-width / 2)


def far_below(limit: Instruction, width: float) -> Goal:
    """Return the goal that the left side is below the right one, by `width` or more."""
    return Goal(limit, lambda left, right: left <= right - width, margin=-1.5 * width)


def integers_apart(compare: Instruction, width: int) -> list[Goal]:
    """Return the goals that integer sides differ only in the top bit, only in the lowest of the upper half, and by 1.

    A compare that is made too narrow, with the wrong sign, or with a constant that is off by one, fails on these and
    on few others.
    """

    def differing_in(bit: int) -> Goal:
        def met(left: Array, right: Array) -> Array:
            return np.asarray((left ^ right.astype(left.dtype)).view(f"u{left.itemsize}") == bit)

        return Goal(compare, met, flipped=bit)

    just_above = Goal(compare, lambda left, right: np.asarray(left - right == 1))
    just_below = Goal(compare, lambda left, right: np.asarray(right - left == 1))
    return [differing_in(1 << (width - 1)), differing_in(1 << (width // 2)), just_above, just_below]


def case(switch: Instruction, label: int) -> Goal:
    """Return the goal that the selector leads to this label."""
    cases = switch_cases(switch)
    leading_there = [literal for literal, target in cases.items() if target == label]
    is_default = not leading_there
    literals = np.array(list(cases) if is_default else leading_there, np.uint64)

    def met(selector: Array, _literal: Array) -> Array:
        return np.isin(selector, literals.astype(selector.dtype), invert=is_default)

    return Goal(switch, met, literal=max(cases, default=0) if is_default else leading_there[0])


def each_case(switch: Instruction) -> list[Goal]:
    """Return the goals that the selector is each of a switch's literals."""
    return [Goal(switch, np.equal, literal) for literal in list(switch_cases(switch))[:_MAX_LABELS]]


def each_order(at: Instruction) -> list[Goal]:
    """Return the goals that each side of a `min`, `max`, `clamp` or `mod` is the smaller."""
    return [Goal(at, np.less), Goal(at, np.greater)]


def integer_ends(at: Instruction, side: int, width: int) -> list[Goal]:
    """Return the goals that one side is each of the integers next to which arithmetic wraps around."""
    sign_bit = 1 << (width - 1)
    smallest_signed, largest_signed, largest_unsigned = sign_bit, sign_bit - 1, 2 * sign_bit - 1
    return [Goal(at, np.equal, literal, side) for literal in (smallest_signed, largest_signed, largest_unsigned)]
