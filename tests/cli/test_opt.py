import shutil
import subprocess
import sys

import pytest

from gpuval.spirv.ir.binary import read_module, write_module
from tests.spirv.modules import module, rewrite
from tests.support import INPUTS, input_binary

FLOAT = "eliminate-float-equals-zero"
SAMPLE = input_binary("fz_mode_seven")


@pytest.fixture
def pack(tmp_path):
    folder = tmp_path / "my shaders"
    (folder / "é").mkdir(parents=True)
    (folder / "a.spv").write_bytes(SAMPLE)
    (folder / "é" / "B.SPV").write_bytes(input_binary("fz_not_sites"))
    shutil.copy(INPUTS / "src" / "fz_faint_glow.frag", folder / "c.frag")
    shutil.copy(INPUTS / "src" / "fz_vectors.spvasm", folder / "d.spvasm")
    return folder


def written(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_a_folder_keeps_its_paths_and_a_bad_file_stops_no_other(cli, pack, tmp_path):
    (pack / "b.spv").write_bytes(SAMPLE[:100])
    done = cli("opt", pack, "-p", FLOAT, "--out-dir", "out", report=True)
    assert (done.returncode, done.stdout) == (2, "3 rewritten, 1 error, 1 unchanged; 5 sites\n")
    assert done.stderr.count("\n") == 1 and "b.spv: word" in done.stderr
    assert written(tmp_path / "out") == ["a.spv", "c.frag.spv", "d.spv", "é/B.SPV"]
    assert (tmp_path / "out" / "a.spv").read_bytes() == rewrite(SAMPLE, FLOAT).binary
    assert done.results["c.frag"]["sites"][0]["location"].startswith("c.frag:")


def test_a_second_run_does_not_take_the_first_ones_output(cli, pack):
    assert [cli("opt", pack, "--out-dir", pack / "out").stdout for _ in range(2)] == ["4 unchanged; 0 sites\n"] * 2


def test_byte_order_is_kept_also_through_a_program(cli, tmp_path):
    (tmp_path / "big.spv").write_bytes(write_module(read_module(SAMPLE), big_endian=True))
    done = cli("opt", "big.spv", "-p", FLOAT, "-p", "exec:spirv-opt {in} -o {out}", "-o", "big.spv", "--validate")
    assert done.returncode == 0, done.stderr
    expected = write_module(read_module(rewrite(SAMPLE, FLOAT).binary), big_endian=True)
    assert (tmp_path / "big.spv").read_bytes() == expected


def test_a_failed_pass_is_a_finding_and_leaves_the_old_output(cli, pack, tmp_path):
    (tmp_path / "out.spv").write_bytes(b"old")
    done = cli("opt", pack / "a.spv", "-p", "exec:spirv-opt --no-such-flag {in} -o {out}", "-o", "out.spv")
    assert done.returncode == 1 and "no-such-flag'" in done.stderr
    assert (tmp_path / "out.spv").read_bytes() == b"old"


def test_validate_tells_a_bad_input_from_a_bad_rewrite(cli, pack, tmp_path):
    (tmp_path / "bad.spv").write_bytes(module("%y = OpFAdd %int %x %x"))
    spoil = "exec:sh -c 'cp bad.spv \"$1\"' {in} {out}"
    done = cli("opt", "bad.spv", pack / "a.spv", "-p", spoil, "--validate", "--out-dir", "out", report=True)
    assert [result["verdict"] for result in done.results.values()] == ["error", "invalid"]
    assert done.returncode == 1 and not (tmp_path / "out").exists()


def test_two_inputs_never_share_an_output(cli, pack, tmp_path):
    (tmp_path / "a.spv").write_bytes(input_binary("fz_half"))
    done = cli("opt", pack / "a.spv", "a.spv", "--out-dir", "out")
    assert done.returncode == 2 and "already taken" in done.stderr
    assert (tmp_path / "out" / "a.spv").read_bytes() == SAMPLE
    assert cli("opt", pack / "a.spv", "a.spv", "--out-dir", ".").returncode == 2
    assert (tmp_path / "a.spv").read_bytes() == input_binary("fz_half")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["a.spv"], "give either -o FILE or --out-dir DIR"),
        ([".", "-o", "x.spv"], "-o takes one shader, and there are 4"),
        (["c.frag", "-o", "c.frag"], "a name for source"),
        (["empty", "-o", "x.spv"], "no shader found in empty"),
        (["gone.spv", "-o", "x.spv"], "gone.spv: cannot read"),
        (["a.spv", "-o", "empty"], "empty: cannot write"),
        (["a.spv", "-o", "."], "cannot write"),
    ],
)
def test_bad_usage_is_one_line(cli, pack, arguments, message):
    (pack / "empty").mkdir()
    done = cli("opt", *arguments, cwd=pack)
    assert done.returncode == 2 and message in done.stderr and done.stderr.count("\n") == 1


def test_it_loads_neither_numpy_nor_vulkan(pack, tmp_path):
    line = [
        sys.executable,
        "-X",
        "importtime",
        "-m",
        "gpuval",
        "opt",
        pack / "a.spv",
        "-p",
        FLOAT,
        "-o",
        tmp_path / "o",
    ]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {row.rpartition("|")[2].strip() for row in done.stderr.splitlines()}
    assert "gpuval.passes.pipeline" in imported and not imported & {"numpy", "vulkan"}
