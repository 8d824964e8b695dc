"""`gpuval diff`"""

from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument

from gpuval.cli.extra_flags import CostFlag, ReduceFlag
from gpuval.cli.options import RunFlags
from gpuval.cli.running import run
from gpuval.cli.source_flags import with_options
from gpuval.commands.check.pairing import pair_frame, pairs_in
from gpuval.loaders.file_kinds import is_frame
from gpuval.loaders.search import SHADERS, choose_kinds_to_check
from gpuval.spirv.tools.sources import file_named


@with_options
def command(
    original: Annotated[str, Argument(help="A shader, a folder of them, or a frame.")],
    rewrite: Annotated[str, Argument(help="Its rewrite, or a folder with the same relative paths.")],
    cost: CostFlag = False,
    reduce: ReduceFlag = False,
    *,
    options: RunFlags,
) -> None:
    """Run two modules made by any tool, and compare."""
    if is_frame(file_named(original)):
        found = options.find([original], choose_kinds_to_check(has_passes=True))
        tasks = pair_frame(found, Path(rewrite))
    else:
        tasks, found = pairs_in(original, rewrite, lambda typed: options.find([typed], SHADERS))
    run("diff", tasks, found, replace(options.settings(), cost=cost, reduce=reduce), options)
