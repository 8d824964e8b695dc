"""Tells which output elements a mutation moved so far that the check would have called them wrong."""

from collections.abc import Iterator

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Mask, mismatches
from gpuval.engine.differences import FAR_OFF, Difference, Output, differences
from gpuval.engine.observation import Observation
from gpuval.instrument.influence import JobData


class ComparedOutputs:
    """The elements that one observation compares, with the tolerance that it holds them to."""

    def __init__(self, seen: Observation, accepts_rounding: bool) -> None:
        """With `accepts_rounding`, the check lets pass all that Vulkan allows, whatever the outputs' own tolerances."""
        self._seen, self._accepts_rounding = seen, accepts_rounding

    def find_changed(self, plain: JobData, mutated: JobData) -> list[Difference]:
        """Return the defined elements that differ between two runs by more than the numbers of their tolerance."""
        outputs = [output for output in self._seen.outputs if output.label in plain]
        return differences(outputs, plain, mutated, self._seen.ignored)

    def find_moved(self, plain: JobData, mutated: JobData) -> Iterator[tuple[Output, Mask]]:
        """Yield each output that has elements which the check would not let pass, with those elements."""
        for changed in self.find_changed(plain, mutated):
            where = changed.where
            if self._accepts_rounding or changed.output.tolerance.vulkan:
                where = where & self._find_beyond_vulkan(changed)
            if where.any():
                yield changed.output, where

    def _find_beyond_vulkan(self, changed: Difference) -> Mask:
        try:
            bounds = self._seen.bounds.between_modules.of_output(changed.output)
        except GpuvalError:  # with no bounds, the check accuses only what is far off
            return mismatches(changed.original, changed.rewrite, FAR_OFF)
        return bounds.between(changed.original, changed.rewrite).beyond if bounds else changed.where
