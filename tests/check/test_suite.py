import gc
import json
import os
import signal
import subprocess
import sys
import tracemalloc
from functools import partial

import pytest
from msgspec.structs import replace

from gpuval.pool.devices import told_apart
from gpuval.pool.settings import Settings
from gpuval.runner.suite import default_jobs, run_suite
from tests.check.planted import bug, die, once, planted
from tests.processes import Background, copies, ended, eventually, journalled, own_cache
from tests.support import check_tasks


def outcomes(tasks, device, jobs):
    found = list(run_suite(tasks, [device], None, Settings(), jobs))
    assert sorted(index for index, _ in found) == list(range(len(tasks)))
    return {result.name: result for _, (result,) in found}


@pytest.mark.parametrize("jobs", [1, 2])
def test_a_bug_costs_its_own_result(swiftshader, jobs):
    results = outcomes([planted("early", bug, early=True), planted("late", bug), planted("fine")], swiftshader, jobs)
    assert [results[name].verdict for name in ("early", "late", "fine")] == ["error", "error", "same"]
    for name in ("early", "late"):
        assert "a bug in gpuval" in results[name].reason
        assert "KeyError at check/planted.py" in results[name].reason


def test_a_killed_process_costs_nothing_unless_its_task_kills_it(swiftshader, tmp_path):
    unlucky = planted("unlucky", partial(once, tmp_path / "died", die))
    results = outcomes([planted("deadly", die), unlucky, planted("fine")], swiftshader, 2)
    assert [results[name].verdict for name in ("deadly", "unlucky", "fine")] == ["error", "same", "same"]
    assert "died of signal 9" in results["deadly"].reason


def test_an_unreadable_file_costs_its_own_result(cli, tmp_path):
    folder = copies(tmp_path / "in", 1)
    (folder / "dangling.spv").symlink_to("nowhere")
    (folder / "loop.comp").symlink_to("loop.comp")
    os.mkfifo(folder / "pipe.spv")
    done = cli("check", folder, "-j2", env=own_cache(tmp_path / "cache"), report=True)
    assert done.returncode == 2
    assert done.results.pop("00.comp")["verdict"] == "same"
    assert {name: name in result["reason"] for name, result in done.results.items()} == dict.fromkeys(
        ["dangling.spv", "loop.comp", "pipe.spv"], True
    )


@pytest.mark.slow
def test_nothing_of_a_shader_is_kept_but_its_result(swiftshader, tmp_path):
    tasks, held = check_tasks([str(copies(tmp_path / "in", 12))]), []
    try:
        for index, _ in run_suite(tasks, [swiftshader], None, Settings(passes=("strip-debug",)), 1):
            if index == 1:
                tracemalloc.start()
            gc.collect()
            held.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert (held[-1] - held[-5]) / 4 < 10_000, held  # bytes a shader


@pytest.mark.parametrize(
    ("jobs", "sent"), [(1, signal.SIGINT), (2, signal.SIGINT), (2, signal.SIGTERM), (2, signal.SIGKILL)]
)
@pytest.mark.slow
def test_a_stopped_run_leaves_no_process_and_resumes(cli, tmp_path, jobs, sent):
    env, stall = own_cache(tmp_path / "cache"), tmp_path / "stall"
    (tmp_path / "pass.sh").write_text(
        'if grep -q 02.comp "$1" && [ -e stall ]; then touch stalled; sleep 300; fi; cp "$1" "$2"'
    )
    stall.touch()
    line = ["check", copies(tmp_path / "in", 3), f"-j{jobs}", "-p", "exec:sh pass.sh {in} {out}", "-p", "strip-debug"]
    with Background(tmp_path / "log", *line, env=env) as run:
        eventually(lambda: (tmp_path / "stalled").exists() and journalled(env) == 2)
        family = run.family()
        os.killpg(run.process.pid, sent)
        code = run.finish()
        assert ended(family)
    if sent == signal.SIGINT:
        assert code == 130
        assert run.said.splitlines()[-1].startswith("gpuval: interrupted") and run.said.endswith(
            "add --resume to go on\n"
        )
    (journal,) = (tmp_path / "cache" / "journals").glob("*.jsonl")
    before = {
        r["name"]: r["seconds"] for text in journal.read_text().split("\n")[1:] for r in json.loads(text)["results"]
    }
    stall.unlink()
    done = cli(*line, "--resume", env=env, report=True)
    assert [result["verdict"] for result in done.results.values()] == ["same"] * 3
    assert {name: done.results[name]["seconds"] for name in ("00.comp", "01.comp")} == before
    assert not any(journal.parent.iterdir())


