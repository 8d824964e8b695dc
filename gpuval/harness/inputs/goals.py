"""What steering can ask of one compare or switch."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.instrument.relations import COMPARES
from gpuval.spirv.ir import Instruction


@dataclass(frozen=True)
class Goal:
    """An outcome that steering wants one compare or switch to have."""

    at: Instruction
    met: Callable[[Array, Array], Array]  # of the two sides, element by element
    literal: int | None = None  # stands for the second side, which a switch lacks
    margin: float = 0.0  # a gap between the sides that is worth trying

    def aims(self, other: Array, side: int) -> list[Array]:
        """Values for one side that meet the goal against the other's, the nearest first."""
        with np.errstate(all="ignore"):
            if other.dtype.kind == "f":
                step = np.maximum(np.abs(other), 1) / 64
                near = [other + self.margin, other + step, other - step, np.full_like(other, np.nan)]
                near += [np.nextafter(other, other.dtype.type(end)) for end in (np.inf, -np.inf)]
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


def case(switch: Instruction, label: int) -> Goal:
    """The selector that leads to this label."""
    labels = switch.id_positions[1:]
    cases = {
        sum(word << 32 * n for n, word in enumerate(switch.args[before + 1 : at])): switch.args[at]
        for before, at in pairwise(labels)
    }
    chosen = [literal for literal, target in cases.items() if target == label]
    literals = np.array(chosen or list(cases), np.uint64)
    literal = chosen[0] if chosen else max(cases, default=0)
    return Goal(switch, lambda a, _: np.isin(a, literals.astype(a.dtype), invert=not chosen), literal)
