"""Compares one stored answer with another, for `bless` and `compare`, with no device.

A *sample* is a stored input, and an *answer* is what one device gave for it. The engine's `judge` takes an Observation
of a run, so `observe_record` makes one of an answer. `judge_record` then gives it the other answer as its oracle.
`Strictness` says how close the two must be, and serves a golden's check as well.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError, UnsupportedError
from gpuval.compare.arrays import Array, Mask, Tolerance, bits
from gpuval.engine.bounds import Bounds
from gpuval.engine.differences import Data, Difference, Output
from gpuval.engine.elements import Elements
from gpuval.engine.judge import judge
from gpuval.engine.observation import Observation
from gpuval.engine.oracles.stored import Expected, StoredValues, classify_far_but_legal
from gpuval.engine.scenario import Binaries, PlacedShader, Scenario, Use, Workload
from gpuval.goldens.recording import StoredInput, StoredOutputs
from gpuval.instrument.influence import ByteMasks
from gpuval.instrument.launch import Inputs, Launch
from gpuval.instrument.rounding.bounds import Classed
from gpuval.pool.settings import Settings
from gpuval.runtime.job import Job
from gpuval.spirv.reflect.layout import Field
from gpuval.verdict.element_class import ACCUSING, ElementClass

_NO_SHADER = "a stored record holds no shader"


class Strictness(Struct, frozen=True):
    """How closely values must meet those of a record."""

    settings: Settings
    own_tolerances: Mapping[str, Tolerance]  # those that a case or the project gives outputs by name
    other_device: bool  # the record was made on another device or driver

    def get_tolerance(self, field: Field) -> Tolerance:
        return self.settings.tolerance_of(self.own_tolerances.get(field.name), self.other_device)

    @property
    def accepts_vulkan(self) -> bool:
        """Tell whether every output accepts what Vulkan allows."""
        if self.own_tolerances:
            return self.settings.tolerance.vulkan
        return self.settings.tolerance_of(None, self.other_device).vulkan

    def counts(self, sample: StoredInput) -> bool:
        """Tell whether the outputs for an input can be compared with the record at all.

        No two drivers interpolate alike to the bit, so on another device such an input needs Vulkan's bounds.
        """
        if sample.interpolates and self.other_device:
            return self.accepts_vulkan
        return True

    def classify_far_but_legal(self, sample: StoredInput) -> ElementClass | None:
        """Return the class for a large difference that Vulkan allows, or None if it is to pass without a word.

        It is worth telling of only between devices, and only if the input has no NaN and no infinity.
        """
        return classify_far_but_legal(self.settings) if self.other_device and sample.is_finite else None


class _RecordedWorkload(Workload):
    """The outputs of a record, each under its member's name. It has no modules, and cannot be run."""

    def __init__(self, outputs: Sequence[Output], before: Data) -> None:
        self.name, self.modules, self.uses, self.outputs = "", {}, (), outputs
        self._before = before

    def untouched(self, inputs: Inputs) -> Data:
        return self._before

    def shaders(self, of_rewrite: bool) -> list[PlacedShader]:
        raise UnsupportedError(_NO_SHADER)

    def job(self, binaries: Binaries, inputs: Inputs) -> Job:
        raise UnsupportedError(_NO_SHADER)

    def launch(self, use: Use, binaries: Binaries) -> Launch:
        raise UnsupportedError(_NO_SHADER)


def observe_record(
    sample: StoredInput, answer: StoredOutputs, names: Sequence[str], strictness: Strictness, bounds: Bounds
) -> Observation:
    """Return what a device gave for one input, as its record tells. `names` picks the outputs."""
    outputs, undefined = [], ByteMasks()
    data, before = {}, {}  # the bytes of each output after the run, and before it
    for name in names:
        member = answer.get_output(name, sample)
        assert member
        values = np.array(member.values, order="C", copy=None)
        output = Output(name, replace(member.field, strides=values.strides), strictness.get_tolerance(member.field))
        outputs.append(output)
        data[name] = values.tobytes()
        # A record does not say what a target held before the draw, so all of it counts as written: with every bit
        # flipped, `before` differs from the result in each element.
        given = sample.inputs.get(name)
        before[name] = given.values.tobytes() if given else np.asarray(~bits(values)).tobytes()
        if name in answer.undefined:
            output.mark(undefined, answer.get_undefined(name, values.shape), len(data[name]))
    scenario = Scenario(_RecordedWorkload(outputs, before), given=True)
    # A record is of one module, which so stands for both the original and the rewrite.
    return Observation(scenario=scenario, original=data, rewrite=data, ignored=undefined, bounds=bounds)


class JudgedRecord(NamedTuple):
    """One answer, judged against another for the same input."""

    sample: StoredInput
    seen: Observation
    classes: list[Elements]

    def find(self, *kinds: ElementClass) -> list[Difference]:
        """Return the differences whose elements were put in any of these classes."""
        return [found for elements in self.classes if elements.kind in kinds for found in elements.found]

    @property
    def misses(self) -> list[Difference]:
        """Return the differences that count as wrong."""
        return self.find(*ACCUSING)


def judge_record(
    sample: StoredInput,
    actual: StoredOutputs,
    expected: StoredOutputs,
    strictness: Strictness,
    bounds: Bounds,
    shared_only: bool = False,
    with_leeway: bool = True,
) -> JudgedRecord:
    """Compare an answer with the one that is expected. What either leaves undefined is not compared.

    An output that only one of them has is an error, or with `shared_only` is passed over. `with_leeway` is as for
    `judge`.
    """
    right_values = {}
    for name in expected.outputs | actual.outputs:
        wanted, got = expected.get_output(name, sample), actual.get_output(name, sample)
        if wanted and got and wanted.type == got.type:
            right_values[name] = wanted.values
        elif not shared_only:
            raise InputError(f"the two do not have the same output {name!r}")
    seen = observe_record(sample, actual, list(right_values), strictness, bounds)
    oracle = StoredValues(
        "the record",
        [
            Expected(output, right_values[output.label], expected.get_undefined(output.label, output.field.shape))
            for output in seen.outputs
        ],
        skips_undefined=True,
        far_but_legal=strictness.classify_far_but_legal(sample),
    )
    return JudgedRecord(sample, seen, judge(seen, [oracle], with_leeway=with_leeway))


class BoundsByName(Bounds):
    """The measured bounds of a scenario, for the outputs of a record, which go by their members' names."""

    def __init__(self, measured: Bounds, outputs: Mapping[str, Output]) -> None:
        super().__init__()
        self._measured, self._outputs = measured, outputs
        self.failures = measured.failures

    @property
    def timed_out(self) -> bool:
        return self._measured.timed_out

    def classify(self, output: Output, first: Array, second: Array, where: Mask) -> Classed | None:
        in_job = self._outputs.get(output.label)
        return self._measured.classify(in_job, first, second, where) if in_job else None
