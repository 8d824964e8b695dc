"""`gpuval cure`"""

import shlex
from typing import Annotated

from msgspec.structs import replace
from typer import Option

from gpuval.cli.extra_flags import CostFlag, ReduceFlag
from gpuval.cli.next_steps import with_next_steps
from gpuval.cli.options import RunFlags
from gpuval.cli.running import choosing_flags, report, run_together
from gpuval.cli.source_flags import AnyInputs, with_options
from gpuval.commands.cure.plan import CureTask
from gpuval.commands.tasks import Task
from gpuval.loaders.search import EVERYTHING
from gpuval.passes.pipeline import parse_passes
from gpuval.results.result import Result


@with_options
def command(
    inputs: AnyInputs = None,
    passes: Annotated[
        list[str] | None, Option("-p", "--pass", metavar="PASS", help="Try this pass, and not all that are installed.")
    ] = None,
    cost: CostFlag = False,
    reduce: ReduceFlag = False,
    *,
    options: RunFlags,
) -> None:
    """Find the passes that make a wrong device right."""
    parse_passes(options.passes_or_projects(passes))
    settings, found = replace(options.settings(passes), cost=cost, reduce=reduce), options.find(inputs, EVERYTHING)
    options.check_reports(source.path for source in found.inputs)
    options.check_ranges(found, settings)
    project: tuple[str, ...] = ("--no-project",) if options.no_project else ()
    if options.loaded:
        project = ("--project", str(options.loaded.file))
    tasks = [CureTask(source, project_flags=project) for source in found.inputs]
    given = (("-p", passes), ("-d", options.device))
    flags = [*(word for flag, values in given for each in values or () for word in (flag, each)), *options.repeating()]

    def finish(task: Task, results: list[Result]) -> list[Result]:
        line = shlex.join(["gpuval", "cure", *task.arguments, *flags])
        return [with_next_steps(replace(result, command=line), task, choosing, options) for result in results]

    # Each try needs this host's files and passes, so a farm only lends its devices.
    with options.pool(settings) as pool:
        choosing = {device.name: choosing_flags(device, options) for device in pool.devices}
        finished = run_together(tasks, pool, options, "curing", finish)
    finished.not_checked += found.not_checked
    report(finished, options)
