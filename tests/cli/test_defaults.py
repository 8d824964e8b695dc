"""What a run with no flag does where it once gave a wrong result or lost data. All are run as a user would."""

import json
import shlex
import shutil
import subprocess

import pytest

from gpuval.base.release import VERSION
from tests.processes import own_cache
from tests.support import ROOT

EXACT = "--tolerance", "exact"
SINE = "dst[i] = sin(clamp(x, -3.0, 3.0)) * 0.75;"
NEIGHBOUR = "uint l = gl_LocalInvocationID.x; tile[l] = x; barrier(); dst[i] = tile[(l + 1u) % 4u];"
FRAGMENT = "#version 450\n{}\nlayout(location = 0) out vec4 colour;\nvoid main() {{ {} }}\n"


@pytest.fixture
def kernel(tmp_path):
    """Writes a kernel that reads x = src[i] and writes dst[i]."""

    def write(body, name="a.comp", declarations="", workgroup=64):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(
            f"#version 450\nlayout(local_size_x = {workgroup}) in;\n"
            "layout(binding = 0) readonly buffer A { float src[]; };\n"
            f"layout(binding = 1) writeonly buffer B {{ float dst[]; }};\n{declarations}\n"
            f"void main() {{ uint i = gl_GlobalInvocationID.x; float x = src[i];\n{body}\n}}\n"
        )

    return write


@pytest.fixture
def run(cli, lavapipe):
    """Gives the exit code and the verdicts, on setup's lavapipe unless the arguments choose."""

    def run(*arguments, **how):
        device = () if "-d" in arguments else ("-d", lavapipe.index)
        done = cli(*arguments, *device, "--timeout", 60, report=True, **how)
        return done.returncode, " ".join(result["verdict"] for result in done.results.values())

    return run


def test_the_version_is_that_of_the_package_and_the_changelog(cli):
    assert VERSION in cli("--version").stdout.split()
    assert f'version = "{VERSION}"' in (ROOT / "pyproject.toml").read_text()
    assert f"## {VERSION}" in (ROOT / "CHANGELOG.md").read_text()


def test_a_golden_is_used_with_no_flag_and_from_any_folder(run, kernel, tmp_path):
    kernel("dst[i] = x * 2.0;", "s/a.comp")
    assert run("bless", "s") == (0, "same")
    assert run("check", "s", "--strict") == (0, "same")
    kernel("dst[i] = -x;", "s/a.comp")
    assert run("check", "s/a.comp") == (1, "differs")
    assert run("check", "a.comp", cwd=tmp_path / "s") == (1, "differs")
    assert run("check", "s", "--no-goldens") == (0, "unchanged")


@pytest.mark.parametrize(
    ("old", "new"),
    [("barrier();", ""), ("tile[l] = x;", "if (l > 0u) tile[l] = x;"), ("= x;", "= float(double(x) * double(x) / x);")],
    ids=["races", "is undefined", "needs what the device lacks"],
)
def test_an_edit_that_spoils_a_sound_shader_is_red(run, kernel, old, new, swiftshader):
    kernel(NEIGHBOUR, declarations="shared float tile[4];", workgroup=4)
    assert run("bless", "a.comp", "-d", swiftshader.index) == (0, "same")
    kernel(NEIGHBOUR.replace(old, new), declarations="shared float tile[4];", workgroup=4)
    assert run("check", "a.comp", "-d", swiftshader.index) == (1, "differs")


def test_a_device_that_agreed_with_the_golden_is_red_only_if_the_edit_took_the_shader_from_it(run, kernel, swiftshader):
    in_doubles = "dst[i] = float(double(x) * double(src[0]));"
    for blessed, outcome in (("dst[i] = x * src[0];", (1, "differs")), (f"{in_doubles} // before", (2, "unsupported"))):
        kernel(blessed)
        assert run("bless", "a.comp", "--fresh") == (0, "same")
        kernel(in_doubles)
        assert run("check", "a.comp", "-d", swiftshader.index) == outcome


def test_a_cure_of_a_legal_difference_from_the_golden_leaves_no_doubt(run, tmp_path, swiftshader):
    shutil.copy(ROOT / "shaders" / "fma-residue.comp", tmp_path / "a.comp")
    run("bless", "a.comp", "-d", swiftshader.index)
    assert run("cure", "a.comp", "-p", "eliminate-float-equals-zero", "--strict") == (0, "fixed")


