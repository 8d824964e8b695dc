"""Stores what Vulkan allows beside each device's values, so that records can be compared later with no device at hand.

Each element gets a *grade*: what it takes to explain its difference from the trusted device's value. That is a Leeway,
plus WIDE if its bound is one that any value would meet. Two devices' values are then as far apart as the worse of their
grades. Where the trusted value is itself out of bounds and another device's is not, the trusted one gets the worst
grade.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import EXACT, Array, Mask
from gpuval.engine.bounds import Bounds, MeasuredBounds
from gpuval.engine.differences import Data, Output, differing
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.scenario import Scenario
from gpuval.goldens.recording import Recording, StoredInput, StoredMember, StoredOutputs
from gpuval.goldens.scenarios import find_named_outputs, make_scenarios
from gpuval.goldens.staging import Staged
from gpuval.instrument.rounding.bounds import Classed, Leeway
from gpuval.instrument.rounding.precision import FloatControls
from gpuval.pool.devices import DevicePool

WIDE = 4
_UNKNOWN = Leeway.EQUAL | WIDE  # the value differs, and its bound could not be measured


def add_grades(
    recordings: Sequence[Recording], staged: Sequence[Staged], pool: DevicePool, to_save: bool
) -> list[Recording]:
    """Grade the answers of all recordings to the first one's inputs, which `staged` has made ready to run.

    An input on which all devices agree needs no grades, unless it is saved for others to be compared with later.
    """
    records = [record for recording in recordings for record in recording.records]
    hashes = [[sample.hash for sample in recording.samples] for recording in recordings for _ in recording.records]
    answers = [list(record.answers) for record in records]
    scenarios = make_scenarios(staged, EXACT, traced=False, given=True)
    for sample, ready in zip(recordings[0].samples, staged, strict=True):
        scenario = scenarios.pop(0)  # drop it after use, as its bounds may be large
        found = {
            (record, index): answer
            for record, own in enumerate(answers)
            for index, answer in enumerate(own)
            if answer and hashes[record][index] == sample.hash
        }
        if to_save or len(set(map(_digest_values, found.values()))) > 1:
            grades = _Grader(sample, ready, scenario, pool).grade(list(found.values()))
            for ((record, index), answer), own_grades in zip(found.items(), grades, strict=True):
                answers[record][index] = replace(answer, grades=own_grades)
    graded = (
        replace(record, answers=tuple(own), bounded_on=pool.trusted.name)
        for record, own in zip(records, answers, strict=True)
    )
    return [replace(each, records=tuple(next(graded) for _ in each.records)) for each in recordings]


def _digest_values(answer: StoredOutputs) -> tuple[tuple[str, str], ...]:
    return tuple((name, member.digest) for name, member in answer.outputs.items())


class _Grader:
    """Grades several devices' answers to one input."""

    def __init__(self, sample: StoredInput, staged: Staged, scenario: Scenario, pool: DevicePool) -> None:
        self._sample = sample
        self._outputs = find_named_outputs(staged)
        rules = FloatControls(staged.pair.original.flow).by_width.values()
        self._nan_may_spread = not sample.is_finite and not any(each.keeps_specials for each in rules)
        self._bounds: Bounds = Bounds()
        self._trusted: Data | None = None
        for device in dict.fromkeys((pool.trusted, *pool.devices)):
            with suppress(GpuvalError):
                self._trusted = ScenarioRunner(pool, device).run(scenario, scenario.workload.originals, "original")
                self._bounds = MeasuredBounds(pool, device, scenario)
                break

    def grade(self, answers: Sequence[StoredOutputs]) -> list[dict[str, StoredMember]]:
        """Return the grades of each answer, by output. An output that has the trusted values gets none."""
        by_answer: list[dict[str, StoredMember]] = [{} for _ in answers]
        for name, output in self._outputs.items():
            members, grades = {}, {}  # both by the answer's index
            for index, answer in enumerate(answers):
                member = answer.get_output(name, self._sample)
                if member and member.field.shape == output.field.shape:
                    members[index] = member
                    grades[index] = self._grade_values(
                        output, member.values, answer.get_undefined(name, output.field.shape)
                    )
            if self._trusted and any((each == Leeway.BEYOND).any() for each in grades.values()):
                with suppress(GpuvalError):
                    self._regrade_where_trusted_is_wrong(output, output.of(self._trusted), members, grades)
            for index, member in members.items():
                if grades[index].any():
                    by_answer[index][name] = StoredMember(member.field, grades[index])
        return by_answer

    def _grade_values(self, output: Output, values: Array, undefined: Mask) -> Array:
        grades = np.zeros(output.field.shape, np.uint8)
        if not self._trusted:
            grades[~undefined] = Leeway.BEYOND
            return grades
        trusted = output.of(self._trusted)
        unequal = differing(output, trusted, values, undefined, EXACT)
        if not unequal.any():
            return grades
        classed = self._bounds.classify(output, trusted, values, unequal)
        if not classed:
            grades[unequal] = Leeway.BEYOND
            grades[self._bounds.leave_open(trusted, values, unequal)] = _UNKNOWN
            return grades
        grades[...] = classed.leeway
        grades[classed.wide] |= WIDE
        if self._nan_may_spread and values.dtype.kind == "f":
            # One device makes NaN of 0 times infinity, or of a texel with no weight, where another folds it away.
            grades[classed.beyond & (np.isnan(values) != np.isnan(trusted))] = Leeway.LIBERTY | WIDE
        return grades

    def _regrade_where_trusted_is_wrong(
        self, output: Output, trusted: Array, members: Mapping[int, StoredMember], grades: Mapping[int, Array]
    ) -> None:
        """Grade by the bounds alone where the trusted value is out of them and another device's is within them."""
        bounds = self._bounds.of_output(output)
        if not bounds or not (trusted_is_wrong := bounds.of(trusted).beyond).any():
            return
        legal = {index: ~bounds.of(member.values).beyond for index, member in members.items()}
        another_is_right = np.logical_or.reduce([legal[index] & (grades[index] == Leeway.BEYOND) for index in members])
        regraded = trusted_is_wrong & another_is_right
        for index in members:
            grades[index][regraded] = np.where(legal[index], Leeway.ROUNDING, Leeway.BEYOND)[regraded]


