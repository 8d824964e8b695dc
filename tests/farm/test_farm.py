"""One farm on loopback: host `one` offers all three drivers, and host `two` another SwiftShader."""

import json
import os
import shutil
import signal
from functools import partial
from pathlib import Path

import pytest

from gpuval.base.activity import Watcher, watched_by
from gpuval.cli.options import RunFlags, join_farm
from gpuval.farm.suite import run_on_farm
from gpuval.pool.settings import Settings
from gpuval.runtime.errors import DeviceTimeoutError
from tests.check.planted import bug, on_host, once, planted, wait_for
from tests.cure.miscompiles import vector_max
from tests.farm.farms import Site, assert_needs_a_certificate, report, timeless
from tests.frames.scenes import Quad, capture
from tests.processes import copies, ended, eventually, journalled
from tests.runtime.jobs import OUT, compute, doubling, result
from tests.support import ROOT

ALL = ("-d", "llvmpipe", "-d", "swift")  # "all" would take in any phone that is plugged in


@pytest.fixture(scope="module")
def site(tmp_path_factory, lavapipe, system_lavapipe, swiftshader):
    with Site(tmp_path_factory.mktemp("farm")) as site:
        site.schedule("127.0.0.1:0", "--patience", 20)
        # A copy, so that a test can take this host's driver away.
        manifest = json.loads(Path(swiftshader.route.icd).read_text())
        manifest["ICD"]["library_path"] = str(Path(swiftshader.route.icd).parent / manifest["ICD"]["library_path"])
        site.manifest = site.folder / "swiftshader.json"
        site.manifest.write_text(json.dumps(manifest))
        site.drivers = ":".join(device.route.icd for device in (lavapipe, system_lavapipe, swiftshader))
        site.one = site.offer("one", *ALL, env={"VK_DRIVER_FILES": site.drivers})
        site.two = site.offer("two", "-d", "swift", env={"VK_DRIVER_FILES": f"{lavapipe.route.icd}:{site.manifest}"})
        site.one.says("ready", 3)
        site.two.says("ready")
        yield site


@pytest.fixture(scope="module")
def farm(site):
    with join_farm(site.address, None) as farm:
        yield farm


def locally(site, *arguments, code=0, part="results"):
    run = site.start(*arguments, "--json", "local.json", env={"VK_DRIVER_FILES": site.drivers})
    run.json = site.folder / "local.json"
    return report(run, code, part)


def on_swiftshader(farm, *tasks):
    found = sorted(run_on_farm(farm, tasks, farm.select(["swift"]), None, Settings(), 1), key=lambda pair: pair[0])
    return [result for _, (result,) in found]


@pytest.mark.slow
def test_the_time_limit_holds_at_the_host(site):
    (result,) = report(site.ask("diff", *sorted(copies(site.folder / "pair", 2).iterdir()), "--time", 1e-6))
    assert (result["verdict"], result["out_of_time"]) == ("unexercised", True)


@pytest.mark.slow
def test_the_client_is_told_what_a_host_is_doing(farm, tmp_path):
    class Releaser(Watcher):
        def notice(self, activity):
            if activity.shader == "slow" and activity.step.startswith("analysing the shader, at "):
                (tmp_path / "go").touch()

    with watched_by(Releaser()):
        (result,) = on_swiftshader(farm, planted("slow", partial(wait_for, tmp_path / "go")))
    assert result.verdict == "same"


@pytest.mark.slow
def test_results_equal_local_ones(site):
    script = site.folder / "fill.amber"
    script.write_text("#!amber\nBUFFER b DATA_TYPE uint32 SIZE 1 FILL 7\nEXPECT b IDX 0 EQ 7\n")
    scripts = script, ROOT / "tests" / "data" / "amber" / "state.amber"
    line = ("check", ROOT / "shaders" / "fma-residue.comp", ROOT / "shaders" / "highlight.frag", *scripts, *ALL)
    results = report(site.ask(*line))
    assert len(results) == 12
    assert timeless(results) == timeless(locally(site, *line))
    assert f"--farm {site.address}" in results[0]["command"]


