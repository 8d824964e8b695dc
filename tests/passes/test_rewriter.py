"""The rewriter keeps a module valid and its meaning whole, wherever a pass puts control flow."""

import re
import subprocess

import numpy as np
import pytest

from gpuval import Gpu
from gpuval.base.errors import InputError
from gpuval.passes import ROUNDING, Glsl, Op, PatternPass, matches, near_zero
from gpuval.passes.base import PassError
from gpuval.passes.pipeline import apply_passes, limited_to, parse_passes, site_choices
from gpuval.passes.selective import sites_text
from gpuval.spirv.enums import Decoration
from gpuval.spirv.tools.programs import compile_glsl, find_tool
from gpuval.spirv.tools.validation import validate
from tests.spirv.modules import LARGE, Named, compute, module, rewrite
from tests.support import EXPECTED, ROOT, input_binary

OPTIMISE = "exec:spirv-opt -O {in} -o {out}"


def applied(binary, method, *opcodes, **attributes):
    kind = type("Mine", (PatternPass,), {"rewrite": matches(*opcodes)(lambda _, v, r: method(v, r)), **attributes})
    result = apply_passes(binary, [kind()])
    assert validate(result.binary) is None
    return result


def branch_and_loop(value, r):
    """Changes no result."""
    flag = r.local(r.type(Op.TypeBool), 1)
    with r.for_(0, 2), r.if_(r.load(flag)):
        r.store(flag, 0)


@pytest.fixture(scope="module")
def gpu(lavapipe):
    with Gpu(lavapipe) as gpu:
        yield gpu


def test_the_manuals_example_is_short_and_guards_a_division_in_a_loop_header(tmp_path, gpu):
    code = re.search(r"```python\n(.*?)```", (ROOT / "docs" / "writing-a-pass.md").read_text(), re.DOTALL)[1]
    assert "r.if_" in code and len(code.splitlines()) < 25
    (path := tmp_path / "guard.py").write_text(code)
    body = "uint left = u[0], steps = 0u; do { left /= u[1]; steps++; } while (left > 0u && steps < 9u); u[2] = steps;"
    binary = rewrite(compute(body, "layout(binding = 1) buffer U { uint u[3]; };"), OPTIMISE).binary
    ctx = Named.of(binary)
    assert any(
        b.merge and b.merge.opcode == Op.LoopMerge and Op.UDiv in [i.opcode for i in b.body] for b in ctx.main.blocks
    )
    assert gpu.run(binary, {"u": [100, 3, 0]}, passes=str(path), dispatch=1)["u"][2] == 5
    assert gpu.run(binary, {"u": [100, 0, 0]}, passes=str(path), dispatch=1)["u"][2] == 1
    assert gpu.check(binary, passes=str(path)).verdict == "same"


COUNT = "%i = OpPhi %int %one %entry %next %{latch}; %next = OpIAdd %int %i %one; %more = OpSLessThan %bool %next %one;"
LOOPS = {
    "one block": "OpLoopMerge %after %head None; OpBranchConditional %more %head %after;",
    "test in the header": "OpLoopMerge %after %again None; OpBranchConditional %more %again %after;",
    "branch into the body": "OpLoopMerge %after %again None; OpBranch %a;"
    "%a = OpLabel; OpBranchConditional %more %again %after;",
}


@pytest.mark.parametrize("opcode", [Op.Phi, Op.IAdd, Op.BranchConditional, Op.LoopMerge])
@pytest.mark.parametrize("shape", LOOPS)
def test_a_loop_header_can_be_split_anywhere(shape, opcode):
    latch = "head" if shape == "one block" else "again"
    again = "%again = OpLabel; OpBranch %head;" * (latch == "again")
    binary = module(
        f"OpBranch %head; %head = OpLabel; {COUNT.format(latch=latch)}{LOOPS[shape]}{again}%after = OpLabel"
    )
    assert validate(binary) is None
    ctx = Named.of(applied(binary, branch_and_loop, opcode).binary)
    assert ctx.block_of(ctx.inst("i")).merge.args[0] == ctx["after"]


@pytest.mark.parametrize("name", [*list(EXPECTED)[::6], *(pytest.param(n, marks=pytest.mark.slow) for n in EXPECTED)])
def test_control_flow_before_any_instruction_leaves_a_module_valid(name):
    binary = input_binary(name)
    every = {i.opcode for f in Named.of(binary).module.functions for b in f.blocks for i in b.body}
    applied(binary, branch_and_loop, *every - {Op.Load, Op.AccessChain, Op.Line, Op.ExtInst})
    applied(
        rewrite(binary, "canonicalize-ids", OPTIMISE).binary,
        branch_and_loop,
        Op.Phi,
        Op.Store,
        Op.Branch,
        Op.BranchConditional,
    )


