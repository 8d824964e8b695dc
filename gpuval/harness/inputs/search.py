"""The choices that decide which inputs are generated."""

from msgspec import Struct

DEFAULT_BUDGET = 2000


class Search(Struct, frozen=True):
    """How inputs are chosen."""

    seed: int = 0
    budget: int = DEFAULT_BUDGET
    finite: bool = False
    to_store: bool = False  # in a golden or a saved result, so that they should be small
