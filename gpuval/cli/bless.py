"""`gpuval bless`"""

import dataclasses
from collections import Counter
from collections.abc import Iterator
from typing import Annotated, Literal

import typer
from msgspec import structs
from typer import Argument, Option

from gpuval.cli.options import RunFlags
from gpuval.cli.running import keeping_results, run_together, write_reports
from gpuval.cli.source_flags import with_options
from gpuval.commands.bless.plan import BlessTask
from gpuval.commands.bless.policy import Policy
from gpuval.commands.tasks import Task, list_orphans, orphaned_goldens
from gpuval.goldens import store
from gpuval.loaders.search import SHADERS_CASES_AND_STEPS, Found
from gpuval.pool.settings import Settings
from gpuval.report.console import Line, print_lines
from gpuval.report.describe import facts
from gpuval.report.not_checked import not_checked_lines
from gpuval.report.steps import FirstOfEachKind, name_steps
from gpuval.report.text import plural, printable_lines
from gpuval.results.result import Result, exit_code, format_share
from gpuval.verdict.conclude import make_result
from gpuval.verdict.decide import NOTHING_RAN

_FACTS_SHOWN = ("outputs", "source", "doubt", "never ran", "unobserved", "note")


@with_options
def command(
    inputs: Annotated[
        list[str] | None, Argument(metavar="[INPUT]...", help="Shaders, cases, frames or folders; else the project's.")
    ] = None,
    scope: Annotated[
        Literal["vendor", "device", "driver"], Option(help="Which devices share a new override of a golden.")
    ] = "device",
    fresh: Annotated[bool, Option("--fresh", help="Choose new inputs, and drop the overrides.")] = False,
    prune: Annotated[
        bool, Option("--prune", help="Remove goldens of deleted files, and overrides that these devices do not use.")
    ] = False,
    merge: Annotated[
        bool, Option("--merge", help="Keep the records of both branches, where a golden has a merge conflict.")
    ] = False,
    *,
    options: RunFlags,
) -> None:
    """Record goldens from the original shaders."""
    settings, found = options.settings(), options.find(inputs, SHADERS_CASES_AND_STEPS)
    options.check_reports(source.path for source in found.inputs)
    options.check_ranges(found, settings)
    options.warn_of_ignored("bless", "reference", "findings", "no_goldens")
    tasks = [BlessTask(source, policy=Policy(scope, fresh, prune, merge)) for source in found.inputs]
    news = FirstOfEachKind(options.verbose)

    def finish(_: Task, results: list[Result]) -> list[Result]:
        results = list(map(_as_blessed, results))
        for result in news.pick(results):
            if result.action != "kept" or options.verbose:
                print_lines(_describe(result))
        return results

    with dataclasses.replace(options, reference=None).pool(settings) as pool:
        finished = run_together(tasks, pool, options, "blessing", finish, streamed=True)
    for first, others in news.list_repeats():
        if first.action != "kept":
            where = f"like {first.name} on {first.device}"
            print_lines([[(first.action.ljust(13), ""), (f"{where}: {name_steps(others)}", "dim")]])
    results = finished.results
    pruned = list(_prune(found, settings)) if prune else []
    print_lines(line for result in pruned for line in _describe(result))
    finished.results = [*results, *pruned]
    finished.not_checked += [*found.not_checked, *orphaned_goldens(found, settings)]
    print_lines(not_checked_lines(finished.not_checked, options.verbose, "blessed"))
    counts = Counter(result.action for result in results)
    tally = ", ".join(f"{count:,} {action}" for action, count in counts.items()) or "nothing to bless"
    print_lines([[(f"{settings.goldens_folder}: {tally}", "bold")]])
    with keeping_results(finished, options):
        written = write_reports(finished, options)
    finished.close(written)
    has_recorded = any(result.action != "skipped" or result.known for result in results)
    raise typer.Exit(exit_code(results, options.strict) or (0 if written and has_recorded else 2))


def _as_blessed(result: Result) -> Result:
    """Name the two sides of a change, and mark a result that `bless` did nothing for as failed."""
    if not result.action:
        return structs.replace(result, action="failed")
    if result.action in ("failed", "skipped") or not result.witness:
        return result
    before = "the golden that it overrides" if result.action == "override" else "the golden before"
    return structs.replace(result, witness=structs.replace(result.witness, original_from="now", expected_from=before))


def _describe(result: Result) -> Iterator[Line]:
    """Yield the line that says what became of one golden on one device, and those that say what changed."""
    told = result.reason
    if witness := result.witness:
        told += f": {witness.differing:,} of {plural(witness.compared, 'element')}"
        if size := witness.describe_size():
            told += f", {size}"
        told += f"; {witness.element} is {witness.original}, not {witness.expected}"
    if result.observed and result.action not in ("failed", "skipped"):
        observed, of = result.observed
        told += f"; {observed:,} of {plural(of, 'value')} observed ({format_share(observed / of)})"
    word, style = result.action, "green"
    if result.action in ("failed", "skipped"):
        word, style = result.verdict, "bold red" if result.action == "failed" else "yellow"
    where = f"  on {result.device}" if result.device else ""
    yield [
        (word.ljust(13), style),
        (result.name, "bold"),
        (where, "cyan"),
        (f"  {told.removeprefix('; ')}".rstrip(), "dim"),
    ]
    for label, text in facts(result, site_limit=0):
        if label in _FACTS_SHOWN:
            for number, line in enumerate(printable_lines(text)):
                yield [(("" if number else f"  {label}").ljust(13), "dim"), (line, "")]


def _prune(found: Found, settings: Settings) -> Iterator[Result]:
    """Remove the goldens whose files are gone from the folders of this run, and yield a result for each."""
    with store.locked(settings.goldens_folder):
        for manifest in list_orphans(found, settings):
            store.remove(settings.goldens_folder, manifest)
            result = make_result(str(manifest.parent), "", NOTHING_RAN)
            yield structs.replace(result, action="removed", reason="its file is gone")
