import json
import os
import subprocess
import sys

import psutil

from gpuval.base.cache import toolchain_dir
from tests.processes import copies
from tests.support import ROOT, missing

WATCHED = """
import sys
from gpuval.cli.main import main

def watch(event, arguments):
    if event == "subprocess.Popen" and "gpuval.runtime.serve" in str(arguments[1]):
        print("worker, after numpy" if "numpy" in sys.modules else "worker, before numpy", file=sys.stderr)

sys.addaudithook(watch)
main()"""


def test_the_driver_that_loads_during_the_imports_is_the_one_that_runs(tmp_path, lavapipe):
    def workers(*arguments):
        line = [sys.executable, "-c", WATCHED, "check", *arguments, "-d", str(lavapipe.index), "-p", "strip-debug"]
        done = subprocess.run(line, cwd=tmp_path, capture_output=True, text=True, check=True)
        return done.stderr.splitlines()

    copies(tmp_path / "in", 1)
    later = workers("in")  # with those that ask each GPU who it is, if there are any
    assert workers("in/00.comp") == ["worker, before numpy", *later[1:]]
    assert workers("--strict", "in/00.comp") == ["worker, before numpy", *later[1:]]


def test_with_nothing_cached_that_driver_also_says_who_it_is(tmp_path, lavapipe):
    if not lavapipe.pinned:
        missing("the lavapipe of `gpuval setup`")
    (tmp_path / "toolchain").symlink_to(toolchain_dir())
    copies(tmp_path / "in", 1)
    env = os.environ | {"GPUVAL_CACHE": str(tmp_path), "VK_DRIVER_FILES": lavapipe.route.icd}
    line = [sys.executable, "-c", WATCHED, "check", "in/00.comp", "-p", "strip-debug"]
    done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True, check=True)
    assert done.stderr.splitlines() == ["worker, before numpy"] and lavapipe.name in done.stdout


POOLED = """
import json, os, signal, sys
from contextlib import contextmanager
import psutil
from gpuval.results.failures import VerdictError, run_twice
from gpuval.runner.processes import pooled
from gpuval.runtime.devices import setup_lavapipe
from gpuval.runtime.prestart import prestart
from gpuval.runtime.worker import Worker
from tests.runtime.jobs import doubling, numbers, segfault

def answer(worker, what):
    worker.start()
    first, job = worker.pid, segfault() if what == "crash" else doubling(1)
    if what == "killed":
        worker.run(job)  # a driver that dies as it loads is an error, and no crash
        os.kill(first, signal.SIGKILL)
    try:
        return first, numbers(run_twice(worker, job, "rewrite")["out"])
    except VerdictError as error:
        return first, str(error)

@contextmanager
def opening():
    with Worker(device, timeout=60) as worker:
        yield lambda what: answer(worker, what)

device = setup_lavapipe()
prestart(4)
spares = [each.pid for each in psutil.Process().children()]
answers = dict(pooled(opening, ["plain", "killed", "crash"], 3))
json.dump([spares, [answers[at] for at in range(3)]], sys.stdout)"""


def test_each_process_of_a_pool_takes_over_a_driver_that_is_loaded(lavapipe):
    if not lavapipe.pinned:
        missing("the lavapipe of `gpuval setup`")
    env = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    done = subprocess.run([sys.executable, "-c", POOLED], cwd=ROOT, env=env, capture_output=True, check=True)
    spares, answers = json.loads(done.stdout)
    used, outcomes = zip(*answers, strict=True)
    assert len(spares) == 4 and len(set(used)) == 3 and set(used) < set(spares)
    assert outcomes == ([2], [2], "on the rewrite: the driver crashed with SIGSEGV")
    assert not any(map(psutil.pid_exists, spares))
