import os
import subprocess
import sys

from gpuval.base.cache import toolchain_dir
from tests.processes import copies
from tests.support import missing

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


def test_with_nothing_cached_that_driver_also_says_who_it_is(tmp_path, lavapipe):
    if not lavapipe.pinned:
        missing("the lavapipe of `gpuval setup`")
    (tmp_path / "toolchain").symlink_to(toolchain_dir())
    copies(tmp_path / "in", 1)
    env = os.environ | {"GPUVAL_CACHE": str(tmp_path), "VK_DRIVER_FILES": lavapipe.route.icd}
    line = [sys.executable, "-c", WATCHED, "check", "in/00.comp", "-p", "strip-debug"]
    done = subprocess.run(line, cwd=tmp_path, env=env, capture_output=True, text=True, check=True)
    assert done.stderr.splitlines() == ["worker, before numpy"] and lavapipe.name in done.stdout
