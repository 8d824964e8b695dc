"""The probe's page: the devices side by side, and then each one's departures."""

from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from gpuval.probe.advice import advice
from gpuval.probe.findings import Check, Status, checks, grouped
from gpuval.probe.record import ProbeRecord
from gpuval.report.console import Line, Span
from gpuval.report.page import markup, run_details, stacking_table, write_page
from gpuval.report.probe import KEY, about, badge, remarks, sweep_counts
from gpuval.report.terminal import STYLES
from gpuval.report.text import places_text
from gpuval.results.run_record import RunRecord

_TONES = {style: rank.name.lower() for rank, style in STYLES.items()}
Answers = Sequence[Check | None]  # to one question, by device


def write_probe_html(folder: Path, records: Sequence[ProbeRecord], run: RunRecord | None = None) -> Path:
    parts = ["<h2>Advice</h2>", *(f"<p>{markup(line)}</p>" for line in advice(records))]
    parts += [f"<h2>Answers</h2><p><small>{markup(KEY)}</small></p>", f'<div id="answers">{_answers(records)}</div>']
    for record in records:
        parts.append(f"<h2>{markup(record.device)} <small>{markup(about(record))}</small></h2>")
        found = [f"<p>{'<br>'.join(map(_line, remark))}</p>" for remark in remarks(record)]
        parts += found or ["<p>Every answer was right.</p>"]
        if sweeps := sweep_counts(record):
            parts.append(stacking_table([text for text, _ in sweeps[0]], [list(map(_span, row)) for row in sweeps[1:]]))
    header = f"<header><h1>gpuval probe</h1>{run_details(run)}</header>"
    return write_page(folder, "gpuval probe", "\n".join([header, '<div class="document">', *parts, "</div>"]))


def _answers(records: Sequence[ProbeRecord]) -> str:
    """A row for each subject, and one more wherever a stage or precision has other outcomes."""
    by_device = [{(c.subject, c.stage, c.precision): c for c in checks(record)} for record in records]
    asked = {key: [own.get(key) for own in by_device] for own in by_device for key in own}
    alike = grouped(asked, lambda key: (key[0], *(check and (_outcome(check), check.cure) for check in asked[key])))
    subjects = list(dict.fromkeys(subject for subject, _, _ in asked))
    rows = []
    for keys in sorted(alike.values(), key=lambda keys: (*_urgency(asked[keys[0]]), subjects.index(keys[0][0]))):
        answers, places = asked[keys[0]], places_text([key[1:] for key in keys])
        question = f"<div><b>{markup(keys[0][0])}</b><small>{markup(places)}</small></div>"
        rows.append([question, *map(_cell, answers, _marks(answers))])
    return stacking_table(["question", *(record.device for record in records)], rows)


def _urgency(answers: Answers) -> tuple[bool, bool]:
    """Faults come first, and then disagreements."""
    harmless = (Status.OK, Status.PERMITTED, Status.UNSUPPORTED)
    return all(check.status in harmless for check in answers if check), not any(_marks(answers))


def _outcome(check: Check) -> tuple[Status, str]:
    """Two devices may take different liberties."""
    return check.status, check.reason * (check.status is Status.PERMITTED)


def _marks(answers: Answers) -> list[str]:
    """For each device. One that could not be asked has no vote."""
    unasked = (Status.UNSUPPORTED, Status.ERROR)
    outcomes = [_outcome(check) if check and check.status not in unasked else None for check in answers]
    votes = Counter(filter(None, outcomes)).most_common()
    if len(votes) < 2:
        return [""] * len(answers)
    if votes[0][1] == votes[1][1]:
        return ["no majority" if outcome else "" for outcome in outcomes]
    return ["the odd one" if outcome and outcome != votes[0][0] else "" for outcome in outcomes]


def _cell(check: Check | None, mark: str) -> str:
    if not check:
        return "<div><small>not asked</small></div>"
    parts = [_span(badge(check))]
    if mark:
        parts.append(f" <b>{mark}</b>")
    if check.reason and check.status is not Status.UNSUPPORTED:
        parts.append(f"<small>{markup(check.reason)}</small>")
    if check.cure:
        parts.append(f"<code>-p {markup(check.cure)}</code>")
    return f'<div class="{"odd" if mark else ""}">{"".join(parts)}</div>'


def _line(line: Line) -> str:
    return " ".join(map(_span, line))


def _span(span: Span) -> str:
    text, style = markup(span[0]), span[1]
    if style in _TONES:
        return f'<span class="badge {_TONES[style]}">{text}</span>'
    return f"<small>{text}</small>" if style == "dim" else text
