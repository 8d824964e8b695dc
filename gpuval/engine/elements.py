"""Defines a group of output elements that one piece of evidence puts into one class."""

from collections.abc import Sequence

from msgspec import Struct

from gpuval.engine.differences import GROSS, Difference, severity, unexplained
from gpuval.results.result import Row, Witness
from gpuval.verdict.element_class import ElementClass


class Elements(Struct, frozen=True, eq=False):
    """The elements of one class in one observation."""

    kind: ElementClass
    reason: str = ""
    found: Sequence[Difference] = ()
    workaround: str = ""  # with a reference: what the rewrite does for this device
    witness: Witness | None = None  # only where it cannot be worked out from `found`
    rows: tuple[Row, ...] = ()  # the same
    undefined_at: str | None = None  # the line at which the rewrite's behaviour is undefined, if that is the finding
    location: str = ""  # the line at fault, where the evidence itself tells it
    rules: tuple[str, ...] = ()  # for undefined behaviour: the places in `spirv/rules/` of the rules that it may break

    @property
    def unexplained(self) -> bool:
        """Tell whether the difference is more than Vulkan allows a device."""
        return not self.found or unexplained(self.found)

    @property
    def severity(self) -> float:
        """Return how far apart the worst element's values are. A finding that is not about values counts as gross."""
        if not self.found or self.undefined_at is not None or self.witness:
            return GROSS
        return severity(self.found)
