"""A driver's known bug is named on evidence, still fails, and is told once for all the shaders that meet it."""

import json
import re

import pytest
from msgspec.structs import replace

from gpuval.commands.tasks import perform
from gpuval.findings.known_bugs import KNOWN_BUGS
from gpuval.report.terminal import print_results
from gpuval.results.result import DeparturePoint, Result, Verdict, Witness
from tests.check.pairs import pool_for
from tests.support import DATA, ROOT, check_tasks

BUGS = DATA / "driver-bugs"
ON_DRIVER = {
    "cube-corner.toml": "swiftshader",
    "last-level.toml": "swiftshader",
    "cube-level.toml": "system_lavapipe",
    "size-by-lane.toml": "system_lavapipe",
    "nested-continue.toml": "lavapipe",
}


def check(path, device):
    with pool_for(device, passes=("none",)) as pool:
        (task,) = check_tasks([str(path)])
        (result,) = perform(task, pool)
    return result


def find_bug(reproducer):
    return next(bug for bug in KNOWN_BUGS if bug.reproducer == reproducer)


def test_the_manual_lists_each_bug():
    manual = "".join(path.read_text() for path in (ROOT / "docs").rglob("*.md"))
    assert [
        bug.reproducer for bug in KNOWN_BUGS if bug.reproducer not in manual or not (BUGS / bug.reproducer).exists()
    ] == []


@pytest.mark.sampled
@pytest.mark.parametrize("name", ON_DRIVER)
def test_each_reproducer_is_recognised_and_still_fails(name, request):
    device, bug = request.getfixturevalue(ON_DRIVER[name]), find_bug(name)
    result = check(BUGS / name, device)
    named = result.witness.known_bug if result.witness else ""
    assert named == (bug.describe(device) if bug.affects(device) else "")
    assert result.fails() or not named


@pytest.mark.parametrize(
    ("name", "value", "code"),
    [
        ("atan-of-minus-zero.amber", "-0.0", "uint(atan(x, 1.0))"),
        ("large-float.amber", "1e6", "packHalf2x16(vec2(x, 0.0)) - 0x7C00u"),
    ],
)
def test_a_bug_in_arithmetic_is_recognised_by_its_operands(swiftshader, tmp_path, name, value, code):
    kernel = f"#version 450\nlayout(binding = 0) buffer B {{ float x; uint y; }};\nvoid main() {{ y = {code}; }}\n"
    (tmp_path / "a.comp").write_text(kernel)
    case = f'shader = "a.comp"\ngolden = false\ndispatch = 1\n[inputs]\nx = {value}\ny = 7\n[expect]\ny = 0\n'
    (tmp_path / "a.toml").write_text(case)
    witness, bug = check(tmp_path / "a.toml", swiftshader).witness, find_bug(name)
    assert (witness.known_bug if witness else "") == (bug.describe(swiftshader) if bug.affects(swiftshader) else "")


def test_another_fault_in_a_shader_that_could_meet_a_bug_is_not_taken_for_it(lavapipe, tmp_path):
    (tmp_path / "nested-continue.comp").write_text((BUGS / "nested-continue.comp").read_text())
    case = (BUGS / "nested-continue.toml").read_text().replace("[0, 0, 0, 0, 0, 5, 0, 7]", "[9, 0, 0, 0, 0, 0, 0, 0]")
    (tmp_path / "a.toml").write_text(case)
    result = check(tmp_path / "a.toml", lavapipe)
    assert (result.verdict, result.witness.known_bug) == ("differs", "")


def test_a_later_version_of_the_driver_has_no_known_bug(lavapipe):
    assert not any(bug.affects(replace(lavapipe, driver_version="26.20.0")) for bug in KNOWN_BUGS)


def test_shaders_that_meet_one_fault_are_one_finding_with_their_places(capsys):
    def finding(name, cause, device="gpu"):
        departure = DeparturePoint(sides=("cpu", device), instruction="Sin", location=f"{name}:7")
        witness = Witness(element="v", departure=departure, cause=cause)
        return Result(name=name, device=device, verdict=Verdict.DIFFERS, witness=witness)

    sine = "Sin gives a wrong result"
    results = [finding("a", sine), finding("b", ""), finding("c", sine), finding("d", ""), finding("e", sine)]
    print_results([*results, finding("f", sine, "phone")])
    text = capsys.readouterr().out
    assert re.findall(r"^differs +(\w)", text, re.MULTILINE) == ["a", "b", "d", "f"]
    assert re.search(rf"cause +{sine}\n +also in +c, at c:7\n +e, at e:7\n", text)
    assert "FAILED: 6 differs" in text


@pytest.mark.slow
def test_a_device_that_writes_nothing_where_the_reference_writes_differs(cli, lavapipe, swiftshader):
    flags = "-d", lavapipe.name, "--reference", swiftshader.name
    done = cli("compare", BUGS / "nested-continue.toml", *flags)
    assert done.returncode == 1
    assert f"disagrees with {swiftshader.name}" in done.stdout


@pytest.mark.slow
def test_so_does_the_device_that_would_measure_the_bounds(cli, lavapipe, swiftshader, tmp_path):
    cli("compare", BUGS / "nested-continue.toml", "-d", lavapipe.name, "-d", swiftshader.name, "--json", "r.json")
    results = {each["device"]: each for each in json.loads((tmp_path / "r.json").read_text())["results"]}
    assert (results[lavapipe.name]["verdict"], results[swiftshader.name]["verdict"]) == ("differs", "same")
    assert f"it wrote nothing, so the bounds were measured on {swiftshader.name}" in results[lavapipe.name]["notes"]
