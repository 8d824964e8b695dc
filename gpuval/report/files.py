"""Writing several reports, and over nothing else."""

import os
import re
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

from gpuval.base.errors import InputError
from gpuval.base.files import is_stream, read_head

# How a file starts that a report of each kind may replace.
_STARTS = {
    "--json": rb'\{\s*("schema"\s*:|\}\s*$)',
    "--junit": rb"(<\?xml[^>]*>\s*)?<testsuite",
    "--html": rb"(?s)<!doctype html>.*<title>gpuval",
}


def check_report_paths(
    json: Path | None = None, junit: Path | None = None, html: Path | None = None, spared: Iterable[Path] = ()
) -> None:
    """Refuses a report that would replace one of `spared`, another report, or another kind of file."""
    reports = _by_flag(json, junit, html)
    taken = dict.fromkeys(map(os.path.realpath, spared), "a file of this run") if reports else {}
    for flag, path in reports.items():
        if (owner := taken.setdefault(os.path.realpath(path), flag)) != flag:
            raise InputError(f"{path}: {flag} would overwrite {owner}; give the report a name of its own")
        if (head := read_head(path, 4096).strip()) and not re.match(_STARTS[flag], head):
            raise InputError(f"{path}: {flag} would overwrite a file that is no such report; give it another name")


def earlier_reports(json: Path | None, junit: Path | None, html: Path | None) -> dict[str, Path]:
    """By flag, the files that hold a report of their kind now."""
    reports = _by_flag(json, junit, html)
    return {flag: path for flag, path in reports.items() if re.match(_STARTS[flag], read_head(path, 4096).strip())}


def _by_flag(json: Path | None, junit: Path | None, html: Path | None) -> dict[str, Path]:
    paths = zip(_STARTS, (json, junit, html and html / "index.html"), strict=True)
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
