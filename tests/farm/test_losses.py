import json
import shutil

import pytest

from tests.farm.farms import Site, report
from tests.processes import copies, eventually, journalled
from tests.support import ROOT


@pytest.mark.slow
def test_a_killed_scheduler_and_then_a_lost_host_cost_no_result_that_came(tmp_path, swiftshader):
    def recorded():
        (journal,) = (tmp_path / "cache" / "journals").glob("*.jsonl")
        return [result for text in journal.read_text().split("\n")[1:] for result in json.loads(text)["results"]]

    with Site(tmp_path) as site:
        site.schedule()
        host = site.offer("only", "-d", "swift")
        host.says("ready")
        line = ("check", copies(tmp_path / "in", 30))
        run = site.ask(*line)
        eventually(lambda: journalled(site.env) >= 2)
        site.scheduler.kill()
        assert run.finish() == 2
        assert run.said.splitlines()[-1].startswith("gpuval: lost the farm's scheduler")
        first = recorded()

        site.schedule(site.address, "--patience", 1)
        host.says("ready", 2)
        run = site.ask(*line, "--resume")
        eventually(lambda: journalled(site.env) > len(first))
        host.kill()
        results = report(run, 2)
        came = {result["name"]: result["seconds"] for result in recorded()}

    assert len(came) == len(recorded()), "a result was repeated"
    assert [result["name"] for result in results] == [f"{n:02}.comp" for n in range(30)]
    assert {result["name"]: result["seconds"] for result in results if result["verdict"] == "same"} == came
    lost = {(result["verdict"], result["reason"]) for result in results if result["name"] not in came}
    assert lost == {("error", f"no device like {swiftshader.name} came within 1 s; its host left the farm")}


@pytest.mark.slow
def test_a_run_that_lost_a_device_resumes_red_until_it_is_back(tmp_path, system_lavapipe, swiftshader):
    def status():
        rows = report(site.ask("farm", "status"), part="devices")
        return [(row["index"], row["host"], row["state"].split()[0]) for row in rows]

    def verdicts(run, code):
        return {(result["device"], result["verdict"]) for result in report(run, code)}

    with Site(tmp_path) as site:
        site.schedule("127.0.0.1:0", "--patience", 0)
        lost, kept = site.offer("lost", "-d", system_lavapipe.name), site.offer("kept", "-d", "swift")
        lost.says("ready"), kept.says("ready")
        line = ("check", copies(tmp_path / "in", 1), "-p", "strip-debug", "-d", 0)
        lost.kill()
        eventually(lambda: status() == [(0, "lost", "gone"), (1, "kept", "idle")])
        run = site.ask(*line)
        assert verdicts(run, 2) == {(system_lavapipe.name, "error")}
        assert f"-d 0 --farm {site.address} --json {run.json} --resume\n" in run.said

        site.scheduler.kill()
        site.schedule(site.address, "--patience", 0)  # to this one, device 0 is SwiftShader
        kept.says("ready", 2)
        run = site.ask(*line, "--resume")
        assert verdicts(run, 2) == {(system_lavapipe.name, "error")}
        assert [device["host"] for device in report(run, 2, "run")["devices"]] == ["lost"]

        site.offer("spare", "-d", system_lavapipe.name).says("ready")
        run = site.ask(*line, "--resume")
        assert verdicts(run, 0) == {(system_lavapipe.name, "same")}
        assert [device["host"] for device in report(run, 0, "run")["devices"]] == ["lost", "spare"]


@pytest.mark.slow
def test_other_code_is_refused_and_other_packages_are_warned_of(tmp_path):
    other = tmp_path / "other"
    shutil.copytree(ROOT / "gpuval", other / "gpuval")
    (other / "gpuval" / "base" / "added.py").touch()
    (older := tmp_path / "older" / "toolz-0.0.1.dist-info").mkdir(parents=True)
    (older / "METADATA").write_text("Name: toolz\nVersion: 0.0.1\n")
    with Site(tmp_path) as site:
        site.schedule()
        refused = site.start("farm", "status", site.address, env={"PYTHONPATH": str(other)})
        assert refused.finish() == 2 and "install the same on every host" in refused.said
        warned = site.start("farm", "status", site.address, env={"PYTHONPATH": f"{older.parent}:{ROOT}"})
        assert warned.finish() == 0 and "toolz" in warned.said and "0.0.1" in warned.said
