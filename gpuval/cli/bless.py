"""`gpuval bless`"""

import os
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from gpuval.cases.recognise import CASE_SUFFIX
from gpuval.checking.loaders.tasks import find_sources
from gpuval.checking.settings import Settings
from gpuval.cli.options import RunFlags, with_run_options
from gpuval.goldens import store
from gpuval.goldens.bless import GoldenChange, Policy, bless
from gpuval.goldens.places import orphans
from gpuval.report.console import Line, print_lines
from gpuval.report.files import write_each
from gpuval.report.html import write_html
from gpuval.report.json import write_json
from gpuval.report.junit import write_junit
from gpuval.report.progress import progress
from gpuval.report.text import plural
from gpuval.results.result import exit_code
from gpuval.spirv.tools.sources import SHADER_SUFFIXES, preload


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
    changes: list[GoldenChange] = []
    skipped = 0
    with options.pool(settings) as pool, progress(len(sources), "blessing") as advance:
        preload((source.path for source in sources), settings.target_env)
        for source in sources:
            made = bless(source, pool, Policy(scope, fresh, prune))
            skipped += made is None
            changes += made or ()
            print_lines(_line(change) for change in made or () if change.action != "kept" or options.verbose)
            advance()
    print_lines(_pruned(inputs, settings) if prune else ())
    counts = Counter(change.action for change in changes)
    tally = ", ".join(f"{count:,} {action}" for action, count in counts.items()) or "nothing to bless"
    passed_over = f"; passed over {plural(skipped, 'file')}" if skipped else ""
    print_lines([[(f"{settings.goldens_folder}: {tally}{passed_over}", "bold")]])
    results = [change.result for change in changes]
    written = write_each(
        (options.json, partial(write_json, results=results)),
        (options.junit, partial(write_junit, results=results, strict=options.strict)),
        (options.html, partial(write_html, results=results, strict=options.strict)),
    )
    raise typer.Exit(exit_code(results, options.strict) or (0 if written and len(changes) > counts["failed"] else 2))


def _line(change: GoldenChange) -> Line:
    result, failed = change.result, change.action == "failed"
    told = result.reason
    if witness := result.witness:
        told += f": {witness.differing:,} of {plural(witness.compared, 'element')}"
        told += f", by up to {witness.max_ulp:,} ULP" if witness.max_ulp else ""
        told += f"; {witness.element} is {witness.original}, not {witness.expected}"
    word = (result.verdict if failed else change.action).ljust(13)
    return [
        (word, "bold red" if failed else "green"),
        (result.name, "bold"),
        (f"  on {result.device}", "cyan"),
        (f"  {told}".rstrip(), "dim"),
    ]


def _pruned(inputs: list[str], settings: Settings) -> Iterator[Line]:
    with store.locked(settings.goldens_folder):
        for folder in filter(os.path.isdir, inputs):
            for manifest in orphans(Path(folder), settings):
                store.remove(settings.goldens_folder, manifest)
                yield [("removed".ljust(13), "green"), (str(manifest.parent), "bold"), ("  its file is gone", "dim")]