@pytest.mark.slow
def test_a_devices_own_golden_does_not_forbid_its_cure(run, tmp_path, swiftshader):
    shutil.copy(ROOT / "shaders" / "fma-residue.comp", tmp_path / "a.comp")
    cured = (tmp_path / "a.comp").read_text().replace("fma(x, y, -(x * y)) == 0.0", "abs(fma(x, y, -(x * y))) < 1e-4")
    (tmp_path / "cured.comp").write_text(cured)
    assert run("bless", "a.comp") == (0, "same")
    assert run("cure", "a.comp", "--reference", swiftshader.index, "-p", "eliminate-float-equals-zero") == (0, "fixed")
    assert run("diff", "a.comp", "cured.comp", "--reference", swiftshader.index, "--finite") == (0, "fixed")
    assert run("diff", "a.comp", "cured.comp") == (1, "differs")


def test_with_no_pass_named_the_exact_form_is_checked(run, tmp_path):
    body = "float t = abs(s) * 1e-4; colour = t == 0.0 ? vec4(0) : vec4(1);"
    (tmp_path / "a.frag").write_text(FRAGMENT.format("layout(location = 0) in float s;", body))
    assert run("check", "a.frag", "--strict") == (0, "same")
    assert run("check", "a.frag", "-p", "eliminate-float-equals-zero") == (1, "differs")


def test_a_strict_run_that_compared_nothing_fails_in_every_report(run, kernel, tmp_path):
    kernel("dst[i] = x * 2.0;")
    assert run("check", "a.comp") == (0, "unchanged")
    assert run("check", "a.comp", "--strict", "--junit", "j.xml") == (2, "unchanged error")
    assert 'errors="1"' in (tmp_path / "j.xml").read_text()
    kernel("dst[i] = x == 0.0 ? 1.0 : x;", "b.comp")
    assert run("check", "a.comp", "b.comp", "--strict") == (0, "unchanged same")


def test_bless_fails_on_a_shader_that_it_could_not_record_unless_that_is_known(run, kernel, tmp_path):
    kernel("dst[i] = x;", "s/a.comp")
    kernel("", "s/idle.comp")
    assert run("bless", "s") == (2, "same unexercised")
    entry = 'shader = "s/idle.comp"\ndevice = "all"\nverdict = "unexercised"\nreason = "a stub"'
    (tmp_path / "goldens" / "known-failures.toml").write_text(f"[[failure]]\n{entry}\n")
    assert run("bless", "s") == (0, "same unexercised")


def test_a_range_applies_by_a_members_own_name_or_is_an_error(cli, run, kernel, tmp_path):
    uniform = "layout(push_constant) uniform P { float strength; } params;"
    (tmp_path / "a.frag").write_text(FRAGMENT.format(uniform, "colour = vec4(pow(1.0 - params.strength, 2.2));"))
    kernel("dst[i] = x;")
    assert run("audit", "a.comp", "a.frag", "--range", "strength=0:0.9") == (0, "portable portable")
    assert run("audit", "a.frag", "--range", "strength=2:3") == (1, "fragile")
    done = cli("audit", ".", "--range", "strenght=0:1")
    assert (done.returncode, "strenght" in done.stderr) == (2, True)
    (tmp_path / "gpuval.toml").write_text("[ranges]\nstrenght = [0, 1]\n")
    assert [cli("check", *inputs).returncode for inputs in ((), ("a.comp",))] == [2, 0]


@pytest.mark.slow
def test_another_driver_may_round_and_the_recording_one_may_not(run, kernel, lavapipe, swiftshader):
    other, both = ("-d", swiftshader.index), ("-d", lavapipe.index, "-d", swiftshader.index)
    kernel(SINE)
    assert run("bless", "a.comp") == (0, "same")
    assert [run("check", "a.comp", *other, *flags)[0] for flags in (["--strict"], EXACT)] == [0, 1]
    assert [run("compare", "a.comp", *both, *flags)[0] for flags in (["--strict"], EXACT)] == [0, 1]
    kernel(SINE.replace("0.75", "0.75000006"))
    assert run("check", "a.comp") == (1, "differs")
    kernel(SINE.replace("0.75", "0.8"))
    assert run("check", "a.comp", *other) == (1, "differs")


