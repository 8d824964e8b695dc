"""Prints the summary on standard output: what failed, then doubts, then what passed."""

import textwrap
from collections.abc import Hashable, Iterable, Iterator, Sequence

from gpuval.base.not_checked import NotChecked
from gpuval.report.console import Line, Span, columns, print_lines
from gpuval.report.describe import (
    Standing,
    by_urgency,
    classes_line,
    conclusion,
    count_inputs,
    device_names,
    evidence,
    facts,
    standing,
    tally,
)
from gpuval.report.not_checked import not_checked_lines
from gpuval.report.steps import (
    FirstOfEachKind,
    describe_causes,
    is_grouped_by_cause,
    is_told_in_full,
    kind_of,
    list_events,
    name_shaders,
    name_steps,
)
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
_WIDTH = 100  # to which a long list of events is wrapped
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
    groups = list(_group_by_cause(_alike(by_urgency(results, strict), verbose), strict, verbose))
    # The steps that are told together count as one result.
    listed = verbose or sum(1 if group[0][0].step else sum(map(len, group)) for group in groups) <= FEW
    lines: list[Line] = []
    counted = []
    for group in groups:
        (result, *twins), *others = group
        rank, cured = standing(result, strict), result.verdict is Verdict.FIXED or result.remedies or result.cures
        hazardous = any(not hazard.extreme for hazard in result.hazards) and not result.known
        is_urgent = rank <= Standing.ERROR or (listed and rank < Standing.PASSED)
        if result.step and not (verbose or is_told_in_full(result) or rank is Standing.ERROR):
            if listed or rank < Standing.PASSED or result.known:
                lines.append(_steps_in_one_line(group, rank, len(device_names(results))))
            else:
                counted += [each for alike in group for each in alike]
        elif result.step or verbose or cured or hazardous or is_urgent:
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


def list_headlines(results: Sequence[Result], strict: bool, news: FirstOfEachKind) -> list[Line]:
    """Return one line for each Result of a shader, to show while the run goes on."""
    lines: list[Line] = []
    for result in news.pick(results):
        reason = printable_lines(result.reason)[0]
        heading = _heading(result, standing(result, strict), with_device=len(results) > 1)
        lines.append([*heading, (f"  {reason}", "dim")] if reason else heading)
    return lines


def _alike(results: Sequence[Result], verbose: bool) -> Iterable[list[Result]]:
    """Group the results that say the same on several devices, so that a shared finding is told once."""
    groups: dict[object, list[Result]] = {}
    for place, result in enumerate(results):
        groups.setdefault(place if verbose else (result.name, _what_is_told(result)), []).append(result)
    return groups.values()


def _what_is_told(result: Result) -> Hashable:
    """Return what the summary says of a result, less what can only be said of its own device."""
    if result.step and not is_told_in_full(result):
        return kind_of(result)
    told = [fact for fact in facts(result, SITES_SHOWN) if fact[0] not in ("bundle", "repeat", "to cure")]
    # The value that is labelled "here" comes with its device's name.
    own = [(label, text.removesuffix(result.device) if label == "here" else text) for label, text in told]
    return result.verdict, result.reason, *own


def _group_by_cause(groups: Iterable[list[Result]], strict: bool, verbose: bool) -> Iterable[list[list[Result]]]:
    """Gather the failing shaders that meet one fault on the same devices, so that it is told once with its places.

    The steps of a frame are gathered by their kind, whether they fail or not.
    """
    by_cause: dict[object, list[list[Result]]] = {}
    for place, group in enumerate(groups):
        first = group[0]
        cause: Hashable = first.witness.cause if first.witness and first.fails(strict) else ""
        if first.step:
            cause = kind_of(first)
        key = (cause, *(each.device for each in group)) if cause and not verbose else place
        by_cause.setdefault(key, []).append(group)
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
    if steps := [each.step for each in others if each.step]:
        count = plural(len(steps), "more step") + ("" if is_grouped_by_cause(result) else " of these shaders")
        events = f"{'events' if steps[1:] else 'event'} {list_events(steps, most=len(steps))}"
        yield from _labelled("also in", textwrap.fill(f"{count}, at {events}", _WIDTH, break_on_hyphens=False))
    elif others and result.witness:
        if not result.witness.known_bug:
            yield from _labelled("cause", result.witness.cause)
        yield from _labelled("also in", "\n".join(map(_describe_place, others)))
    if twins:
        yield from _labelled("also on", "\n".join(twin.device for twin in twins))
    yield []


def _steps_in_one_line(group: list[list[Result]], rank: Standing, device_count: int) -> Line:
    """Tell of steps of one kind. `group` has the results of each step, on the same devices."""
    first, devices = group[0][0], device_names(group[0])
    assert first.step
    steps = [result.step for result, *_ in group if result.step]
    name = first.step.frame if steps[1:] else first.name
    where = f"  on {' and '.join(devices)}" if 0 < len(devices) < device_count else ""
    told = [
        "" if is_grouped_by_cause(first) else name_shaders(first.step),
        describe_causes([result for result, *_ in group]),
        first.workaround,
        first.known and f"known: {first.known}",
        name_steps(steps) if steps[1:] else evidence(first) if rank is Standing.PASSED else "",
    ]
    summary = f"  {'; '.join(filter(None, told))}".rstrip()
    return [(first.verdict.ljust(_INDENT), STYLES[rank]), (name, "bold"), (where, "cyan"), (summary, "dim")]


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

    groups = [[row] for row in shaders.values()] if verbose else _group_rows(shaders.values())
    shown, hidden = [], list[Result]()
    for rows in groups:
        if verbose or len(groups) <= FEW or not dull(rows[0]):
            name = next(iter(rows[0].values())).name + (f" and {len(rows) - 1:,} more" if rows[1:] else "")
            shown.append([(name, ""), *map(cell, map(rows[0].get, devices))])
        else:
            hidden += [result for row in rows for result in row.values()]
    # Letters, since a number would be taken for the index that -d accepts.
    keys = [f"{chr(ord('A') + place % 26)}{place // 26 or ''}" for place in range(len(devices))]
    yield from columns([[(key, "bold"), (device, "cyan")] for key, device in zip(keys, devices, strict=True)])
    if shown:
        header = [("", ""), *((key, "bold") for key in keys)]
        yield from columns([header, *shown])
    if hidden:
        seen = {result.verdict for result in hidden}
        verdicts = " or ".join(verdict for verdict in Verdict if verdict in seen)
        yield [(f"{count_inputs(hidden, 'more ' if shown else '')}: {verdicts} on every device", "dim")]


def _group_rows(rows: Iterable[dict[str, Result]]) -> list[list[dict[str, Result]]]:
    """Gather the matrix's rows for the steps that have the same verdicts and, if one is a finding, the same shaders."""
    groups: dict[Hashable, list[dict[str, Result]]] = {}
    for row in rows:
        first = next(iter(row.values()))
        key: Hashable = first.name
        if first.step:
            cells = frozenset((each.device, each.verdict, each.known, each.in_doubt) for each in row.values())
            key = first.step.frame, cells, any(map(is_told_in_full, row.values())) and first.step.shaders
        groups.setdefault(key, []).append(row)
    return list(groups.values())
