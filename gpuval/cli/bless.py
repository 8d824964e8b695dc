"""`gpuval bless`"""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

import typer
from msgspec import structs
from typer import Argument, Option

from gpuval.cli.options import RunFlags
from gpuval.cli.running import run_together, write_reports
from gpuval.cli.source_flags import with_options
from gpuval.commands.bless.plan import BlessTask, Policy
from gpuval.commands.tasks import Task, orphaned_goldens
from gpuval.devices.settings import Settings
from gpuval.goldens import store
from gpuval.goldens.places import orphans
from gpuval.loaders.search import SHADERS_AND_CASES, Found
from gpuval.report.console import Line, print_lines
from gpuval.report.describe import facts
from gpuval.report.not_checked import not_checked_lines
from gpuval.report.text import plural
from gpuval.results.result import Result, exit_code
from gpuval.verdict.conclude import conclude
from gpuval.verdict.decide import decide
from gpuval.verdict.ledger import Ledger


@with_options
def command(
    inputs: Annotated[
        list[str] | None, Argument(metavar="[INPUT]...", help="Shaders, cases or folders; else those of gpuval.toml.")
    ] = None,
    scope: Annotated[Literal["vendor", "device", "driver"], Option(help="Whom a new override serves.")] = "device",
    fresh: Annotated[bool, Option("--fresh", help="Choose new inputs, and drop the overrides.")] = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove goldens of deleted files, and overrides that these devices do not use.")
    ] = False,
    *,
    options: RunFlags,
) -> None:
    """Record goldens from the original shaders."""
    settings, found = options.settings(), options.find(inputs, SHADERS_AND_CASES)
    options.check_reports(source.path for source in found.inputs)
    options.warn_of_ignored("bless", "reference", "findings")
    policy, folders = Policy(scope, fresh, prune), found.folders
    tasks = [
        BlessTask(source, policy=policy, folder=next(filter(source.path.is_relative_to, folders), None))
        for source in found.inputs
    ]

    def finish(_: Task, results: list[Result]) -> list[Result]:
        results = list(map(_as_blessed, results))
        print_lines(line for result in results if result.action != "kept" or options.verbose for line in _lines(result))
        return results

    with dataclasses.replace(options, reference=None).pool(settings) as pool:
        finished = run_together(tasks, pool, options, "blessing", finish)
    results = finished.results
    pruned = list(_pruned(found, settings)) if prune else []
    print_lines(line for result in pruned for line in _lines(result))
    finished.results = [*results, *pruned]
    finished.not_checked += [*found.not_checked, *orphaned_goldens(found, settings)]
    print_lines(not_checked_lines(finished.not_checked, options.verbose, "blessed"))
    counts = Counter(result.action for result in results)
    tally = ", ".join(f"{count:,} {action}" for action, count in counts.items()) or "nothing to bless"
    print_lines([[(f"{settings.goldens_folder}: {tally}", "bold")]])
    finished.close(written := write_reports(finished, options))
    raise typer.Exit(exit_code(results, options.strict) or (0 if written and len(results) > counts["failed"] else 2))


def _as_blessed(result: Result) -> Result:
    if result.action not in ("", "failed") and result.witness:
        before = "the golden that it overrides" if result.action == "override" else "the golden before"
        result = structs.replace(
            result, witness=structs.replace(result.witness, original_from="now", expected_from=before)
        )
    return structs.replace(result, action=result.action or "failed")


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
        (f"  on {result.device}" * bool(result.device), "cyan"),
        (f"  {told}".rstrip(), "dim"),
    ]
    for label, text in facts(result, site_limit=0):
        if label in ("doubt", "note"):
            yield [(f"  {label}".ljust(13), "dim"), (text, "")]


def _pruned(found: Found, settings: Settings) -> Iterator[Result]:
    with store.locked(settings.goldens_folder):
        for folder in found.folders:
            for manifest in orphans(folder, settings, found.inputs):
                store.remove(settings.goldens_folder, manifest)
                nothing_ran = conclude(str(manifest.parent), "", Ledger(), decide(Ledger()))
                yield structs.replace(nothing_ran, action="removed", reason="its file is gone")
