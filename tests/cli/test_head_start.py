import subprocess
import sys

from tests.processes import copies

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
