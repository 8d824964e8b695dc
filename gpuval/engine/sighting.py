"""Keeps the evidence for a finding, so that it can be explained later."""

from collections.abc import Sequence

from msgspec import Struct

from gpuval.engine.differences import Difference
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation
from gpuval.engine.oracles.base import Oracle
from gpuval.verdict.element_class import ACCUSING


class Sighting(Struct, frozen=True, eq=False):
    """The elements that a finding is about, and the observation that they were seen in."""

    seen: Observation
    elements: Elements
    classes: Sequence[Elements]  # all of that observation
    oracles: Sequence[Oracle]

    @property
    def differing(self) -> Sequence[Difference]:
        """Undefined behaviour is shown by the wrong values beside it, if there are any."""
        if self.elements.undefined_at is None:
            return self.elements.found
        wrong = [
            each
            for other in self.classes
            if other.kind in ACCUSING and other.undefined_at is None
            for each in other.found
        ]
        return wrong or self.elements.found
