import random

import pytest

from gpuval.passes.sites.align import compare_modules
from gpuval.passes.sites.sequences import match_in_order
from gpuval.spirv.enums import Op
from gpuval.spirv.ir.binary import read_module, write_module
from gpuval.spirv.tools.programs import compile_glsl
from tests.passes.edits import EDITS, edited
from tests.spirv.modules import Named, compute, module, renumbered, rewrite
from tests.support import EXPECTED, input_binary

HELPERS = "float twice(float v) { return v + v; } float thrice(float v) { return v * 3.0; }"
BUSY = """
float a = f[0], b = f[1];
for (int i = 0; i < n; i++) {
    if (a == 0.0) a = a * b + 1.0; else if (b > 2.0) b = twice(a) + b; else continue;
    switch (i) { case 1: a += b; break; case 2: b += a; break; default: f[2] = thrice(b) * 0.5; }
    f[i] = a + b;
}
"""


def sites(original, changed):
    """For each site, the names or else the opcodes of its anchors on each side."""
    changed = renumbered(changed, random.Random(0))
    sides = Named.of(original), Named.of(changed)
    return [
        tuple(
            " ".join(ctx.name(inst.id) or inst.name for inst in ctx.at(offsets))
            for ctx, offsets in zip(sides, (site.original, site.rewrite), strict=True)
        )
        for site in compare_modules(original, changed).sites
    ]


@pytest.mark.parametrize("name", EXPECTED)
def test_ids_debug_information_and_duplicate_constants_are_no_sites(name):
    binary = input_binary(name)
    assert sites(binary, rewrite(binary, "unify-const", "strip-debug").binary) == []


@pytest.mark.parametrize("edit", EDITS)
def test_a_single_edit_is_one_site_at_that_edit(edit):
    binary, rng = compute(BUSY, HELPERS), random.Random(3)
    for _ in range(12):
        if made := edited(binary, edit, rng):
            [site] = compare_modules(binary, renumbered(rewrite(made[0], "strip-debug").binary, rng)).sites
            assert site.original == (made[1],)


def test_no_change_of_an_operand_is_lost():
    binary, rng = compute(BUSY, HELPERS), random.Random(4)
    for _ in range(150):
        changed = read_module(binary)
        code = [inst for f in changed.functions for b in f.blocks for inst in b.body if inst.id_positions]
        inst, other = rng.sample(code, 2)
        at, new = rng.choice(inst.id_positions), rng.choice(other.operand_ids())
        if inst.args[at] != new and (inst.opcode, at) != (Op.Switch, 0):
            inst.args[at] = new
            assert compare_modules(binary, write_module(changed)).sites, inst


CHAIN = "%a = OpFAdd %float %x %zero; %b = OpFMul %float %a %x; %c = OpFSub %float %b %a; OpStore %cell %c"


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("OpFAdd", "OpFDiv", [("a", "a")]),
        ("%b %a", "%a %b", [("c", "c")]),
        ("%a = OpFAdd %float %x", "%n = OpFNegate %float %x; %a = OpFDiv %float %n", [("a", "n a")]),
        ("; OpStore %cell %c", "", [("OpStore", "entry")]),
        ("; %c =", "; OpStore %cell %x; %c =", [("entry", "OpStore")]),
    ],
)
def test_a_change_does_not_cascade(old, new, expected):
    assert sites(module(CHAIN), module(CHAIN.replace(old, new))) == expected


def test_a_changed_constant_or_decoration_is_a_site_at_each_use():
    body = "%a = OpFAdd %float %x %k; %b = OpFNegate %float %a; %c = OpFMul %float %b %k"
    one = module(body, "%k = OpSpecConstant %float 1", "OpDecorate %k SpecId 0")
    for value, spec_id in ((2, 0), (1, 1)):
        other = module(body, f"%k = OpSpecConstant %float {value}", f"OpDecorate %k SpecId {spec_id}")
        assert sites(one, other) == [("a", "a"), ("c", "c")]


def test_a_changed_layout_is_a_site_where_the_buffer_is_used():
    block = "layout(binding = 1) buffer B {{ layout(offset = {}) float v; }};"
    before, after = (compute("f[0] = v;", block.format(offset)) for offset in (0, 4))
    assert sites(before, after) == [("OpAccessChain", "OpAccessChain")]


