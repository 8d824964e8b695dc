"""Users' passes of the kinds that a porting layer has are `same`, and a fault planted in each is caught."""

import shutil
import zipfile
from pathlib import Path

import pytest

PASSES = Path(__file__).parents[1] / "data" / "interface-passes"
slow = pytest.mark.slow
KINDS = [
    pytest.param("skinned.vert", "split_attributes.py", ["true"], marks=slow, id="split attributes"),
    pytest.param("skinned.vert", "flatten_outputs.py", ["true"], marks=slow, id="flattened outputs"),
    pytest.param("skinned.vert", "pack_doubles.py", ["true"], marks=slow, id="packed doubles"),
    pytest.param("ramp.frag", "images_as_2d.py", ["true"], marks=slow, id="1d as 2d"),
    pytest.param("velocity.comp", "widen_formats.py", ["mask"], marks=slow, id="wider format"),
    pytest.param("tinted.frag", "gather_uniforms.py", ["member", "scale"], id="gathered uniforms"),
    pytest.param("wire.toml", "noperspective.py", ["vertex", "fragment", "both"], marks=slow, id="noperspective"),
]


@pytest.fixture(autouse=True)
def _copied(tmp_path):
    shutil.copytree(PASSES, tmp_path, dirs_exist_ok=True)


def check(cli, shader, rewrite, *flags):
    """Only the interpolated values of the two-stage pass may differ in their bits."""
    tolerance = ["--tolerance", "vulkan"] if shader == "wire.toml" else []
    return cli("check", shader, "-p", rewrite, *tolerance, *flags, report=True).results[shader]


def edit(path, old, new):
    text = path.read_text()
    assert old in text
    path.write_text(text.replace(old, new))


@pytest.mark.parametrize(("shader", "rewrite", "faults"), KINDS)
@pytest.mark.slow
def test_a_pass_needs_no_flag_and_its_faults_are_caught(shader, rewrite, faults, cli):
    result = check(cli, shader, rewrite)
    assert result["verdict"] == "same", result["reason"]
    for fault in faults:
        result = check(cli, shader, f"{rewrite}:fault={fault}")
        assert result["verdict"] == "differs", result["reason"]
        assert "changes the interface" not in result["reason"]
        assert cli("replay", result["witness"]["bundle"]).returncode == 1


@slow
@pytest.mark.parametrize(
    ("shader", "rewrite"),
    [
        ("skinned.vert", "pack_doubles.py"),
        ("ramp.frag", "images_as_2d.py"),
        ("velocity.comp", "widen_formats.py"),
        ("tinted.frag", "gather_uniforms.py"),
    ],
)
def test_a_declared_mapping_meets_a_golden_and_is_a_finding_if_left_out(shader, rewrite, cli, tmp_path):
    assert cli("bless", shader).returncode == 0
    assert "meets the golden" in cli("check", shader, "-p", rewrite).stdout
    edit(tmp_path / rewrite, "contract = ", "undeclared = ")
    result = check(cli, shader, rewrite)
    assert result["verdict"] == "differs"
    assert "changes the interface" in result["reason"]


@slow
@pytest.mark.parametrize("value", ["0.0", "[2.0]"])
def test_the_value_that_a_pass_declares_is_the_one_that_runs(value, cli, tmp_path):
    edit(tmp_path / "gather_uniforms.py", "(1.0,)", value)
    assert check(cli, "tinted.frag", "gather_uniforms.py")["reason"] == "the outputs differ"


@slow
def test_passes_with_and_without_a_mapping_form_a_chain(cli):
    more = "-p", "pack_doubles.py", "-p", "flatten_outputs.py"
    assert check(cli, "skinned.vert", "split_attributes.py", *more)["verdict"] == "same"
    assert check(cli, "skinned.vert", "split_attributes.py:fault=true", *more)["verdict"] == "differs"


@slow
def test_a_wider_image_that_is_written_and_read_back_unmasked_is_in_doubt(cli, tmp_path):
    edit(tmp_path / "velocity.comp", "uniform readonly", "uniform")
    edit(tmp_path / "velocity.comp", "vec4 texel =", "imageStore(velocity, at, vec4(at, at));\nvec4 texel =")
    assert check(cli, "velocity.comp", "widen_formats.py")["verdict"] == "same"
    result = check(cli, "velocity.comp", "widen_formats.py:fault=no-mask")
    assert "reads a channel of velocity that the original's format lacks" in result["reason"]
    edit(tmp_path / "velocity.comp", "vec4(at, at)", "vec4(at, 0, 1)")
    assert check(cli, "velocity.comp", "widen_formats.py:fault=no-mask")["verdict"] == "same"


@slow
def test_two_stages_differ_only_as_their_contract_allows(cli):
    assert check(cli, "wire.toml", "noperspective.py", "--tolerance", "exact")["verdict"] == "intended"


@slow
def test_a_varying_that_is_only_copied_raises_no_doubt(cli, tmp_path):
    edit(tmp_path / "wire.vert", "out float depth", "noperspective out float depth")
    edit(tmp_path / "wire.frag", "in float depth", "noperspective in float depth")
    edit(tmp_path / "wire.frag", "vec4(edge, depth, 1.0)", "vec4(edge, 0.0, 1.0)")
    result = check(cli, "wire.toml", "noperspective.py")
    assert result["verdict"] == "same", result["reason"]


@slow
def test_a_golden_of_two_stages_is_used_if_the_case_fixes_the_draw(cli, tmp_path):
    case = tmp_path / "wire.toml"
    assert cli("bless", case.name).returncode == 0
    result = check(cli, case.name, "noperspective.py")
    assert result["verdict"] == "same", result["reason"]
    assert any("golden.json: was not used" in note for note in result["notes"])
    case.write_text(case.read_text() + "golden = true\n")
    assert check(cli, case.name, "noperspective.py")["verdict"] == "error"
    corners = "position = [[-0.9, -0.9, 0.1, 1], [1.8, -1.8, 1, 2], [0, 2.7, 1, 3]]"
    identity = "projection = [[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]"
    case.write_text(f"{case.read_text()}[inputs]\n{corners}\n{identity}\n")
    assert cli("bless", case.name).returncode == 0
    assert "meets the golden" in cli("check", case.name, "-p", "noperspective.py", "--tolerance", "vulkan").stdout
    assert check(cli, case.name, "noperspective.py:fault=both")["verdict"] == "differs"


@slow
def test_the_reproducer_of_two_stages_shows_the_fault(cli, tmp_path):
    bundle = check(cli, "wire.toml", "noperspective.py:fault=vertex")["witness"]["bundle"]
    with zipfile.ZipFile(tmp_path / bundle) as files:
        files.extract("reproducer.amber", tmp_path)
    assert "misses the EXPECT" in cli("check", "reproducer.amber").stdout