@pytest.mark.slow
def test_the_steps_of_a_frame_equal_local_ones(site, lavapipe, tmp_path):
    steps = [Quad("color = vec4(uv, 0, 1);"), Quad("color = max(vec4(uv, uv), p.tint * 0.5);")]
    line = ("check", capture(tmp_path / "frame", lavapipe, steps, vector_max), "-d", "swift")
    results = report(site.ask(*line), 1)
    local = locally(site, *line, code=1)
    assert [result["verdict"] for result in results] == ["same", "differs"]
    assert results[1]["witness"].pop("bundle") and local[1]["witness"].pop("bundle")  # each is named after its bytes
    assert timeless(results) == timeless(local)


@pytest.mark.slow
def test_a_finding_comes_home_with_its_bundle_and_replays_on_the_farm(site, tmp_path):
    line = ("diff", *sorted(copies(tmp_path / "in", 2).iterdir()), "-d", "swift")
    (found,) = report(site.ask(*line), 1)
    assert (found["verdict"], found["flaky"]) == ("differs", False)
    (again,) = report(site.ask("replay", found["witness"]["bundle"], "-d", "swift"), 1)
    assert again["witness"]["element"] == found["witness"]["element"]
    assert timeless([found]) == timeless(locally(site, *line, code=1))


@pytest.mark.slow
def test_a_finding_is_reduced_at_the_host(site, tmp_path):
    (found,) = report(site.ask("diff", *sorted(copies(tmp_path / "in", 2).iterdir()), "-d", "swift", "--reduce"), 1)
    assert found["witness"]["reduced"]["after"] < found["witness"]["reduced"]["before"]


@pytest.mark.slow
def test_two_users_whose_references_are_each_other_s_devices(site, system_lavapipe):
    def line(device, reference):
        return "check", ROOT / "shaders" / "denormal-zero.comp", "-d", device, "--reference", reference

    forth, back = line(system_lavapipe.name, "swift"), line("swift", system_lavapipe.name)
    runs = site.ask(*forth), site.ask(*back)
    results = [report(run) for run in runs]
    assert results[0][0]["workaround"]
    assert timeless(results[1]) == timeless(locally(site, *back))


@pytest.mark.slow
def test_probe_equals_the_local_one(site):
    line = ("probe", "-d", "swift", "--stage", "fragment", "--precision", "f32")
    assert report(site.ask(*line), part="devices") == locally(site, *line, part="devices")


@pytest.mark.slow
def test_bless_and_compare_equal_the_local_ones(site):
    def files(folder):
        return {path.name: path.read_bytes() for path in (site.folder / folder).rglob("*.*") if path.is_file()}

    shutil.copy(ROOT / "shaders" / "fma-residue.comp", site.folder)
    line = ("fma-residue.comp", "-d", 0, "-d", "swift", "--tolerance", "exact")
    report(site.ask("bless", *line, "--goldens", "there"))
    locally(site, "bless", *line, "--goldens", "here")
    assert "golden.json" in files("there") and files("there") == files("here")
    assert timeless(report(site.ask("compare", *line), 1)) == timeless(locally(site, "compare", *line, code=1))


@pytest.mark.slow
def test_a_frame_is_compared_and_blessed_on_the_farm(site, lavapipe):
    capture(site.folder / "frame", lavapipe, [Quad("color = max(vec4(uv, uv), p.tint * 0.5);")], vector_max)
    results = report(site.ask("compare", "frame", "-d", 0, "-d", "swift"), 1)
    assert [result["device"] for result in results if result["verdict"] != "same"] == ["a faulty phone (capture)"]
    line = ("frame", "-d", "swift", "--goldens", "of-frame")
    assert [result["action"] for result in report(site.ask("bless", *line))] == ["recorded"]
    assert [result["reason"] for result in report(site.ask("check", *line))] == ["meets the golden"]


