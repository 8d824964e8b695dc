"""Reports, files written in place, `exec:` passes and the cache."""

import hashlib
import json
import os
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from gpuval.base.errors import GpuvalError
from gpuval.base.files import write_atomic
from gpuval.base.installs import STAMP, damaged_file
from gpuval.passes.base import PassError
from gpuval.passes.external import ExecPass
from gpuval.runtime.devices import select_devices
from gpuval.spirv.tools import glsl
from gpuval.spirv.tools.programs import find_tool, run_tool
from gpuval.spirv.tools.sources import load_shader
from tests.processes import ended, eventually
from tests.sources.samples import FILES, GLSL
from tests.support import ROOT

MODULE = FILES / "opengl-module.spv"
ENV = os.environ | {"PYTHONPATH": str(ROOT)}


@pytest.mark.parametrize(
    "flags",
    [
        ["--json", "a.comp"],
        ["--junit", "empty.comp", "empty.comp"],
        ["--json", "link"],
        ["--json", "package.json"],
        ["--html", "site"],
        ["--json", "new", "--junit", "new"],
    ],
    ids=" ".join,
)
def test_a_report_overwrites_nothing_else(flags, gpuval, write):
    files = {"a.comp": GLSL, "empty.comp": "", "package.json": '{"name": 1}', "site/index.html": "<!doctype html>"}
    for name, text in files.items():
        write(name, text)
    Path("link").symlink_to("a.comp")
    done = gpuval("check", *flags, MODULE, report=False)
    assert done.code == 2 and "would overwrite" in done.said
    assert {name: Path(name).read_text() for name in files} == files


def test_a_report_replaces_its_like(gpuval):
    line = "check", FILES / "version.spvasm", "--json", "r.json", "--junit", "r.xml", "--html", "page"
    assert [gpuval(*line, report=False).code for _ in range(2)] == [0, 0]


@pytest.mark.parametrize(("redirection", "code"), [(">/dev/full", 2), (">&- 2>&-", 0)])
def test_reports_are_written_whatever_becomes_of_standard_output(redirection, code):
    script = f'"$0" -m gpuval check "$1" --json r.json {redirection}'
    line = ["sh", "-c", script, sys.executable, FILES / "version.spvasm"]
    done = subprocess.run(line, env=ENV, capture_output=True, text=True, timeout=120)
    assert (done.returncode, "Traceback" in done.stderr) == (code, False)
    assert json.loads(Path("r.json").read_text())["results"][0]["verdict"] == "unchanged"


def test_writing_in_place_keeps_the_mode_and_follows_the_link(gpuval, write):
    real = write("store/a.spv", MODULE.read_bytes())
    real.chmod(0o640)
    Path("a.spv").symlink_to(real)
    assert gpuval("opt", "a.spv", "-p", "strip-debug", "-o", "a.spv").verdicts == {"a.spv": "rewritten"}
    assert Path("a.spv").is_symlink() and real.stat().st_mode & 0o777 == 0o640
    assert real.stat().st_size < MODULE.stat().st_size


def test_a_link_among_gpuvals_own_files_is_not_followed(write):
    Path("golden.json").symlink_to(write("mine.txt", "mine"))
    write_atomic(Path("golden.json"), b"{}")
    assert Path("mine.txt").read_text() == "mine"


@pytest.mark.parametrize("name", ["hex-words.h", "named-entry.hlsl"])
def test_opt_writes_no_binary_over_source(name, gpuval, write):
    write(name, (FILES / name).read_bytes())
    assert "a name for source" in gpuval("opt", name, "-o", name).said


def test_what_an_exec_pass_leaves_running_is_ended():
    assert ExecPass("sh -c 'sleep 600 & echo $! > pid; cp $0 $1' {in} {out}").run(b"same", 60) == b"same"
    pid = int(Path("pid").read_text())
    assert ended([each for each in psutil.process_iter() if each.pid == pid])


def test_an_exec_pass_ends_when_gpuval_is_killed():
    stubborn = """exec:sh -c 'trap "" TERM IO HUP; sleep 600 & touch started; wait' {in} {out}"""
    with psutil.Popen([sys.executable, "-m", "gpuval", "opt", MODULE, "-p", stubborn, "-o", "b.spv"], env=ENV) as run:
        eventually(Path("started").exists)
        children = run.children(recursive=True)
        run.kill()
    assert len(children) >= 2 and ended(children)


def test_the_output_of_an_exec_pass_is_bounded():
    with pytest.raises(PassError, match="over the limit of 64 MiB"):
        ExecPass("sh -c 'truncate -s 65M $1; sleep 600' {in} {out}").run(b"", 60)
    with pytest.raises(PassError, match="exit status 3: y y") as failure:
        ExecPass("sh -c 'yes | head -c 3000000 >&2; exit 3' {in} {out}").run(b"", 60)
    assert len(str(failure.value)) < 2100


def test_a_damaged_module_in_the_cache_is_built_again(tmp_path, monkeypatch):
    monkeypatch.setattr(glsl, "cache_dir", lambda: tmp_path)
    whole = load_shader(FILES / "latin1.comp")
    (kept,) = (tmp_path / "glsl").iterdir()
    kept.write_bytes(kept.read_bytes().replace(b"main", b"nain"))
    assert load_shader(FILES / "latin1.comp") == whole


@pytest.fixture
def toolchain(tmp_path, monkeypatch, write):
    """One of a single program."""
    monkeypatch.setenv("GPUVAL_CACHE", str(tmp_path))
    write("toolchain/bin/spirv-val", script := b"#!/bin/sh\n").chmod(0o755)
    entry = {"_path": "bin/spirv-val", "path_type": "hardlink", "sha256": hashlib.sha256(script).hexdigest()}
    write("toolchain/conda-meta/tools.json", json.dumps({"paths_data": {"paths": [entry]}}))
    find_tool.cache_clear()
    yield tmp_path / "toolchain"
    find_tool.cache_clear()


def test_a_half_finished_setup_is_named(toolchain):
    for use in (lambda: run_tool("spirv-val"), lambda: select_devices([])):
        with pytest.raises(GpuvalError, match="`gpuval setup` did not finish"):
            use()


def test_a_damaged_tool_is_named(toolchain):
    (toolchain / STAMP).touch()
    assert damaged_file(toolchain) is None and run_tool("spirv-val").returncode == 0
    (toolchain / "bin/spirv-val").write_bytes(b"\x7fELF")
    with pytest.raises(GpuvalError, match="spirv-val is missing or damaged; run `gpuval setup`"):
        run_tool("spirv-val")
