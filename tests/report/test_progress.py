"""A log shows that a run is alive, and what it is doing."""

import threading

import pytest

from gpuval.base.activity import Activity, Watcher, doing, get_watcher, watched_by
from gpuval.pool.settings import Settings
from gpuval.report.progress import ProgressDisplay, progress
from gpuval.runner.suite import run_suite
from tests.check.planted import die, planted


def test_a_log_gets_a_line_at_least_every_30_seconds(capsys):
    now, printed_at = 0, [0]
    display = ProgressDisplay(2, "checking", lambda: now)
    with watched_by(display), doing("starting", "a\n.frag"), doing("searching for inputs"):
        while now < 100:
            now += 1
            display.tick()
            if said := capsys.readouterr().err:
                assert (
                    said
                    == f"gpuval: checking, 0 of 2 done after {now} s; a\\x0a.frag: searching for inputs ({now} s)\n"
                )
                printed_at.append(now)
    gaps = [later - earlier for earlier, later in zip(printed_at, [*printed_at[1:], now], strict=True)]
    assert max(gaps) <= 30 and len(gaps) < 10
    now += 30
    display.advance([[("same a.frag", "")]])
    display.tick()
    assert capsys.readouterr().err == "[1/2] same a.frag\ngpuval: checking, 1 of 2 done after 130 s\n"


def test_a_paused_display_has_no_thread_that_would_rule_out_a_fork():
    earlier = set(threading.enumerate())  # another test's threads may still be ending

    def count_new_threads():
        return len(set(threading.enumerate()) - earlier)

    with progress(1, "checking"):
        with get_watcher().paused():
            assert count_new_threads() == 0
        assert count_new_threads() == 1
    assert count_new_threads() == 0


class Recorder(Watcher):
    def __init__(self):
        self.seen = []

    def notice(self, activity):
        self.seen.append(activity)


@pytest.mark.parametrize("jobs", [1, 2])
def test_the_steps_of_every_process_are_seen_to_begin_and_end(swiftshader, jobs):
    tasks = [planted("a"), planted("b", die if jobs > 1 else str)]
    with watched_by(recorder := Recorder()):
        list(run_suite(tasks, [swiftshader], None, Settings(), jobs))
    assert {Activity(name, "analysing the shader") for name in "ab"} <= set(recorder.seen)
    assert dict(recorder.seen) == {"": "", "a": "", "b": ""}
