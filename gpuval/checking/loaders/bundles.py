"""The Plan that runs a saved finding again."""

from collections.abc import Sequence
from pathlib import Path

from gpuval.checking.modules import ModulePair
from gpuval.checking.plan import CheckPlan
from gpuval.checking.sources.bundles import BundleInput
from gpuval.findings.bundle import load
from gpuval.passes.sites.align import compare_modules
from gpuval.passes.sites.site import Rewrite


def bundle_plan(path: Path, waived: Sequence[str] = ()) -> CheckPlan:
    bundle = load(path, waived)
    original = bundle.job.modules[bundle.module]
    rewrite = compare_modules(original, bundle.rewrite) if bundle.undefined_rewrite else Rewrite(bundle.rewrite)
    modules = {bundle.module: ModulePair(bundle.name, original, rewrite)}
    return CheckPlan(name=bundle.name, modules=modules, sources=(BundleInput(bundle, path),), generates=False)
