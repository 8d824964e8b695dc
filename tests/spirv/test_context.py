import random

import pytest

from gpuval.base.errors import UnsupportedError
from gpuval.spirv.analysis.cfg import Cfg, Dominators, PostDominators
from gpuval.spirv.edit import context
from gpuval.spirv.edit.builder import Builder
from gpuval.spirv.enums import BuiltIn, Capability, DebugOp, Decoration, Glsl, Op
from gpuval.spirv.ir.constants import Constants
from gpuval.spirv.ir.debug import DebugInfo
from gpuval.spirv.ir.indexes import Builtins, Definitions, Functions, Names, Places, Uses
from gpuval.spirv.ir.types import Types
from gpuval.spirv.liveness import Liveness
from gpuval.spirv.loops import Loops
from gpuval.spirv.pressure import Pressure
from gpuval.spirv.trips import TripCounts
from gpuval.spirv.values import ValueNumbers
from tests.passes.edits import EDITS
from tests.spirv.modules import Named, compute, module
from tests.support import input_binary

LOOPS = """
float s = f[0];
for (int i = 0; i < 4; i++) { if (f[i] == 0.0) s = s * 2.0 + f[1]; else s += twice(s); f[i] = s + 1.0; }
"""


def build_everything(ctx):
    for kind in (Builtins, DebugInfo, Definitions, Functions, Liveness, Names, Places, Uses):
        ctx.analysis(kind)
    for function in ctx.module.functions:
        for kind in (PostDominators, Pressure, TripCounts, ValueNumbers):
            ctx.analysis(kind, function)


def test_emitting_builds_no_analysis_and_keeps_the_order():
    ctx = Named.of(module())
    float_id, x, block = ctx["float"], ctx["x"], ctx.module.functions[0].blocks[0]
    ctx.keep_only(())
    builder = Builder(ctx, block, block.terminator)
    ids = [builder.emit(Op.FAdd, float_id, x, x) for _ in range(50)]
    assert not ctx._live
    assert [inst.id for inst in block.body[1:-1]] == ids
    assert builder.emit(Op.Store, 0, ctx["cell"], builder.glsl(Glsl.Sqrt, float_id, ids[-1])) == 0
    ctx.assert_sound()


def test_an_analysis_falls_with_what_it_is_built_on():
    ctx = Named.of(compute(LOOPS, "float twice(float v) { return v + v; }"))
    loops, constants, debug = ctx.analysis(Loops, ctx.main), ctx.constants, ctx.analysis(DebugInfo)
    ctx.drop(Types)
    assert ctx.constants is not constants
    assert ctx.analysis(DebugInfo) is not debug
    assert ctx.analysis(Loops, ctx.main) is loops
    cfg, constants = ctx.cfg(ctx.main), ctx.constants
    ctx.keep_only([Cfg, Constants, Loops])
    assert ctx.cfg(ctx.main) is cfg
    assert ctx.analysis(Loops, ctx.main) is not loops
    assert ctx.constants is not constants


def test_the_consistency_check_sees_an_edit_made_behind_the_context():
    ctx = Named.of(module("%y = OpFNegate %float %x"))
    ctx.users(ctx["x"])
    ctx.analysis(Dominators, ctx.main)
    ctx.inst("y").args[0] = ctx["zero"]
    assert ctx.inconsistencies() == ["Uses"]


def add_builtin(ctx, rng):
    vector = ctx.types.get(Op.TypeVector, ctx.types.get(Op.TypeInt, 32, 0), 3)
    ctx.builtin_input(rng.choice([BuiltIn.WorkgroupId, BuiltIn.NumWorkgroups]), vector)


def fold_away(ctx, rng):
    if sums := [inst for inst in ctx.main.instructions() if inst.opcode in (Op.FAdd, Op.FNegate, Op.FOrdLessThan)]:
        inst = rng.choice(sums)
        ctx.replace_uses(inst.id, ctx.constants.id_of(inst.type, rng.randrange(3)))
        ctx.kill(inst)


def toggle_capability(ctx, rng):
    rng.choice([ctx.add_capability, ctx.remove_capability])(Capability.Sampled1D)


@pytest.mark.parametrize("seed", range(8))
def test_analyses_stay_current_through_random_edits(seed):
    rng = random.Random(seed)
    loops = compute(LOOPS, "float twice(float v) { return v + v; }")
    ctx = Named.of(loops if seed % 4 else input_binary("all_debug_info"))
    for _ in range(25):
        build_everything(ctx)
        rng.choice([*EDITS, add_builtin, fold_away, toggle_capability])(ctx, rng)
        assert ctx.inconsistencies() == []
    ctx.assert_sound()


GROUPS = """
OpDecorate %group RelaxedPrecision; %group = OpDecorationGroup; OpGroupDecorate %group %a %b
OpGroupMemberDecorate %group %record 1; OpDecorate %a NoContraction
"""


def grouped():
    body = "%a = OpFAdd %float %x %x; %b = OpFMul %float %x %x"
    return Named.of(module(body, "%record = OpTypeStruct %float %float", GROUPS))


def test_decorations_come_through_groups():
    ctx = grouped()
    assert ctx.decoration(ctx["a"], Decoration.RelaxedPrecision) == ()
    assert ctx.decoration(ctx["x"], Decoration.RelaxedPrecision) is None
    assert [ctx.decoration(ctx["record"], Decoration.RelaxedPrecision, n) for n in (None, 0, 1)] == [None, None, ()]


def test_kill_takes_names_and_decorations_and_leaves_the_rest_of_a_group():
    ctx = grouped()
    ctx.kill(ctx.inst("a"), ctx.inst("record"))
    assert not ctx.has("a")
    assert [inst.name for inst in ctx.module.annotations] == ["OpDecorate", "OpDecorationGroup", "OpGroupDecorate"]
    assert ctx.decoration(ctx["b"], Decoration.RelaxedPrecision) == ()
    ctx.assert_sound()


