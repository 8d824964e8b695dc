"""Grades what devices recorded by what Vulkan allows, so that records can be judged later with no device at hand.

Each element is graded against the trusted device's value. Two devices' values are then as far apart as the worse grade.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.checking.bounds import Bounds, MeasuredBounds
from gpuval.checking.differences import Data, Output, differing
from gpuval.checking.execute import ScenarioRunner
from gpuval.checking.scenario import Scenario
from gpuval.checking.sources.stored import named_outputs, scenarios_of
from gpuval.compare.arrays import EXACT, Array, Mask
from gpuval.goldens.recording import WIDE, DeviceRecord, Recording, StoredInput, StoredMember, StoredOutputs
from gpuval.goldens.staging import Staged
from gpuval.instrument.rounding.bounds import Classed, Leeway
from gpuval.runner.devices import DevicePool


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
            for own, at, answer in places:
                own[at] = replace(answer, grades=dict(grader.grades(answer)))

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
        self._bounds: Bounds = Bounds()
        self._trusted: Data | None = None
        for device in dict.fromkeys((pool.trusted, *pool.devices)):
            try:
                self._trusted = ScenarioRunner(pool, device).run(scenario, scenario.workload.originals, "original")
            except GpuvalError:
                continue
            self._bounds = MeasuredBounds(pool, device, scenario)
            break

    def grades(self, answer: StoredOutputs) -> Iterator[tuple[str, StoredMember]]:
        """What cannot be graded gets the worst grade, and an output with the trusted values gets none."""
        for name, output in self._outputs.items():
            if not (member := answer.output(name, self._sample)) or member.field.shape != output.field.shape:
                continue
            where, classed = ~answer.mask(name, output.field.shape), None
            if self._trusted:
                right = output.of(self._trusted)
                if not (where := differing(output, right, member.values, ~where, EXACT)).any():
                    continue
                classed = self._bounds.classed(output, right, member.values, where)
            grades = classed.leeway | classed.wide * np.uint8(WIDE) if classed else where * np.uint8(Leeway.BEYOND)
            yield name, StoredMember(member.field, np.asarray(grades, np.uint8))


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
