"""Runs Tasks for a command, and reports them."""

import shlex
import sys
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import NoReturn

import typer
from msgspec import Struct
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.base.files import read_bytes
from gpuval.base.not_checked import NotChecked
from gpuval.base.processes.signals import INTERRUPTED
from gpuval.cli.next_steps import with_next_steps
from gpuval.cli.options import RunFlags, join_farm
from gpuval.cli.resuming import Resumable
from gpuval.commands.tasks import Task, not_checked, orphaned_goldens
from gpuval.loaders.search import Found
from gpuval.pool.devices import DevicePool, DeviceRoles
from gpuval.pool.settings import Settings
from gpuval.report.files import write_each
from gpuval.report.json import write_json
from gpuval.report.progress import progress
from gpuval.report.steps import FirstOfEachKind, RepeatTrimmer
from gpuval.report.terminal import list_headlines, print_results
from gpuval.report.text import plural
from gpuval.results.failures import NOTHING_COMPARED, THE_RUN, make_stopped
from gpuval.results.result import Result, compared_nothing, exit_code
from gpuval.results.run_record import DeviceDetails, RunRecord, this_run
from gpuval.runner.suite import run_in_pool, run_suite
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import DeviceError

Coming = Generator[tuple[int, list[Result]], None, None]  # each Task's index and Results, as they are done


class Finished(Struct):
    """The Results of all the Tasks of a run, in the order of the Tasks."""

    results: list[Result]
    not_checked: list[NotChecked] = []
    resumable: Resumable | None = None
    devices: list[DeviceDetails] = []
    frames: dict[str, Path] = {}  # the folder of each frame whose steps were run, by its name

    @property
    def record(self) -> RunRecord:
        return this_run(self.devices)

    def close(self, written: bool) -> None:
        if self.resumable:
            self.resumable.close(self.results, written)


def run(command: str, tasks: Sequence[Task], found: Found, settings: Settings, options: RunFlags) -> NoReturn:
    """Run Tasks that each device can check by itself, report them, and exit."""
    options.check_reports(path for task in tasks for path in task.paths)
    options.check_ranges(found, settings)
    with ExitStack() as stack:
        suite, farm = run_suite, None
        if options.farm is not None:
            farm = stack.enter_context(join_farm(options.farm, options.tls))
            from gpuval.farm.suite import run_on_farm

            suite = partial(run_on_farm, farm)
        resumable = Resumable(tasks, settings, options, partial(options.devices, farm))
        devices, reference = resumable.devices, resumable.reference
        every = [*devices, *filter(None, [reference])]
        details = partial(farm.details, every) if farm else DevicePool(devices, settings, reference).details
        choosing = {device.name: choosing_flags(device, options) for device in devices}
        passes = [word for spec in settings.passes for word in ("-p", spec)]

        def finish(task: Task, results: list[Result]) -> list[Result]:
            line = [command, *task.arguments, *passes]
            results = [_with_command(result, [*line, *choosing.get(result.device, ())], options) for result in results]
            return [with_next_steps(result, task, choosing, options) for result in results]

        label = "auditing" if command == "audit" else "checking"
        coming = suite(tasks, devices, reference, settings, options.jobs, resumable.journal)
        finished = _gather(tasks, coming, resumable, details, label, finish, settings, options)
    finished.not_checked += [*found.not_checked, *orphaned_goldens(found, settings)]
    report(finished, options)


def run_together(
    tasks: Sequence[Task],
    pool: DevicePool,
    options: RunFlags,
    label: str,
    finish: Callable[[Task, list[Result]], list[Result]],
    streamed: bool = False,
) -> Finished:
    """Run Tasks that need all devices at once. `finish` gets each one's Results, with their bundles saved.

    With `streamed`, `finish` prints them too.
    """
    resumable = Resumable(tasks, pool.settings, options, lambda: (pool.devices, pool.reference))
    pool, journal = pool.view(DeviceRoles(resumable.devices, resumable.reference)), resumable.journal
    if options.farm is None:
        coming = run_suite(tasks, pool.devices, pool.reference, pool.settings, options.jobs, journal)
    else:
        options.warn_of_ignored(f"{label} on a farm", "jobs")
        coming = run_in_pool(tasks, pool, journal)
    return _gather(tasks, coming, resumable, pool.details, label, finish, pool.settings, options, streamed)


