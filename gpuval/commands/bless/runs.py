"""Runs a golden's inputs on the devices of a `bless`, and adds inputs where an edit has brought in new code."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.commands.bless.comparing import RecordJudge
from gpuval.engine.observe import ScenarioRunner
from gpuval.goldens.choosing import InputWishes, choose_inputs
from gpuval.goldens.record import Recorded, record_error, record_on
from gpuval.goldens.recording import (
    DeviceRecord,
    Recording,
    StoredInput,
    find_serving_record,
)
from gpuval.goldens.staging import Staged, Stager
from gpuval.pairs.entry_points import pairs_of
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.runtime.devices import Device

# The four plain inputs hold ordinary values, zeros, values next to zero, and the shader's constants.
_GOLDEN_INPUTS = InputWishes(plain=4, finite=True, sloped=True)


class DeviceRuns(NamedTuple):
    """What each device gave for one list of inputs."""

    samples: tuple[StoredInput, ...]
    by_device: Mapping[Device, Recorded]
    judge: RecordJudge  # which sets any two records of these inputs against each other

    @property
    def new_records(self) -> dict[Device, DeviceRecord]:
        """Return the record of each device that gave values."""
        return {device: run.record for device, run in self.by_device.items() if not run.record.failure}


class GoldenRunner:
    """Runs one shader on the devices of a pool."""

    def __init__(self, modules: ModulePair, pool: DevicePool) -> None:
        self._modules, self._pool = modules, pool
        self.pairs = pairs_of(modules)

    def run_new_inputs(self) -> DeviceRuns:
        """Choose inputs, and run them on every device. If none can be found, each device's run is that failure."""
        try:
            samples = choose_inputs(self.pairs, self._pool, _GOLDEN_INPUTS)
        except GpuvalError as error:
            failures = {device: record_error(self._modules.name, device, error) for device in self._pool.devices}
            return DeviceRuns((), failures, self._make_judge((), ()))
        return self.run(samples, self._pool.devices)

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

    def find_inputs_for_new_code(self, old: Recording, runs: DeviceRuns) -> tuple[StoredInput, ...]:
        """Return further inputs, if the stored ones miss code that an edit brought in, and these miss less.

        `runs` are those of the edited shader on the old golden's inputs.
        """
        device = next(iter(runs.new_records), None)
        missed_now = runs.by_device[device].missed if device else None
        if not (device and missed_now and missed_now.find_new_places(old.missed, old.records[0].blocks)):
            return ()
        stored = {sample.hash for sample in runs.samples}
        chosen = choose_inputs(self.pairs, self._pool, _GOLDEN_INPUTS._replace(plain=1))
        more = tuple(sample for sample in chosen if sample.hash not in stored)
        missed_then = self.run(runs.samples + more, [device]).by_device[device].missed
        reaches_more = missed_then and len(missed_then.list_digests()) < len(missed_now.list_digests())
        return more if reaches_more else ()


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
