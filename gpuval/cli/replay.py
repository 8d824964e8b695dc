"""`gpuval replay`"""

import dataclasses
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument

from gpuval.cli.extra_flags import ReduceFlag
from gpuval.cli.options import RunFlags
from gpuval.cli.running import Finished, report, with_bundle_saved
from gpuval.cli.source_flags import with_options
from gpuval.commands.check.bundles import bundle_plan
from gpuval.report.progress import progress


@with_options
def command(
    bundle: Annotated[Path, Argument(help="A finding that check or diff saved.")],
    reduce: ReduceFlag = False,
    *,
    options: RunFlags,
) -> None:
    """Run a saved finding again."""
    ignored = "goldens", "target_env", "seed", "budget", "finite", "jobs", "resume"
    options.warn_of_ignored("replay", *ignored, "define", "include", "entry", "range", "no_goldens")
    if not reduce:  # reducing makes a new bundle, and may need another device to say what is right
        options.warn_of_ignored("replay", "reference", "findings")
    options.check_reports([bundle])
    choice = options if reduce else dataclasses.replace(options, reference=None)
    with choice.pool(replace(options.settings(), reduce=reduce)) as pool, progress(1, "replaying"):
        results = bundle_plan(bundle, options.build.waived).carry_out_and_reduce(pool)
    results = [with_bundle_saved(result, options, pool.details) for result in results]
    report(Finished(results, devices=pool.details()), options)
