"""`gpuval check`"""

from typing import Annotated

from typer import Argument

from gpuval.checking.loaders.tasks import check_tasks
from gpuval.cli.options import Passes, RunFlags, with_run_options
from gpuval.cli.running import run
from gpuval.passes.pipeline import parse_passes


@with_run_options
def command(
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Shaders, cases, Amber scripts or folders.")],
    passes: Passes = None,
    *,
    options: RunFlags,
) -> None:
    """Rewrite shaders, run both versions, and compare."""
    parse_passes(passes or ())  # a misspelt pass is one error, not one for each shader
    run("check", check_tasks(inputs), options.settings(passes), options)
