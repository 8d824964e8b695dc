"""Tells a report that some release of gpuval wrote from a user's own file of the same format."""

import json
import re
from contextlib import suppress
from pathlib import Path

from gpuval.base.files import MAX_FILE_BYTES, read_head

_HEAD_BYTES = 4096
_HASH = rb"'sha256-[\w+/]{43}='"
_PAGE = re.compile(
    rb"<!doctype html>.*<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; img-src data:; "
    rb"style-src " + _HASH + rb"; script-src " + _HASH + rb"[^>]*>.*<title>gpuval[ :]",
    re.DOTALL,
)
_JUNIT = re.compile(rb'<\?xml[^>]*>\s*<testsuites [^>]*\bname="gpuval"')
_RUN_KEYS = {"time", "version", "build", "command", "devices"}
_ROW_KEYS = {"results": {"name", "verdict", "reason"}, "devices": {"index", "name", "driver"}}


def is_html_report(path: Path) -> bool:
    """By its title, behind a policy that pins one style and one script by their hashes."""
    return bool(_PAGE.match(read_head(path, _HEAD_BYTES)))


def is_junit_report(path: Path) -> bool:
    return bool(_JUNIT.match(read_head(path, _HEAD_BYTES)))


def is_json_report(path: Path) -> bool:
    """A schema number, and then the record of a run, results or devices. An empty object holds nothing to lose."""
    if not re.match(rb'\s*\{\s*("schema"\s*:\s*\d+\s*,|\}\s*$)', read_head(path, _HEAD_BYTES)):
        return False
    with suppress(ValueError, RecursionError):
        document: dict[str, object] = json.loads(read_head(path, MAX_FILE_BYTES))
        if isinstance(run := document.get("run"), dict) and run.keys() >= _RUN_KEYS:
            return True
        table = next((key for key in _ROW_KEYS if key in document), None)
        if not table or not isinstance(rows := document[table], list):
            return not document
        if not rows:
            return document.keys() <= {"schema", "run", "not_checked", "advice", "agreement", *_ROW_KEYS}
        return all(isinstance(row, dict) and row.keys() >= _ROW_KEYS[table] for row in rows)
    return False
