"""Prints the summary on standard output: what failed, then doubts, then what passed."""

from collections.abc import Iterable, Iterator, Sequence

from gpuval.base.not_checked import NotChecked
from gpuval.report.console import Line, Span, columns, print_lines
from gpuval.report.describe import (
    Standing,
    by_urgency,
    classes_line,
    conclusion,
    device_names,
    evidence,
    facts,
    standing,
    tally,
)
from gpuval.report.not_checked import not_checked_lines
from gpuval.report.text import plural, printable_lines
from gpuval.results.result import Result, Verdict, exit_code

FEW = 30  # up to this many results, or rows of the matrix, each is listed
SITES_SHOWN = 4
STYLES = {
    Standing.FAILED: "bold red",
    Standing.ERROR: "bold magenta",
    Standing.KNOWN: "blue",
    Standing.DOUBT: "yellow",
    Standing.PASSED: "green",
}
_IN_BRIEF = ("known", "flaky", "workaround", "legal", "cost", "extreme", "doubt", "never ran", "accept", "to cure")
_INDENT = 13  # the longest verdict and two spaces


def print_results(
    results: Sequence[Result],
    *,
    strict: bool = False,
    not_checked: Sequence[NotChecked] = (),
    verbose: bool = False,
    streamed: bool = False,
) -> None:
    """Print the results and the closing line. With `streamed`, each result has had its one line already."""
    several = len(device_names(results)) > 1
    listed = verbose or len(results) <= FEW
    lines: list[Line] = []
    counted = []
    for (result, *twins), *others in _group_by_cause(_alike(by_urgency(results, strict), verbose), strict, verbose):
        rank, cured = standing(result, strict), result.verdict is Verdict.FIXED or result.remedies or result.cures
        hazardous = any(not hazard.extreme for hazard in result.hazards) and not result.known
        if verbose or cured or hazardous or rank <= Standing.ERROR or (listed and rank < Standing.PASSED):
            lines += _in_full(result, twins, [first for first, *_ in others], rank, several, verbose)
        elif streamed:
            continue
        elif listed or rank < Standing.PASSED or result.known or result.flaky or result.cost or result.legal_difference:
            lines += [line for each in (result, *twins) for line in _in_brief(each, rank, several)]
        else:
            counted += [result, *twins]
    if counted:
        lines.append([(f"{plural(len(counted), 'passing result')} not listed ({tally(counted)})", "green")])
    if several:
        lines += [*([[]] if not lines or lines[-1] else []), *_matrix(results, strict, verbose)]
    if lines and lines[-1]:
        lines.append([])
    if classes := classes_line(results):
        lines.append([(f"Differences: {classes}", "")])
    lines += not_checked_lines(not_checked, verbose)
    lines.append([(conclusion(results, strict), "bold red" if exit_code(results, strict) else "bold green")])
    print_lines(lines)


def print_as_they_come(results: Sequence[Result], strict: bool) -> None:
    print_lines(line for result in results for line in _in_brief(result, standing(result, strict), with_device=True))


def list_headlines(results: Sequence[Result], strict: bool) -> list[Line]:
    """Return one line for each Result of a shader, to show while the run goes on."""
    lines: list[Line] = []
    for result in results:
        reason = printable_lines(result.reason)[0]
        heading = _heading(result, standing(result, strict), with_device=len(results) > 1)
        lines.append([*heading, (f"  {reason}", "dim")] if reason else heading)
    return lines


def _alike(results: Sequence[Result], verbose: bool) -> Iterable[list[Result]]:
    """Group the results that say the same on several devices, so that a shared finding is told once."""
    groups: dict[object, list[Result]] = {}
    for place, result in enumerate(results):
        told = [fact for fact in facts(result, SITES_SHOWN) if fact[0] not in ("bundle", "repeat", "to cure")]
        groups.setdefault(place if verbose else (result.name, result.verdict, result.reason, *told), []).append(result)
    return groups.values()


