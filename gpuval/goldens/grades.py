"""Grades what devices recorded by what Vulkan allows, so that records can be judged later with no device at hand.

Each element is graded against the trusted device's value. Two devices' values are then as far apart as the worse grade.
Where the trusted value is itself out of bounds and another device's is not, it is the one that gets the worst grade.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.compare.arrays import EXACT, Array, Mask
from gpuval.devices.pool import DevicePool
from gpuval.engine.bounds import Bounds, MeasuredBounds
from gpuval.engine.differences import Data, Output, differing
from gpuval.engine.execute import ScenarioRunner
from gpuval.engine.scenario import Scenario
from gpuval.goldens.recording import WIDE, DeviceRecord, Recording, StoredInput, StoredMember, StoredOutputs
from gpuval.goldens.staging import Staged
from gpuval.goldens.stored_source import named_outputs, scenarios_of
from gpuval.instrument.rounding.bounds import Classed, Leeway
from gpuval.instrument.rounding.precision import FloatControls


def graded(
    recordings: Sequence[Recording], staged: Sequence[Staged], pool: DevicePool, to_save: bool
) -> list[Recording]:
    """`staged` are the samples of the first. One on which all agree needs no grades, unless others will come."""
    answers = [[list(record.answers) for record in recording.records] for recording in recordings]
    scenarios = scenarios_of(staged, EXACT, traced=False, given=True)
    for sample, ready in zip(recordings[0].samples, staged, strict=True):
        scenario = scenarios.pop(0)  # its bounds go with it, as they may be large
        places = [
            (own, at, answer)
            for recording, records in zip(recordings, answers, strict=True)
            for at, other in enumerate(recording.samples)
            for own in records
            if other.hash == sample.hash and at < len(own) and (answer := own[at])
        ]
        if to_save or len({_digest(answer) for _, _, answer in places}) > 1:
            grader = _Grader(sample, ready, scenario, pool)
            for (own, at, answer), grades in zip(places, grader.grades([each for _, _, each in places]), strict=True):
                own[at] = replace(answer, grades=grades)

    def regraded(record: DeviceRecord, own: list[StoredOutputs | None]) -> DeviceRecord:
        return replace(record, answers=tuple(own), bounded_on=pool.trusted.name)

    return [
        replace(recording, records=tuple(map(regraded, recording.records, records)))
        for recording, records in zip(recordings, answers, strict=True)
    ]


def _digest(answer: StoredOutputs) -> tuple[tuple[str, str], ...]:
    return tuple((name, member.digest) for name, member in answer.outputs.items())


class _Grader:
    """For the answers to one input."""

    def __init__(self, sample: StoredInput, staged: Staged, scenario: Scenario, pool: DevicePool) -> None:
        self._sample, self._outputs = sample, named_outputs(staged, EXACT)
        finite = all(np.isfinite(member.values).all() for member in sample.inputs.values())
        rules = FloatControls(staged.pair.original.flow).by_width.values()
        self._takes_specials = not finite and not any(each.keeps_specials for each in rules)
        self._bounds: Bounds = Bounds()
        self._trusted: Data | None = None
        for device in dict.fromkeys((pool.trusted, *pool.devices)):
            try:
                self._trusted = ScenarioRunner(pool, device).run(scenario, scenario.workload.originals, "original")
            except GpuvalError:
                continue
            self._bounds = MeasuredBounds(pool, device, scenario)
            break

    def grades(self, answers: Sequence[StoredOutputs]) -> list[dict[str, StoredMember]]:
        """For each answer. An output with the trusted values gets none."""
        found: list[dict[str, StoredMember]] = [{} for _ in answers]
        for name, output in self._outputs.items():
            members = {
                at: member
                for at, answer in enumerate(answers)
                if (member := answer.output(name, self._sample)) and member.field.shape == output.field.shape
            }
            grades = {
                at: self._against_trusted(output, member.values, answers[at].mask(name, output.field.shape))
                for at, member in members.items()
            }
            if self._trusted and any((each == Leeway.BEYOND).any() for each in grades.values()):
                with suppress(GpuvalError):
                    self._blame_trusted(output, output.of(self._trusted), members, grades)
            for at in (at for at in members if grades[at].any()):
                found[at][name] = StoredMember(members[at].field, grades[at])
        return found

    def _against_trusted(self, output: Output, values: Array, undefined: Mask) -> Array:
        """What cannot be graded gets the worst grade."""
        where, classed = ~undefined, None
        if (
            self._trusted
            and (where := differing(output, right := output.of(self._trusted), values, undefined, EXACT)).any()
        ):
            classed = self._bounds.classed(output, right, values, where)
        grades = classed.leeway | classed.wide * np.uint8(WIDE) if classed else where * np.uint8(Leeway.BEYOND)
        if classed and self._takes_specials and values.dtype.kind == "f":
            # One device makes NaN of 0 times infinity, or of a texel with no weight, where another folds it away.
            spread = np.isnan(values) != np.isnan(right)
            grades = np.where(classed.beyond & spread, np.uint8(Leeway.LIBERTY | WIDE), grades)
        return np.array(grades, np.uint8)

    def _blame_trusted(
        self, output: Output, right: Array, members: Mapping[int, StoredMember], grades: Mapping[int, Array]
    ) -> None:
        if not (bounds := self._bounds.of_output(output)) or not (wrong := bounds.of(right).beyond).any():
            return
        legal = {at: ~bounds.of(member.values).beyond for at, member in members.items()}
        wrong = wrong & np.logical_or.reduce([legal[at] & (grades[at] == Leeway.BEYOND) for at in members])
        for at in members:
            grades[at][wrong] = np.where(legal[at], Leeway.ROUNDING, Leeway.BEYOND)[wrong]


def grades_of(answer: StoredOutputs, output: Output) -> Classed:
    """`output` has the member's name as its label."""
    member = answer.grades.get(output.label)
    grades = member.values if member else np.zeros(output.field.shape, np.uint8)
    return Classed(grades % WIDE, grades >= WIDE)


class StoredBounds(Bounds):
    """Classes the differences between two graded answers."""

    def __init__(self, *answers: StoredOutputs) -> None:
        super().__init__()
        self._answers = answers

    def classed(self, output: Output, first: Array, second: Array, where: Mask) -> Classed:
        ours, theirs = (grades_of(answer, output) for answer in self._answers)
        leeway = np.maximum(np.maximum(ours.leeway, theirs.leeway), np.uint8(Leeway.ROUNDING)) * where
        return Classed(leeway, (ours.wide | theirs.wide) & where & (leeway != Leeway.BEYOND))
