"""Every report and saved result says when, how and on what it was made."""

import json
import re
import shlex
import socket
import tomllib
import zipfile
from datetime import UTC, datetime
from xml.etree import ElementTree

from msgspec.structs import replace

from gpuval.base.release import VERSION
from gpuval.report.junit import write_junit
from gpuval.results.run_record import DeviceDetails, this_run
from gpuval.runtime.wire import Route
from tests.processes import copies
from tests.report.samples import result
from tests.support import ROOT


def assert_tells(run, line, *devices):
    assert datetime.fromisoformat(run["time"]).tzinfo is UTC
    assert (run["version"], run["command"]) == (VERSION, shlex.join(["gpuval", *line]))
    assert re.fullmatch("[0-9a-f]{12}", run["build"])
    told = [(each["name"], each["host"], each["driver"], each["driver_version"]) for each in run["devices"]]
    assert told == [(each.name, socket.gethostname(), each.driver, each.driver_version) for each in devices]


def test_the_version_is_the_package_s():
    assert tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"] == VERSION


def test_json_junit_and_a_bundle(cli, tmp_path, swiftshader):
    copies(tmp_path / "my in", 2)
    line = ("diff", "my in/00.comp", "my in/01.comp", "-d", "swift", "--json", "out.json", "--junit", "out.xml")
    assert cli(*line).returncode == 1
    report = json.loads((tmp_path / "out.json").read_text())
    assert_tells(report["run"], line, swiftshader)
    bundle = report["results"][0]["witness"]["bundle"]
    with zipfile.ZipFile(tmp_path / bundle) as archive:
        assert json.loads(archive.read("run.json")) == report["run"]

    (suite,) = ElementTree.parse(tmp_path / "out.xml").getroot()
    told = {each.get("name"): each.get("value") for each in suite.iter("property")}
    assert (suite.get("timestamp") + "Z", suite.get("hostname")) == (report["run"]["time"], socket.gethostname())
    assert (told["gpuval.version"], told["gpuval.command"]) == (VERSION, report["run"]["command"])
    assert told["device.driver_version"] == swiftshader.driver_version

    line = ("replay", bundle, "-d", "swift", "--json", "out.json")
    assert cli(*line).returncode == 1
    assert_tells(json.loads((tmp_path / "out.json").read_text())["run"], line, swiftshader)


def test_each_saved_result_has_its_own_device(cli, tmp_path, lavapipe, swiftshader):
    copies(tmp_path / "in", 1)
    line = ("compare", "in", "-d", str(lavapipe.index), "-d", "swift", "--save", "saved", "--finite")
    assert cli(*line).returncode == 0
    runs = [json.loads(path.read_text())["run"] for path in tmp_path.glob("saved/*/gpuval-result.json")]
    runs.sort(key=lambda run: run["devices"][0]["name"] != lavapipe.name)
    for run, device in zip(runs, (lavapipe, swiftshader), strict=True):
        assert_tells(run, line, device)


def test_like_phones_of_a_farm_share_a_suite(tmp_path, swiftshader):
    one = result("same")
    phones = [replace(swiftshader, name=one.device, route=Route(serial=serial)) for serial in ("A<", "B")]
    run = this_run([DeviceDetails.of(phone, "rack\0") for phone in phones] + [DeviceDetails.of(swiftshader)])
    write_junit(tmp_path / "out.xml", [one], run=run)
    told = {each.get("name"): each.get("value") for each in ElementTree.parse(tmp_path / "out.xml").iter("property")}
    assert (told["device.serial"], told["device.host"]) == ("A<, B", r"rack\x00")
