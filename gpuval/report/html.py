"""Writes one page that shows every result. It holds them as data, and its script draws only what is looked at."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from string import Template
from typing import Any

import msgspec

from gpuval.base.not_checked import NotChecked
from gpuval.report.blobs import Blobs
from gpuval.report.describe import by_urgency, conclusion, device_names
from gpuval.report.entries import Concern, concern_of, entry_of, word_of
from gpuval.report.frame_entries import STEP_DETAIL_BYTES, pack_frames, pack_step, put_first_of_each_kind_first
from gpuval.report.json import plain
from gpuval.report.page import asset, markup, run_details, write_page
from gpuval.report.steps import trim
from gpuval.report.text import plural, printable, printable_lines
from gpuval.results.result import Result, exit_code
from gpuval.results.run_record import RunRecord
from gpuval.results.step_views import FinishedFrame

_SCRIPTS = ("dom.js", "texels.js", "pictures.js", "source.js", "frames.js", "detail.js", "matrix.js")
_MOST_NAMED = 1000  # of the files that were passed over


def write_html(
    folder: Path,
    results: Sequence[Result],
    *,
    strict: bool = False,
    run: RunRecord | None = None,
    not_checked: Sequence[NotChecked] = (),
    stopped: bool = False,
    frames: Mapping[str, FinishedFrame] = {},
) -> Path:
    """Write folder/index.html, and return its path. The first results get their blobs first."""
    blobs, ranks = Blobs(), list(Concern)
    ordered = sorted(by_urgency(results, strict), key=lambda result: ranks.index(concern_of(result)))
    data = {
        "devices": list(map(printable, device_names(results))),
        "frames": pack_frames(frames, blobs),
        "results": _make_entries(ordered, strict, blobs),
    }
    summary, tone = ("ERROR: the run stopped", "failed") if stopped else _headline(ordered, strict)
    body = Template(asset("results.html")).substitute(
        conclusion=markup(summary),
        tone=tone,
        state="stopped" if stopped else "",
        about=run_details(run) + _passed_over(not_checked),
        data=msgspec.json.encode(plain(data)).decode().replace("<", "\\u003c"),  # so that no name can end the element
        blobs=blobs.markup(),
    )
    return write_page(folder, f"gpuval: {summary}", body, _SCRIPTS)


def _make_entries(results: Sequence[Result], strict: bool, blobs: Blobs) -> list[dict[str, Any]]:
    """Return the data for each result. Hundreds of steps may show one fault, so only some keep all that is bulky."""
    entries: dict[int, dict[str, Any]] = {}
    room_for_steps = STEP_DETAIL_BYTES
    for place in put_first_of_each_kind_first(results):
        result, size_before = results[place], blobs.size
        entries[place] = entry_of(trim(result) if result.step and room_for_steps <= 0 else result, strict, blobs)
        if result.step:
            room_for_steps -= blobs.size - size_before
            entries[place]["step"] = pack_step(result, blobs)
    return [entries[place] for place in range(len(results))]


def _headline(results: Sequence[Result], strict: bool) -> tuple[str, str]:
    """Return the headline and its tone. That of `bless` tells what became of the goldens."""
    failed = bool(exit_code(results, strict))
    if all(result.action in ("", "saved") for result in results):
        return conclusion(results, strict), "failed" if failed else "passed"
    tally = ", ".join(f"{count:,} {word}" for word, count in Counter(map(word_of, results)).items())
    changed = any(concern_of(result) is Concern.CHANGED for result in results)
    return f"{'FAILED' if failed else 'BLESSED'}: {tally}", "failed" if failed else "doubt" if changed else "known"


def _passed_over(files: Sequence[NotChecked]) -> str:
    if not files:
        return ""
    items = [f"{each.name}: {printable_lines(each.detail or each.reason)[0]}" for each in files[:_MOST_NAMED]]
    if len(files) > _MOST_NAMED:
        items.append(f"and {len(files) - _MOST_NAMED:,} more")
    summary = f"<summary>{plural(len(files), 'file')} passed over</summary>"
    return f'<details id="passed-over">{summary}<ul>{"".join(f"<li>{markup(x)}</li>" for x in items)}</ul></details>'
