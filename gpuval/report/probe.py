"""The probe's reports."""

import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path

from msgspec.structs import asdict

from gpuval.probe.advice import advice, agreements
from gpuval.probe.findings import Check, Departure, Status, checks, departures, grouped, needs, passes_for
from gpuval.probe.questions import Compare, Options, Subject, epsilon_text
from gpuval.probe.record import ProbeRecord, Trial
from gpuval.report.console import Line, Span, columns, print_lines
from gpuval.report.describe import Standing, standing
from gpuval.report.json import records_of, write_document
from gpuval.report.terminal import STYLES
from gpuval.report.text import places_text, plural
from gpuval.results.result import Result, Verdict
from gpuval.results.run_record import RunRecord
from gpuval.results.saved_report import SCHEMA

_VERDICTS = {Status.OK: "same", Status.PERMITTED: "intended", Status.CURED: "fixed", Status.BUG: "differs"}
KEY = (
    "ok: as IEEE 754 and SPIR-V define it. permitted: not so, but Vulkan allows it. "
    "cured: a bug that a rewrite avoids. bug: one that none avoids, or that a rewrite brings."
)


def probe_results(records: Sequence[ProbeRecord], options: Options) -> list[Result]:
    """The same findings as verdicts, for the exit code and JUnit."""
    return [_result(record, check, options) for record in records for check in checks(record)]


def _result(record: ProbeRecord, check: Check, options: Options) -> Result:
    command = ["gpuval", "probe", "-d", record.device, "--stage", check.stage, "--precision", check.precision]
    if options.exhaustive:
        command.append("--exhaustive")
    if options.seed:
        command += ["--seed", str(options.seed)]
    command += [f"--epsilon={epsilon_text(epsilon)}" for epsilon in options.epsilons]
    return Result(
        name=f"{check.stage}/{check.precision}/{check.subject}",
        device=record.device,
        verdict=_verdict(check),
        reason=check.reason,
        workaround=f"-p {check.cure} cures it" if check.cure else "",
        cures=passes_for(record, check),
        command=shlex.join(command),
    )


def _verdict(check: Check) -> Verdict:
    return Verdict(_VERDICTS.get(check.status, check.status))


def write_probe_json(
    path: Path, records: Sequence[ProbeRecord], options: Options, run: RunRecord | None = None
) -> None:
    devices = [
        {**asdict(record), "needs": needs(record), "checks": checks(record), "departures": departures(record)}
        for record in records
    ]
    document = {"schema": SCHEMA, "run": run, "advice": advice(records), "agreement": agreements(records)}
    write_document(path, {**document, "results": records_of(probe_results(records, options)), "devices": devices})


def print_probe(records: Sequence[ProbeRecord]) -> None:
    lines: list[Line] = []
    for record in records:
        lines += [[(record.device, "bold cyan"), (f"  {about(record)}", "dim")], *columns(_grid(record)), []]
        for (label, *rest), *details in remarks(record):
            lines += [[(label[0].ljust(13), label[1]), *rest], *([(" " * 13, ""), *line] for line in details)]
        if counts := sweep_counts(record):
            lines += [[], *columns(counts)]
        if lines[-1]:
            lines.append([])
    print_lines([*lines, [(KEY, "dim")], [], [("Advice", "bold")], *([(f"- {line}", "")] for line in advice(records))])


def about(record: ProbeRecord) -> str:
    return f"{record.driver}, {plural(sum(bool(trial.tallies) for trial in record.trials), 'shader')}"


def badge(check: Check) -> Span:
    rank = standing(Result(name="", device="", verdict=_verdict(check)), strict=False)
    return check.status, STYLES[Standing.KNOWN if check.status is Status.CURED else rank]


def _grid(record: ProbeRecord) -> list[Line]:
    """What the device lacks altogether gets a remark, and no column."""
    places = grouped(checks(record), lambda check: (check.stage, check.precision))
    shown = {
        place: {check.subject: badge(check) for check in found}
        for place, found in places.items()
        if any(check.status is not Status.UNSUPPORTED for check in found)
    }
    heads = [[("", ""), *((place[part], "bold") for place in shown)] for part in (0, 1)]
    subjects = [subject for subject in Subject if any(subject in column for column in shown.values())]
    rows = [[(subject, ""), *(column.get(subject, ("-", "dim")) for column in shown.values())] for subject in subjects]
    return [*heads, *rows] if shown else []


def remarks(record: ProbeRecord) -> Iterator[list[Line]]:
    """Each is a line that starts with a label, and the lines that go under it."""
    yield from map(_departure, departures(record))
    troubled = (trial for trial in record.trials if trial.trouble)
    for (trouble, reason), trials in grouped(troubled, lambda trial: (str(trial.trouble), trial.reason)).items():
        style = STYLES[Standing.DOUBT if trouble == "unsupported" else Standing.FAILED]
        where = places_text([(trial.question.stage, trial.question.precision) for trial in trials])
        yield [[(trouble, style), (f"{plural(len(trials), 'shader')} in {where}: {reason}", "")]]


def _departure(departure: Departure) -> list[Line]:
    what = f"{departure.subject} ({departure.kind}), in {places_text(departure.places)}"
    if departure.liberty:
        label = ("permitted", STYLES[Standing.DOUBT])
        return [[label, (f"{what}: {departure.liberty}", "")], [(departure.example, "dim")]]
    opcodes = f", by {' and '.join(departure.compares)}" if departure.compares else ""
    extent = f"{departure.wrong:,} of {plural(departure.tried, 'answer')} wrong{opcodes}"
    return [[("bug", STYLES[Standing.FAILED]), (f"{what}: {extent}", "")], [(departure.example, "")]]


def sweep_counts(record: ProbeRecord) -> list[Line]:
    """The sweeps of `x == 0` and its rewrites: for how many floats of each kind the device said yes."""
    kinds = {"zeros": ("+0", "-0"), "denormals": ("denormal",), "normal": ("normal",), "others": ("infinity", "NaN")}

    def row(trial: Trial) -> Line:
        counts = (sum(tally.true for tally in trial.tallies if tally.kind in wanted) for wanted in kinds.values())
        place = f"{trial.question.stage} {trial.question.precision}"
        return [(place, ""), (trial.question.expression, ""), *((f"{count:,}", "") for count in counts)]

    wanted = (Subject.EVERY, Compare.ORD_EQUAL)
    rows = [row(t) for t in record.trials if t.tallies and (t.question.subject, t.question.compare) == wanted]
    return [[(head, "bold") for head in ("every float", "is true for", *kinds)], *rows] if rows else []
