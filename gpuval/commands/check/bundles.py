"""Makes the Plan that runs a saved finding again."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from gpuval.commands.check.plan import CheckPlan
from gpuval.findings.bundle import Bundle, load
from gpuval.findings.replay_source import BundleInput
from gpuval.harness.module_names import VERTEX
from gpuval.pairs.modules import ModulePair
from gpuval.passes.sites.align import compare_modules
from gpuval.passes.sites.site import Rewrite
from gpuval.pool.devices import DevicePool
from gpuval.results.result import Result


@dataclass(frozen=True, kw_only=True, eq=False)
class ReplayPlan(CheckPlan):
    """A saved finding to run again."""

    bundle: Bundle

    def make_results(self, pool: DevicePool) -> list[Result]:
        return super().make_results(pool.with_reference(None) if pool.reference else pool)  # only reducing needs one

    def reduce(self, result: Result, pool: DevicePool) -> Result:
        from gpuval.findings.reducing.results import reduce_result

        return reduce_result(result, (), pool, replace(self.bundle, device=result.device))


def bundle_plan(path: Path, waived: Sequence[str] = ()) -> CheckPlan:
    """Read a bundle and return its Plan. `waived` names the rules of validation that its modules may break."""
    bundle = load(path, waived)
    original = bundle.job.modules[bundle.module]
    # A rewrite is screened only if it has sites, so they are worked out only where the finding is undefined behaviour.
    rewrite = compare_modules(original, bundle.rewrite) if bundle.undefined_rewrite else Rewrite(bundle.rewrite)
    modules = {bundle.module: ModulePair(bundle.name, original, rewrite)}
    if bundle.vertex_rewrite:
        modules[VERTEX] = ModulePair(bundle.name, bundle.job.modules[VERTEX], Rewrite(bundle.vertex_rewrite))
        modules = {name: replace(pair, is_linked=True) for name, pair in modules.items()}
    sources = (BundleInput(bundle, path),)
    return ReplayPlan(name=bundle.name, modules=modules, sources=sources, generates=False, bundle=bundle)
