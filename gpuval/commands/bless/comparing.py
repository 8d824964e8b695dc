"""Asks whether what a device gave just now meets a record of the golden, as `gpuval check` would judge it."""

from collections.abc import Mapping, Sequence

from gpuval.compare.arrays import Tolerance
from gpuval.engine.bounds import MeasuredBounds
from gpuval.goldens.recorded import BoundsByName, JudgedRecord, Strictness, judge_record
from gpuval.goldens.recording import DeviceRecord, StoredInput, StoredOutputs
from gpuval.goldens.scenarios import find_named_outputs, make_scenarios
from gpuval.goldens.staging import Staged
from gpuval.pool.devices import DevicePool
from gpuval.verdict.element_class import ElementClass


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

    def find_miss(
        self, stored: DeviceRecord, made: DeviceRecord, as_one_device: bool = False, shared_only: bool = False
    ) -> JudgedRecord | None:
        """Return the first input on which the new values miss the stored ones, or could not be judged.

        With `as_one_device`, another device's record gets only the run's tolerance, and not what Vulkan allows. With
        `shared_only`, outputs that only one of the records has are passed over.
        """
        strictness = self._find_strictness(stored, made, as_one_device)
        inputs = zip(self._samples, self._staged, self._scenarios, stored.answers, made.answers, strict=False)
        for sample, staged, scenario, expected, actual in inputs:
            # No two drivers interpolate alike, so such an input says nothing when they are held to the bit.
            exempt = sample.interpolates and stored.made_on != made.made_on and not strictness.accepts_vulkan
            if expected and actual and not exempt:
                measured = MeasuredBounds(self._pool, self._pool.devices[0], scenario)
                bounds = BoundsByName(measured, find_named_outputs(staged))
                judged = judge_record(sample, actual, expected, strictness, bounds, shared_only)
                if judged.misses or any(each.kind is ElementClass.UNJUDGED for each in judged.classes):
                    return judged
        return None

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
        return not self.find_miss(stored, made, as_one_device)


def _has_wider_masks(actual: StoredOutputs, expected: StoredOutputs) -> bool:
    masks = actual.undefined.items()
    return any((mask.values > expected.get_undefined(name, mask.field.shape)).any() for name, mask in masks)