def test_splitting_every_block_keeps_the_results(gpu):
    shader = compile_glsl((ROOT / "tests/passes/shaders/switch-to-if.comp").read_text(), "comp")
    binary = rewrite(shader, OPTIMISE).binary
    split = applied(binary, branch_and_loop, Op.Phi, Op.IAdd, Op.Switch).binary
    inputs = {"key": [-1, 0, 2, 3, 4, 5, 7331, 5], "x": [1, -2, -3, 4, 5, 6, 7, 9]}
    assert np.array_equal(gpu.run(split, inputs)["result"], gpu.run(binary, inputs)["result"])


def test_loops_and_locals_compute(gpu):
    def by_adding(product, r):
        a, b = product.operands
        total, doublings = r.local(product.type, 0), r.local(product.type, 1)
        with r.for_(0, b):
            r.store(total, r.emit(Op.IAdd, r.load(total), a))
        with r.loop() as loop:
            loop.break_if(r.emit(Op.SGreaterThan, r.load(doublings), 100))
            r.store(doublings, r.emit(Op.ShiftLeftLogical, r.load(doublings), 1))
        r.replace(product, r.emit(Op.IAdd, r.load(total), r.load(doublings)))

    binary = applied(compute("for (int k = 0; k < 2; k++) n = n * 3;"), by_adding, Op.IMul).binary
    assert gpu.run(binary, {"n": 5}, dispatch=1)["n"] == (5 * 3 + 128) * 3 + 128


def test_a_sampled_image_follows_its_user_into_the_new_block():
    source = """#version 450
    layout(binding = 0) uniform texture2D t; layout(binding = 1) uniform sampler s;
    layout(location = 0) in vec2 uv; layout(location = 0) out vec4 c;
    void main() { c = texture(sampler2D(t, s), uv * uv); }"""
    ctx = Named.of(applied(compile_glsl(source, "frag"), branch_and_loop, Op.FMul).binary)
    (sample,) = (inst for inst in ctx.main.instructions() if inst.opcode == Op.ImageSampleImplicitLod)
    assert ctx.block_of(ctx.definition(sample.args[0])) is ctx.block_of(sample) is not ctx.main.blocks[0]


def test_new_code_inherits_the_line_the_name_and_the_decorations_that_suit_it():
    def behind_a_branch(negation, r):
        (x,) = negation.operands
        bits = r.emit(Op.Not, r.emit(Op.Bitcast, x, type=r.type(Op.TypeInt, 32, 1)))
        with r.if_(r.equal(bits, 0)) as branch:
            branch.give(r.emit(Op.FSub, 0.0, x))
        with branch.else_():
            branch.give(r.emit(Op.FMul, x, -1))
        r.replace(negation, branch.result)

    body = "OpLine %file 7 0; %y = OpFNegate %float %x; OpStore %cell %y"
    marks = "OpDecorate %y RelaxedPrecision; OpDecorate %y NoContraction"
    binary = module(body, annotations=marks, debug='%file = OpString "a.comp"')
    ctx = Named.of(applied(binary, behind_a_branch, Op.FNegate).binary)
    by_opcode = {inst.opcode: inst for inst in ctx.main.instructions()}

    def marked(kind):
        return {opcode for opcode, inst in by_opcode.items() if ctx.decoration(inst.id, kind) is not None}

    assert marked(Decoration.RelaxedPrecision) == {Op.FSub, Op.FMul, Op.Phi}
    assert marked(Decoration.NoContraction) == {Op.FSub, Op.FMul}
    assert {ctx.location(by_opcode[opcode]) for opcode in (Op.Not, Op.FSub, Op.FMul, Op.Store)} == {"a.comp:7"}
    assert ctx.inst("y").opcode == Op.Phi


def test_debug_records_stay_valid_and_give_new_blocks_their_line(tmp_path):
    source = "#version 450\nlayout(binding = 0) buffer B { int n; };\nint early = n > 0 ? 1 : 2;\n"
    (path := tmp_path / "a.comp").write_text(source + "void main() {\nn = early > n ? 3 : 4;\n}")
    subprocess.run([find_tool("glslang"), "-V", "-gVS", path, "-o", tmp_path / "a.spv"], check=True)
    binary = (tmp_path / "a.spv").read_bytes()
    applied(binary, branch_and_loop, Op.Store)
    made = rewrite(binary, "select-to-branch").binary
    assert validate(made) is None
    ctx = Named.of(made)
    assert [ctx.location(i) for i in ctx.main.instructions() if i.opcode == Op.Store][-1].endswith("a.comp:5")


def test_a_replacement_may_itself_be_replaced():
    binary = module("%a = OpCopyObject %float %x; %b = OpCopyObject %float %a; OpStore %cell %b")
    ctx = Named.of(applied(binary, lambda copy, r: r.replace(copy, copy.operands[0]), Op.CopyObject).binary)
    assert ctx.main.blocks[0].body[1].args == [ctx["cell"], ctx["x"]]


def late_else(value, r):
    with r.if_(r.equal(value.operands[0], 0)) as branch:
        pass
    r.emit(Op.FNegate, value.operands[0])
    with branch.else_():
        pass