@pytest.mark.slow
def test_a_pass_runs_on_the_client_alone(site, tmp_path):
    (tmp_path / "pass.sh").write_text(f'echo "${{TEST_HOST:-client}}" >> {tmp_path}/ran; cp "$1" "$2"')
    passes = ("-p", f"exec:sh {tmp_path}/pass.sh {{in}} {{out}}", "-p", "strip-debug")
    results = report(site.ask("check", copies(tmp_path / "in", 2), "-d", "all", "-j2", *passes))
    assert [result["verdict"] for result in results] == ["same"] * 6
    assert (tmp_path / "ran").read_text().split() == ["client"] * 2


def test_a_lab_runs_jobs_and_raises_their_errors(site):
    with RunFlags(device=["swift"], farm=site.address).pool(Settings(timeout=1)) as pool:
        worker = pool.worker(*pool.devices)
        with pytest.raises(DeviceTimeoutError):
            worker.run(compute(OUT + "void main() { while (o[0] == 0) o[1] += 1; }", 2))
        worker.timeout = 60
        assert result(worker, doubling(1, 2)) == [2, 4]
        assert worker.pid is None


def test_every_socket_is_on_loopback_and_needs_a_certificate(site):
    for server, ports in ((site.scheduler, 1), (site.one, 3)):
        sockets = [each for process in server.family() for each in process.net_connections("inet")]
        assert {end.ip for each in sockets for end in (each.laddr, each.raddr) if end} == {"127.0.0.1"}
        assert sum(each.status == "LISTEN" for each in sockets) == ports
        for listening in (each for each in sockets if each.status == "LISTEN"):
            assert_needs_a_certificate(listening.laddr.port)


def test_a_bug_at_a_worker_costs_its_own_result(farm):
    bad, good = on_swiftshader(farm, planted("bad", bug), planted("good"))
    assert (bad.verdict, good.verdict) == ("error", "same")
    assert "a bug in gpuval" in bad.reason


@pytest.mark.parametrize(("first", "reported"), [("crash", "same"), ("differs", "differs")])
def test_a_failure_that_does_not_repeat_is_marked(farm, tmp_path, first, reported):
    (result,) = on_swiftshader(farm, planted("flaky", partial(once, tmp_path / "seen", partial(str, first))))
    assert (result.verdict, result.flaky) == (reported, True)
    assert result.notes[-1] in (f"{first} at one, then same at two", f"{first} at two, then same at one")


def test_like_devices_share_and_one_that_keeps_failing_is_dropped(farm):
    results = on_swiftshader(farm, *(planted(str(n), partial(on_host, "two", "crash")) for n in range(80)))
    assert {result.verdict for result in results} == {"same"}
    assert any(result.flaky for result in results)
    assert not any(result.flaky for result in results[-20:])


@pytest.mark.slow
def test_a_broken_device_stands_aside_and_comes_back(site, tmp_path):
    away = site.manifest.rename(site.manifest.with_suffix(".away"))
    (server,) = site.two.process.children()
    for driver in server.children():
        driver.kill()
    results = report(site.ask("check", copies(tmp_path / "in", 4), "-d", "swift"))
    assert [(result["verdict"], result["flaky"]) for result in results] == [("same", False)] * 4
    site.two.says("set aside")
    states = {row["host"]: row["state"] for row in report(site.ask("farm", "status"), part="devices")}
    assert states["one"] == "idle" and states["two"].startswith("set aside: ")
    away.rename(site.manifest)
    site.two.says("ready", 2)


@pytest.mark.slow
def test_ctrl_c_ends_a_client_cleanly(site, tmp_path):
    before = journalled(site.env)
    run = site.ask("check", copies(tmp_path / "in", 40), "-d", "swift")
    eventually(lambda: journalled(site.env) > before)
    family = run.family()
    os.killpg(run.process.pid, signal.SIGINT)
    assert run.finish() == 130
    assert run.said.splitlines()[-1].startswith("gpuval: interrupted")
    assert ended(family)


@pytest.mark.slow
def test_a_dead_host_s_work_moves_to_a_like_device(site, tmp_path):
    before = journalled(site.env)
    run = site.ask("check", copies(tmp_path / "in", 12), "-d", "swift")
    eventually(lambda: journalled(site.env) > before)
    family = site.two.family()
    site.two.process.kill()
    assert [result["verdict"] for result in report(run)] == ["same"] * 12
    assert ended(family)
