import re

from tests.spirv.modules import module
from tests.support import ROOT

SHADER = """#version 450
layout(local_size_x = 8) in;
layout(binding = 0) buffer Data { float f[]; } data;
layout(binding = 1) uniform Spare { float v; } spare;
void main() {
    for (int i = 0; i < 4; i++)
        if (data.f[i] == 0.0) data.f[i] = 1.0;
    if (data.f[4] != 0.0)
        data.f[5] = float(data.f[6] == 0.0);
}
"""


def test_interface_loops_sites_and_cost(cli, tmp_path):
    (tmp_path / "a.comp").write_text(SHADER)
    done = cli("inspect", "a.comp", "-p", "eliminate-float-equals-zero")
    text = re.sub(r"%\d+", "%N", done.stdout)
    for expected in (
        "compute entry point main, workgroup 8x1x1",
        "  reads: data\n  writes: data\n  never uses: spare\n",
        "loop %N in main at a.comp:6: trip count 4",
        "OpFOrdEqual %N in main at a.comp:7 (eliminate-float-equals-zero, in loop %N, epsilon 0.0001)",
        "at a.comp:8 (eliminate-float-equals-zero, on every path",
        "at a.comp:9 (eliminate-float-equals-zero, behind a branch",
        "peak register pressure: 2 -> 2",
    ):
        assert expected in text
    before, after = map(int, re.search(r"instructions: (\d+) -> (\d+)", text).groups())
    assert after == before + 3


def test_an_invalid_module_is_refused(cli, tmp_path):
    (tmp_path / "bad.spv").write_bytes(module("%y = OpFAdd %int %x %x"))
    done = cli("inspect", "bad.spv")
    assert done.returncode == 2 and done.stderr.startswith("gpuval: bad.spv: not valid for Vulkan")


def test_it_lists_the_numbers_that_the_option_sites_takes(cli):
    done = cli("inspect", ROOT / "tests/passes/shaders/scalarize-bitwise.comp", "-p", "scalarize-bitwise:sites=2")
    assert "sites: 1\n" in done.stdout and "\n  3: OpBitwiseXor" in done.stdout
