import json

from tests.farm.farms import Site, report
from tests.processes import copies, eventually, journalled


def test_a_killed_scheduler_and_then_a_lost_host_cost_no_result_that_came(tmp_path, swiftshader):
    def recorded():
        (journal,) = (tmp_path / "cache" / "journals").iterdir()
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
        assert run.said.startswith("gpuval: lost the farm's scheduler") and run.said.count("\n") == 1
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
    assert {result["name"]: result["seconds"] for result in results if result["verdict"] == "intended"} == came
    lost = {(result["verdict"], result["reason"]) for result in results if result["name"] not in came}
    assert lost == {("error", f"no device like {swiftshader.name} came within 1 s; its host left the farm")}
