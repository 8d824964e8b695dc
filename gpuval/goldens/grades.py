"""Stores what Vulkan allows beside each device's values, so that records can be compared later with no device at hand.

Each element of an answer gets a *grade*: one byte that says what it takes to explain its difference from the value of
the pool's trusted device. Its two low bits are a Leeway (equal, rounding, a liberty, or beyond Vulkan's bounds). The
next bit, WIDE, is set if the bound is one that nearly any value would meet. The bits above that are a *detail*: for a
value that is beyond its bound, the OwnBound flags of what it depends on, and for any other an Undecided or 0.

Two devices' values are then as far apart as the worse of their grades. Where the trusted value is itself out of bounds
and another device's is not, the trusted one gets the worst grade.

`compare` writes grades with `add_grades`, and reads them through `GradedBounds`. They are part of the stored format.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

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

WIDE = 0b100
_LEEWAY_BITS = 0b011
_DETAIL_SHIFT = 3
_UNKNOWN = Leeway.EQUAL | WIDE  # the value differs, and its bound could not be measured


class _AnswerIndex(NamedTuple):
    """Where one answer is, among several recordings."""

    recording: int
    record: int
    sample: int


def add_grades(
    recordings: Sequence[Recording], staged: Sequence[Staged], pool: DevicePool, to_save: bool
) -> list[Recording]:
    """Grade the answers of all recordings to the first one's inputs, which `staged` has made ready to run.

    An input on which all devices agree needs no grades, unless it is saved for others to be compared with later.
    """
    graded = [[list(record.answers) for record in recording.records] for recording in recordings]
    scenarios = make_scenarios(staged, EXACT, traced=False, given=True)
    for sample, ready in zip(recordings[0].samples, staged, strict=True):
        scenario = scenarios.pop(0)  # drop it after use, as its bounds may be large
        answers = _find_answers(recordings, sample)
        devices_differ = len(set(map(_digest_values, answers.values()))) > 1
        if to_save or devices_differ:
            grades = _Grader(sample, ready, scenario, pool).grade(list(answers.values()))
            for (at, answer), own_grades in zip(answers.items(), grades, strict=True):
                graded[at.recording][at.record][at.sample] = replace(answer, grades=own_grades)
    return [
        _with_answers(recording, by_record, bounded_on=pool.trusted.name)
        for recording, by_record in zip(recordings, graded, strict=True)
    ]


def _find_answers(recordings: Sequence[Recording], sample: StoredInput) -> dict[_AnswerIndex, StoredOutputs]:
    """Return every device's answer to one input, by where it is."""
    found = {}
    for recording_index, recording in enumerate(recordings):
        for record_index, record in enumerate(recording.records):
            for sample_index, answer in enumerate(record.answers):
                if answer and recording.samples[sample_index].hash == sample.hash:
                    found[_AnswerIndex(recording_index, record_index, sample_index)] = answer
    return found


def _with_answers(
    recording: Recording, by_record: Sequence[Sequence[StoredOutputs | None]], bounded_on: str
) -> Recording:
    """Return a recording whose records have these answers, and name the device that they were graded against."""
    records = tuple(
        replace(record, answers=tuple(answers), bounded_on=bounded_on)
        for record, answers in zip(recording.records, by_record, strict=True)
    )
    return replace(recording, records=records)


def _digest_values(answer: StoredOutputs) -> tuple[tuple[str, str], ...]:
    return tuple((name, member.digest) for name, member in answer.outputs.items())


