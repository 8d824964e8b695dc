"""Defines the Plan of `check`, `diff` and `replay`, which compares modules with their rewrites and their oracles."""

import dataclasses
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.base.deadline import TimeUpError
from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.commands.check.repeating import Checked, repeat_or_check
from gpuval.commands.plan import Plan
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.flow import CheckInputs, run_checks
from gpuval.engine.oracles.reference import NOT_NEEDED
from gpuval.engine.sources.base import CheckedShader, InputSource
from gpuval.findings.explain import report_check
from gpuval.harness.job_builder import SHADER
from gpuval.harness.stages.fragment import VERTEX
from gpuval.pairs.disassembly import disassembly_diff
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import failure
from gpuval.results.result import FINDINGS, Result, Verdict
from gpuval.runtime.devices import Device

if TYPE_CHECKING:
    from gpuval.commands.cost.timing import InputToTime
    from gpuval.goldens.known import KnownFailure


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckPlan(Plan):
    """Modules to compare with their rewrites, and the sources of the inputs to do it on."""

    modules: Mapping[str, ModulePair]  # by the Job's name for each
    sources: tuple[InputSource, ...] = ()
    generates: bool = True  # whether the harness adds inputs of its own

    @property
    def inputs(self) -> CheckInputs:
        return CheckInputs(self.name, self.modules, self.sources, self.generates)

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return list(self.modules.values())

    def widen(self, known: "KnownFailure") -> Self:
        modules = {name: widen_tolerances(pair, known) for name, pair in self.modules.items()}
        return dataclasses.replace(self, modules=modules)

    def make_results(self, pool: DevicePool) -> list[Result]:
        if pool.settings.cost:  # times must be measured anew
            return [each.result for each in self._check_in_full(pool)]
        return repeat_or_check(self, self.modules.values(), pool, self._check_in_full)

    def _check_in_full(self, pool: DevicePool) -> list[Checked]:
        to_time: dict[Device, InputToTime] = {}
        if pool.settings.cost:
            from gpuval.commands.cost import timing

            to_time = {device: timing.InputToTime() for device in pool.devices}
        try:
            finished = run_checks(self.inputs, pool, {device: [each.consider] for device, each in to_time.items()})
        except UnsupportedError as error:  # no device was reached, so it is gpuval that cannot take the shader
            return [Checked(failure(self.name, device, self._explain(error, pool, device))) for device in pool.devices]
        results = []
        for check, result in zip(finished.checks, self.report_checks(finished.checks, pool), strict=True):
            if check.device in finished.stale_goldens:
                result = replace(result, golden_stale=True)
            if to_time and check.ledger.entries:
                with suppress(TimeUpError), doing("timing the two modules"):
                    result = replace(result, cost=to_time[check.device].measure_cost(check.ledger, pool, check.device))
            if pool.reference and self.inputs.needs_generated and result.verdict in (Verdict.SAME, Verdict.INTENDED):
                result = replace(result, workaround=NOT_NEEDED)
            results.append(result)
        if pool.settings.details and any(result.sites or result.verdict in FINDINGS for result in results):
            diff = self.make_disassembly_diff()
            results = [replace(result, disassembly_diff=diff) for result in results]
        return [Checked(result, check.ledger) for result, check in zip(results, finished.checks, strict=True)]

    def report_checks(self, checks: Sequence[DeviceCheck], pool: DevicePool) -> list[Result]:
        """Return the Result of each device's check, whose inputs have all been examined."""
        return [report_check(check) for check in checks]

    def _explain(self, error: GpuvalError, pool: DevicePool, device: Device) -> GpuvalError:
        for source in self.sources:
            error = source.explain_failure(error, CheckedShader(self.name, self.modules, {}, pool, device))
        return error

    def make_disassembly_diff(self) -> str:
        """Return the changes to all modules as one diff, for the HTML page."""
        return "\n".join(filter(None, map(disassembly_diff, self.modules.values())))


def plan_for(modules: ModulePair, *sources: InputSource) -> CheckPlan:
    """Return the Plan for a shader that the harness runs."""
    return CheckPlan(name=modules.name, modules=list_under_test(modules), sources=sources)


def list_under_test(modules: ModulePair) -> dict[str, ModulePair]:
    """Return a shader by its name in the Job, and its case's vertex shader too if that changed."""
    under_test = {SHADER: modules}
    if modules.vertex and modules.vertex.changed:
        under_test[VERTEX] = modules.vertex
    return under_test


def widen_tolerances(modules: ModulePair, known: "KnownFailure") -> ModulePair:
    """Return the modules with the bound of a known failure added to each output's own tolerance."""
    return replace(modules, tolerances={output: known.widen(own) for output, own in modules.tolerances.items()})
