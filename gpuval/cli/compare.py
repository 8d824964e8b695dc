"""`gpuval compare`"""

import dataclasses
import shlex
from pathlib import Path
from typing import Annotated

from msgspec.structs import replace
from typer import Argument, Option

from gpuval.base.errors import InputError
from gpuval.base.not_checked import NotChecked
from gpuval.cli.extra_flags import ReduceFlag
from gpuval.cli.next_steps import with_next_steps
from gpuval.cli.options import RunFlags
from gpuval.cli.running import Finished, choosing_flags, keeping_results, report, run_together
from gpuval.cli.source_flags import Passes, with_options
from gpuval.commands.compare.peers import judge_peers
from gpuval.commands.compare.plan import CompareTask
from gpuval.commands.compare.voting import CAPTURE
from gpuval.commands.tasks import Task
from gpuval.goldens.saved_results import find_saved, list_saved_devices, load_saved, make_saved_name
from gpuval.loaders.search import SHADERS_CASES_AND_STEPS, Found
from gpuval.passes.pipeline import NO_PASS, parse_passes
from gpuval.pool.devices import DeviceRoles
from gpuval.report.console import print_lines
from gpuval.report.progress import progress
from gpuval.report.steps import FirstOfEachKind
from gpuval.report.terminal import print_as_they_come
from gpuval.report.text import plural
from gpuval.results.result import Result
from gpuval.spirv.tools.sources import Input


@with_options
def command(
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help="Shaders, cases, frames, folders of them, or saved results."),
    ] = None,
    passes: Passes = None,
    save: Annotated[Path | None, Option(metavar="DIR", help="Keep the results, to compare them elsewhere.")] = None,
    reduce: ReduceFlag = False,
    *,
    options: RunFlags,
) -> None:
    """Run the same inputs on several devices, and name the odd one out."""
    passes = options.passes_or_projects(passes)
    parse_passes(passes)
    settings = replace(options.settings([spec for spec in passes if spec != NO_PASS]), reduce=reduce)
    found = options.find(inputs, SHADERS_CASES_AND_STEPS)
    if save:
        _leave_out_steps(found)
    has_steps = any(source.step for source in found.inputs)
    options.check_ranges(found, settings)
    options.check_reports(source.path for source in found.inputs)
    options.warn_of_ignored("compare", "goldens", "no_goldens")
    saved, problems = find_saved(inputs or ())
    elsewhere = list(list_saved_devices(path for manifests in saved.values() for path in manifests))
    if not (found.inputs or saved or problems):
        raise InputError("found no shader, case, frame or saved result to compare")
    # A reference among the saved results need not be here, and the device that captured a frame is not.
    is_elsewhere = saved or (has_steps and options.reference == CAPTURE)
    choice = dataclasses.replace(
        options, device=options.device or ["all"], reference=None if is_elsewhere else options.reference
    )
    may_be_alone = bool(save or saved or has_steps)
    tasks = [
        CompareTask(
            source, saved=tuple(saved.pop(make_saved_name(source), ())), save_to=save, reference=options.reference
        )
        for source in found.inputs
    ]
    news = FirstOfEachKind(options.verbose)

    def finish(task: Task, results: list[Result]) -> list[Result]:
        command = "" if isinstance(task, CompareTask) and task.saved else _repeat(task.source, passes, options)
        choosing = {device.name: choosing_flags(device, choice) for device in pool.devices}
        results = [
            with_next_steps(replace(result, command=command), task, choosing, options, peers=True) for result in results
        ]
        print_as_they_come(news.pick(results), options.strict)
        return results

    finished = Finished([])
    if tasks:
        with choice.pool(settings) as chosen:
            peers = (*chosen.devices, chosen.reference) if chosen.reference else chosen.devices
            pool = chosen.view(DeviceRoles(tuple(dict.fromkeys(peers)), chosen.reference))
            if len(pool.devices) < 2 and not may_be_alone:
                raise InputError(f"{pool.devices[0].name} is the only device; add -d, saved results, or --save DIR")
            finished = run_together(tasks, pool, options, "comparing", finish, streamed=True)
    saved_now = len({result.name for result in finished.results if result.written})
    with keeping_results(finished, options), progress(len(saved), "comparing saved results") as advance:
        for name, manifests in saved.items():
            recordings, damaged = load_saved(name, manifests)
            results = judge_peers(recordings, settings, options.reference) if recordings else []
            print_as_they_come(news.pick(results), options.strict)
            finished.results += [*results, *damaged]
            advance()
    if save and tasks:
        print_lines([[(f"Saved the results for {plural(saved_now, 'shader')} in {save}", "dim")]])
    finished.results += problems
    finished.devices += elsewhere
    finished.not_checked += found.not_checked
    report(finished, options, streamed=True)


def _leave_out_steps(found: Found) -> None:
    """Refuse to save the results of a frame that the user named. Count one that a folder holds as not checked."""
    why = "--save does not take a frame, as its results are large; run `gpuval compare` on it where each device is"
    frames = {source.step.frame: source.from_folder for source in found.inputs if source.step}
    for frame, from_folder in frames.items():
        if not from_folder:
            raise InputError(f"{frame}: {why}")
        found.not_checked.append(NotChecked(frame, "of a kind that --save does not take", why))
    found.inputs = [source for source in found.inputs if not source.step]


def _repeat(source: Input, passes: list[str], options: RunFlags) -> str:
    chosen = (("-p", passes), ("-d", options.device or ()))
    flags = [word for flag, values in chosen for value in values for word in (flag, value)]
    return shlex.join(["gpuval", "compare", str(source.key), *flags, *options.repeating()])
