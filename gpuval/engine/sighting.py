"""Keeps the evidence for a finding, so that a command can explain it once the verdict is known."""

from collections.abc import Sequence

from msgspec import Struct

from gpuval.engine.differences import Difference
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.engine.scenario import Scenario
from gpuval.instrument.definedness import Screening
from gpuval.verdict.element_class import ACCUSING


class Breakdown(Struct, frozen=True, eq=False):
    """The input on which a driver crashed or hung."""

    scenario: Scenario
    screenings: Sequence[Screening]  # of the original
    version: str  # "original" or "rewrite"


class Sighting(Struct, frozen=True, eq=False):
    """The elements that a finding is about, and the observation that they were seen in."""

    seen: Observation
    elements: Elements
    classes: Sequence[Elements]  # all the classes of that observation
    oracles: Sequence[Oracle]  # that it was judged by

    @property
    def differing(self) -> Sequence[Difference]:
        """Return the values to show. For undefined behaviour, those are any wrong values of the same run."""
        if self.elements.undefined_at is None:
            return self.elements.found
        wrong: list[Difference] = []
        for other in self.classes:
            if other.kind in ACCUSING and other.undefined_at is None:
                wrong += other.found
        return wrong or self.elements.found
