"""`gpuval replay`"""

from pathlib import Path
from typing import Annotated

from typer import Argument

from gpuval.checking.replay import replay
from gpuval.cli.options import RunFlags, with_run_options
from gpuval.cli.running import report


@with_run_options
def command(
    bundle: Annotated[Path, Argument(help="A finding that check or diff saved.")], *, options: RunFlags
) -> None:
    """Run a saved finding again."""
    with options.pool(options.settings()) as pool:
        results = replay(bundle, pool)
    report(results, options)
