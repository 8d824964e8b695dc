"""`gpuval diff`"""

from typing import Annotated

from typer import Argument

from gpuval.checking.loaders.tasks import diff_tasks
from gpuval.cli.options import RunFlags, with_run_options
from gpuval.cli.running import run


@with_run_options
def command(
    original: Annotated[str, Argument(help="A shader, or a folder of them.")],
    rewrite: Annotated[str, Argument(help="Its rewrite, or a folder with the same relative paths.")],
    *,
    options: RunFlags,
) -> None:
    """Run two modules made by any tool, and compare."""
    run("diff", diff_tasks(original, rewrite), options.settings(), options)
