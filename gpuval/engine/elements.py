"""The classes that output elements fall into."""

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
    workaround: str = ""  # what the rewrite does for this device, by a reference
    witness: Witness | None = None  # where `found` cannot tell it
    rows: tuple[Row, ...] = ()
    undefined_at: str | None = None  # where the rewrite's behaviour is undefined, if that is the finding

    @property
    def unexplained(self) -> bool:
        """Whether it is more than rounding or a liberty with special values."""
        return not self.found or unexplained(self.found)

    @property
    def severity(self) -> float:
        return severity(self.found) if self.found and self.undefined_at is None and not self.witness else GROSS
