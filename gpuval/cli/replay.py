"""`gpuval replay`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from gpuval.cli.options import RunOptions, with_run_options
from gpuval.cli.running import report
from gpuval.verify.replay import replay


@with_run_options
def command(
    bundle: Annotated[Path, Argument(help="A finding that check or diff saved.")], *, options: RunOptions
) -> None:
    """Run a saved finding again."""
    with options.lab(options.settings()) as lab:
        results = replay(bundle, lab)
    report(results, options)