def _gather(
    tasks: Sequence[Task],
    coming: Coming,
    resumable: Resumable,
    details: Callable[[], list[DeviceDetails]],
    label: str,
    finish: Callable[[Task, list[Result]], list[Result]],
    settings: Settings,
    options: RunFlags,
    streamed: bool = False,
) -> Finished:
    """Collect and show the Results as they come, and put them in the order of the Tasks.

    If the run is stopped, report those that have come, and exit.
    """
    resumable.remember(details())
    by_task: dict[int, list[Result]] = {}
    left_out: dict[int, NotChecked] = {}

    def collect() -> Finished:
        results = [result for index in sorted(by_task) for result in by_task[index]]
        passed_over = [left_out[index] for index in sorted(left_out)]
        frames = {task.source.step.frame: task.source.path for task in tasks if task.source.step}
        return Finished(results, passed_over, resumable, resumable.remember(details()), frames)

    is_listed = len(tasks) > 1 and not streamed  # the summary follows a lone result at once
    news, trimmer = FirstOfEachKind(options.verbose), RepeatTrimmer()
    try:
        with progress(len(tasks), label) as advance, closing(coming):
            for index, results in coming:
                if why := not_checked(tasks[index], results, settings, options.strict):
                    left_out[index] = why
                results = [replace(result, step=tasks[index].source.step) for result in results]
                saved = [with_bundle_saved(result, options, details) for result in results]
                by_task[index] = [] if why else finish(tasks[index], list(map(trimmer.trim_if_repeat, saved)))
                advance(list_headlines(by_task[index], options.strict, news) if is_listed else ())
    except (KeyboardInterrupt, DeviceError) as stop:
        done = f"{len(by_task):,} of {plural(len(tasks), 'input')} done"
        reason = f"{str(stop) or 'interrupted'}, with {done}; add --resume to go on"
        status = 2 if isinstance(stop, DeviceError) else INTERRUPTED
        _report_stopped(collect(), options, reason, status, summarise=bool(by_task) and not streamed)
    return collect()


def _report_stopped(finished: Finished, options: RunFlags, reason: str, status: int, summarise: bool) -> NoReturn:
    """Report the Results that a stopped run has, with an `error` that says why there are no more, and exit."""
    finished.results.append(make_stopped(reason))
    write_reports(finished, options)  # first, as whoever stopped the run may soon kill it
    if summarise:
        print_results(
            finished.results, strict=options.strict, not_checked=finished.not_checked, verbose=options.verbose
        )
    print(f"gpuval: {reason}", file=sys.stderr)
    raise typer.Exit(status)


@contextmanager
def keeping_results(finished: Finished, options: RunFlags) -> Iterator[None]:
    """Write the reports of `finished` even if the work inside the context, which follows the Tasks, is interrupted."""
    try:
        yield
    except KeyboardInterrupt:
        _report_stopped(finished, options, "interrupted near the end of the run", INTERRUPTED, summarise=False)


def choosing_flags(device: Device, options: RunFlags) -> list[str]:
    """Return the flags that choose this device again."""
    if not options.device:
        return []
    # On one host, a name that was made to tell namesakes apart selects nothing.
    is_made_up = not options.farm and device.name.startswith(f"{device.model} [")
    return ["-d", str(device.index) if is_made_up else device.name]


def _with_command(result: Result, line: list[str], options: RunFlags) -> Result:
    return replace(result, command=shlex.join(["gpuval", *line, *options.repeating()]))


def with_bundle_saved(result: Result, options: RunFlags, details: Callable[[], list[DeviceDetails]]) -> Result:
    """Write a Result's bundle into the folder of findings, and put its path into the witness."""
    if not (result.bundle and result.witness):
        return result
    from gpuval.findings.bundle import save

    try:
        path = save(result.bundle, result.name, options.findings, this_run(details()))
        saved = read_bytes(path) if options.html else b""  # for the page to offer
    except InputError as error:
        return replace(result, bundle=b"", notes=(*result.notes, f"no bundle was saved: {error}"))
    return replace(result, bundle=saved, witness=replace(result.witness, bundle=str(path)))


def report(finished: Finished, options: RunFlags, streamed: bool = False) -> NoReturn:
    """Print the results, write the reports, and exit. With `streamed`, each result has had its one line already."""
    results = finished.results
    if options.strict and not exit_code(results, strict=True) and compared_nothing(results):
        results.append(NOTHING_COMPARED)
    with keeping_results(finished, options):
        print_results(
            results, strict=options.strict, not_checked=finished.not_checked, verbose=options.verbose, streamed=streamed
        )
        written = write_reports(finished, options)
    finished.close(written)
    if not results:
        print("gpuval: found no compute, vertex or fragment shader to check", file=sys.stderr)
    raise typer.Exit(exit_code(results, options.strict) or (0 if written else 2))


def write_reports(finished: Finished, options: RunFlags) -> bool:
    """Write the reports that the flags ask for, and tell whether all were written."""
    results = finished.results

    def junit(path: Path) -> None:
        from gpuval.report.junit import write_junit

        write_junit(path, results, strict=options.strict, run=finished.record)

    def html(path: Path) -> None:
        from gpuval.report.html import write_html

        has_no_results = [(result.name, result.device) for result in results] == [(THE_RUN, "")]
        with progress(1, "writing the page"):
            shown, frames = results, {}
            if finished.frames:
                from gpuval.cli.frame_pictures import find_finished, with_captured_views

                shown = with_captured_views(results, finished.frames)
                frames = {name: last for name, folder in finished.frames.items() if (last := find_finished(folder))}
            write_html(
                path,
                shown,
                frames=frames,
                strict=options.strict,
                run=finished.record,
                not_checked=finished.not_checked,
                stopped=has_no_results,
            )

    return write_each(
        (options.json, lambda path: write_json(path, results, finished.not_checked, finished.record)),
        (options.junit, junit),
        (options.html, html),
    )
