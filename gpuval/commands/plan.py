"""Defines a Plan: all that is to be done for one input of a run, as data that needs no more files or passes.

A Plan can cross to another process or host, and its digest is its key in the journal.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import Failed, failure
from gpuval.results.result import Result
from gpuval.runtime.devices import Device

if TYPE_CHECKING:
    from gpuval.goldens.known import KnownFailure

PLAN_VERSION = 1


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan(ABC):
    """The part that the Plans of all commands share."""

    all_devices_at_once: ClassVar[bool] = False  # its result on one device depends on the others

    version: int = PLAN_VERSION
    name: str
    notes: tuple[str, ...] = ()  # for each of its Results
    known: "tuple[KnownFailure, ...]" = ()  # the entries of the list of known failures that name this input
    partial: bool = False  # it leaves out a golden, so a pass says nothing of a known failure

    @abstractmethod
    def make_results(self, pool: DevicePool) -> list[Result]:
        """Do the command's own work. An error that this raises becomes the result on every device."""

    @property
    def quoted(self) -> Sequence[ModulePair]:
        """Return the modules whose source a report may show."""
        return ()

    def widen(self, known: "KnownFailure") -> "Plan":
        """Return the Plan with the bound of a known failure added to the tolerances that it holds itself."""
        return self

    def carry_out(self, pool: DevicePool) -> list[Result]:
        """Do the work on the pool's devices, and return the Results, with notes, excerpts and known failures."""
        try:
            if self.version != PLAN_VERSION:
                raise InputError(
                    f"this gpuval knows plans of version {PLAN_VERSION}, and was sent version {self.version}"
                )
            results = self.make_results(pool)
        except GpuvalError as error:
            results = [failure(self.name, device, error) for device in pool.devices]
        results = [replace(result, notes=(*self.notes, *result.notes)) for result in results]
        if pool.settings.details:
            from gpuval.findings.excerpts import with_excerpts

            results = with_excerpts(results, self.quoted)
        return [self._apply_known_failures(result, pool) for result in results] if self.known else results

    def _apply_known_failures(self, result: Result, pool: DevicePool) -> Result:
        from gpuval.goldens.known import apply_known_failures

        device = next((each for each in pool.devices if each.name == result.device), None)
        if not device:
            return result
        return apply_known_failures(result, self.known, device, self.partial, partial(self._recheck, pool))

    def _recheck(self, pool: DevicePool, device: Device, known: "KnownFailure") -> list[Result]:
        settings = replace(pool.settings, tolerance=known.widen(pool.settings.tolerance))
        return dataclasses.replace(self.widen(known), known=()).carry_out(pool.only([device]).view(settings=settings))


@dataclass(frozen=True, kw_only=True, eq=False)
class FailedPlan(Plan):
    """An input that failed before it needed a device. It is a Plan so that the list of known failures can excuse it."""

    failed: Failed

    def make_results(self, pool: DevicePool) -> list[Result]:
        return [self.failed.result(self.name, device.name) for device in pool.devices]