def test_a_run_resumes_on_the_devices_that_it_began_with(cli, tmp_path, lavapipe, swiftshader):
    def resume(*drivers):
        found = {"VK_DRIVER_FILES": ":".join(each.route.icd for each in drivers)}
        return cli("check", "in", "-d", 0, "--resume", "--json", "out.json", env=env | found)

    env, folder = own_cache(tmp_path / "cache"), copies(tmp_path / "in", 1)
    (folder / "01.comp").write_text("no shader")
    assert resume(swiftshader).returncode == 2  # an error keeps the journal
    (folder / "01.comp").unlink()
    without = resume(lavapipe)
    assert without.returncode == 2 and f"cannot resume without {swiftshader.name}" in without.stderr
    assert resume(lavapipe, swiftshader).returncode == 0
    assert [each["device"] for each in json.loads((tmp_path / "out.json").read_text())["results"]] == [swiftshader.name]


@pytest.mark.parametrize("command", ["compare", "bless"])
@pytest.mark.slow
def test_compare_and_bless_take_jobs_and_resume(cli, tmp_path, command, lavapipe, swiftshader):
    env, folder = own_cache(tmp_path / "cache"), copies(tmp_path / "in", 3)
    (folder / "02.comp").rename(tmp_path / "last.comp")
    (folder / "02.comp").write_text("no shader")
    line = command, "in", "-j2", "--finite", "--rtol", 1e-3, "-d", lavapipe.index, "-d", swiftshader.index
    first = cli(*line, env=env, report=True)  # an error keeps the journal
    assert (first.returncode, "ignores" in first.stderr) == (2, False)
    (tmp_path / "last.comp").replace(folder / "02.comp")
    second = cli(*line, "--resume", env=env, report=True)
    assert (second.returncode, "resuming" in second.stderr) == (0, True)
    done_before = {name: result for name, result in first.results.items() if result["verdict"] != "error"}
    assert len(done_before) == 2 and done_before.items() <= second.results.items()


def test_the_default_number_of_jobs(swiftshader):
    gpu, phone = replace(swiftshader, software=False), replace(swiftshader, software=False, remote=True)
    on = ([swiftshader], [swiftshader, gpu], [gpu, phone])
    assert [default_jobs(400, devices, 16, timed=False) for devices in on] == [16, 4, 1]
    assert [default_jobs(tasks, [gpu], cores, timed=False) for tasks, cores in ((400, 2), (8, 16), (1, 16))] == [
        2,
        2,
        1,
    ]
    assert default_jobs(400, [gpu], 16, timed=True) == 1


def test_devices_that_share_a_name_are_told_apart(swiftshader, lavapipe):
    newer, twin = replace(swiftshader, index=8, driver_version="9.0"), replace(lavapipe, index=9)
    names = [device.name for device in told_apart([swiftshader, newer, lavapipe, twin, swiftshader])]
    assert names[1] == f"{swiftshader.name} [SwiftShader 9.0]"
    assert names[3] == f"{lavapipe.name} [9]"
    assert len(set(names)) == 4
    assert told_apart([swiftshader, lavapipe, lavapipe]) == [swiftshader, lavapipe, lavapipe]


def test_one_host_never_loads_the_farm(tmp_path):
    line = [sys.executable, "-X", "importtime", "-m", "gpuval", "check", str(copies(tmp_path / "in", 1))]
    done = subprocess.run(line, capture_output=True, text=True, check=True, cwd=tmp_path)
    loaded = {text.rpartition("|")[2].strip() for text in done.stderr.splitlines()}
    assert "gpuval.runner.suite" in loaded
    assert not loaded & {"dask", "distributed", "gpuval.farm", "gpuval.runner.processes", "asyncio", "ssl"}
