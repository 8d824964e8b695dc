"""Defines a Plan: all that is to be done for one input of a run, as data that needs no more files or passes.

A Plan can cross to another process or host, and its digest is its key in the journal.
"""

import dataclasses
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, ClassVar

from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.base.deadline import TimeUpError, interruptible, limited_to
from gpuval.base.errors import GpuvalError, InputError
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import Failed, failure
from gpuval.results.result import FINDINGS, Result
from gpuval.runtime.devices import Device
from gpuval.verdict.unfinished import make_unfinished, mark_if_cut_short

if TYPE_CHECKING:
    from gpuval.goldens.known import KnownFailure

PLAN_VERSION = 1
_PREPARING = "building and rewriting the shader"


@dataclass(frozen=True, kw_only=True, eq=False)
class Plan(ABC):
    """The part that the Plans of all commands share."""

    all_devices_at_once: ClassVar[bool] = False  # its result on one device depends on the others
    if_unfinished: ClassVar[str] = ""  # what the user does not get if the time runs out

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
        """Do the work on the pool's devices, and return the Results, with notes, excerpts and known failures.

        If the time ran out anywhere in that work, every Result says so, and none passes.
        """
        with limited_to(pool.seconds_per_shader) as deadline:
            results = mark_if_cut_short(self._make_results_in_full(pool), deadline, self.if_unfinished)
            if self.known:
                results = [self._apply_known_failures(result, pool) for result in results]
            return mark_if_cut_short(results, deadline)  # a known failure may have been checked again

    def carry_out_and_reduce(self, pool: DevicePool) -> list[Result]:
        """Carry the Plan out, and then reduce its findings if the user asked. That comes last, so it changes none."""
        with limited_to(pool.seconds_per_shader):
            results = self.carry_out(pool)
            if not pool.settings.reduce:
                return results
            return [self.reduce(each, pool) if each.bundle or each.verdict in FINDINGS else each for each in results]

    def reduce(self, result: Result, pool: DevicePool) -> Result:
        """Return a Result that has a finding, with the bundle of the smallest shader that shows it."""
        from gpuval.findings.reducing.results import reduce_result

        return reduce_result(result, self.quoted, pool)

    def _make_results_in_full(self, pool: DevicePool) -> list[Result]:
        try:
            if self.version != PLAN_VERSION:
                raise InputError(
                    f"this gpuval knows plans of version {PLAN_VERSION}, and was sent version {self.version}"
                )
            with doing("analysing the shader", self.name):
                results = self.make_results(pool)
        except TimeUpError:
            results = [make_unfinished(self.name, device.name) for device in pool.devices]
        except GpuvalError as error:
            results = [failure(self.name, device, error) for device in pool.devices]
        results = [replace(result, notes=(*self.notes, *result.notes)) for result in results]
        if pool.settings.details:
            from gpuval.findings.excerpts import with_excerpts

            results = with_excerpts(results, self.quoted)
        return results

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


@dataclass(frozen=True, kw_only=True, eq=False)
class UnpreparedPlan(Plan):
    """An input whose time ran out before it needed a device."""

    if_unfinished = "nothing was run"

    def make_results(self, pool: DevicePool) -> list[Result]:
        # This may be another host, whose own deadline does not know of the cut.
        with limited_to(pool.seconds_per_shader) as deadline, doing(_PREPARING):
            deadline.cut_short()


def prepare_in_time(make_plan: Callable[[], Plan], name: str) -> Plan:
    """Return the Plan that `make_plan` makes for the input of this name, or an UnpreparedPlan if the time runs out."""
    try:
        with doing(_PREPARING, name), interruptible():
            return make_plan()
    except TimeUpError:
        return UnpreparedPlan(name=name)
