"""Writing several reports, and over nothing else."""

import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.base.files import is_stream, read_head
from gpuval.report.recognise import is_html_report, is_json_report, is_junit_report

_IS_REPORT = {"--json": is_json_report, "--junit": is_junit_report, "--html": is_html_report}


def check_report_paths(
    json: Path | None = None, junit: Path | None = None, html: Path | None = None, spared: Iterable[Path] = ()
) -> None:
    """Refuses a report that would replace one of `spared`, another report, or another kind of file."""
    reports = _by_flag(json, junit, html)
    taken = dict.fromkeys(map(os.path.realpath, spared), "a file of this run") if reports else {}
    for flag, path in reports.items():
        if (owner := taken.setdefault(os.path.realpath(path), flag)) != flag:
            raise InputError(f"{path}: {flag} would overwrite {owner}; give the report a name of its own")
        if read_head(path, 4096).strip() and not _IS_REPORT[flag](path):
            raise InputError(f"{path}: {flag} would overwrite a file that is no such report; give it another name")


def earlier_reports(json: Path | None, junit: Path | None, html: Path | None) -> dict[str, Path]:
    """By flag, the files that hold a report of their kind now."""
    reports = _by_flag(json, junit, html)
    return {flag: path for flag, path in reports.items() if _IS_REPORT[flag](path)}


def _by_flag(json: Path | None, junit: Path | None, html: Path | None) -> dict[str, Path]:
    paths = zip(_IS_REPORT, (json, junit, html and html / "index.html"), strict=True)
    return {flag: path for flag, path in paths if path and not is_stream(path)}


def write_each(*reports: tuple[Path | None, Callable[[Path], object]]) -> bool:
    """Whether all that have a path were written. One that cannot be is named, and does not cost the others."""
    written = True
    for path, write in reports:
        try:
            if path:
                write(path)
        except InputError as error:
            print(f"gpuval: {error}", file=sys.stderr)
            written = False
    return written
