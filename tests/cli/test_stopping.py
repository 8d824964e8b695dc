"""A run that is stopped by a signal leaves no green report, no process and no temporary folder."""

import json
import os
import signal
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from gpuval.base.release import VERSION
from gpuval.report.html import write_html
from gpuval.report.json import write_json
from gpuval.report.junit import write_junit
from gpuval.results.result import Result, Verdict
from gpuval.results.run_record import this_run
from tests.processes import Background, copies, ended, eventually, own_cache

REPORTS = ("--json", "r.json", "--junit", "r.xml", "--html", "page")
# It waits until the test lets it go on.
WAITING_PASS = 'exec:sh -c "touch began.$$; until [ -e go ]; do sleep 0.05; done; cp $0 $1" {in} {out}'


@pytest.fixture
def env(tmp_path, lavapipe):
    """Leave the green reports of an earlier run, and return an environment with a temporary folder of its own."""
    green = [Result(name="earlier.comp", device="", verdict=Verdict.SAME, reason="")]
    write_json(tmp_path / "r.json", green, run=this_run())
    write_junit(tmp_path / "r.xml", green, run=this_run())
    write_html(tmp_path / "page", green, run=this_run())
    (tmp_path / "tmp").mkdir()
    return own_cache(tmp_path / "cache") | {"TMPDIR": str(tmp_path / "tmp"), "VK_DRIVER_FILES": lavapipe.route.icd}


def assert_reports_replaced(folder):
    assert [each["verdict"] for each in json.loads((folder / "r.json").read_text())["results"]] == ["error"]
    assert "earlier.comp" not in (folder / "r.xml").read_text() + (folder / "page/index.html").read_text()


@pytest.mark.parametrize(("sent", "jobs"), [(signal.SIGTERM, 1), (signal.SIGHUP, 2), (signal.SIGKILL, 2)])
def test_a_stopped_run_leaves_nothing_behind(tmp_path, env, sent, jobs):
    line = ["check", copies(tmp_path / "in", jobs), f"-j{jobs}", "-p", WAITING_PASS, *REPORTS]
    with Background(tmp_path / "log", *line, env=env) as run:
        eventually(lambda: len(list(tmp_path.glob("began.*"))) == jobs)
        family = run.family()
        os.kill(run.process.pid, sent)
        assert run.finish() == (-sent if sent == signal.SIGKILL else 128 + sent)
        assert ended(family)
    assert_reports_replaced(tmp_path)
    assert list((tmp_path / "tmp").iterdir()) == []


@pytest.mark.parametrize(("sent", "jobs"), [(signal.SIGINT, 1), (signal.SIGTERM, 2)])
def test_results_print_as_they_come_and_a_stopped_run_keeps_them(tmp_path, env, sent, jobs):
    (tmp_path / "pass.sh").write_text('if grep -q 01.comp "$1"; then sleep 300; fi; cp "$1" "$2"')
    line = ["check", copies(tmp_path / "in", 2), f"-j{jobs}", "-p", "exec:sh pass.sh {in} {out}", *REPORTS]
    with Background(tmp_path / "log", *line, env=env) as run:
        run.says("[1/2] unchanged    00.comp")
        os.kill(run.process.pid, sent)
        assert run.finish() == 128 + sent
    assert "ERROR: 1 error, 1 unchanged; 1 shader on" in run.said
    kept, stop = json.loads((tmp_path / "r.json").read_text())["results"]
    assert (kept["name"], stop["verdict"]) == ("00.comp", "error")
    assert "interrupted, with 1 of 2 inputs done" in stop["reason"]
    junit = ElementTree.parse(tmp_path / "r.xml").getroot()
    assert (junit.get("tests"), junit.get("errors")) == ("2", "1")
    page = (tmp_path / "page/index.html").read_text()
    assert "00.comp" in page and "<title>gpuval: ERROR" in page


def test_a_run_under_nohup_goes_on(tmp_path, env):
    line = ["opt", copies(tmp_path / "in", 1) / "00.comp", "-p", WAITING_PASS, "-o", "out.spv"]
    with Background(tmp_path / "log", *line, env=env, prefix=["nohup"]) as run:
        eventually(lambda: any(tmp_path.glob("began.*")))
        os.kill(run.process.pid, signal.SIGHUP)
        (tmp_path / "go").touch()
        assert run.finish() == 0
    assert (tmp_path / "out.spv").exists()


STOPPED_WHILE_IMPORTING = """
import signal, sys
from gpuval.cli.main import main
sys.addaudithook(lambda event, about: event == "import" and about[0] == "typer" and signal.raise_signal(signal.SIGTERM))
main()"""


def test_a_signal_before_the_command_line_is_parsed_still_replaces_the_reports(tmp_path, env):
    line = [sys.executable, "-c", STOPPED_WHILE_IMPORTING, "check", copies(tmp_path / "in", 1), *REPORTS]
    assert subprocess.run(line, cwd=tmp_path, env=env).returncode == 128 + signal.SIGTERM
    assert_reports_replaced(tmp_path)


@pytest.mark.usefixtures("env")
@pytest.mark.parametrize("line", ["opt absent.comp -p no-such-pass -o out.spv", "changes absent.json absent.json"])
def test_a_command_that_runs_no_shader_leaves_no_green_json_either(cli, tmp_path, line):
    assert cli(*line.split(), "--json", "r.json").returncode == 2
    assert [each["verdict"] for each in json.loads((tmp_path / "r.json").read_text())["results"]] == ["error"]


def test_the_version(cli):
    done = cli("--version")
    assert (done.returncode, done.stdout) == (0, f"gpuval {VERSION}\n")
