from tests.spirv.modules import Named, module, rewrite
from tests.support import input_binary


def run(binary):
    result = rewrite(binary, "unify-const")
    after = Named.of(result.binary)
    after.assert_sound()
    before = Named.of(binary)
    return after, [[before.name(inst.id) for inst in before.at(site.original)] for site in result.sites]


def test_a_site_is_at_the_code_that_uses_the_removed_constant():
    declarations = """
    %twin = OpConstant %float 0; %idle = OpConstant %float 0; %inner = OpConstant %float 0
    %pair = OpConstantComposite %vec2 %inner %zero; %length = OpConstant %int 1; %row = OpTypeArray %float %length
    """
    body = """
    %a = OpFAdd %float %x %twin; %b = OpFMul %float %twin %twin; %c = OpFNegate %vec2 %pair; %d = OpFNegate %float %zero
    %e = OpCompositeConstruct %row %x
    """
    ctx, sites = run(module(body, declarations))
    assert sites == [["a", "b"], ["c"], ["e"]]
    assert not any(map(ctx.has, ("twin", "idle", "inner", "length")))
    assert ctx.inst("b").args == ctx.inst("pair").args == [ctx["zero"]] * 2


def test_a_constant_that_only_debug_information_uses_is_no_site():
    binary = input_binary("all_debug_info")
    result = rewrite(binary, "unify-const")
    assert len(result.binary) < len(binary) and result.sites == ()


def test_constants_of_a_decorated_type_stay():
    declarations = "%s = OpTypeStruct %float; %a = OpConstantNull %s; %b = OpConstantNull %s"
    assert not run(module(declarations=declarations))[0].has("b")
    assert run(module("", declarations, "OpMemberDecorate %s 0 RelaxedPrecision"))[0].has("b")
