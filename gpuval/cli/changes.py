"""`gpuval changes`"""

from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from gpuval.report.changes import changes_lines
from gpuval.report.console import print_lines
from gpuval.report.files import check_report_paths
from gpuval.report.json import write_document
from gpuval.results.changes import changes_between
from gpuval.results.run_record import this_run
from gpuval.results.saved_report import SCHEMA, read_report


def command(
    before: Annotated[Path, Argument(help="The --json of the earlier run.")],
    after: Annotated[Path, Argument(help="The --json of the later run.")],
    strict: Annotated[bool, Option("--strict", help="Fail on a new doubt too.")] = False,
    verbose: Annotated[bool, Option("-v", "--verbose", help="List every result.")] = False,
    json: Annotated[Path | None, Option("--json", metavar="FILE", help="Also write the changes here.")] = None,
) -> None:
    """Compare two runs: what newly fails, what is cured, and which driver changed."""
    check_report_paths(json, spared=(before, after))
    old, new = read_report(before), read_report(after)
    changes, runs = changes_between(old, new), {"before": old.run, "after": new.run}
    print_lines(changes_lines(changes, runs, strict, verbose))
    if json:
        told = {"devices": changes.devices, "options": changes.options, "changes": changes.results}
        write_document(json, {"schema": SCHEMA, "run": this_run(), **runs, **told})
    raise typer.Exit(changes.exit_code(strict))
