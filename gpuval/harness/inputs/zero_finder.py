"""Searches for the value of one input at which the gap between a compare's operands closes.

This is root finding on a function that is costly and may jump: each measurement runs the shader. The Solver calls the
steps in turn. None of them reports success, as the Solver's `measure` raises once the goal is met.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

_SECANT_STEPS = 4


class _Point(NamedTuple):
    """A value that was tried, and the gap that it left."""

    value: float
    gap: float


class ZeroFinder:
    """A search for the number, of one type, at which a gap closes or changes its sign."""

    def __init__(self, dtype: np.dtype[Any], measure: Callable[[float], float | None]) -> None:
        """`measure` returns the gap at a value: NaN if that is unknown, and None if the value is not allowed."""
        self._dtype, self._measure = dtype, measure
        self._is_float = dtype.kind == "f"
        self._gaps: dict[float, float] = {}

    def try_values(self, values: Sequence[float]) -> None:
        """Measure at each value, rounded to the type, unless that has been tried."""
        for exact in values:
            with np.errstate(all="ignore"), suppress(OverflowError, ValueError):
                value = float(self._dtype.type(exact)) if self._is_float else round(exact)
                if value not in self._gaps and (gap := self._measure(value)) is not None:
                    self._gaps[value] = gap

    def _points(self) -> list[_Point]:
        """Return the values with a known gap, in rising order."""
        return sorted(
            _Point(value, gap) for value, gap in self._gaps.items() if np.isfinite(gap) and np.isfinite(value)
        )

    def _gap_varies(self) -> bool:
        return len({point.gap for point in self._points()}) > 1

    def finds_effect(self, start: float, guesses: Sequence[float]) -> bool:
        """Try values near the start, and if need be far from it. Tell whether the value has any effect on the gap."""
        self.try_values([start, start + (0.25 if self._is_float else 1), *guesses])
        if not self._gap_varies():
            huge = 1e4 if self._is_float else np.iinfo(self._dtype).max // 3
            of_other_sign, much_larger = -1 - start, 16 * start + 7  # the offsets make both differ from a start of 0
            self.try_values([0, of_other_sign, much_larger, huge])
        # An integer that sometimes keeps the compare from running may be a mode, of which another value helps.
        sometimes_unknown = len(self._gaps) > len(self._points())
        return self._gap_varies() or (sometimes_unknown and not self._is_float)

    def follow_secants(self) -> None:
        """Try where the line through the two closest points crosses zero, a few times over."""
        for _ in range(_SECANT_STEPS):
            closest = sorted(self._points(), key=lambda point: abs(point.gap))[:2]
            if len(closest) == 2 and closest[0].gap != closest[1].gap:
                best, second = closest
                self.try_values([best.value - best.gap * (second.value - best.value) / (second.gap - best.gap)])

    def bisect(self) -> None:
        """Halve the tightest interval in which the gap changes its sign, until no new value lies inside it."""
        while True:
            points = self._points()
            brackets = [(low, high) for low, high in pairwise(points) if (low.gap < 0) != (high.gap < 0)]
            if not brackets:
                return
            low, high = min(brackets, key=lambda bracket: abs(bracket[0].gap - bracket[1].gap))
            self.try_values([self._halfway(low.value, high.value)])
            if len(self._points()) == len(points):
                return

    def closest(self) -> float | None:
        """Return the value that left the smallest gap, if any gap is known."""
        points = self._points()
        return min(points, key=lambda point: abs(point.gap)).value if points else None

    def _halfway(self, low: float, high: float) -> float:
        """Return the middle by the count of floats, so that any interval closes in as many steps as they have bits."""
        if not self._is_float:
            return (low + high) // 2
        if low < 0 < high:
            return 0.0
        # Floats of one sign are in the same order as their bits, so take the mean of those.
        magnitudes = np.abs(np.array([low, high], self._dtype)).view(f"u{self._dtype.itemsize}")
        middle = float(np.array(sum(magnitudes.tolist()) // 2, magnitudes.dtype).view(self._dtype))
        return -middle if low < 0 else middle
