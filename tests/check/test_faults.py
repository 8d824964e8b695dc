"""Small projects, each with one way to a green run that was not earned. All are run as a user would."""

import shutil

import pytest

from tests.support import DATA

ZERO = "-p", "eliminate-float-equals-zero"
SEVEN_TO_999 = "-p", 'exec:./subst.py {in} {out} "%float 7" "%float 999"'


@pytest.fixture
def run(cli, tmp_path, lavapipe):
    """Gives the exit code and the first result."""
    shutil.copytree(DATA / "faults", tmp_path, dirs_exist_ok=True)

    def run(*arguments):
        done = cli(*arguments, "-d", lavapipe.index, "--timeout", 60, report=True)
        return done.returncode, next(iter(done.results.values()))

    return run


@pytest.mark.parametrize(
    "arguments",
    [
        ("check", "divide.comp", "-p", "wrong_at_7331.py"),
        ("check", "divide.comp", "-p", "wrong_at_7331.py:report=false"),
        ("check", "eighths.comp", "-p", "swaps_division.py", *ZERO),
        ("check", "eps-hides.comp", *ZERO, *SEVEN_TO_999),
        ("check", "eps-hides.comp", *SEVEN_TO_999, *ZERO),
        ("check", "cure-and-break.toml"),
        ("check", "cure-and-break.amber", "-p", "swaps_division.py"),
    ],
    ids=lambda arguments: " ".join(arguments[1:]),
)
def test_no_report_epsilon_or_cure_hides_a_fault(run, arguments):
    code, result = run(*arguments)
    assert (code, result["verdict"]) == (1, "differs")


def test_a_cure_keeps_its_doubt(run, swiftshader):
    code, result = run("check", "fixed-with-dead-site.comp", "--reference", swiftshader.index, "--strict")
    assert (code, result["verdict"], [doubt["kind"] for doubt in result["doubts"]]) == (1, "fixed", ["unreached"])


def test_a_reference_makes_no_difference_vanish(run, swiftshader):
    assert run("diff", "unfused.comp", "fused.comp", "--reference", swiftshader.index)[1]["verdict"] == "differs"


def test_each_entry_point_is_judged(run):
    code, result = run("diff", "two-entries.original.spvasm", "two-entries.rewrite.spvasm", "--strict", "--rtol", 1e-4)
    assert (code, result["verdict"], "gl_Position" in result["witness"]["element"]) == (1, "differs", True)


def test_devices_do_not_agree_on_a_site_that_never_ran(run, swiftshader):
    code, result = run("compare", "dead-site.comp", *ZERO, "--strict", "-d", swiftshader.index)
    assert (code, result["verdict"]) == (1, "unexercised")


def test_a_misspelt_command_is_an_error(run):
    code, result = run("check", "typo.amber", "good.amber")
    assert (code, result["verdict"]) == (2, "error")
    assert "'EXPCT'" in result["reason"] and "'EXPECT'" in result["reason"]


def test_code_that_cannot_run_is_no_site(run):
    code, result = run(
        "check", "both-arms-return.frag", "-p", "exec:spirv-opt --merge-return {in} -o {out}", "--strict"
    )
    assert (code, result["verdict"]) == (0, "same")


def test_new_code_that_the_stored_inputs_miss_is_compared_with_the_blessed_module(run, tmp_path):
    run("bless", "plain.comp")
    shutil.copy(tmp_path / "new-branch.comp", tmp_path / "plain.comp")
    code, result = run("check", "plain.comp", "--goldens", "goldens", "--strict", "-p", "unify-const")
    assert (code, result["verdict"]) == (1, "differs")
    assert run("check", "plain.comp", "--goldens", "goldens", "--strict")[0] == 1


def test_an_unused_input_hides_no_change_from_bless(cli, run, tmp_path, lavapipe):
    run("bless", "gain.comp")
    shutil.copy(tmp_path / "gain-negated.comp", tmp_path / "gain.comp")
    assert cli("bless", "gain.comp", "-d", lavapipe.index).stdout.startswith("changed")


def test_damage_costs_no_other_device_its_record(cli, run, tmp_path, lavapipe, swiftshader):
    shader = "fixed-with-dead-site.comp"
    cli("bless", shader, "-d", lavapipe.index, "-d", swiftshader.index, "--tolerance", "exact")
    manifest = tmp_path / "goldens" / shader / "golden.json"
    before = manifest.read_text()
    assert "SwiftShader" in before
    min(manifest.parent.glob("values.*")).write_bytes(b"")
    done = cli("bless", shader, "-d", lavapipe.index)
    assert "SwiftShader" in manifest.read_text()
    assert done.returncode == 2


def test_a_flag_is_honoured_or_gets_a_warning(cli, run, tmp_path, swiftshader):
    bundle = run("diff", "unfused.comp", "fused.comp")[1]["witness"]["bundle"]
    assert [run("replay", bundle, *flags)[1]["verdict"] for flags in ((), ("--atol", 1000))] == ["differs", "same"]
    assert "bless ignores --reference" in cli("bless", "plain.comp", "--reference", swiftshader.index).stderr


def test_a_run_in_which_nothing_ran_says_so_and_clears_no_known_failure(cli, run, tmp_path, lavapipe):
    (tmp_path / "goldens").mkdir()
    (tmp_path / "goldens" / "known-failures.toml").write_text('[[failure]]\nshader="*"\ndevice="all"\nreason="to do"\n')
    done = cli("check", "plain.comp", "-p", "unify-const", "-d", lavapipe.index, "-v")
    last = done.stdout.splitlines()[-1]
    assert (done.returncode, last.startswith("NOTHING CHECKED"), last.endswith("nothing ran")) == (0, True, True)
    assert "passes now" not in done.stdout


@pytest.mark.parametrize("name", ["signed-spec-id.comp", "clustered.comp", "two-views.toml"])
def test_shared_ids_and_two_views_of_a_binding_are_one_input(run, name):
    code, result = run("check", name, "-p", "canonicalize-ids", "--seed", 1, "--strict")
    assert (code, result["verdict"]) == (0, "same")
