"""The choices that decide which inputs are generated."""

from msgspec import Struct

DEFAULT_BUDGET = 2000


class Search(Struct, frozen=True):
    """The settings of the search for inputs."""

    seed: int = 0
    budget: int = DEFAULT_BUDGET  # the runs that steering may spend on a small shader; 0 turns it off
    finite: bool = False  # whether to leave out NaN, infinity and denormals
    to_store: bool = False  # whether they go into a golden or a saved result, and so should be small

    @property
    def effort(self) -> float:
        """How many times longer than by default the search keeps at a goal, or goes on without news."""
        return max(self.budget / DEFAULT_BUDGET, 1)
