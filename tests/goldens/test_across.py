import json
import os
import shutil
from pathlib import Path

import pytest

from gpuval.commands.compare.plan import PLAIN_INPUTS, CompareTask
from gpuval.commands.tasks import perform
from gpuval.compare.arrays import Tolerance
from gpuval.spirv.tools.sources import Input


def compared(project, name, devices, reference=None, **settings):
    task = CompareTask(Input(Path("shaders", name), name, True), reference=reference)
    return perform(task, project.pool(devices, **settings))


def verdicts(results):
    return [result.verdict for result in results]


@pytest.mark.slow
def test_the_outlier_is_named_and_a_pass_cures_it(project, lavapipe, system_lavapipe, swiftshader):
    project.hold_exactly()
    devices = [lavapipe, system_lavapipe, swiftshader]
    results = compared(project, "fma-residue.comp", devices)
    assert verdicts(results) == ["differs", "same", "same"]
    assert results[0].witness.expected_from in (system_lavapipe.name, swiftshader.name)
    assert (results[0].witness.original, results[0].witness.expected) == ("0", "1")
    assert verdicts(compared(project, "fma-residue.comp", devices, "26.")) == ["same", "differs", "differs"]
    cured = compared(project, "denormal-zero.comp", devices, passes=("eliminate-float-equals-zero",))
    assert verdicts(cured) == ["same"] * 3


def test_two_that_disagree_have_no_majority_until_a_tolerance_allows_it(project, lavapipe, swiftshader):
    project.hold_exactly()
    devices = [lavapipe, swiftshader]
    assert verdicts(compared(project, "sin-pow.toml", devices)) == ["same", "same"]
    project.write("exact.toml", Path("shaders/sin-pow.toml").read_text().partition("[tolerance]")[0])
    results = compared(project, "exact.toml", devices)
    assert verdicts(results) == ["differs", "differs"]
    worst = results[0].witness.max_ulp
    assert verdicts(compared(project, "exact.toml", devices, tolerance=Tolerance(ulp=worst))) == ["same", "same"]
    assert "differs" in verdicts(compared(project, "exact.toml", devices, tolerance=Tolerance(ulp=worst - 1)))


def test_agreement_needs_two_devices_and_a_write(project, lavapipe, swiftshader):
    head = "#version 450\nlayout(binding = 0) buffer B { double v[]; };\n"
    project.write("a.comp", head + "void main() { v[gl_GlobalInvocationID.x] *= 2; }")
    assert verdicts(compared(project, "a.comp", [lavapipe, swiftshader])) == ["unsupported"] * 2
    project.write("a.comp", "#version 450\nvoid main() {}")
    assert verdicts(compared(project, "a.comp", [lavapipe, swiftshader])) == ["unexercised"] * 2


@pytest.mark.slow
def test_results_from_machines_with_one_driver_each_merge_with_none(project, cli, lavapipe, swiftshader):
    shader = "shaders/denormal-zero.comp"
    for device, folder in ((lavapipe, "a"), (swiftshader, "b")):
        alone = os.environ | {"VK_DRIVER_FILES": device.route.icd}
        assert cli("compare", shader, "--save", folder, env=alone).returncode == 0
    assert "the only device" in cli("compare", shader, env=alone).stderr
    none = os.environ | {"VK_DRIVER_FILES": "/no/driver.json"}
    assert (
        cli(
            "compare", "a", "b", "a", "--reference", "mesa", "--tolerance", "exact", "--json", "r.json", env=none
        ).returncode
        == 1
    )
    results = json.loads(Path("r.json").read_text())["results"]
    assert [(r["device"], r["verdict"], r["runs"]) for r in results] == [
        (lavapipe.name, "same", PLAIN_INPUTS),
        (swiftshader.name, "differs", PLAIN_INPUTS),
    ]
    # The saved inputs are used, whatever the seed.
    assert cli("compare", shader, "a", "-d", lavapipe.name, "--seed", 5).returncode == 0
    assert cli("compare", "a").returncode == 2


@pytest.mark.parametrize(("version", "values"), [(1, "*.npy"), (2, "*.xz")])
def test_released_saved_results_open_and_damage_costs_one(cli, tmp_path, version, values):
    shutil.copytree(Path(__file__).parent / f"saved-{version}", tmp_path / "saved")
    done = cli("compare", "saved", "--tolerance", "exact")
    assert (done.returncode, "1 differs, 2 same" in done.stdout) == (1, True)
    min((tmp_path / "saved").rglob(values)).write_bytes(b"")
    assert "1 error" in cli("compare", "saved").stdout