def test_replacing_leaves_names_and_decorations_and_can_pick_users():
    ctx = grouped()
    a, x = ctx["a"], ctx["x"]
    ctx.replace_uses(a, ctx["zero"])
    ctx.replace_uses(x, a, lambda user: user.opcode == Op.FMul)
    assert (ctx["a"], ctx.inst("a").args, ctx.inst("b").args) == (a, [x, x], [a, a])
    assert ctx.decoration(ctx["zero"], Decoration.RelaxedPrecision) is None
    ctx.assert_sound()


DEBUG_HEAD = """
OpExtension "SPV_KHR_non_semantic_info"; %set = OpExtInstImport "NonSemantic.Shader.DebugInfo.100"
%other = OpExtInstImport "NonSemantic.Other"
"""
DEBUG_RECORDS = """
%uint = OpTypeInt 32 0; %n = OpConstant %uint 3; %spare = OpVariable %private Private
%source = OpExtInst %void %set DebugSource %file; %unit = OpExtInst %void %set DebugCompilationUnit %n %n %source %n
%basic = OpExtInst %void %set DebugTypeBasic %file %n %n %n
%record = OpExtInst %void %set DebugGlobalVariable %file %basic %source %n %n %unit %file %spare %n
%note = OpExtInst %void %other 1 %spare; %note_on_note = OpExtInst %void %other 2 %note
"""


def test_kill_mends_debug_records_and_takes_non_semantic_dependants():
    ctx = Named.of(module(declarations=DEBUG_RECORDS, head=DEBUG_HEAD, debug='%file = OpString "a.comp"'))
    build_everything(ctx)
    ctx.kill(ctx.inst("spare"))
    assert ctx.extended(ctx.definition(ctx.inst("record").args[9]))[1] == DebugOp.DebugInfoNone
    assert not ctx.has("note_on_note")
    ctx.assert_sound()


def test_killing_a_function_or_a_block_takes_what_is_inside():
    spare = "%spare = OpFunction %void None %fn; %start = OpLabel; %y = OpLoad %float %cell; OpReturn; OpFunctionEnd"
    ctx = Named.of(module("OpReturn; %dead = OpLabel; %z = OpFNegate %float %x", functions=spare))
    build_everything(ctx)
    assert ctx.reachable_blocks() == {ctx["entry"]}
    ctx.kill(ctx.inst("spare"), ctx.inst("dead"))
    assert [len(function.blocks) for function in ctx.module.functions] == [1]
    assert not ctx.has("y") and not ctx.has("z")
    ctx.assert_sound()


def test_fresh_ids_reuse_gaps_at_the_limit_and_then_run_out(monkeypatch):
    ctx = Named.of(module())
    gap, bound = ctx["true"], ctx.module.bound
    ctx.kill(ctx.inst("true"))
    monkeypatch.setattr(context, "MAX_ID_BOUND", bound + 1)
    assert [ctx.fresh_id(), ctx.fresh_id()] == [bound, gap]
    with pytest.raises(UnsupportedError, match="limit"):
        ctx.fresh_id()


def test_a_builtin_input_is_made_once_and_leaves_the_entry_point_when_killed():
    ctx = Named.of(input_binary("fz_faint_glow"))
    listed = ctx.entry_points()[0].operand_ids()
    int_id = ctx.types.get(Op.TypeInt, 32, 1)
    ctx.add_capability(Capability.SampleRateShading)
    variable = ctx.builtin_input(BuiltIn.SampleId, int_id)
    assert ctx.builtin_input(BuiltIn.SampleId, int_id) == variable
    assert ctx.entry_points()[0].operand_ids() == [*listed, variable]
    assert ctx.decoration(variable, Decoration.Flat) == ()
    ctx.assert_sound()
    ctx.kill(ctx.definition(variable))
    assert ctx.entry_points()[0].operand_ids() == listed


def test_features():
    ctx = Named.of(module())
    assert ctx.has_capability(Capability.Matrix) and not ctx.has_capability(Capability.Int64)
    ctx.add_capability(Capability.Int64Atomics)
    assert ctx.has_capability(Capability.Int64)
    for _ in range(2):
        ctx.add_extension("SPV_KHR_8bit_storage")
        ctx.glsl()
    assert (len(ctx.module.extensions), len(ctx.module.imports), ctx.stages()) == (1, 1, ["GLCompute"])
    ctx.remove_extension("SPV_KHR_8bit_storage")
    assert not ctx.features.extensions
    ctx.assert_sound()


def test_locations_from_both_kinds_of_line_information():
    body = "OpLine %file 7 3; %a = OpFNegate %float %x; OpLine %file 8 0; %b = OpFNegate %float %x; OpNoLine"
    ctx = Named.of(module(f"{body}; %c = OpFNegate %float %x", debug='%file = OpString "é.comp"'))
    locations = [ctx.location(ctx.inst(name)) for name in ("x", "a", "b", "c", "entry", "zero")]
    assert locations == ["", "é.comp:7:3", "é.comp:8", "", "é.comp:7:3", ""]
    new = Builder.at(ctx, ctx.inst("b")).glsl(Glsl.FAbs, ctx["float"], ctx["x"])
    assert (ctx.describe(ctx.definition(new)), ctx.location(ctx.definition(new))) == (
        f"FAbs %{new} in main",
        "é.comp:8",
    )
    ctx = Named.of(input_binary("all_debug_info"))
    assert [ctx.location(i) for i in ctx.main.instructions() if i.opcode == Op.FOrdEqual] == ["probe.comp:6"]
