"""Defines the Task and the Plan of `cure`, which asks whether a device is wrong, and which passes make it right.

The *suspect* is the device under test, and the *sound* device is the one whose results are taken as right. A
*candidate* is the shader after some passes. `treatment.py` has the steps that are taken for each suspect.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from gpuval.base.deadline import TimeUpError
from gpuval.base.errors import GpuvalError, InputError
from gpuval.commands.cure.candidates import Candidate, Candidates
from gpuval.commands.cure.search import Specs
from gpuval.commands.cure.shipping import write_opt_command
from gpuval.commands.cure.sound_device import SoundDevice
from gpuval.commands.cure.suspect import SuspectDevice
from gpuval.commands.cure.treatment import Treatment
from gpuval.commands.plan import Plan
from gpuval.commands.tasks import Task
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import BetweenDevices, Settings
from gpuval.results.failures import failure
from gpuval.results.result import Result
from gpuval.runtime.devices import Device
from gpuval.verdict.unfinished import make_unfinished


@dataclass(frozen=True, kw_only=True)
class CureTask(Task):
    """A shader, a case or a script on which a device may be wrong."""

    project_flags: tuple[str, ...] = ()  # that give `gpuval opt` the project file of this run

    def prepare(self, settings: Settings) -> Plan:
        candidates = Candidates(Task(self.source), settings)
        plan = candidates.original.plan
        specs = candidates.list_specs()
        for spec in specs:  # what the passes make is part of the Plan's key in the journal
            candidates.prepare((spec,))
        return CurePlan(
            name=plan.name,
            notes=plan.notes,
            known=plan.known,
            partial=plan.partial,
            task=self,
            candidates=candidates,
            specs=specs,
        )


@dataclass(frozen=True, kw_only=True, eq=False)
class CurePlan(Plan):
    """The search for a cure. What to try next depends on the device, so this Plan needs its host's files and passes."""

    if_unfinished = "the search for a cure did not end"

    task: CureTask
    candidates: Candidates
    specs: Specs  # the passes to try

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return self.candidates.original.plan.quoted

    def make_results(self, pool: DevicePool) -> list[Result]:
        if not (pool.reference or self.candidates.original.plan.sources):
            advice = "give --reference, bless a golden, or give a case that expects values"
            raise InputError(f"{self.name}: nothing says what is right; {advice}")
        if pool.settings.between_devices is BetweenDevices.VULKAN:
            # A large difference is worth a workaround even where Vulkan allows it, so here it counts as wrong.
            pool = pool.view(settings=replace(pool.settings, between_devices=BetweenDevices.SMALL_ROUNDING))
        sound_devices: dict[Device, SoundDevice] = {}
        results = []
        for device in pool.devices:
            sound = _choose_sound_device(pool, device)
            if sound not in sound_devices:
                sound_devices[sound] = SoundDevice(pool, sound)
            try:
                suspect = SuspectDevice(pool, device, sound_devices[sound], self.candidates)
                results.append(Treatment(self.name, suspect, self.candidates, self.specs, self._write_command).run())
            except TimeUpError:
                results.append(make_unfinished(self.name, device.name))
            except GpuvalError as error:
                results.append(failure(self.name, device, error))
        return results

    def _write_command(self, cure: Candidate) -> str:
        return write_opt_command(self.task.source, self.candidates.settings.build, cure, self.task.project_flags)


def _choose_sound_device(pool: DevicePool, device: Device) -> Device:
    """Return the reference, or else setup's lavapipe, or else the device itself."""
    if pool.reference:
        return pool.reference
    lavapipe = pool.own_lavapipe
    if not lavapipe:
        return device
    is_that_lavapipe = device.pinned and device.route == lavapipe.route
    return device if is_that_lavapipe else lavapipe
