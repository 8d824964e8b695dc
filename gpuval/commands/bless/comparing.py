"""Asks whether what a device gave just now meets a record of the golden, as `gpuval check` would judge it."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gpuval.compare.arrays import Tolerance
from gpuval.engine.bounds import MeasuredBounds
from gpuval.goldens.recorded import BoundsByName, JudgedRecord, Strictness, judge_record
from gpuval.goldens.recording import DeviceRecord, StoredInput, StoredOutputs
from gpuval.goldens.review import Review
from gpuval.goldens.scenarios import find_named_outputs, make_scenarios
from gpuval.goldens.staging import Staged
from gpuval.pool.devices import DevicePool
from gpuval.verdict.element_class import ElementClass

StoredAndNew = tuple[StoredOutputs | None, StoredOutputs | None]  # two answers to one input


class RecordMiss(NamedTuple):
    """How a device's new values differ from those of a record."""

    review: Review  # of all inputs
    worst_input: int  # the number of the input with the largest change
    worst: JudgedRecord  # the values on that input


class RecordJudge:
    """Judges records that answer one list of inputs."""

    def __init__(
        self, samples: Sequence[StoredInput], staged: Sequence[Staged], pool: DevicePool, own: Mapping[str, Tolerance]
    ) -> None:
        """`staged` are the samples, ready to run. `own` has the tolerances that the case gives its outputs."""
        self._samples, self._staged, self._pool, self._own = samples, staged, pool, own
        self._scenarios = make_scenarios(staged, pool.settings.tolerance, traced=False, given=True)

    def _find_strictness(self, stored: DeviceRecord, made: DeviceRecord, as_one_device: bool) -> Strictness:
        return Strictness(
            self._pool.settings, self._own, other_device=stored.made_on != made.made_on and not as_one_device
        )

    def find_miss(self, stored: DeviceRecord, made: DeviceRecord, shared_only: bool = False) -> RecordMiss | None:
        """Return how the new values miss the stored ones, on all inputs. Return None if they meet them.

        With `shared_only`, outputs that only one of the records has are passed over.
        """
        strictness = self._find_strictness(stored, made, as_one_device=False)
        missed = dict(self._list_misses(stored, made, strictness, shared_only))
        if not missed:
            return None
        review = Review({number: judged.misses for number, judged in missed.items()})
        number = review.find_worst_input()
        if number is None:  # the values could only not be judged
            number = min(missed)
        # Only the witness says whether Vulkan allows its difference, as that takes many runs to work out.
        answers = stored.answers[number], made.answers[number]
        return RecordMiss(review, number, self._judge(number, answers, strictness, shared_only, with_leeway=True))

    def has_miss(self, stored: DeviceRecord, made: DeviceRecord, as_one_device: bool = False) -> bool:
        """Tell whether the new values miss the stored ones.

        With `as_one_device`, another device's record gets only the run's tolerance, and not what Vulkan allows.
        """
        strictness = self._find_strictness(stored, made, as_one_device)
        return any(self._list_misses(stored, made, strictness, shared_only=False))

    def _list_misses(
        self, stored: DeviceRecord, made: DeviceRecord, strictness: Strictness, shared_only: bool
    ) -> Iterator[tuple[int, JudgedRecord]]:
        """Yield each input, by its number, on which the new values miss the stored ones or could not be judged."""
        # No two drivers interpolate alike, so such an input says nothing when they are held to the bit.
        slopes_count = stored.made_on == made.made_on or strictness.accepts_vulkan
        for number, answers in enumerate(zip(stored.answers, made.answers, strict=False)):
            if all(answers) and (slopes_count or not self._samples[number].interpolates):
                judged = self._judge(number, answers, strictness, shared_only, with_leeway=False)
                if judged.misses or any(each.kind is ElementClass.UNJUDGED for each in judged.classes):
                    yield number, judged

    def _judge(
        self, number: int, answers: StoredAndNew, strictness: Strictness, shared_only: bool, with_leeway: bool
    ) -> JudgedRecord:
        expected, actual = answers
        assert expected and actual
        measured = MeasuredBounds(self._pool, self._pool.devices[0], self._scenarios[number])
        bounds = BoundsByName(measured, find_named_outputs(self._staged[number]))
        return judge_record(self._samples[number], actual, expected, strictness, bounds, shared_only, with_leeway)

    def leaves_more_undefined(self, stored: DeviceRecord, made: DeviceRecord) -> bool:
        """Tell whether the stored record asks for values that are undefined on the device now."""
        strictness = self._find_strictness(stored, made, as_one_device=False)
        for sample, expected, actual in zip(self._samples, stored.answers, made.answers, strict=True):
            if expected and strictness.counts(sample) and (not actual or _has_wider_masks(actual, expected)):
                return True
        return False

    def meets(self, stored: DeviceRecord | None, made: DeviceRecord, as_one_device: bool = False) -> bool:
        """Tell whether a stored record can serve the device that made the new one."""
        if not stored or self.leaves_more_undefined(stored, made):
            return False
        return not self.has_miss(stored, made, as_one_device)


def _has_wider_masks(actual: StoredOutputs, expected: StoredOutputs) -> bool:
    masks = actual.undefined.items()
    return any((mask.values > expected.get_undefined(name, mask.field.shape)).any() for name, mask in masks)
