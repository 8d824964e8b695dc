"""What is to be done for one input of a run, as data that needs no more files or passes.

A Plan can cross to another process or host, and its digest is its key in the journal.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from gpuval.base.errors import GpuvalError, InputError
from gpuval.devices.pool import DevicePool
from gpuval.pairs.modules import ModulePair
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
    notes: tuple[str, ...] = ()
    known: "tuple[KnownFailure, ...]" = ()
    partial: bool = False  # it leaves out a golden, so a pass says nothing of a known failure

    @abstractmethod
    def _results(self, pool: DevicePool) -> list[Result]: ...

    @property
    def quoted(self) -> Sequence[ModulePair]:
        """The modules whose source a report may show."""
        return ()

    def carry_out(self, pool: DevicePool) -> list[Result]:
        try:
            if self.version != PLAN_VERSION:
                raise InputError(
                    f"this gpuval knows plans of version {PLAN_VERSION}, and was sent version {self.version}"
                )
            results = self._results(pool)
        except GpuvalError as error:
            results = [failure(self.name, device, error) for device in pool.devices]
        results = [replace(result, notes=(*self.notes, *result.notes)) for result in results]
        if pool.settings.details:
            from gpuval.findings.excerpts import with_excerpts

            results = with_excerpts(results, self.quoted)
        if not self.known:
            return results
        from gpuval.goldens.known import excused

        def recheck(device: Device, known: "KnownFailure") -> list[Result]:
            own = pool.only([device])
            own.settings = replace(pool.settings, tolerance=known.widen(pool.settings.tolerance))
            return dataclasses.replace(self._widened(known), known=()).carry_out(own)

        return excused(results, self.known, pool.devices, self.partial, recheck)

    def _widened(self, known: "KnownFailure") -> "Plan":
        """With the bound of a known failure added to the tolerances that it holds itself."""
        return self


@dataclass(frozen=True, kw_only=True, eq=False)
class FailedPlan(Plan):
    """An input that failed before it needed a device."""

    failed: Failed

    def _results(self, pool: DevicePool) -> list[Result]:
        return [self.failed.result(self.name, device.name) for device in pool.devices]
