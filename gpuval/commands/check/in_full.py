"""Carries out a CheckPlan with the engine. A check that is only repeated (see repeating.py) never loads this file."""

from contextlib import suppress
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuval.base.activity import doing
from gpuval.base.deadline import TimeUpError
from gpuval.base.errors import GpuvalError, UnsupportedError
from gpuval.commands.check.plan import CheckPlan
from gpuval.commands.check.repeating import Checked
from gpuval.engine.flow import run_checks
from gpuval.engine.oracles.reference import NOT_NEEDED
from gpuval.engine.sources.base import CheckedShader
from gpuval.pool.devices import DevicePool
from gpuval.results.failures import failure
from gpuval.results.result import FINDINGS, Verdict
from gpuval.runtime.devices import Device

if TYPE_CHECKING:
    from gpuval.commands.cost.timing import InputToTime


def check_in_full(plan: CheckPlan, pool: DevicePool) -> list[Checked]:
    """Examine all of a Plan's inputs, and return the Result and the Ledger of each device."""
    to_time: dict[Device, InputToTime] = {}
    if pool.settings.cost:
        from gpuval.commands.cost import timing

        to_time = {device: timing.InputToTime() for device in pool.devices}
    try:
        finished = run_checks(plan.inputs, pool, {device: [each.consider] for device, each in to_time.items()})
    except UnsupportedError as error:  # no device was reached, so it is gpuval that cannot take the shader
        return [Checked(failure(plan.name, device, _explain(plan, error, pool, device))) for device in pool.devices]
    results = []
    for check, result in zip(finished.checks, plan.report_checks(finished.checks, pool), strict=True):
        if check.device in finished.stale_goldens:
            result = replace(result, golden_stale=True)
        if to_time and check.ledger.entries:
            with suppress(TimeUpError), doing("timing the two modules"):
                result = replace(result, cost=to_time[check.device].measure_cost(check.ledger, pool, check.device))
        if pool.reference and plan.inputs.needs_generated and result.verdict in (Verdict.SAME, Verdict.INTENDED):
            result = replace(result, workaround=NOT_NEEDED)
        results.append(result)
    if pool.settings.details and any(result.sites or result.verdict in FINDINGS for result in results):
        diff = plan.make_disassembly_diff()
        results = [replace(result, disassembly_diff=diff) for result in results]
    return [Checked(result, check.ledger) for result, check in zip(results, finished.checks, strict=True)]


def _explain(plan: CheckPlan, error: GpuvalError, pool: DevicePool, device: Device) -> GpuvalError:
    for source in plan.sources:
        error = source.explain_failure(error, CheckedShader(plan.name, plan.modules, {}, pool, device))
    return error
