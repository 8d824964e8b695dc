import json
import os
import shlex
import shutil

import pytest

from tests.support import INPUTS, PAIRS, ROOT, input_binary

GEOMETRY = "#version 450\nlayout(points) in;\nlayout(points, max_vertices = 1) out;\nvoid main(){}"
EXACT = "eliminate-float-equals-zero:epsilon=0"
SOURCE = (ROOT / "shaders" / "exact-zero.comp").read_text()


@pytest.mark.slow
def test_the_pairs_get_their_verdicts_and_a_finding_repeats(cli):
    done = cli("diff", PAIRS / "original", PAIRS / "rewrite", report=True)
    assert done.returncode == 1
    for name, expected in json.loads((PAIRS / "expected.json").read_text()).items():
        assert done.results[name]["verdict"] in expected["verdicts"]
    finding = done.results["computed-zero.comp"]
    assert finding["command"] in done.stdout
    again = cli(*shlex.split(finding["command"])[1:], report=True)
    assert next(iter(again.results.values()))["witness"]["inputs"] == finding["witness"]["inputs"]
    assert "12.375" in "".join(finding["witness"]["inputs"].values())
    assert cli("replay", finding["witness"]["bundle"]).returncode == 1


def test_files_as_people_save_them(cli, tmp_path):
    folder = tmp_path / "mes shaders é"
    (folder / "sub [1]").mkdir(parents=True)
    assembly = (ROOT / "shaders" / "twin-constants.spvasm").read_text()
    files = {
        "crlf.comp": SOURCE.replace("\n", "\r\n").encode(),
        "bom.comp": SOURCE.encode("utf-8-sig"),
        "sub [1]/SHOUT.COMP": SOURCE.encode(),
        "-ça va $HOME.comp": ("// déjà vu\n" + SOURCE).encode(),
        "windows.spvasm": assembly.replace("\n", "\r\n").encode("utf-8-sig"),
        "with-header.comp": SOURCE.replace("450", '450\n#include "zero.h"').replace("== 0.0", "== ZERO").encode(),
    }
    for name, data in (files | {"zero.h": b"#define ZERO 0.0\n"}).items():
        (folder / name).write_bytes(data)
    done = cli("check", folder, "-p", EXACT, "-p", "unify-const", report=True)
    assert {name: result["verdict"] for name, result in done.results.items()} == dict.fromkeys(files, "same")
    assert done.results["crlf.comp"]["sites"][0]["location"] == "crlf.comp:9"
    assert done.returncode == 0


def test_one_bad_file_stops_no_other(cli, tmp_path):
    good = input_binary("fz_vectors")
    files = {
        "cut.spv": (good[:402], "truncated"),
        "text.spv": (b"version https://git-lfs", "not SPIR-V"),
        "crlf.spv": (good.replace(b"\n", b"\r\n"), "line-end conversion"),
        "utf16.comp": (SOURCE.encode("utf-16"), "not UTF-8"),
        "typo.comp": (SOURCE.replace("pairs[i].x", "pears[i].x").encode(), "line 9"),
        "newer.spvasm": (
            (INPUTS / "src" / "fz_vectors.spvasm").read_bytes().replace(b"; Version", b";"),
            "--target-env",
        ),
        "typo.spvasm": (b"OpCapability Shady\n", "Shady"),
    }
    (tmp_path / "in").mkdir()
    for name, (data, _) in (files | {"good.spv": (good, ""), "other.geom": (GEOMETRY.encode(), "")}).items():
        (tmp_path / "in" / name).write_bytes(data)
    done = cli("check", "in", "absent.spv", "-p", EXACT, report=True)
    assert done.returncode == 2
    assert done.results.pop("good.spv")["verdict"] == "same"
    assert "No such file" in done.results.pop("absent.spv")["reason"]
    assert done.results.keys() == files.keys()
    for name, (_, cause) in files.items():
        assert done.results[name]["verdict"] == "error"
        assert name in done.results[name]["reason"]
        assert cause in done.results[name]["reason"]
    assert "1 of a stage that gpuval does not run" in done.stdout


def test_a_green_run_means_that_something_was_checked(cli, tmp_path):
    (tmp_path / "empty").mkdir()
    (tmp_path / "a.geom").write_text(GEOMETRY)
    assert cli("check", "empty").returncode == 2
    assert cli("check", "a.geom").returncode == 2


@pytest.mark.slow
def test_strict_fails_on_the_intended_effect(cli):
    line = "check", ROOT / "shaders" / "exact-zero.comp", "-p", "eliminate-float-equals-zero"
    assert [result["verdict"] for result in cli(*line, report=True).results.values()] == ["intended"]
    assert [cli(*line, *flags).returncode for flags in ([], ["--strict"])] == [0, 1]


def test_a_file_without_its_partner_is_an_error(cli, tmp_path):
    for side, name in (("a", "both.spv"), ("b", "both.spv"), ("a", "old.spv"), ("b", "new.spv")):
        (tmp_path / side).mkdir(exist_ok=True)
        shutil.copy(INPUTS / "spv" / "fz_vectors.spv", tmp_path / side / name)
    verdicts = {name: result["verdict"] for name, result in cli("diff", "a", "b", report=True).results.items()}
    assert verdicts == {"both.spv": "unchanged", "old.spv": "error", "new.spv": "error"}


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-p", "unify-konst"], "unify-const"),
        (["-d", "no such GPU"], "no such GPU"),
        (["--target-env", "metal"], "vulkan1.1"),
        (["--timeout", "0"], "--timeout"),
        (["--atol", "inf"], "--atol"),
    ],
)
def test_a_bad_option_is_one_line(flags, cause, cli):
    done = cli("check", ROOT / "shaders" / "exact-zero.comp", *flags)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert cause in done.stderr


def test_with_no_driver_the_error_says_to_run_setup(cli, tmp_path):
    env = os.environ | {"GPUVAL_CACHE": str(tmp_path / "cache"), "VK_DRIVER_FILES": str(tmp_path / "none.json")}
    done = cli("check", INPUTS / "spv" / "fz_vectors.spv", env=env)
    assert done.returncode == 2
    assert "gpuval setup" in done.stderr
