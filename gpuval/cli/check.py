"""`gpuval check`"""

from msgspec.structs import replace

from gpuval.cli.extra_flags import CostFlag, ReduceFlag
from gpuval.cli.options import RunFlags
from gpuval.cli.running import run
from gpuval.cli.source_flags import AnyInputs, Passes, with_options
from gpuval.commands.tasks import Task
from gpuval.loaders.search import choose_kinds_to_check
from gpuval.passes.pipeline import parse_passes


@with_options
def command(
    inputs: AnyInputs = None,
    passes: Passes = None,
    cost: CostFlag = False,
    reduce: ReduceFlag = False,
    *,
    options: RunFlags,
) -> None:
    """Rewrite shaders, run both versions, and compare."""
    has_passes = bool(parse_passes(options.passes_or_projects(passes)))  # so a misspelt pass is just one error
    settings = replace(options.settings(passes), cost=cost, reduce=reduce)
    found = options.find(inputs, choose_kinds_to_check(has_passes))
    run("check", list(map(Task, found.inputs)), found, settings, options)
