"""Child processes: their output, their end, and the time that they are charged."""

import os
import signal
import subprocess
import sys
from types import SimpleNamespace

import psutil
import pytest

from gpuval.base.processes import cores, time_limits
from gpuval.base.processes.child import ChildProcess
from gpuval.base.processes.programs import run_program
from gpuval.base.processes.time_limits import CpuUsage, OutOfTimeError, StarvedError, TimeLimit, charge_for_interval
from gpuval.runtime.errors import DeviceError
from gpuval.runtime.worker import Worker
from tests.processes import ended, eventually
from tests.runtime.jobs import doubling, result


def test_a_program_gets_and_gives_more_than_a_pipe_holds():
    data = os.urandom(3 << 20)
    assert run_program(["sh", "-c", "tee /dev/stderr; exit 3"], data=data) == (3, data, data)
    assert run_program(["cat"], data=data, kept_bytes=5).stdout == data[:5]
    assert run_program(["true"], data=data).returncode == 0


def test_what_a_program_leaves_running_is_ended_and_not_waited_for():
    orphan = int(run_program(["sh", "-c", "sleep 600 & echo $!"]).stdout)
    assert ended([process for process in psutil.process_iter() if process.pid == orphan])


@pytest.mark.parametrize("script", ["sleep 600", "while :; do :; done", "while :; do /bin/true; done"])
def test_a_program_that_never_ends_runs_out_of_time(script):
    with pytest.raises(OutOfTimeError):
        run_program(["sh", "-c", script], seconds=0.1)


PARENT_WITH_FORK = """
import os, sys
from gpuval.base.processes.child import ChildProcess
child = ChildProcess.start(["sleep", "600"])
if os.fork() == 0:
    print(child.pid, flush=True)
sys.stdin.read()
"""


def test_a_child_ends_with_its_killed_parent_though_a_fork_of_that_lives_on():
    with subprocess.Popen([sys.executable, "-c", PARENT_WITH_FORK], stdin=-1, stdout=-1) as parent:
        child = psutil.Process(int(parent.stdout.readline()))
        parent.kill()
        assert ended([child])


@pytest.mark.parametrize(
    ("used", "wants_cpu", "core_count", "charged"),
    [
        pytest.param([1.0], True, 8, 1.0, id="one busy thread"),
        pytest.param([0.05], True, 8, 0.05, id="one starved thread"),
        pytest.param([1.0] * 64, True, 64, 1.0, id="many threads on many cores"),
        pytest.param([0.05] * 64, True, 64, 0.05, id="many starved threads"),
        pytest.param([0.125] * 16, True, 2, 1.0, id="more threads than cores"),
        pytest.param([0.0], True, 8, 0.0, id="suspended"),
        pytest.param([0.0], False, 8, 1.0, id="waiting for a GPU"),
        pytest.param([3.0], True, 8, 1.0, id="never more than the clock"),
    ],
)
def test_the_charge_for_one_second(used, wants_cpu, core_count, charged):
    before = CpuUsage(dict.fromkeys(range(len(used)), 7.0), True)
    after = CpuUsage({thread: 7.0 + seconds for thread, seconds in enumerate(used)}, wants_cpu)
    assert charge_for_interval(before, after, 1.0, core_count) == pytest.approx(charged)


@pytest.fixture
def fast_clock(monkeypatch):
    """Make each look at the clock find it one second later."""
    clock = SimpleNamespace(now=0)

    def monotonic():
        clock.now += 1
        return clock.now

    monkeypatch.setattr(time_limits, "time", SimpleNamespace(monotonic=monotonic))
    return clock


def suspend(pid):
    os.kill(pid, signal.SIGSTOP)
    eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)


def test_a_child_that_gets_no_cpu_is_stopped_only_by_the_wide_limit(fast_clock):
    child = ChildProcess.start(["sleep", "600"])
    suspend(child.pid)
    limit = TimeLimit(child.pid, 2)
    for _ in range(2 * time_limits.CLOCK_FACTOR - 1):
        limit.check()
    with pytest.raises(StarvedError):
        limit.check()
    child.kill()


def test_a_starved_driver_is_an_error_and_no_timeout(lavapipe, request):
    with Worker(lavapipe, timeout=60) as worker:
        assert result(worker, doubling(1)) == [2]
        suspend(worker.pid)
        request.getfixturevalue("fast_clock")
        worker.timeout = 0.1
        with pytest.raises(DeviceError):  # of which DeviceTimeoutError is no kind
            worker.run(doubling(1))


def test_a_driver_that_is_starved_for_longer_than_its_limit_still_answers(lavapipe, monkeypatch):
    check, checks = TimeLimit.check, []

    def check_then_resume(limit):
        if len(checks) < 15:  # each comes after a tenth of the limit
            checks.append(check(limit))
        else:
            os.kill(worker.pid, signal.SIGCONT)

    with Worker(lavapipe, timeout=60) as worker:
        worker.run(doubling(1))
        suspend(worker.pid)
        monkeypatch.setattr(TimeLimit, "check", check_then_resume)
        worker.timeout = 0.2
        assert result(worker, doubling(2)) == [4]
    assert len(checks) == 15


@pytest.mark.parametrize(("quota", "count"), [("max 100000", 8), ("150000 100000", 2), ("3200000 100000", 8)])
def test_a_containers_quota_limits_the_cores(monkeypatch, tmp_path, quota, count):
    (tmp_path / "cpu.max").write_text(quota)
    monkeypatch.setattr(cores, "_CONTAINER_QUOTA", tmp_path / "cpu.max")
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(8))
    assert cores.count_usable_cores() == count