def _get_grades(answer: StoredOutputs, output: Output) -> Array:
    member = answer.grades.get(output.label)
    return member.values if member else np.zeros(output.field.shape, np.uint8)


def find_out_of_bounds(answer: StoredOutputs, output: Output) -> Mask:
    """Return the elements of a graded answer that Vulkan does not allow. `output` is labelled by its member's name."""
    return np.asarray(_get_grades(answer, output) % WIDE == Leeway.BEYOND)


class GradedBounds(Bounds):
    """What Vulkan allows between two graded answers."""

    def __init__(self, first: StoredOutputs, second: StoredOutputs) -> None:
        super().__init__()
        self._first, self._second = first, second

    @property
    def timed_out(self) -> bool:
        return True  # an element has no grade only if the grader left it open, so none of those may be accused

    def classify(self, output: Output, first: Array, second: Array, where: Mask) -> Classed | None:
        ours, theirs = _get_grades(self._first, output), _get_grades(self._second, output)
        worse = np.maximum(ours % WIDE, theirs % WIDE)
        leeway = np.where(where, np.maximum(worse, np.uint8(Leeway.ROUNDING)), np.uint8(Leeway.EQUAL))
        beyond = leeway == Leeway.BEYOND
        if not beyond.any() and (where & ((ours == _UNKNOWN) | (theirs == _UNKNOWN))).any():
            self.failures.append("its bounds could not be measured when it was recorded")
            return None
        return Classed(leeway, ((ours >= WIDE) | (theirs >= WIDE)) & where & ~beyond)
