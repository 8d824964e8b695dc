"""Runs the examples of the README and the guides, and `make demo`, as they are printed.

A page's blocks run in order in one folder, as a reader would type them. A command must exit 0 unless its comment says
`# exits N`. A `console` block also shows lines that its commands must print.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import ROOT

BIN = Path(sys.executable).parent
README = ROOT / "README.md"
WITH_A_CAPTURE = ROOT / "docs" / "guide-wrong-picture.md"  # tests/frames/test_guide.py follows this one
GUIDES = sorted(set((ROOT / "docs").glob("guide-*.md")) - {WITH_A_CAPTURE})
COPIED = ("shaders", "goldens", "scripts", "tests/data/pairs", "tests/data/guides", "tests/data/faults/phones")
FENCED = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


@pytest.fixture
def environment():
    return os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}


@pytest.fixture
def shell(tmp_path, swiftshader, environment):
    for name in COPIED:
        shutil.copytree(ROOT / name, tmp_path / name)
    shutil.copy(ROOT / "Makefile", tmp_path)

    def run(line):
        done = subprocess.run(
            ["bash", "-c", line], cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=600
        )
        stated = re.search(r"# exits (\d)", line)
        assert done.returncode == (int(stated[1]) if stated else 0), f"{line}\n{done.stdout}{done.stderr}"
        return done.stdout

    run("git init -q && git add shaders")
    return run


def without_digests(text):
    return re.sub(r"-\w{8}\.zip", ".zip", text).splitlines()


def run_console(shell, block):
    """Run the commands of a `console` block, and look for each line that it shows in what they print."""
    printed = "".join(shell(line) for line in re.findall(r"^\$ (.*)", block, re.MULTILINE))
    shown = [line for line in without_digests(block) if not line.startswith(("$ ", "..."))]
    assert [line for line in shown if line not in without_digests(printed)] == [], printed


@pytest.mark.slow
@pytest.mark.parametrize("page", [README, *GUIDES], ids=lambda page: page.name)
def test_a_reader_can_follow_the_page(shell, tmp_path, page):
    follow(page, shell, tmp_path)


def follow(page, shell, tmp_path):
    text = page.read_text()
    for match in FENCED.finditer(text):
        language, block = match.groups()
        if language == "console":
            run_console(shell, block)
        elif language == "toml":
            name = re.findall(r"Save this as `(.+?)`", text[: match.start()])[-1]
            (tmp_path / name).write_text(block)
        elif language == "yaml":
            shell(re.search(r"run: (gpuval check.*)", block)[1])
        elif not block.startswith("make"):  # that installs gpuval, and test_the_demo runs the rest of it
            assert language == "sh"
            for line in block.splitlines():
                shell(line)


def test_the_output_that_the_readme_shows_is_what_a_run_gives(shell):
    (block,) = (block for language, block in FENCED.findall(README.read_text()) if language == "console")
    run_console(shell, block)


def test_the_demo(shell):
    printed = shell(f"make --old-file install demo BIN={BIN}")
    assert {"same", "intended", "differs", "fixed"} <= set(re.findall(r"^\w+", printed, re.MULTILINE))