def no_else(value, r):
    with r.if_(r.equal(value.operands[0], 0)) as branch:
        branch.give(value.operands[0])
    r.replace(value, branch.result)


def on_a_vector(value, r):
    with r.if_(r.constant(r.type(Op.TypeVector, r.type(Op.TypeBool), 2), 1)):
        pass


def rounds_alone(value, r):
    r.contract = ROUNDING
    r.replace(value, value.operands[0])


@pytest.mark.parametrize(
    ("method", "message"),
    [
        (lambda v, r: r.replace(v, r.equal(v.operands[0], 0)), "a value of its own type"),
        (lambda v, r: r.replace(v.operands[0], v), "only the instruction that matched"),
        (lambda v, r: r.replace(v, r.glsl(Glsl.FAbs, v)), "cannot use its result"),
        (lambda v, r: r.erase(v), "is still used"),
        (lambda v, r: r.emit(Op.Bitcast, v.operands[0]), "OpBitcast needs its type"),
        (lambda v, r: r.emit(Op.Return), "must end the block just if"),
        (late_else, "straight after its if_"),
        (no_else, "each given a value"),
        (on_a_vector, "must be one bool"),
        (rounds_alone, "state any other for the whole pass"),
    ],
)
def test_a_misuse_is_named(method, message):
    with pytest.raises(PassError, match=message):
        applied(module("%y = OpFNegate %float %x; OpStore %cell %y"), method, Op.FNegate)


def test_a_site_is_one_instruction_and_each_new_arm_must_run_too():
    sites = rewrite(compute("f[0] = n > 0 ? 1.0 : 2.0; f[1] = n > 5 ? 3.0 : 4.0;"), "select-to-branch").sites
    assert [site.is_branch for site in sites] == [False] * 2 + [True] * 4
    assert all(site.description.startswith("OpSelect") and site.rewrite for site in sites)


def test_an_edit_behind_the_rewriters_back_is_a_site_too():
    def sly(negation, r):
        store = r.ctx.module.functions[0].blocks[1].body[0]
        store.args[1] = negation.operands[0].id
        r.replace(negation, r.emit(Op.FMul, negation.operands[0], -1))

    body = "%y = OpFNegate %float %x; OpStore %cell %y; OpBranch %b; %b = OpLabel; OpStore %other %zero"
    sites = applied(module(body, "%other = OpVariable %private Private"), sly, Op.FNegate).sites
    assert any(site.description.startswith("OpStore") for site in sites)


def test_a_pass_wide_epsilon_goes_to_each_site():
    def loosely(compare, r):
        r.replace(compare, r.emit(Op.FOrdLessThan, r.glsl(Glsl.FAbs, compare.operands[0]), 0.5))

    result = applied(module("%c = OpFOrdEqual %bool %x %zero"), loosely, Op.FOrdEqual, contract=near_zero(0.5))
    assert [site.epsilon for site in result.sites] == [0.5]


THREE = (
    "ivec2 v = ivec2(n, 3); n &= 9; v &= n; v |= 4; v ^= v.yx; f[0] = v.x + v.y; f[1] = float(f[2] == 0 || f[3] == 0);"
)


def test_sites_are_numbered_among_those_that_change_and_can_be_chosen():
    binary, (whole,) = compute(THREE), parse_passes(["scalarize-bitwise"])
    choices = site_choices(binary, whole)
    assert [(c.number, c.description.split()[0]) for c in choices] == list(
        enumerate(["OpBitwiseAnd", "OpBitwiseOr", "OpBitwiseXor"], 1)
    )
    assert (spec := limited_to(whole, [3, 1]).spec) == "scalarize-bitwise:sites=1+3"
    assert [site.description for site in rewrite(binary, spec).sites] == [c.description for c in choices[::2]]
    assert rewrite(binary, "scalarize-bitwise:sites=1-3").binary == rewrite(binary, "scalarize-bitwise").binary
    assert sites_text([9, 1, 2, 3, 5, 6]) == "1-3+5+6+9"


def test_the_float_pass_takes_sites():
    binary, name = compute(THREE), "eliminate-float-equals-zero"
    assert [s.description for s in rewrite(binary, f"{name}:epsilon=0,sites=2").sites] == [
        rewrite(binary, name).sites[1].description
    ]


def test_a_site_that_is_not_there_is_an_error_unless_the_module_has_none():
    with pytest.raises(PassError, match="no site 4, as the module has 3"):
        rewrite(compute(THREE), "scalarize-bitwise:sites=2+4")
    assert rewrite(binary := module(), "scalarize-bitwise:sites=4").binary == binary
    for text in ("0", "3-1", "1+", "a", "1;2"):
        with pytest.raises(InputError, match="sites must be numbers from 1"):
            parse_passes([f"scalarize-bitwise:sites={text}"])


def test_a_long_block_is_split_at_every_site():
    result = rewrite(LARGE["one block"](2400), "select-to-branch", "eliminate-float-equals-zero")
    assert sum(not site.is_branch for site in result.sites) == 2400
