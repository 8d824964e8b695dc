import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from gpuval.base.errors import GpuvalError
from gpuval.cli.main import build_app
from gpuval.commands.tasks import perform
from gpuval.harness.inputs.search import Search
from gpuval.pool.devices import DevicePool
from gpuval.pool.settings import Settings
from gpuval.spirv.tools.options import BuildOptions
from tests.support import check_tasks, diff_tasks

BRIEF = Settings(passes=("canonicalize-ids",), search=Search(budget=100), timeout=60)


@pytest.fixture(autouse=True)
def write(tmp_path, monkeypatch):
    """Each test runs in an empty folder, which no project file above it reaches."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / ".git").mkdir()

    def write(name, content):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return Path(name)

    return write


@pytest.fixture(scope="package")
def warm_pool(lavapipe):
    with DevicePool([lavapipe], BRIEF) as pool:
        yield pool


@pytest.fixture
def check(warm_pool):
    """The one Result for a file, or for a file and its rewrite."""

    def check(*paths, passes=BRIEF.passes, **build):
        pool = warm_pool.view(settings=replace(BRIEF, passes=passes, build=BuildOptions(**build)))
        (task,) = diff_tasks(*map(str, paths)) if paths[1:] else check_tasks([str(paths[0])])
        return perform(task, pool)[0]

    return check


@pytest.fixture
def gpuval(capsys, tmp_path, lavapipe):
    """The command line, in this process."""

    def run(command, *arguments, report=True):
        line, path = [command, *map(str, arguments)], tmp_path / ".git" / "report.json"
        line += ["--budget", "100", "-j", "1"] * (command != "opt") + ["--json", str(path)] * report
        try:
            code = build_app(line)(line, standalone_mode=False)
        except GpuvalError as error:
            return SimpleNamespace(code=2, said=str(error))
        document = json.loads(path.read_text()) if report else {}
        by_name = {key: {each["name"]: each for each in document.get(key, ())} for key in ("results", "not_checked")}
        verdicts = {name: result["verdict"] for name, result in by_name["results"].items()}
        return SimpleNamespace(code=code, said="".join(capsys.readouterr()), verdicts=verdicts, **by_name)

    return run
