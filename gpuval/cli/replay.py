"""`gpuval replay`"""

import dataclasses
from pathlib import Path
from typing import Annotated

from typer import Argument

from gpuval.cli.options import RunFlags
from gpuval.cli.running import Finished, report
from gpuval.cli.source_flags import with_options
from gpuval.commands.check.bundles import bundle_plan
from gpuval.report.progress import progress


@with_options
def command(
    bundle: Annotated[Path, Argument(help="A finding that check or diff saved.")], *, options: RunFlags
) -> None:
    """Run a saved finding again."""
    ignored = "reference", "goldens", "target_env", "seed", "budget", "finite", "jobs", "resume", "findings"
    options.warn_of_ignored("replay", *ignored, "define", "include", "entry", "range", "no_goldens")
    options.check_reports([bundle])
    with dataclasses.replace(options, reference=None).pool(options.settings()) as pool, progress(1, "replaying"):
        results = bundle_plan(bundle, options.build.waived).carry_out(pool)
    report(Finished(results, devices=pool.details()), options)
