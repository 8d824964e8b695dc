"""Defines an oracle: whatever says which values of a scenario's outputs are right."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, Output
from gpuval.engine.elements import Elements
from gpuval.engine.observation import Observation
from gpuval.runtime.devices import Device
from gpuval.verdict.element_class import ElementClass


class Oracle(ABC):
    """A source of right values, such as a golden or a reference device."""

    met: str = ""  # the reason that the result gives if all is well
    what: str = ""  # what holds the right values, if they are stored, such as "the golden"
    device: Device | None = None  # that gives the right values, if a device of this run does
    accepts_rounding = False  # it accepts what Vulkan allows, even where the two modules must be equal

    @abstractmethod
    def rule(self, seen: Observation, allowance: Allowance) -> Iterable[Elements]:
        """Class the elements that this oracle has evidence about. An unequal one that it leaves out stays broken."""


class Sorter:
    """Collects the elements that an oracle classes, output by output."""

    def __init__(self, seen: Observation) -> None:
        self._seen = seen
        self.found: dict[ElementClass, list[Difference]] = defaultdict(list)

    def add(self, output: Output, expected: Array, classes: Mapping[ElementClass, Mask]) -> None:
        """Add the elements of one output. `classes` picks those of each class, and `expected` has the right values."""
        for kind, where in classes.items():
            if where.any():
                original, rewrite = output.of(self._seen.original), output.of(self._seen.rewrite)
                self.found[kind].append(Difference(output, where, original, rewrite, expected))
