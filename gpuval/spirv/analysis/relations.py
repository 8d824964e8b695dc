"""SPIR-V's compares, worked out on the host."""

from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct
from numpy.typing import NDArray

from gpuval.spirv.enums import Op

_TESTS: dict[str, Callable[[NDArray[Any], NDArray[Any]], NDArray[Any]]] = {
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

    def holds(self, a: NDArray[Any], b: NDArray[Any]) -> NDArray[Any]:
        outcome = _TESTS[self.test](a, b)
        return np.where(np.isnan(a) | np.isnan(b), self.family == "FUnord", outcome) if self.floating else outcome


COMPARES: dict[int, Relation] = {
    getattr(Op, family + test): Relation(family, test)
    for family in ("FOrd", "FUnord", "S", "U", "I")
    for test in _TESTS
    if hasattr(Op, family + test)
}
