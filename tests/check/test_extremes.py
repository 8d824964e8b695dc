"""A fault that shows only at an end of the integers is found, however much else the rewrite changes."""

import subprocess

import pytest

from gpuval.pairs.modules import paired
from gpuval.spirv.tools.programs import find_tool
from tests.check.pairs import binary, compute, diff, examine, pool_for, sides

# `-a / 3` is `a / -3` for all but the least int, which no likely value of the input makes of `a`.
AT_LEAST_INT = "int a = p.level + 12345; sum += <<-a / 3|a / -3>>;"


def after_right_changes(count, last):
    changes = "".join(f"sum = sum * 3 + (<<n + {k}|{k} + n>>); sum ^= {k};\n" for k in range(1, count + 1))
    return compute(f"int n = int(p.count), sum = int(i);\n{changes}{last} dst[i] = float(sum & 0xFFFF);")


@pytest.mark.parametrize("count", [10, pytest.param(40, marks=pytest.mark.slow)])
def test_finds_a_fault_after_many_changes_that_can_wrap(count, pool):
    assert diff(after_right_changes(count, AT_LEAST_INT), pool).verdict == "differs"


@pytest.mark.slow
def test_finds_it_in_a_module_that_was_rewritten_throughout(pool, tmp_path):
    original, rewrite = map(binary, sides(after_right_changes(40, AT_LEAST_INT)))
    path = tmp_path / "rewrite.spv"
    path.write_bytes(rewrite)
    subprocess.run([find_tool("spirv-opt"), "-O", path, "-o", path], check=True)
    modules = paired("shader", original, path.read_bytes(), ("original", "rewrite"))
    assert modules.rewrite.mostly_rewritten
    assert examine(modules, pool)[0].verdict == "differs"


def test_steers_the_right_operand_too(pool):
    source = compute("int a = p.level + 12345; dst[i] = float(<<(0 - a) / 3|a / (0 - 3)>>);")
    assert diff(source, pool).verdict == "differs"


def test_extremes_that_the_budget_left_untried_are_a_doubt(lavapipe):
    with pool_for(lavapipe, budget=150) as pool:
        result = diff(after_right_changes(20, ""), pool)
    assert any("an extreme operand" in doubt.text for doubt in result.doubts)
