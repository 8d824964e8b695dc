"""`gpuval bless`"""

import dataclasses
import os
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Literal

import typer
from msgspec import structs
from typer import Argument, Option

from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.checking.loaders.tasks import Task, find_sources
from gpuval.checking.settings import Settings
from gpuval.cli.options import RunFlags, with_run_options
from gpuval.cli.running import run_together, write_reports
from gpuval.goldens import store
from gpuval.goldens.bless import BlessTask, Policy
from gpuval.goldens.places import orphans
from gpuval.report.console import Line, print_lines
from gpuval.report.describe import facts
from gpuval.report.text import plural
from gpuval.results.result import Result, exit_code
from gpuval.spirv.tools.sources import SHADER_SUFFIXES


@with_run_options
def command(
    inputs: Annotated[list[str], Argument(metavar="INPUT...", help="Shaders, cases or folders.")],
    scope: Annotated[Literal["vendor", "device", "driver"], Option(help="Whom a new override serves.")] = "device",
    fresh: Annotated[bool, Option("--fresh", help="Choose new inputs, and drop the overrides.")] = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove goldens of deleted files, and overrides that these devices do not use.")
    ] = False,
    *,
    options: RunFlags,
) -> None:
    """Record goldens from the original shaders."""
    settings, sources = options.settings(), find_sources(inputs, (*SHADER_SUFFIXES, CASE_SUFFIX))
    options.warn_of_ignored("bless", "reference", "findings")
    policy, folders = Policy(scope, fresh, prune), list(map(Path, filter(os.path.isdir, inputs)))
    tasks = [
        BlessTask(source, policy=policy, folder=next(filter(source.path.is_relative_to, folders), None))
        for source in sources
    ]

    def finish(_: Task, results: list[Result]) -> list[Result]:
        results = [structs.replace(result, action=result.action or "failed") for result in results]
        print_lines(line for result in results if result.action != "kept" or options.verbose for line in _lines(result))
        return results

    with dataclasses.replace(options, reference=None).pool(settings) as pool:
        finished = run_together(tasks, pool, options, "blessing", finish)
    results, skipped = finished.results, finished.skipped
    print_lines(_pruned(inputs, settings) if prune else ())
    counts = Counter(result.action for result in results)
    tally = ", ".join(f"{count:,} {action}" for action, count in counts.items()) or "nothing to bless"
    passed_over = f"; passed over {plural(skipped, 'file')}" if skipped else ""
    print_lines([[(f"{settings.goldens_folder}: {tally}{passed_over}", "bold")]])
    finished.close(written := write_reports(results, options))
    raise typer.Exit(exit_code(results, options.strict) or (0 if written and len(results) > counts["failed"] else 2))


def _lines(result: Result) -> Iterator[Line]:
    failed = result.action == "failed"
    told = result.reason
    if witness := result.witness:
        told += f": {witness.differing:,} of {plural(witness.compared, 'element')}"
        told += f", by up to {witness.max_ulp:,} ULP" if witness.max_ulp else ""
        told += f"; {witness.element} is {witness.original}, not {witness.expected}"
    word = (result.verdict if failed else result.action).ljust(13)
    yield [
        (word, "bold red" if failed else "green"),
        (result.name, "bold"),
        (f"  on {result.device}", "cyan"),
        (f"  {told}".rstrip(), "dim"),
    ]
    for label, text in facts(result, site_limit=0):
        if label in ("doubt", "note"):
            yield [(f"  {label}".ljust(13), "dim"), (text, "")]


def _pruned(inputs: list[str], settings: Settings) -> Iterator[Line]:
    with store.locked(settings.goldens_folder):
        for folder in filter(os.path.isdir, inputs):
            for manifest in orphans(Path(folder), settings):
                store.remove(settings.goldens_folder, manifest)
                yield [("removed".ljust(13), "green"), (str(manifest.parent), "bold"), ("  its file is gone", "dim")]
