"""`gpuval compare`"""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from gpuval.base.errors import InputError
from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.checking.loaders.comparisons import CompareTask
from gpuval.checking.loaders.tasks import Task, find_sources
from gpuval.checking.oracles.peers import judge_peers
from gpuval.checking.settings import Settings
from gpuval.cli.options import Passes, RunFlags, with_run_options
from gpuval.cli.running import Finished, report, run_together, with_bundle_saved
from gpuval.goldens.saved_results import find_saved, load_saved, saved_name
from gpuval.passes.pipeline import parse_passes
from gpuval.report.console import print_lines
from gpuval.report.terminal import print_as_they_come
from gpuval.report.text import plural
from gpuval.results.result import Result
from gpuval.spirv.tools.sources import SHADER_SUFFIXES, Input


@with_run_options
def command(
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Shaders, cases, folders of them, or folders of saved results.")
    ],
    passes: Passes = None,
    save: Annotated[Path | None, Option(metavar="DIR", help="Keep the results, to compare them elsewhere.")] = None,
    *,
    options: RunFlags,
) -> None:
    """Run the same inputs on several devices, and name the odd one out."""
    parse_passes(passes or ())
    settings, sources = options.settings(passes), find_sources(inputs, (*SHADER_SUFFIXES, CASE_SUFFIX))
    options.warn_of_ignored("compare", "goldens")
    saved, problems = find_saved(inputs)
    if not (sources or saved or problems):
        raise InputError("found no shader, case or saved result to compare")
    # A reference among the saved results need not be here.
    choice = dataclasses.replace(
        options, device=options.device or ["all"], reference=None if saved else options.reference
    )
    may_be_alone = bool(save or saved)
    tasks = [
        CompareTask(source, saved=tuple(saved.pop(saved_name(source), ())), save_to=save, reference=options.reference)
        for source in sources
    ]

    def finish(task: Task, results: list[Result]) -> list[Result]:
        command = "" if isinstance(task, CompareTask) and task.saved else _repeat(task.source, settings, options)
        print_as_they_come(results, options.strict)
        return [with_bundle_saved(replace(result, command=command), options) for result in results]

    finished = Finished([], 0)
    if tasks:
        with choice.pool(settings) as pool:
            pool.devices = tuple(dict.fromkeys([*pool.devices, *filter(None, [pool.reference])]))
            if len(pool.devices) < 2 and not may_be_alone:
                raise InputError(f"{pool.devices[0].name} is the only device; add -d, saved results, or --save DIR")
            finished = run_together(tasks, pool, options, "comparing", finish)
    for name, manifests in saved.items():
        recordings, damaged = load_saved(name, manifests)
        results = judge_peers(recordings, settings, options.reference) if recordings else []
        print_as_they_come(results, options.strict)
        finished.results += [*results, *damaged]
    if save and tasks:
        print_lines([[(f"Saved the results for {plural(len(tasks) - finished.skipped, 'shader')} in {save}", "dim")]])
    finished.results += problems
    report(finished, options, streamed=True)


def _repeat(source: Input, settings: Settings, options: RunFlags) -> str:
    chosen = (("-p", settings.passes), ("-d", options.device or ()))
    flags = [word for flag, values in chosen for value in values for word in (flag, value)]
    return shlex.join(["gpuval", "compare", str(source.path), *flags, *options.repeating()])