def test_variables_of_one_kind_are_told_apart():
    body = "OpStore %p %x; OpStore %q %zero; %y = OpLoad %float {}; OpStore %cell %y"
    declarations = ["%p = OpVariable %private Private;", "%q = OpVariable %private Private;"]
    original = module(body.format("%p"), "".join(declarations))
    assert sites(original, module(body.format("%p"), "".join(declarations[::-1]))) == []
    assert len(sites(original, module(body.format("%q"), "".join(declarations)))) == 1


def test_a_changed_execution_mode_is_a_site_at_the_entry_block():
    before, after = (compute("f[0] = 1;", f"layout(local_size_x = {size}) in;") for size in (1, 2))
    assert sites(before, after) == [("OpLabel", "OpLabel")]


def test_each_new_block_is_a_site_under_its_nearest_aligned_dominator():
    guard = "OpSelectionMerge %m None; OpBranchConditional %true %t %m; %t = OpLabel; OpStore %cell %x; OpBranch %m"
    found = sites(module(CHAIN), module(f"{CHAIN}; {guard}; %m = OpLabel"))
    assert found == [
        ("OpReturn", "OpSelectionMerge OpBranchConditional"),
        ("entry", "OpStore OpBranch"),
        ("entry", "OpReturn"),
    ]
    assert sites(module(f"{CHAIN}; {guard}; %m = OpLabel"), module(CHAIN))[1] == ("OpStore OpBranch", "entry")


def test_a_branch_added_in_the_middle_leaves_the_other_blocks_aligned():
    found = sites(compute(BUSY, HELPERS), compute(BUSY.replace("f[i] =", "if (n > 9) a = 7.0; f[i] ="), HELPERS))
    assert {old for old, _ in found} == {"OpSelectionMerge", "OpBranch", "OpLabel"}  # what leads to the new code
    assert len(found) <= 6
    assert any(new == "OpStore OpBranch" for _, new in found)


def test_the_order_of_functions_and_blocks_is_no_site():
    binary = compute(BUSY, HELPERS)
    shuffled = read_module(binary)
    shuffled.functions.reverse()
    for function in shuffled.functions:
        function.blocks[1:] = function.blocks[:0:-1]
    assert sites(binary, write_module(shuffled)) == []


def test_a_call_to_another_function_and_a_new_function_are_sites():
    calls = "f[0] = twice(f[1]); f[2] = thrice(f[3]); f[4] = {}(f[5]);"
    assert sites(*(compute(calls.format(name), HELPERS) for name in ("twice", "thrice"))) == [("OpFunctionCall",) * 2]
    found = sites(compute("f[0] = f[1];"), compute("f[0] = twice(f[1]);", HELPERS))
    assert ("OpLabel", "OpLoad OpLoad OpFAdd OpReturnValue") in found


def test_another_stage_is_never_the_same_code():
    source = "#version 450\nvoid main() {}"
    assert sites(compile_glsl(source, "comp"), compile_glsl(source, "frag"))


def test_an_optimiser_rewrites_wholesale_and_a_workaround_does_not():
    binary = compute(BUSY, HELPERS)
    assert rewrite(binary, "exec:spirv-opt -O {in} -o {out}").mostly_rewritten
    result = compare_modules(binary, rewrite(binary, "eliminate-float-equals-zero").binary)
    assert not result.mostly_rewritten
    assert result.sites[0].description.endswith("in main: became FAbs, OpFOrdLessThan")


@pytest.mark.parametrize("kinds", [3, 50, 5000])
def test_long_sequences_match_in_order_around_scattered_edits(kinds):
    rng = random.Random(kinds)
    left = rng.choices(range(kinds), k=3000)
    right = [key if rng.random() > 0.01 else -1 for key in left if rng.random() > 0.01]
    pairs = match_in_order((left, right))
    assert all(left[i] == right[j] for i, j in pairs)
    assert all(list(side) == sorted(set(side)) for side in zip(*pairs, strict=True))
    assert len(pairs) > (0.9 if kinds > 3 else 0.3) * len(left)
