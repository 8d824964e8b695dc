"""Runs a golden's inputs on the devices of a `bless`, and adds inputs where an edit has brought in new code."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.base.errors import GpuvalError
from gpuval.commands.bless.comparing import RecordJudge
from gpuval.engine.observe import ScenarioRunner
from gpuval.goldens.choosing import InputWishes, choose_more_inputs
from gpuval.goldens.record import Recorded, record_error, record_failure, record_on
from gpuval.goldens.recording import (
    DeviceRecord,
    StoredInput,
    find_serving_record,
)
from gpuval.goldens.sight import Sight
from gpuval.goldens.staging import Staged, Stager
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.results.places import merge_places
from gpuval.results.result import Doubt, DoubtKind, Result, Verdict
from gpuval.runtime.devices import Device

# The four plain inputs hold ordinary values, zeros, values next to zero, and the shader's constants.
_GOLDEN_INPUTS = InputWishes(plain=4, finite=True, sloped=True, observing=True)

_NOT_ALL_MEASURED = "not every value could be mutated on every input, so more may be observed than are counted"


class DeviceRuns(NamedTuple):
    """What each device gave for one list of inputs."""

    samples: tuple[StoredInput, ...]
    by_device: Mapping[Device, Recorded]
    judge: RecordJudge  # which sets any two records of these inputs against each other
    sight: Sight | None = None  # how much the inputs observe, if they were chosen or added to just now

    @property
    def new_records(self) -> dict[Device, DeviceRecord]:
        """Return the record of each device that gave values."""
        return {device: run.record for device, run in self.by_device.items() if not run.record.failure}


class GoldenRunner:
    """Runs one shader on the devices of a pool."""

    def __init__(self, modules: ModulePair, pool: DevicePool) -> None:
        self._modules, self._pool = modules, pool
        self.pairs = pairs_of(modules)

    @doing("choosing inputs")
    def run_new_inputs(self) -> DeviceRuns:
        """Choose inputs, and run them on every device. If none can be found, each device's run is that failure."""
        try:
            chosen = choose_more_inputs(self.pairs, self._pool, _GOLDEN_INPUTS, stored=())
        except GpuvalError as error:
            failures = {device: record_error(self._modules.name, device, error) for device in self._pool.devices}
            return DeviceRuns((), failures, self._make_judge((), ()))
        return _add_sight(self.run(chosen.samples, self._pool.devices), chosen.sight)

    @doing("recording the outputs")
    def run(self, samples: tuple[StoredInput, ...], devices: Sequence[Device], zero_new: bool = False) -> DeviceRuns:
        """Run these inputs. With `zero_new`, a member that the shader has gained is zero, and not an InputError."""
        staged = Stager(self.pairs, zero_new_inputs=zero_new).stage(samples)
        by_device = {}
        for device in devices:
            runner = ScenarioRunner(self._pool, device)
            # A golden notes each select that went only one way, as it does each block that never ran.
            by_device[device] = record_on(runner, self._modules.name, self.pairs, staged, follows_selects=True)
        return DeviceRuns(samples, by_device, self._make_judge(samples, staged))

    def _make_judge(self, samples: Sequence[StoredInput], staged: Sequence[Staged]) -> RecordJudge:
        return RecordJudge(samples, staged, self._pool, self._modules.tolerances)

    @doing("choosing inputs for the edit")
    def run_with_more_inputs(self, stored: tuple[StoredInput, ...]) -> DeviceRuns:
        """Run the stored inputs of an edited shader, and after them any that observe what they miss of it."""
        try:
            chosen = choose_more_inputs(self.pairs, self._pool, _GOLDEN_INPUTS, stored)
        except GpuvalError:  # running the stored ones will tell what is wrong with the shader
            return self.run(stored, self._pool.devices)
        return _add_sight(self.run(stored + chosen.samples, self._pool.devices), chosen.sight)


def _add_sight(runs: DeviceRuns, sight: Sight) -> DeviceRuns:
    """Tell in each Result how much the inputs observe. If that is next to nothing, every device's run is a failure."""
    by_device = dict(runs.by_device)
    for device in runs.new_records:
        run = by_device[device]
        result = replace(run.result, observed=sight.count, unobserved=merge_places(sight.unobserved))
        if sight.is_lower_bound:
            result = replace(result, notes=(*result.notes, _NOT_ALL_MEASURED))
        if sight.is_next_to_nothing:
            by_device[device] = record_failure(device, _refuse(result, sight))
        else:
            by_device[device] = dataclasses.replace(run, result=result)
    return runs._replace(by_device=by_device, sight=sight)


def _refuse(result: Result, sight: Sight) -> Result:
    reason = (
        f"a golden would see next to nothing: on the best inputs found, a fault would show in only "
        f"{sight.computed_observed:,} of the {sight.computed_wanted:,} values that the shader computes; "
        "give its inputs the values that it is meant for, with --range or in a case"
    )
    doubts = (Doubt(DoubtKind.UNOBSERVED, reason), *result.doubts)
    return replace(result, verdict=Verdict.UNEXERCISED, reason=reason, doubts=doubts)


def extend_records(old: Sequence[DeviceRecord], runs: DeviceRuns, added: int) -> list[DeviceRecord]:
    """Give each old record outputs for the last `added` inputs, from a device that it serves.

    The record of an absent device gets none, and so still holds that device to the older inputs.
    """
    extended = []
    for record in old:
        served = [new for new in runs.new_records.values() if find_serving_record(old, new.made_on) is record]
        best = max(served, key=lambda new: new.made_on == record.made_on, default=None)
        outputs = best.answers[-added:] if best else (None,) * added
        extended.append(replace(record, answers=record.answers + outputs))
    return extended
