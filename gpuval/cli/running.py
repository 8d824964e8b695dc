"""Runs Tasks for a command, and reports them."""

import shlex
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import NoReturn

import typer
from msgspec.structs import replace

from gpuval.base.errors import InputError
from gpuval.cli.options import RunOptions
from gpuval.report.json import write_json
from gpuval.report.progress import progress
from gpuval.report.terminal import print_results
from gpuval.runtime.devices import Device
from gpuval.verify.bundle import save
from gpuval.verify.result import Result, exit_code
from gpuval.verify.settings import Settings
from gpuval.verify.suite import run_suite
from gpuval.verify.tasks import Task


def run(command: str, tasks: Sequence[Task], settings: Settings, options: RunOptions) -> NoReturn:
    devices, reference = options.devices()
    by_task: dict[int, list[Result]] = {}
    with progress(len(tasks), "checking") as advance:
        for index, results in run_suite(tasks, devices, reference, settings, options.jobs):
            line = [command, *map(str, tasks[index].paths), *(w for spec in settings.passes for w in ("-p", spec))]
            by_task[index] = [
                _finished(result, line, device, options) for result, device in zip(results, devices, strict=False)
            ]
            advance()
    results = [result for index in sorted(by_task) for result in by_task[index]]
    report(results, options, skipped=sum(not results for results in by_task.values()))


def _finished(result: Result, line: list[str], device: Device, options: RunOptions) -> Result:
    chosen = ["-d", device.name] if options.device else []
    result = replace(result, command=shlex.join(["gpuval", *line, *chosen, *options.repeating()]))
    if not (result.bundle and result.witness):
        return result
    try:
        path = save(result.bundle, result.name, options.findings)
    except InputError as error:
        return replace(result, bundle=b"", notes=(*result.notes, f"no bundle was saved: {error}"))
    return replace(result, bundle=b"", witness=replace(result.witness, bundle=str(path)))


def report(results: Sequence[Result], options: RunOptions, skipped: int = 0) -> NoReturn:
    print_results(results, strict=options.strict, skipped=skipped, verbose=options.verbose)
    code = exit_code(results, options.strict)
    writers: list[Callable[[], object]] = []
    if options.json:
        writers.append(partial(write_json, options.json, results))
    if options.junit:
        from gpuval.report.junit import write_junit

        writers.append(partial(write_junit, options.junit, results, strict=options.strict))
    if options.html:
        from gpuval.report.html import write_html

        writers.append(partial(write_html, options.html, results, strict=options.strict))
    for write in writers:
        try:
            write()
        except InputError as error:
            print(f"gpuval: {error}", file=sys.stderr)
            code = code or 2
    if not results:
        print("gpuval: found no compute or fragment shader to check", file=sys.stderr)
    raise typer.Exit(code)
