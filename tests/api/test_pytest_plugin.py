import shutil
import subprocess
import sys

import pytest

from tests.support import ROOT

USES_GPU = """
def test_ratio(gpu):
    assert gpu.run("shaders/exact-zero.comp", {"pairs": [[1, 2]]})["ratios"].tolist() == [0.5]
"""
FOREIGN = """
import sys, pytest

@pytest.fixture
def gpu():
    return "mine"

def test_it(gpu):
    assert gpu == "mine"
    loaded = {name for name in sys.modules if name.startswith(("gpuval", "numpy"))}
    assert loaded <= {"gpuval", "gpuval.pytest_plugin", "gpuval.cases", "gpuval.cases.recognise"}
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "pyproject.toml").write_text("[tool.pytest.ini_options]\n")

    def run(*arguments, cwd=tmp_path):
        line = [sys.executable, "-m", "pytest", "-q", *arguments]
        return subprocess.run(line, cwd=cwd, capture_output=True, text=True, timeout=300).stdout

    return run


@pytest.mark.slow
def test_cases_fail_are_blessed_under_xdist_and_then_catch_an_edit(run, tmp_path, lavapipe, swiftshader):
    shaders = shutil.copytree(ROOT / "shaders", tmp_path / "shaders", ignore=shutil.ignore_patterns("fma*", "sin*"))
    (tmp_path / "test_mine.py").write_text(USES_GPU)
    both = ("--gpuval-device", lavapipe.name, "--gpuval-device", swiftshader.name)
    assert "no such golden" in run("shaders/cutout.toml", "--gpuval-goldens", "goldens")
    assert "6 passed" in run("-n", "2", "--gpuval-bless", *both)
    (shaders / "cutout.frag").write_text((shaders / "cutout.frag").read_text().replace("texel.rgb", "texel.bgr"))
    listed = '[[failure]]\nshader = "shaders/*"\ndevice = "google"\nreason = "to do"\n'
    (tmp_path / "goldens" / "known-failures.toml").write_text(listed)
    output = run(*both, cwd=shaders)
    assert "1 failed, 2 passed, 1 xfailed, 1 warning" in output
    assert "differs: " in output and "expected: " in output
    assert "repeat: gpuval check shaders/cutout.toml" in output


@pytest.mark.slow
def test_a_case_that_fails_is_reduced_on_request(run, tmp_path):
    for side in ("original", "rewrite"):
        shutil.copy(ROOT / "tests" / "data" / "pairs" / side / "one-lane.comp", tmp_path / f"{side}.comp")
    (tmp_path / "case.toml").write_text('shader = "original.comp"\nrewrite = "rewrite.comp"\n')
    assert "reduced: from " in run("case.toml", "--gpuval-reduce")
    assert len(list((tmp_path / "gpuval-findings").iterdir())) == 1


def test_an_absent_device_is_an_error(run, tmp_path):
    (tmp_path / "test_mine.py").write_text(USES_GPU)
    output = run("--gpuval-device", "no such thing")
    assert "no device matches" in output
    assert "1 error" in output


def test_another_project_pays_nothing_and_keeps_its_own_gpu(run, tmp_path):
    (tmp_path / "test_theirs.py").write_text(FOREIGN)
    assert "1 passed" in run()


def test_a_strict_run_that_compared_nothing_fails(tmp_path):
    shutil.copy(ROOT / "shaders" / "sin-pow.comp", tmp_path)
    (tmp_path / "gpuval.toml").write_text("")
    lines = ([sys.executable, "-m", "pytest", *flags] for flags in ((), ["--gpuval-strict"]))
    assert [subprocess.run(line, cwd=tmp_path, capture_output=True, timeout=300).returncode for line in lines] == [0, 1]