class _Grader:
    """The trusted values and the bounds for one input, by which each device's answer to it is graded."""

    def __init__(self, sample: StoredInput, staged: Staged, scenario: Scenario, pool: DevicePool) -> None:
        self._sample = sample
        self._outputs = find_named_outputs(staged)
        rules = FloatControls(staged.pair.original.flow).by_width.values()
        self._nan_may_spread = not sample.is_finite and not any(each.keeps_specials for each in rules)
        self._bounds: Bounds = Bounds()
        self._trusted: Data | None = None  # stays None if no device here can run the input
        # Where the trusted device cannot run it, the first device that can stands in.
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
            if self._trusted and any(_is_beyond(each).any() for each in grades.values()):
                with suppress(GpuvalError):
                    self._regrade_where_trusted_is_wrong(output, output.of(self._trusted), members, grades)
            for index, member in members.items():
                if grades[index].any():
                    by_answer[index][name] = StoredMember(member.field, grades[index])
        return by_answer

    def _grade_values(self, output: Output, values: Array, undefined: Mask) -> Array:
        """Return the grade of each element of one device's output. An undefined element is graded as equal."""
        grades = np.zeros(output.field.shape, np.uint8)
        if not self._trusted:
            grades[~undefined] = Leeway.BEYOND
            return grades
        trusted = output.of(self._trusted)
        unequal = differing(output, trusted, values, undefined, EXACT)
        if not unequal.any():
            return grades
        classed = self._bounds.classify(output, trusted, values, unequal)
        if not classed:  # the bounds could not be measured
            grades[unequal] = Leeway.BEYOND
            grades[self._bounds.leave_open(trusted, values, unequal)] = _UNKNOWN
            return grades
        grades[...] = classed.leeway
        grades[classed.wide] |= WIDE
        if classed.own_bounds is not None:
            grades[classed.beyond] |= classed.own_bounds[classed.beyond] << _DETAIL_SHIFT
        if classed.undecided is not None:
            grades[~classed.beyond] |= classed.undecided[~classed.beyond] << _DETAIL_SHIFT
        if self._nan_may_spread and values.dtype.kind == "f":
            # One device makes NaN of 0 times infinity, or of a texel with no weight, where another folds it away.
            grades[classed.beyond & (np.isnan(values) != np.isnan(trusted))] = Leeway.LIBERTY | WIDE
        return grades

    def _regrade_where_trusted_is_wrong(
        self, output: Output, trusted: Array, members: Mapping[int, StoredMember], grades: Mapping[int, Array]
    ) -> None:
        """Change `grades` in place, where the trusted value is out of bounds and another device's is within them.

        There, each value is graded by whether it is within the bounds, and not by its distance from the trusted one.
        """
        bounds = self._bounds.of_output(output)
        if not bounds:
            return
        trusted_is_wrong = bounds.of(trusted).beyond
        if not trusted_is_wrong.any():
            return
        legal = {index: ~bounds.of(member.values).beyond for index, member in members.items()}
        another_is_right = np.logical_or.reduce([legal[index] & _is_beyond(grades[index]) for index in members])
        regraded = trusted_is_wrong & another_is_right
        beyond_grades = np.bitwise_or.reduce([each * _is_beyond(each) for each in grades.values()])  # with details
        for index in members:
            grades[index][regraded] = np.where(legal[index], Leeway.ROUNDING, beyond_grades)[regraded]


def _is_beyond(grades: Array) -> Mask:
    return np.asarray((grades & _LEEWAY_BITS) == Leeway.BEYOND)


def _get_grades(answer: StoredOutputs, output: Output) -> Array:
    member = answer.grades.get(output.label)
    return member.values if member else np.zeros(output.field.shape, np.uint8)


def find_out_of_bounds(answer: StoredOutputs, output: Output) -> Mask:
    """Return the elements of a graded answer that Vulkan does not allow. `output` is labelled by its member's name."""
    return _is_beyond(_get_grades(answer, output))


class GradedBounds(Bounds):
    """What Vulkan allows between two graded answers."""

    def __init__(self, first: StoredOutputs, second: StoredOutputs) -> None:
        super().__init__()
        self._first, self._second = first, second

    @property
    def timed_out(self) -> bool:
        """Claim a timeout, which makes `leave_open` turn every unclassed element into a doubt and accuse none.

        That is right here, as an element is _UNKNOWN only if the grader left it open.
        """
        return True

    def classify(self, output: Output, first: Array, second: Array, where: Mask) -> Classed | None:
        """Class the unequal elements that `where` picks by the two answers' grades. The values are not looked at."""
        ours, theirs = _get_grades(self._first, output), _get_grades(self._second, output)
        worse = np.maximum(ours & _LEEWAY_BITS, theirs & _LEEWAY_BITS)
        at_least_rounding = np.maximum(worse, np.uint8(Leeway.ROUNDING))  # since the two values do differ
        leeway = np.where(where, at_least_rounding, np.uint8(Leeway.EQUAL))
        beyond = leeway == Leeway.BEYOND
        unknown = where & ((ours == _UNKNOWN) | (theirs == _UNKNOWN))
        if unknown.any() and not beyond.any():
            self.failures.append("its bounds could not be measured when it was recorded")
            return None
        either_is_wide = ((ours | theirs) & WIDE) != 0
        our_details, their_details = ours >> _DETAIL_SHIFT, theirs >> _DETAIL_SHIFT
        return Classed(
            leeway,
            wide=either_is_wide & where & ~beyond,
            own_bounds=our_details * _is_beyond(ours) | their_details * _is_beyond(theirs),
            undecided=np.maximum(our_details, their_details) * ~beyond,
        )