def _group_by_cause(groups: Iterable[list[Result]], strict: bool, verbose: bool) -> Iterable[list[list[Result]]]:
    """Gather the failing shaders that meet one fault on the same devices, so that it is told once with its places."""
    by_cause: dict[object, list[list[Result]]] = {}
    for place, group in enumerate(groups):
        first = group[0]
        cause = first.witness.cause if first.witness and first.fails(strict) and not verbose else ""
        by_cause.setdefault((cause, *(each.device for each in group)) if cause else place, []).append(group)
    return by_cause.values()


def _describe_place(result: Result) -> str:
    """Say in one line where one more shader meets a fault."""
    witness = result.witness
    assert witness
    location = witness.departure.location if witness.departure else ""
    return ", ".join(filter(None, (result.name, location and f"at {location}", witness.bundle)))


def _heading(result: Result, rank: Standing, with_device: bool) -> list[Span]:
    device = [(f"  on {result.device}", "cyan")] if with_device and result.device else []
    return [(result.verdict.ljust(_INDENT), STYLES[rank]), (result.name, "bold"), *device]


def _labelled(label: str, text: str) -> Iterator[Line]:
    for line in printable_lines(text.rstrip()):
        yield [(f"  {label}".ljust(_INDENT), "dim"), (line, "")]
        label = ""


def _in_full(
    result: Result, twins: list[Result], others: list[Result], rank: Standing, with_device: bool, verbose: bool
) -> Iterator[Line]:
    yield _heading(result, rank, with_device)
    if result.reason:
        yield from _labelled("reason", result.reason)
    for label, text in facts(result, None if verbose else SITES_SHOWN, extreme=verbose):
        yield from _labelled(label, text)
    if others and result.witness:
        if not result.witness.known_bug:
            yield from _labelled("cause", result.witness.cause)
        yield from _labelled("also in", "\n".join(map(_describe_place, others)))
    if twins:
        yield from _labelled("also on", "\n".join(twin.device for twin in twins))
    yield []


def _in_brief(result: Result, rank: Standing, with_device: bool) -> Iterator[Line]:
    reason = printable_lines(result.reason)[0]
    tested = evidence(result) if rank is Standing.PASSED else ""
    summary = "; ".join(filter(None, [reason, tested]))
    yield [*_heading(result, rank, with_device), *([(f"  {summary}", "dim")] if summary else [])]
    for label, text in facts(result, site_limit=0):
        if label in _IN_BRIEF or (label == "note" and rank is Standing.PASSED):
            yield from _labelled(label, text)


def _matrix(results: Sequence[Result], strict: bool, verbose: bool) -> Iterator[Line]:
    devices = device_names(results)
    shaders: dict[str, dict[str, Result]] = {}
    for result in results:
        if result.device:
            shaders.setdefault(result.name, {})[result.device] = result

    def dull(row: dict[str, Result]) -> bool:
        return all(result.verdict in (Verdict.SAME, Verdict.PORTABLE, Verdict.UNCHANGED) for result in row.values())

    def cell(result: Result | None) -> Span:
        return (result.verdict, STYLES[standing(result, strict)]) if result else ("-", "dim")

    shown = {name: row for name, row in shaders.items() if verbose or len(shaders) <= FEW or not dull(row)}
    # Letters, since a number would be taken for the index that -d accepts.
    keys = [f"{chr(ord('A') + place % 26)}{place // 26 or ''}" for place in range(len(devices))]
    yield from columns([[(key, "bold"), (device, "cyan")] for key, device in zip(keys, devices, strict=True)])
    if shown:
        header = [("", ""), *((key, "bold") for key in keys)]
        yield from columns([header, *([(name, ""), *map(cell, map(row.get, devices))] for name, row in shown.items())])
    if hidden := len(shaders) - len(shown):
        seen = {result.verdict for name, row in shaders.items() if name not in shown for result in row.values()}
        verdicts = " or ".join(verdict for verdict in Verdict if verdict in seen)
        yield [(f"{plural(hidden, 'more shader' if shown else 'shader')}: {verdicts} on every device", "dim")]
