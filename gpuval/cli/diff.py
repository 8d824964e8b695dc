"""`gpuval diff`"""

from typing import Annotated

from msgspec.structs import replace
from typer import Argument

from gpuval.cli.extra_flags import CostFlag, ReduceFlag
from gpuval.cli.options import RunFlags
from gpuval.cli.running import run
from gpuval.cli.source_flags import with_options
from gpuval.commands.check.pairing import pairs_in
from gpuval.loaders.search import SHADERS


@with_options
def command(
    original: Annotated[str, Argument(help="A shader, or a folder of them.")],
    rewrite: Annotated[str, Argument(help="Its rewrite, or a folder with the same relative paths.")],
    cost: CostFlag = False,
    reduce: ReduceFlag = False,
    *,
    options: RunFlags,
) -> None:
    """Run two modules made by any tool, and compare."""
    tasks, found = pairs_in(original, rewrite, lambda typed: options.find([typed], SHADERS))
    run("diff", tasks, found, replace(options.settings(), cost=cost, reduce=reduce), options)
