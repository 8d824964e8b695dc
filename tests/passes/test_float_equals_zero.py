import pytest

from gpuval.spirv.enums import Decoration, Glsl, Op
from tests.spirv.modules import Named, module, rewrite

EPSILON = 9.999999747378752e-05  # 1e-4 in 32 bits
WIDE = "OpCapability Float16; OpCapability Float64"


def run(binary, epsilon=1e-4):
    result = rewrite(binary, f"eliminate-float-equals-zero:epsilon={epsilon}")
    ctx = Named.of(result.binary)
    ctx.assert_sound()
    return ctx, result.sites


def abs_count(ctx):
    return sum(ctx.mnemonic(inst) == "FAbs" for inst in ctx.main.instructions())


@pytest.mark.parametrize(
    ("before", "loose", "exact"),
    [
        ("OpFOrdEqual", "OpFOrdLessThan", "OpFOrdLessThanEqual"),
        ("OpFUnordEqual", "OpFUnordLessThan", "OpFUnordLessThanEqual"),
        ("OpFOrdNotEqual", "OpFOrdGreaterThanEqual", "OpFOrdGreaterThan"),
        ("OpFUnordNotEqual", "OpFUnordGreaterThanEqual", "OpFUnordGreaterThan"),
    ],
)
@pytest.mark.parametrize("operands", ["%x %zero", "%zero %x"])
def test_each_compare_becomes_its_ordering_of_abs(before, loose, exact, operands):
    binary = module(f"%c = {before} %bool {operands}")
    for epsilon, after in ((EPSILON, loose), (0, exact)):
        ctx, [site] = run(binary, epsilon)
        magnitude, limit = ctx.inst("c").args
        assert (ctx.inst("c").name, ctx.constants.get(limit).value, site.epsilon) == (after, epsilon, epsilon)
        assert ctx.definition(magnitude).args[1:] == [Glsl.FAbs, ctx["x"]]
        assert site.original == (Named.of(binary).inst("c").origin,)
        assert site.description == f"{before} %{ctx['c']} in main"


@pytest.mark.parametrize(
    ("literal", "epsilon", "sites"),
    [("9e-5", 1e-4, 1), ("-9e-5", 1e-4, 1), ("1e-4", 1e-4, 0), ("1e-30", 0, 0), ("-0.0", 0, 1), ("0x1.8p+128", 1, 0)],
)
def test_a_constant_is_zero_strictly_inside_the_epsilon(literal, epsilon, sites):
    binary = module("%c = OpFOrdEqual %bool %x %k", f"%k = OpConstant %float {literal}")
    assert len(run(binary, epsilon)[1]) == sites


@pytest.mark.parametrize(
    ("width", "relaxed", "epsilon", "effective"),
    [
        (16, "", 1e-4, 0.00010001659393310547),
        (16, "", 1e-5, 0),
        (32, "", 1e-39, 0),
        (32, "", 2**-20, 2**-20),
        (32, "%c", 2**-20, 0),
        (32, "%v", 2**-20, 0),
        (32, "%c", 2**-14, 2**-14),
        (64, "", 1e-300, 1e-300),
        (64, "", 1e-310, 0),
    ],
)
def test_an_epsilon_that_a_device_may_flush_falls_back_to_exact(width, relaxed, epsilon, effective):
    type, declared = ("%float", "") if width == 32 else ("%t", f"%t = OpTypeFloat {width};")
    body = f"%v = OpUndef {type}; %c = OpFOrdEqual %bool %v %k"
    annotations = relaxed and f"OpDecorate {relaxed} RelaxedPrecision"
    ctx, [site] = run(module(body, f"{declared} %k = OpConstantNull {type}", annotations, WIDE), epsilon)
    assert site.epsilon == ctx.constants.get(ctx.inst("c").args[1]).value == effective
    assert ctx.inst("c").opcode == (Op.FOrdLessThan if effective else Op.FOrdLessThanEqual)


def test_the_line_the_precision_and_existing_constants_are_kept():
    body = "OpLine %file 4 2; %c = OpFOrdEqual %bool %x %zero; %d = OpFOrdEqual %bool %x %zero"
    binary = module(body, "%k = OpConstant %float 1e-4", "OpDecorate %c RelaxedPrecision", debug='%file = OpString "a"')
    ctx, sites = run(binary)
    (relaxed, limit), (full, _) = ctx.inst("c").args, ctx.inst("d").args
    assert limit == ctx["k"]
    assert [ctx.decoration(id, Decoration.RelaxedPrecision) for id in (ctx["c"], relaxed, full)] == [(), (), None]
    assert ctx.location(ctx.definition(relaxed)) == sites[0].location == "a:4:2"


def test_abs_is_shared_only_by_equal_values_where_it_has_surely_run():
    branches = """
    OpSelectionMerge %end None; OpBranchConditional %true %then %end
    %then = OpLabel; %a = OpFNegate %float %x; %c1 = OpFOrdEqual %bool %a %zero; OpBranch %end
    %end = OpLabel; %b = OpFNegate %float %x; %c2 = OpFOrdNotEqual %bool %b %zero
    """
    assert abs_count(run(module(branches))[0]) == 2
    assert abs_count(run(module(f"%n = OpFNegate %float %x; %c0 = OpFOrdEqual %bool %n %zero; {branches}"))[0]) == 1
    stored = "%c = OpFOrdEqual %bool %x %zero; OpStore %cell %zero; %y = OpLoad %float %cell"
    assert abs_count(run(module(f"{stored}; %d = OpFOrdEqual %bool %y %zero"))[0]) == 2
