"""Runs Tasks for a command, and reports them."""

import shlex
import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import NoReturn

import typer
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.checking.loaders.tasks import Task
from gpuval.checking.settings import Settings
from gpuval.cli.options import RunFlags, join_farm
from gpuval.findings.bundle import save
from gpuval.report.files import write_each
from gpuval.report.json import write_json
from gpuval.report.progress import progress
from gpuval.report.terminal import print_results
from gpuval.report.text import plural
from gpuval.results.result import Result, Verdict, exit_code
from gpuval.runner.journal import Journal
from gpuval.runner.suite import run_suite
from gpuval.runtime.devices import Device
from gpuval.runtime.errors import DeviceError

_INTERRUPTED = 130


def run(command: str, tasks: Sequence[Task], settings: Settings, options: RunFlags) -> NoReturn:
    by_task: dict[int, list[Result]] = {}
    with ExitStack() as stack:
        suite, farm = run_suite, None
        if options.farm is not None:
            farm = stack.enter_context(join_farm(options.farm, options.tls))
            from gpuval.farm.suite import run_on_farm

            suite = partial(run_on_farm, farm)
        devices, reference = options.devices(farm)
        journal = _journal(Journal(tasks, devices, reference, settings), options.resume)
        choosing = {device.name: _choosing(device, options) for device in devices}
        passes = [word for spec in settings.passes for word in ("-p", spec)]
        try:
            coming = suite(tasks, devices, reference, settings, options.jobs, journal)
            with progress(len(tasks), "checking") as advance, closing(coming):
                for index, results in coming:
                    line = [command, *map(str, tasks[index].paths), *passes]
                    by_task[index] = [_finished(r, [*line, *choosing.get(r.device, ())], options) for r in results]
                    advance()
        except (KeyboardInterrupt, DeviceError) as stop:
            done = f"{len(by_task):,} of {plural(len(tasks), 'input')} done"
            print(f"gpuval: {str(stop) or 'interrupted'}, with {done}; add --resume to go on", file=sys.stderr)
            raise typer.Exit(2 if isinstance(stop, DeviceError) else _INTERRUPTED) from None
    results = [result for index in sorted(by_task) for result in by_task[index]]
    written = _publish(results, options, skipped=sum(not results for results in by_task.values()))
    if written and not any(result.verdict is Verdict.ERROR for result in results):
        journal.discard()
    _exit(results, options, written)


def _journal(journal: Journal, resume: bool) -> Journal:
    if not resume:
        journal.start()
    elif count := journal.resume():
        print(f"gpuval: resuming, with {plural(count, 'result')} in the journal", file=sys.stderr)
    else:
        print("gpuval: no journal has these inputs, options and devices, so all is run", file=sys.stderr)
    return journal


def _choosing(device: Device, options: RunFlags) -> list[str]:
    """On one host, a name that was made to tell namesakes apart selects nothing."""
    if not options.device:
        return []
    return [
        "-d",
        str(device.index) if not options.farm and device.name.startswith(f"{device.model} [") else device.name,
    ]


def _finished(result: Result, line: list[str], options: RunFlags) -> Result:
    result = replace(result, command=shlex.join(["gpuval", *line, *options.repeating()]))
    if not (result.bundle and result.witness):
        return result
    try:
        path = save(result.bundle, result.name, options.findings)
    except InputError as error:
        return replace(result, bundle=b"", notes=(*result.notes, f"no bundle was saved: {error}"))
    return replace(result, bundle=b"", witness=replace(result.witness, bundle=str(path)))


def report(results: Sequence[Result], options: RunFlags, skipped: int = 0) -> NoReturn:
    _exit(results, options, _publish(results, options, skipped))


def _publish(results: Sequence[Result], options: RunFlags, skipped: int) -> bool:
    """Whether every report was written."""

    def junit(path: Path) -> None:
        from gpuval.report.junit import write_junit

        write_junit(path, results, strict=options.strict)

    def html(path: Path) -> None:
        from gpuval.report.html import write_html

        write_html(path, results, strict=options.strict)

    print_results(results, strict=options.strict, skipped=skipped, verbose=options.verbose)
    return write_each(
        (options.json, partial(write_json, results=results)), (options.junit, junit), (options.html, html)
    )


def _exit(results: Sequence[Result], options: RunFlags, written: bool) -> NoReturn:
    if not results:
        print("gpuval: found no compute or fragment shader to check", file=sys.stderr)
    raise typer.Exit(exit_code(results, options.strict) or (0 if written else 2))
