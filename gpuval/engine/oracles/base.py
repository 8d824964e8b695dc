"""What an oracle is."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping

from gpuval.compare.arrays import Array, Mask
from gpuval.engine.contracts import Allowance
from gpuval.engine.differences import Difference, Output
from gpuval.engine.elements import Elements
from gpuval.engine.execute import Observation
from gpuval.runtime.devices import Device
from gpuval.verdict.element_class import ElementClass


class Oracle(ABC):
    """Says which values of a scenario's outputs are right."""

    met: str = ""  # the reason to give when all is well
    what: str = ""  # that holds the right values, if they are stored
    device: Device | None = None  # that gives the right values, if one does

    @abstractmethod
    def rule(self, seen: Observation, allowance: Allowance) -> Iterable[Elements]:
        """The elements that it has evidence about. An unequal one that it leaves out stays broken."""


class Sorter:
    """Collects an oracle's elements by class, output by output."""

    def __init__(self, seen: Observation) -> None:
        self._seen = seen
        self.found: dict[ElementClass, list[Difference]] = defaultdict(list)

    def add(self, output: Output, expected: Array, classes: Mapping[ElementClass, Mask]) -> None:
        for kind, where in classes.items():
            if where.any():
                old, new = output.of(self._seen.original), output.of(self._seen.rewrite)
                self.found[kind].append(Difference(output, where, old, new, expected))
