"""A workaround keeps what the shader relied on: the guard of a discard, float modes, and a converged subgroup."""

import pytest

from gpuval import Gpu
from gpuval.spirv.enums import Op
from gpuval.spirv.tools.programs import compile_glsl
from tests.passes.test_workarounds import OPTIMISE, after, mnemonics

FRAGMENT = """#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
#extension GL_EXT_buffer_reference : require
layout(location = 0) flat in int n;
layout(location = 0) out vec4 c;
layout(buffer_reference) buffer Far {{ float value; }};
layout(binding = 0) buffer B {{ Far far; float fixed_[8]; float open_[]; }};
layout(binding = 1) uniform sampler2D t;
void guard() {{ if (n <= 0 || n > 7) discard; }}
void outer() {{ guard(); }}
float count() {{ float s = 0; for (int k = n; k != 0; k--) s += 0.5; return s; }}
void main() {{ float s = 0; {}; c = vec4(s, dFdx(gl_FragCoord.x), 0, 1); }}
"""
DISCARD = "if (n <= 0 || n > 7) discard;"
RISKY = [
    "for (int k = n; k != 0; k--) s += 0.5",
    "for (int k = 0; k < 2000000000; k++) { if (k == n) break; s += 0.5; }",
    "s = count()",
    "s = fixed_[n]",
    "s = open_[0]",
    "float a[8]; a[n] = 1; s = a[1]",
    "s = far.value",
    "s = texelFetch(t, ivec2(n), 0).x",
    "s = 8 / n",
    "s = gl_FragCoord[n & 7]",
    "s = subgroupAdd(1.0)",
]
HARMLESS = ["for (int k = 0; k < 4; k++) s += texture(t, vec2(k, n)).x", "s = fixed_[3] + n / 3", "open_[n] = 1"]


def fate_of_discards(body, *passes):
    """Return how the blocks that discarded end: with a branch, a return, or still with OpKill."""
    ctx = after(compile_glsl(FRAGMENT.format(body), "frag", "vulkan1.2"), *passes, "discard-to-demote")
    code = (inst for function in ctx.call_tree() for inst in function.instructions())
    discards = (inst for inst in code if inst.opcode in (Op.Kill, Op.DemoteToHelperInvocation))
    return {ctx.block_of(inst).terminator.opcode for inst in discards}


@pytest.mark.parametrize("code", RISKY)
def test_a_helper_never_reaches_what_the_discard_may_guard(code):
    assert fate_of_discards(DISCARD + code) == {Op.Return}
    assert fate_of_discards(f"outer(); {code}") == {Op.Kill}


@pytest.mark.parametrize("code", HARMLESS)
def test_a_helper_goes_on_through_harmless_code(code):
    assert fate_of_discards(DISCARD + code) == fate_of_discards(f"outer(); {code}") == {Op.Branch}


def test_only_code_after_the_discard_counts():
    assert fate_of_discards(f"s = count(); {DISCARD}") == fate_of_discards("s = count(); outer()") == {Op.Branch}
    assert fate_of_discards("while (true) { guard(); if (n == 1) break; }") == {Op.Kill}
    assert fate_of_discards(DISCARD + RISKY[0], OPTIMISE) == {Op.Return}


def test_a_loop_behind_a_discard_does_not_hang(swiftshader):
    source = """#version 450
    layout(location = 0) flat in int n; layout(location = 0) out vec4 c;
    void main() { if (n <= 0 || n > 8) discard;
        c = vec4(0); for (int k = n; k != 0; k--) c += dFdx(gl_FragCoord.x); }"""
    with Gpu(swiftshader) as gpu:
        assert gpu.check(compile_glsl(source, "frag"), passes="discard-to-demote").verdict == "same"


def kernel(body, mode=""):
    source = f"""#version 450
    #extension GL_EXT_spirv_intrinsics : require
    #extension GL_KHR_shader_subgroup_arithmetic : require
    {mode}
    layout(local_size_x = 16) in;
    layout(binding = 0) readonly buffer A {{ vec2 a[]; }}; layout(binding = 1) writeonly buffer B {{ vec2 b[]; }};
    layout(push_constant) uniform P {{ int on; }};
    void main() {{ uint i = gl_GlobalInvocationID.x; vec2 x = a[i]; {body}; }}"""
    return compile_glsl(source, "comp", "vulkan1.2")


def float_mode(capability, mode, width):
    return f"spirv_execution_mode(capabilities = [{capability}], {mode}, {width});"


@pytest.mark.parametrize("epsilon", [0, 1e-4])
def test_a_compare_that_must_keep_nan_gets_no_abs(epsilon, lavapipe):
    body, spec = "b[i] = vec2(equal(x, vec2(0)))", f"eliminate-float-equals-zero:epsilon={epsilon}"
    assert "FAbs" in mnemonics(after(kernel(body, float_mode(4466, 4461, 64)), spec))
    binary = kernel(body, float_mode(4466, 4461, 32))
    assert {"FAbs", "OpFOrdEqual"}.isdisjoint(mnemonics(after(binary, spec)))
    with Gpu(lavapipe) as gpu:
        result = gpu.check(binary, passes=spec)
    assert (result.verdict, result.doubts) == ("intended" if epsilon else "same", ())


def test_a_negation_that_must_flush_stays():
    body = "b[i] = -x + abs(x)"
    assert {"OpFNegate", "FAbs"} <= set(
        mnemonics(after(kernel(body, float_mode(4465, 4460, 32)), "float-sign-by-bits"))
    )
    for mode in (float_mode(4465, 4460, 64), float_mode(4464, 4459, 32)):
        assert "OpFNegate" not in mnemonics(after(kernel(body, mode), "float-sign-by-bits"))


RECONVERGES = 'spirv_execution_mode(extensions = ["SPV_KHR_maximal_reconvergence"], 6023);'


@pytest.mark.parametrize(
    ("body", "mode", "stays"),
    [
        ("if (x.y > 0) b[i].x = subgroupAdd(x.x > 0 ? 1 : 2)", "", True),
        ("if (x.y > 0) return; int k = x.x > 0 ? 1 : 2; b[i].x = subgroupAdd(k)", "", True),
        ("if (x.y > 0) b[i].x = subgroupAdd(x.x > 0 ? 1 : 2)", RECONVERGES, False),
        ("if (on > 0) b[i].x = subgroupAdd(x.x > 0 ? 1 : 2)", "", False),
        ("if (gl_WorkGroupID.x > 0) b[i].x = subgroupAdd(x.x > 0 ? 1 : 2)", "", False),
        ("if (x.y > 0) b[i].x = x.x > 0 ? 1 : 2", "", False),
    ],
)
def test_a_select_stays_where_a_branch_could_split_a_subgroup_for_good(body, mode, stays):
    assert ("OpSelect" in mnemonics(after(kernel(body, mode), "select-to-branch"))) is stays