@pytest.mark.parametrize("command", ["compare", "check"])
@pytest.mark.slow
def test_a_tipped_branch_is_shown_with_its_line_and_a_command_that_cures_it(
    cli, kernel, lavapipe, swiftshader, command
):
    kernel("dst[i] = 1.0;\nif (x == 0.0)\n    dst[i] = 100.0;")  # only SwiftShader takes a denormal for zero
    cli("bless", "a.comp", "-d", swiftshader.index)
    devices = ("-d", swiftshader.index, "-d", lavapipe.index) if command == "compare" else ("-d", lavapipe.index)
    done = cli(command, "a.comp", *devices, "-p", "none", report=True)
    result = done.results["a.comp"]
    assert (done.returncode, result["verdict"], result["legal_difference"]["location"]) == (0, "same", "a.comp:8")
    assert result["cure"] in done.stdout
    assert cli(*shlex.split(result["cure"])[1:], report=True).results["a.comp"]["verdict"] == "fixed"


def test_a_projects_goldens_do_not_spoil_a_diff_against_an_older_tree(run, kernel, tmp_path):
    (tmp_path / "new").mkdir()
    kernel("dst[i] = x * 2.0;", "old/a.comp")
    kernel("dst[i] = x + x;", "new/s/a.comp")
    (tmp_path / "new" / "gpuval.toml").write_text('inputs = ["s"]\ngoldens = "goldens"\n')
    assert run("bless", cwd=tmp_path / "new") == (0, "same")
    for trees in (("../old/a.comp", "s/a.comp"), ("../old", "s")):
        assert run("diff", *trees, cwd=tmp_path / "new") == (0, "same")


@pytest.mark.slow
def test_two_branches_that_each_bless_a_device_keep_both(run, kernel, tmp_path, system_lavapipe, swiftshader):
    def git(*arguments):
        identity = "-c", "user.name=a", "-c", "user.email=a@example.invalid"
        return subprocess.run(["git", *identity, *arguments], cwd=tmp_path, capture_output=True).returncode

    def bless_on(branch, *device):
        assert git("checkout", "-b", branch, *(["base"] if device else [])) == 0
        assert run("bless", "a.comp", *EXACT, *device)[0] == 0
        assert (git("add", "-A"), git("commit", "-m", branch)) == (0, 0)

    kernel("dst[i] = sin(x) + fma(x, 0.3, -(x * 0.3));")
    git("init")
    bless_on("base")
    bless_on("one", "-d", system_lavapipe.index)
    bless_on("two", "-d", swiftshader.index)
    assert git("merge", "one") == 1
    manifest = tmp_path / "goldens" / "a.comp" / "golden.json"
    conflict = manifest.read_text()
    assert (run("bless", "a.comp", *EXACT), manifest.read_text()) == ((2, "error"), conflict)
    assert run("bless", "a.comp", "--merge")[0] == 0
    assert len(json.loads(manifest.read_text())["records"]) == 3
    for device in (system_lavapipe, swiftshader):
        assert run("check", "a.comp", *EXACT, "-d", device.index) == (0, "same")


def test_resuming_writes_every_golden_that_it_reports(run, kernel, tmp_path):
    env = own_cache(tmp_path / "cache")
    kernel("dst[i] = x * 1.5;", "s/a.comp")
    kernel("broken", "s/z.comp")  # an error keeps the journal, as Ctrl-C does
    assert run("bless", "s", env=env) == (2, "same error")
    shutil.rmtree(tmp_path / "goldens")
    kernel("dst[i] = x;", "s/z.comp")
    assert run("bless", "s", "--resume", env=env) == (0, "same same")
    assert len(list(tmp_path.rglob("golden.json"))) == 2


@pytest.mark.slow
def test_two_shaders_of_one_name_ship_to_two_files(cli, tmp_path, lavapipe, swiftshader):
    for folder in "ab":
        (tmp_path / folder).mkdir()
        shutil.copy(ROOT / "shaders" / "fma-residue.comp", tmp_path / folder / "k.comp")
    devices = "-d", lavapipe.index, "--reference", swiftshader.index
    done = cli("cure", "a/k.comp", "b/k.comp", *devices, "-p", "eliminate-float-equals-zero", report=True)
    for result in done.results.values():
        assert cli(*shlex.split(result["remedies"][0]["command"])[1:]).returncode == 0
    assert len(list(tmp_path.rglob("*.spv"))) == 2
