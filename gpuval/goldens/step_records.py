"""Puts what a device made of a frame's step into the terms of a Recording, for `bless` and `compare`.

A step has one *sample*, which holds nothing but a hash, since the frame has the inputs. An *answer* holds the plain
bytes of each Read. Two answers are judged as `gpuval check` judges a device against the capture, with the step at hand.
"""

from collections.abc import Mapping

import numpy as np

from gpuval.compare.arrays import Array
from gpuval.engine.bounds import MeasuredBounds
from gpuval.engine.differences import Data
from gpuval.engine.observation import Observation
from gpuval.engine.observe import ScenarioRunner
from gpuval.engine.oracles.step_values import StepValues
from gpuval.engine.oracles.stored import classify_far_but_legal
from gpuval.engine.scenario import Scenario
from gpuval.engine.sources.steps import with_tolerances
from gpuval.goldens.recording import Setup, StoredInput, StoredMember, StoredOutputs
from gpuval.pool.settings import Settings
from gpuval.spirv.reflect.layout import Field

_NO_SETUP = Setup(entry="", groups=(1, 1, 1), size=(1, 1))  # the harness has no part in a step


def make_step_sample(digest: str) -> StoredInput:
    return StoredInput(_NO_SETUP, {}, digest)


def make_step_answer(data: Data, undefined: Data | None = None) -> StoredOutputs:
    """Return the answer with these bytes. `undefined` has a byte of 1 for each of them that does not count."""

    def as_members(by_label: Data) -> dict[str, StoredMember]:
        return {
            label: StoredMember(Field(label, "<u1"), np.frombuffer(each, np.uint8)) for label, each in by_label.items()
        }

    return StoredOutputs(as_members(data), as_members(undefined or {}))


def get_bytes(members: Mapping[str, StoredMember]) -> dict[str, bytes]:
    """Return the outputs or the masks of a step's answer as plain bytes."""
    return {label: member.values.tobytes() for label, member in members.items()}


def get_masks(answer: StoredOutputs) -> dict[str, Array]:
    return {label: member.values for label, member in answer.undefined.items()}


def fill_undefined(data: Data, masks: Mapping[str, Array], filling: Data) -> dict[str, bytes]:
    """Return these bytes, with those of `filling` in place of each that a mask marks."""
    filled = dict(data)
    for label, mask in masks.items():
        own, other = (np.frombuffer(each[label], np.uint8) for each in (data, filling))
        filled[label] = np.where(mask != 0, other, own).tobytes()
    return filled


def observe_bytes(scenario: Scenario, data: Data, runner: ScenarioRunner) -> Observation:
    """Return the observation of a step that gave these bytes, on the runner's device or anywhere else."""
    bounds = MeasuredBounds(runner.pool, runner.device, scenario)
    return Observation(scenario=scenario, original=data, rewrite=data, ignored={}, bounds=bounds, made_by=runner)


class RecordedValues(StepValues):
    """The bytes that one device gave for a step, as a golden or another peer of `compare` has them."""

    def __init__(
        self, what: str, answer: StoredOutputs, scenario: Scenario, settings: Settings, other_device: bool
    ) -> None:
        outputs = with_tolerances(scenario.workload.outputs, settings, other_device)
        super().__init__(what, outputs, classify_far_but_legal(settings) if other_device else None)
        self._data, self._masks = get_bytes(answer.outputs), get_masks(answer)

    def find_values(self, seen: Observation) -> Data:
        """Return the recorded bytes. Where the step was undefined, any value will do, so return the device's own."""
        return fill_undefined(self._data, self._masks, seen.original)
