"""Says how much of a shader a golden's inputs observe, and whether that is too little for a golden to be of use.

A value is *observed* on an input if a fault in it would move an output that the golden holds.
"""

from collections.abc import Sequence
from typing import Self

from msgspec import Struct

_LEAST_SHARE = 0.1  # of the computed values


class Sight(Struct, frozen=True):
    """The values of a shader that some inputs observe. Each component of a vector counts as one value."""

    observed: int = 0
    wanted: int = 0  # all that can change an output
    unobserved: tuple[str, ...] = ()  # the place of each value that ran, and was not observed
    # These two leave out the writes to outputs, as even a constant alpha beside an undefined colour is observed there.
    computed_wanted: int = 0
    computed_observed: int = 0
    is_lower_bound: bool = False  # measuring failed or was cut short, so more may be observed

    @classmethod
    def add_up(cls, parts: Sequence[Self]) -> Self:
        """Return the Sight of a module from those of its entry points."""
        return cls(
            observed=sum(part.observed for part in parts),
            wanted=sum(part.wanted for part in parts),
            unobserved=tuple(place for part in parts for place in part.unobserved),
            computed_wanted=sum(part.computed_wanted for part in parts),
            computed_observed=sum(part.computed_observed for part in parts),
            is_lower_bound=any(part.is_lower_bound for part in parts),
        )

    @property
    def count(self) -> tuple[int, int] | None:
        """How many values are observed, and of how many, as a Result and a golden hold that."""
        return (self.observed, self.wanted) if self.wanted else None

    @property
    def is_next_to_nothing(self) -> bool:
        """Whether a fault nearly anywhere in the shader would pass."""
        return not self.is_lower_bound and self.computed_observed < _LEAST_SHARE * self.computed_wanted
