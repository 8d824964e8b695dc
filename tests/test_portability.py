"""Only gpuval/base/processes starts processes, or depends on how Linux handles them."""

import ast
import re

import pytest

from tests.support import ROOT

HOME = ROOT / "gpuval" / "base" / "processes"
MODULES = r"subprocess|signal|fcntl|select|selectors|resource|pty|psutil|multiprocessing|_posixsubprocess"
OS_FUNCTIONS = (
    r"fork\w*|register_at_fork|kill\w*|wait\w*|sets?id|[gs]etpg\w+|sched_\w+|cpu_count|pipe2?|dup2?|closerange|pread"
    r"|pidfd_open|system|popen|exec\w+|spawn\w+|posix_spawnp?|nice"
)
FORBIDDEN = re.compile(
    rf"({MODULES})(\..*)?|os\.({OS_FUNCTIONS})|socket\.(send_fds|recv_fds|fromfd)|.*\.(prctl|ProcessPoolExecutor)"
    r"|asyncio\.create_subprocess_\w+"
)
ALLOWED = {"multiprocessing.connection.Connection"}  # the type of a helper's connection to its parent


def platform_uses(source):
    """Return the names and the paths in a source text that belong in gpuval/base/processes."""
    names, paths = set(), set()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            names.update(f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Attribute) and (ast.unparse(node.value) in ("os", "socket", "asyncio")):
            names.add(ast.unparse(node))
        elif isinstance(node, ast.Attribute):
            names.add(f".{node.attr}")
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and re.match(r"/(proc|sys)\b", node.value):
            paths.add(node.value)
    return set(filter(FORBIDDEN.fullmatch, names - ALLOWED)) | paths


@pytest.mark.parametrize(
    "source", ["import signal", "from subprocess import run", "os.killpg(1, 9)", "open('/proc/1')", "libc.prctl(1)"]
)
def test_the_rule_can_object(source):
    assert platform_uses(source)


def test_process_control_lives_in_one_package():
    outside = [path for path in (ROOT / "gpuval").rglob("*.py") if not path.is_relative_to(HOME)]
    found = {(str(path.relative_to(ROOT)), name) for path in outside for name in platform_uses(path.read_text())}
    assert found == set()


def test_one_module_starts_and_kills_processes():
    starting = {"subprocess", "os.fork", "os.kill", "os.killpg"}
    assert [path.name for path in HOME.glob("*.py") if platform_uses(path.read_text()) & starting] == ["child.py"]
