"""What steering can ask of one compare or switch."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.spirv.analysis.relations import COMPARES
from gpuval.spirv.analysis.switches import switch_cases
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.module import Instruction

_MAX_LABELS = 64


class Goal(Struct, frozen=True):
    """An outcome that steering wants one compare or switch to have."""

    at: Instruction
    met: Callable[[Array, Array], Array]  # of the two sides, element by element
    literal: int | None = None  # stands for the second side, which a switch lacks
    margin: float = 0.0  # a gap between the sides that is worth trying
    flipped: int = 0  # bits in which it is worth trying to have integer sides differ

    def aims(self, other: Array, side: int) -> list[Array]:
        """Values for one side that meet the goal against the other's, the nearest first."""
        with np.errstate(all="ignore"):
            if other.dtype.kind == "f":
                step = np.maximum(np.abs(other), 1) / 64
                near = [other + self.margin, other + step, other - step, np.full_like(other, np.nan)]
                near += [np.nextafter(other, other.dtype.type(end)) for end in (np.inf, -np.inf)]
            elif self.flipped:
                near = [other ^ np.array(self.flipped, np.uint64).astype(other.dtype)]
            else:
                near = [other, other + 1, other - 1, other + 2, other + 17]
        return [aim for aim in near if self.met(*((other, aim) if side else (aim, other))).any()]


def outcome(compare: Instruction, wanted: bool) -> Goal:
    return Goal(compare, lambda a, b: COMPARES[compare.opcode].holds(a, b) == wanted)


def equal(compare: Instruction) -> Goal:
    return Goal(compare, np.equal)


def near(compare: Instruction, epsilon: float) -> Goal:
    def met(a: Array, b: Array) -> Array:
        with np.errstate(all="ignore"):
            return np.asarray((a != b) & (np.abs(a - b) < epsilon))

    return Goal(compare, met, margin=epsilon / 2)


def unordered(compare: Instruction) -> Goal:
    return Goal(compare, lambda a, b: np.isnan(a) | np.isnan(b))


def one_bit_apart(compare: Instruction, width: int) -> list[Goal]:
    """Integer sides that are equal but for the top bit, or for the lowest of the upper half.

    A compare that is made too narrow, or with the wrong sign, fails on these and on few others.
    """

    def goal(bit: int) -> Goal:
        return Goal(compare, lambda a, b: (a ^ b.astype(a.dtype)).view(f"u{a.itemsize}") == bit, flipped=bit)

    return [goal(1 << width - 1), goal(1 << width // 2)]


def case(switch: Instruction, label: int) -> Goal:
    """The selector that leads to this label."""
    cases = switch_cases(switch)
    chosen = [literal for literal, target in cases.items() if target == label]
    literals = np.array(chosen or list(cases), np.uint64)
    literal = chosen[0] if chosen else max(cases, default=0)
    return Goal(switch, lambda a, _: np.isin(a, literals.astype(a.dtype), invert=not chosen), literal)


def equal_to(at: Instruction, literal: int) -> Goal:
    """Its first operand has these bits."""
    return Goal(at, np.equal, literal)


def extremes(at: Instruction, width: int) -> list[Goal]:
    """Each side of a `min`, `max` or `clamp`; each label of a switch; or an operand at which arithmetic wraps."""
    if at.opcode == Op.ExtInst:
        return [Goal(at, np.less), Goal(at, np.greater)]
    top = 1 << width - 1
    literals = list(switch_cases(at))[:_MAX_LABELS] if at.opcode == Op.Switch else [top - 1, top, 2 * top - 1]
    return [equal_to(at, literal) for literal in literals]
