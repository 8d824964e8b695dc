"""The README's commands and `make demo`, run as they are printed."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

README = (ROOT / "README.md").read_text()
BIN = Path(sys.executable).parent
FENCED = re.findall(r"^```(\w*)\n(.*?)^```$", README, re.M | re.S)
BLOCKS = [text for language, text in FENCED if language == "sh" and not text.startswith("make")]
SHOWN = [text for language, text in FENCED if not language]
RED = ("behind-a-mode", "# red")  # the lines with a planted fault


@pytest.fixture
def shell(tmp_path, swiftshader):
    for name in ("shaders", "goldens", "scripts", "tests/data/pairs"):
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "Makefile", tmp_path)
    env = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}

    def run(line):
        return subprocess.run(["bash", "-c", line], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=600)

    assert run("git init -q && git add shaders").returncode == 0
    return run


@pytest.mark.slow
@pytest.mark.parametrize("block", BLOCKS, ids=lambda block: block.split("\n")[0][:40].strip())
def test_each_command_passes_or_fails_as_the_text_says(shell, block):
    for line in block.splitlines():
        done = shell(line)
        assert done.returncode == any(mark in line for mark in RED), f"{line}\n{done.stdout}{done.stderr}"


@pytest.mark.parametrize("shown", SHOWN, ids=lambda shown: shown.split()[0])
def test_the_output_that_is_shown_is_what_a_run_gives(shell, shown):
    first, *rest = shown.splitlines()
    if first.startswith("$ "):
        line, wanted = first.removeprefix("$ "), rest
    else:  # it is that of the last command before it
        line, wanted = re.findall(r"^gpuval .*", README.partition(shown)[0], re.M)[-1], [first, *rest]
    printed = re.sub(r"-\w{8}\.zip", ".zip", shell(line).stdout).splitlines()
    wanted = [re.sub(r"-\w{8}\.zip", ".zip", each) for each in wanted if each != "..."]
    assert [each for each in wanted if each not in printed] == []


@pytest.mark.slow
def test_the_project_file_makes_a_bare_check_the_job(shell, tmp_path):
    (tmp_path / "gpuval.toml").write_text(re.search(r"^```toml\n(.*?)^```", README, re.M | re.S)[1])
    assert shell("gpuval check").returncode == 0


def test_the_demo(shell):
    done = shell(f"make --old-file install demo BIN={BIN}")
    assert done.returncode == 0, done.stdout + done.stderr
    assert {"same", "intended", "differs", "fixed"} <= set(re.findall(r"^\w+", done.stdout, re.M))
