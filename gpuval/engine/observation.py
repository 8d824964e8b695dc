"""Defines an Observation: what the original and the rewrite gave for one scenario on one device."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec import Struct

from gpuval.base.errors import UnsupportedError
from gpuval.compare.arrays import Mask, unequal_bits
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import Data, Difference, Output, differences
from gpuval.engine.scenario import Scenario
from gpuval.instrument.definedness import Screening
from gpuval.instrument.faults import Fault
from gpuval.instrument.influence import ByteMasks

if TYPE_CHECKING:
    from gpuval.engine.observe import ScenarioRunner


class Observation(Struct, frozen=True, eq=False, dict=True, kw_only=True):
    """The outputs of both modules for one scenario. They come from a run on a device, or from a stored record."""

    scenario: Scenario
    original: Data
    rewrite: Data  # the very same object as `original` where there is no rewrite
    ignored: ByteMasks  # the output bytes that the original leaves undefined, or does not repeat
    bounds: Bounds  # what Vulkan allows for the original's outputs
    made_by: "ScenarioRunner | None" = None  # None for a stored record
    screenings: Sequence[Screening] = ()  # of the original, one for each of the workload's uses, if it was screened
    unsteady: bool = False  # the original changed between runs, and no undefined value explains that
    thorough: bool = False  # it was screened with every stand-in, and the original was run several times

    @property
    def runner(self) -> "ScenarioRunner":
        """Return the runner that made this observation, to ask its device more."""
        if not self.made_by:
            raise UnsupportedError("these values come from a stored record, so they cannot be run again")
        return self.made_by

    @property
    def outputs(self) -> Sequence[Output]:
        return self.scenario.workload.outputs

    @property
    def has_rewrite(self) -> bool:
        return self.rewrite is not self.original

    @property
    def fault(self) -> Fault | None:
        """Return what makes the whole run of the original undefined, if anything does."""
        return first_fault(self.screenings)

    @cached_property
    def unequal(self) -> list[Difference]:
        """Return the defined elements in which the two modules differ by more than each output's ULP, atol or rtol."""
        return differences(self.outputs, self.original, self.rewrite, self.ignored)

    @cached_property
    def rewrite_screenings(self) -> list[Screening | None]:
        """Screen the rewrite for each use. A use whose code is that of the original gets None."""
        screenings: list[Screening | None] = []
        # There may be no screenings at all, as for a stored record.
        for use, of_original in zip(self.scenario.workload.uses, self.screenings, strict=False):
            if use.pair.runs_changed_code:
                screenings.append(self.runner.screen_rewrite(self.scenario, use, of_original, self.thorough))
            else:
                screenings.append(None)
        return screenings

    def find_untouched(self) -> Data:
        """Return what each output held before the Job ran, at its full size."""
        untouched = self.scenario.workload.untouched(self.scenario.inputs)
        return {each.label: untouched[each.label].ljust(len(self.original[each.label]), b"\0") for each in self.outputs}

    def find_written(self) -> Iterator[tuple[Output, Mask]]:
        """Yield each output that the original wrote to, with the defined elements that it changed."""
        untouched = self.find_untouched()
        for output in self.outputs:
            if untouched[output.label] == self.original[output.label]:
                continue
            changed = unequal_bits(output.of(self.original), output.of(untouched))
            if output.label in self.ignored:
                changed &= ~output.any_byte(self.ignored)
            if changed.any():
                yield output, changed


def first_fault(screenings: Sequence[Screening]) -> Fault | None:
    """Return the first fault that any of these screenings found."""
    return next((screening.fault for screening in screenings if screening.fault), None)


def union_of(*masks: ByteMasks) -> ByteMasks:
    """Return new masks that mark each byte which any of these marks."""
    union: ByteMasks = {}
    for by_label in masks:
        for label, marks in by_label.items():
            union[label] = union[label] | marks if label in union else marks
    return union
