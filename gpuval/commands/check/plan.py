"""Defines the Plan of `check`, `diff` and `replay`, which compares modules with their rewrites and their oracles.

The engine is imported only once it is needed, since a check that the cache can repeat does without it.
"""

import dataclasses
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from gpuval.commands.check.repeating import Checked, repeat_or_check
from gpuval.commands.plan import Plan
from gpuval.harness.module_names import SHADER, VERTEX
from gpuval.pairs.disassembly import disassembly_diff
from gpuval.pairs.modules import ModulePair
from gpuval.pool.devices import DevicePool
from gpuval.results.result import Result

if TYPE_CHECKING:
    from gpuval.engine.device_check import DeviceCheck
    from gpuval.engine.flow import CheckInputs
    from gpuval.engine.sources.base import InputSource
    from gpuval.goldens.known import KnownFailure


@dataclass(frozen=True, kw_only=True, eq=False)
class CheckPlan(Plan):
    """Modules to compare with their rewrites, and the sources of the inputs to do it on."""

    modules: Mapping[str, ModulePair]  # by the Job's name for each
    sources: "tuple[InputSource, ...]" = ()
    generates: bool = True  # whether the harness adds inputs of its own

    @property
    def inputs(self) -> "CheckInputs":
        from gpuval.engine.flow import CheckInputs

        return CheckInputs(self.name, self.modules, self.sources, self.generates)

    @property
    def quoted(self) -> Sequence[ModulePair]:
        return list(self.modules.values())

    def widen(self, known: "KnownFailure") -> Self:
        modules = {name: widen_tolerances(pair, known) for name, pair in self.modules.items()}
        return dataclasses.replace(self, modules=modules)

    def make_results(self, pool: DevicePool) -> list[Result]:
        # Times must be measured anew, and a script with no rewrite does nothing that the cache could spare.
        if pool.settings.cost or not self.modules:
            return [each.result for each in self._check_in_full(pool)]
        return repeat_or_check(self, self.modules.values(), pool, self._check_in_full)

    def _check_in_full(self, pool: DevicePool) -> list[Checked]:
        from gpuval.commands.check.in_full import check_in_full

        return check_in_full(self, pool)

    def report_checks(self, checks: "Sequence[DeviceCheck]", pool: DevicePool) -> list[Result]:
        """Return the Result of each device's check, whose inputs have all been examined."""
        from gpuval.findings.explain import report_check

        return [report_check(check) for check in checks]

    def make_disassembly_diff(self) -> str:
        """Return the changes to all modules as one diff, for the HTML page."""
        return "\n".join(filter(None, map(disassembly_diff, self.modules.values())))


def plan_for(modules: ModulePair, *sources: "InputSource") -> CheckPlan:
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
