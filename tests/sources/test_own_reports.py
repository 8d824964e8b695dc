"""A report replaces only one that gpuval wrote, in this release or an earlier one."""

import pytest
from typer import Exit

from gpuval.cli import changes
from gpuval.report.recognise import is_html_report, is_json_report, is_junit_report
from tests.sources.samples import FILES
from tests.support import ROOT

HASH = "'sha256-oAMuziEBYpCQEU0CQ5RH0pDhqd9UHvclAAAAAAAAAAA='"
# How the reports of commit e575619 start.
FIRST_PAGE = f"""<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src {HASH}; \
script-src {HASH}">
<meta name="viewport" content="width=device-width, initial-scale=1">
<link rel="icon" href="data:,">
<title>gpuval: 1 same</title>
"""
FIRST_JUNIT = """<?xml version='1.0' encoding='utf-8'?>
<testsuites tests="1" failures="0" errors="0" skipped="0" time="0.100" name="gpuval">
"""


@pytest.mark.parametrize(
    ("is_report", "text", "ours"),
    [
        (is_html_report, FIRST_PAGE, True),
        (is_html_report, "<!doctype html><title>gpuval: how we use it</title>", False),
        (is_html_report, FIRST_PAGE.replace("gpuval: 1 same", "Our engine"), False),
        (is_junit_report, FIRST_JUNIT, True),
        (is_junit_report, FIRST_JUNIT.replace("gpuval", "pytest tests") + '<testsuite name="gpuval">', False),
        (is_json_report, (ROOT / "tests/report/schema-1.json").read_text(), True),
        (is_json_report, '{"schema": 1, "results": [], "not_checked": []}', True),
        (is_json_report, '{"schema": 1, "devices": [{"index": 0, "name": "a", "driver": "b"}]}', True),
        (is_json_report, '{"schema": "scene.json", "results": []}', False),
        (is_json_report, '{"schema": 1, "meshes": []}', False),
        (is_json_report, '{"schema": 1, "results": [], "notes": "ours"}', False),
        (is_json_report, '{"schema": 1, "results": [{"name": "frame", "ms": 16}]}', False),
        (is_json_report, '{"schema": 1, "devices": ["phone"]}', False),
        (is_json_report, '{"schema": 1, "results": [', False),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_a_users_own_file_is_no_report(is_report, text, ours, write):
    assert is_report(write("file", text)) == ours


def test_what_is_written_today_is_known_again(gpuval, tmp_path):
    gpuval("check", FILES / "version.spvasm", "--json", "a", "--junit", "b", "--html", ".", report=False)
    gpuval("opt", FILES / "version.spvasm", "-o", "a.spv", "--json", "c", report=False)
    assert is_json_report(tmp_path / "a") and is_json_report(tmp_path / "c")
    with pytest.raises(Exit):
        changes.command(tmp_path / "a", tmp_path / "a", json=tmp_path / "d")
    assert is_json_report(tmp_path / "d")
    assert is_junit_report(tmp_path / "b") and is_html_report(tmp_path / "index.html")
