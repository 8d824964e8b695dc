"""Tells which output elements a mutation moved so far that the check would have called them wrong."""

from collections.abc import Iterator

import numpy as np

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import Mask, mismatches
from gpuval.engine.differences import FAR_OFF, Difference, Output, differences, not_empty
from gpuval.engine.observation import Observation
from gpuval.instrument.definedness import Screening
from gpuval.instrument.influence import ByteMasks, JobData
from gpuval.instrument.undefined_values import LOOSE


class ComparedOutputs:
    """The elements that one observation compares, with the tolerance that it holds them to."""

    def __init__(self, seen: Observation, accepts_rounding: bool) -> None:
        """With `accepts_rounding`, the check lets pass all that Vulkan allows, whatever the outputs' own tolerances."""
        self._seen, self.accepts_rounding = seen, accepts_rounding

    def find_changed(self, plain: JobData, mutated: JobData) -> list[Difference]:
        """Return the defined elements that differ between two runs by more than the numbers of their tolerance."""
        outputs = [output for output in self._seen.outputs if output.label in plain]
        return differences(outputs, plain, mutated, self._seen.ignored)

    def find_moved(self, plain: JobData, mutated: JobData, nan_counts: bool) -> Iterator[tuple[Output, Mask]]:
        """Yield each output that has elements which the check would not let pass, with those elements.

        The sign of a zero does not count, and nor does a NaN without `nan_counts`. They get through a factor of zero,
        which hides nearly every fault in a number.
        """
        for changed in self.find_changed(plain, mutated):
            before, after = changed.original, changed.rewrite
            where = changed.where & (before != after)
            if not nan_counts:
                where &= ~(np.isnan(before) | np.isnan(after))
            if where.any() and (self.accepts_rounding or changed.output.tolerance.vulkan):
                where = where & self._find_beyond_vulkan(changed)
            if where.any():
                yield changed.output, where

    def _find_beyond_vulkan(self, changed: Difference) -> Mask:
        try:
            bounds = self._seen.bounds.between_modules.of_output(changed.output)
        except GpuvalError:  # with no bounds, the check accuses only what is far off
            return mismatches(changed.original, changed.rewrite, FAR_OFF)
        return bounds.outside(changed.rewrite) if bounds else changed.where


class RepairedOutputs(ComparedOutputs):
    """The elements that the original leaves undefined and the rewrite does not.

    They are not compared. But any value is right there, so new code that acts only on them cannot be at fault.
    """

    def __init__(self, seen: Observation, of_rewrite: Screening) -> None:
        super().__init__(seen, accepts_rounding=False)
        self.repaired = self._find_repaired(of_rewrite.undefined)
        if self.repaired and of_rewrite.trace and of_rewrite.trace.met_undefined & LOOSE:
            # A rewrite's own screening leaves out what is loosely undefined.
            check = seen.runner.definedness(of_rewrite.trace.tracer)
            whole = check.screen(seen.scenario.inputs, until=lambda marks: not self._find_repaired(marks))
            self.repaired = {} if whole.fault else self._find_repaired(whole.undefined)

    def _find_repaired(self, still_undefined: ByteMasks) -> dict[Output, Mask]:
        ignored = self._seen.ignored
        outputs = (output for output in self._seen.outputs if output.label in ignored)
        repaired = {output: output.any_byte(ignored) & ~output.any_byte(still_undefined) for output in outputs}
        return {output: where for output, where in repaired.items() if where.any()}

    def find_changed(self, plain: JobData, mutated: JobData) -> list[Difference]:
        changed = differences([output for output in self.repaired if output.label in plain], plain, mutated, {})
        return not_empty(each.within(self.repaired[each.output]) for each in changed)

    def find_moved(self, plain: JobData, mutated: JobData, nan_counts: bool) -> Iterator[tuple[Output, Mask]]:
        """Yield the repaired elements that change at all. A guard that is switched off brings the NaN back."""
        return ((changed.output, changed.where) for changed in self.find_changed(plain, mutated))
