"""Defines the Plan that compares modules with their rewrites."""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from msgspec.structs import replace

from gpuval.commands.plan import Plan
from gpuval.devices.pool import DevicePool
from gpuval.engine.device_check import DeviceCheck
from gpuval.engine.flow import run_checks
from gpuval.engine.oracles.reference import NOT_NEEDED
from gpuval.engine.sources.base import InputSource
from gpuval.findings.explain import explain
from gpuval.harness.job_builder import SHADER
from gpuval.harness.stages.fragment import VERTEX
from gpuval.pairs.disassembly import disassembly_diff
from gpuval.pairs.modules import ModulePair
from gpuval.results.result import FINDINGS, Result, Verdict

if TYPE_CHECKING:
    from gpuval.goldens.known import KnownFailure


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckPlan(Plan):
    """Modules to compare with their rewrites, the inputs to do it on, and with those their oracles."""

    modules: Mapping[str, ModulePair]  # by the Job's name for each
    sources: tuple[InputSource, ...] = ()
    generates: bool = True  # whether the harness adds inputs of its own

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return list(self.modules.values())

    def _widened(self, known: "KnownFailure") -> Plan:
        modules = {
            name: replace(pair, tolerances={key: known.widen(own) for key, own in pair.tolerances.items()})
            for name, pair in self.modules.items()
        }
        return dataclasses.replace(self, modules=modules)

    def _results(self, pool: DevicePool) -> list[Result]:
        return examine(self.name, self.modules, self.sources, self.generates, pool)


def plan_for(modules: ModulePair, *sources: InputSource) -> CheckPlan:
    """For a shader that the harness runs."""
    vertex = {VERTEX: modules.vertex} if modules.vertex and modules.vertex.changed else {}
    return CheckPlan(name=modules.name, modules={SHADER: modules, **vertex}, sources=sources)


def examine(
    name: str, modules: Mapping[str, ModulePair], sources: Sequence[InputSource], generates: bool, pool: DevicePool
) -> list[Result]:
    """One Result for each device."""
    kind, stale = DeviceCheck, list[DeviceCheck]()
    if pool.settings.cost:
        from gpuval.commands.cost.timing import TimedCheck

        kind = TimedCheck
    checks = run_checks(name, modules, sources, generates, pool, kind, stale.append)
    results = [replace(check.result(explain), golden_stale=check in stale) for check in checks]
    if pool.reference and generates and any(each.changed for each in modules.values()):
        results = [
            replace(result, workaround=NOT_NEEDED) if result.verdict in (Verdict.SAME, Verdict.INTENDED) else result
            for result in results
        ]
    if pool.settings.details and any(result.sites or result.verdict in FINDINGS for result in results):
        text = "\n".join(filter(None, map(disassembly_diff, modules.values())))
        results = [replace(result, disassembly_diff=text) for result in results]
    return results
