"""Each bug of spirv-opt that the manual lists still shows, and gpuval finds the inputs for it by itself."""

import pytest

from gpuval.spirv.tools.programs import compile_glsl, run_tool
from tests.support import DATA, ROOT

BUGS = DATA / "compiler-bugs"
PINNED = "SPIRV-Tools 2026.4"
WRONG_PASS = {
    "negated-quotient.comp": "--simplify-instructions",
    "two-negations.comp": "--simplify-instructions",
    "negated-over-itself.comp": "--simplify-instructions",
    "unsigned-minimum.spvasm": "--ccp",
    "unsigned-to-float.spvasm": "--ccp",
    "unrolled-condition.comp": "--loop-unroll",
    "split-loop.comp": "--loop-fission=1",
    "two-loops.comp": "--loop-unroll-partial=2",
    "element-of-array.comp": "--convert-relaxed-to-half",
}
MADE_INVALID = {"two-loops.comp": "OpPhi's number of incoming blocks", "element-of-array.comp": "does not match"}


@pytest.mark.slow
@pytest.mark.parametrize("name", WRONG_PASS)
def test_the_bug_still_shows(name, cli, lavapipe):
    if PINNED.encode() not in run_tool("spirv-opt", "--version").stderr:
        pytest.skip("needs the spirv-opt of `gpuval setup`")
    prepare = "setup:exec:spirv-opt --ssa-rewrite --eliminate-dead-code-aggressive {in} -o {out}"
    wrong = f"exec:spirv-opt {WRONG_PASS[name]} {{in}} -o {{out}}"
    flags = ["-p", prepare, "-p", wrong, "-d", lavapipe.index, "--tolerance", "vulkan"]
    (result,) = cli("check", BUGS / name, *flags, report=True).results.values()
    assert result["verdict"] == ("invalid" if name in MADE_INVALID else "differs"), result["reason"]
    assert MADE_INVALID.get(name, "the outputs differ") in result["reason"]


@pytest.mark.slow
def test_loop_fusion_still_crashes():
    if PINNED.encode() not in run_tool("spirv-opt", "--version").stderr:
        pytest.skip("needs the spirv-opt of `gpuval setup`")
    module = compile_glsl((BUGS / "only-break.comp").read_text(), "comp")
    flags = "--ssa-rewrite", "--eliminate-dead-code-aggressive", "--loop-fusion=100"
    assert run_tool("spirv-opt", *flags, "-", "-o", "-", data=module).returncode < 0


def test_the_manual_lists_each_reproducer():
    page = (ROOT / "docs" / "compiler-bugs.md").read_text()
    assert [path.name for path in BUGS.iterdir() if f"`{path.name}`" not in page] == []
