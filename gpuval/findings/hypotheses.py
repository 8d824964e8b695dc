"""Finds the line behind wrong values that a device gave, when that device is not at hand."""

from gpuval.engine.differences import Difference
from gpuval.engine.observation import Observation
from gpuval.results.result import Witness


def find_fault_behind(witness: Witness, seen: Observation, wrong: Difference) -> Witness:
    return witness
