"""SPIR-V's compares, worked out on the host."""

from collections.abc import Callable

import numpy as np
from msgspec import Struct

from gpuval.compare.arrays import Array
from gpuval.spirv.enums import Op

_TESTS: dict[str, Callable[[Array, Array], Array]] = {
    "Equal": np.equal,
    "NotEqual": np.not_equal,
    "LessThan": np.less,
    "LessThanEqual": np.less_equal,
    "GreaterThan": np.greater,
    "GreaterThanEqual": np.greater_equal,
}


class Relation(Struct, frozen=True):
    """What a compare instruction tests, and on which kind of number."""

    family: str  # "FOrd", "FUnord", "S", "U", or "I" where the sign does not matter
    test: str

    @property
    def floating(self) -> bool:
        return self.family[0] == "F"

    def holds(self, a: Array, b: Array) -> Array:
        outcome = _TESTS[self.test](a, b)
        return np.where(np.isnan(a) | np.isnan(b), self.family == "FUnord", outcome) if self.floating else outcome


COMPARES: dict[int, Relation] = {
    getattr(Op, family + test): Relation(family, test)
    for family in ("FOrd", "FUnord", "S", "U", "I")
    for test in _TESTS
    if hasattr(Op, family + test)
}
