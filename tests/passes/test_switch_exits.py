"""switch-to-if leaves no switch where a case continues or breaks a loop around it."""

from random import Random

import pytest

from gpuval import Gpu
from gpuval.spirv.enums import Op
from gpuval.spirv.tools.programs import assemble, compile_glsl
from gpuval.spirv.tools.validation import validate
from tests.spirv.modules import Named, rewrite

HEAD = "#version 450\nlayout(local_size_x = 64) in; layout(binding = 0) buffer Data { uint r[64]; };"
FORMS = ("none", "exec:spirv-opt --ssa-rewrite --merge-blocks {in} -o {out}", "exec:spirv-opt -O {in} -o {out}")


@pytest.fixture(scope="module")
def gpu(swiftshader):
    """Lavapipe 26 gets some of the originals wrong."""
    with Gpu(swiftshader) as gpu:
        yield gpu


def switches_left(gpu, binary, spec="switch-to-if"):
    made = rewrite(binary, spec).binary
    assert validate(made) is None
    before, after = (list(gpu.run(each, {"r": 0})["r"]) for each in (binary, made))
    assert before == after and any(before)
    return [len(inst.args) for inst in Named.of(made).module.instructions() if inst.opcode == Op.Switch]


def random_switch(dice, depth):
    def condition():
        return f"((s >> {dice.randrange(4)}) & 1u) == 0u"

    def case(label):
        inner = random_switch(dice, depth - 1) if depth and dice.random() < 0.4 else ""
        if inner and dice.random() < 0.3:
            inner = f"for (uint j = 0u; j < 2u; j++) {{ {inner} s += j; }}"
        early = f"if ({condition()}) {dice.choice(['break', 'continue'])}; s ^= 5u;" * (dice.random() < 0.4)
        end = dice.choice(["", "break;", "continue;", "continue;", "r[g] = s + 1u; return;"])
        return f"{label}: s = s * 3u + {dice.randrange(99)}u; {inner} {early} {end}"

    labels = dice.sample(["default", "case 0u", "case 1u", "case 2u"], dice.randint(1, 4))
    return f"switch ((s >> {dice.randrange(3)}) & 3u) {{ {' '.join(map(case, labels))} }}"


@pytest.mark.parametrize("seed", [*range(4), *(pytest.param(each, marks=pytest.mark.slow) for each in range(4, 20))])
def test_random_switches_in_loops(seed, gpu):
    loop = f"for (uint i = 0u; i < 3u; i++) {{ {random_switch(Random(seed), 2)} s += i + 7u; }}"
    binary = compile_glsl(f"{HEAD} void main() {{ uint g = gl_LocalInvocationIndex, s = g; {loop} r[g] = s; }}", "comp")
    for form in FORMS:
        given = rewrite(binary, form).binary
        assert switches_left(gpu, given) == []
        count = sum(inst.opcode == Op.Switch for inst in Named.of(given).module.instructions())
        for site in (1, 2) if count > 1 else ():
            assert len(switches_left(gpu, given, f"switch-to-if:sites={site}")) == count - 1


# GLSL cannot break a loop from inside a switch. Each way out brings a value that only its own case defines.
THREE_WAYS = """OpCapability Shader; OpMemoryModel Logical GLSL450; OpEntryPoint GLCompute %main "main" %index
OpExecutionMode %main LocalSize 64 1 1; OpMemberName %Data 0 "r"; OpDecorate %index BuiltIn LocalInvocationIndex
OpDecorate %array ArrayStride 4; OpDecorate %Data Block; OpMemberDecorate %Data 0 Offset 0
OpDecorate %data DescriptorSet 0; OpDecorate %data Binding 0
%void = OpTypeVoid; %fn = OpTypeFunction %void; %bool = OpTypeBool; %uint = OpTypeInt 32 0
%zero = OpConstant %uint 0; %three = OpConstant %uint 3; %many = OpConstant %uint 64
%array = OpTypeArray %uint %many; %Data = OpTypeStruct %array; %whole = OpTypePointer StorageBuffer %Data
%part = OpTypePointer StorageBuffer %uint; %input = OpTypePointer Input %uint
%data = OpVariable %whole StorageBuffer; %index = OpVariable %input Input
%main = OpFunction %void None %fn; %entry = OpLabel; %g = OpLoad %uint %index
%cell = OpAccessChain %part %data %zero %g; OpBranch %head
%head = OpLabel; %s = OpPhi %uint %g %entry %next %again; OpLoopMerge %done %again None; OpBranch %body
%body = OpLabel; %key = OpUMod %uint %s %three; %low = OpULessThan %bool %s %many
OpSelectionMerge %after None; OpSwitch %key %a 1 %b
%a = OpLabel; %x = OpIAdd %uint %s %three; %own = OpAccessChain %part %data %zero %g
OpBranchConditional %low %after %done
%b = OpLabel; %y = OpIMul %uint %s %three; OpBranchConditional %low %again %done
%after = OpLabel; %z = OpIAdd %uint %x %key; OpStore POINTER %z; OpBranch %again
%again = OpLabel; %next = OpPhi %uint %z %after %y %b; OpBranch %head
%done = OpLabel; %last = OpPhi %uint %x %a %y %b; OpStore %cell %last; OpReturn; OpFunctionEnd"""


def three_ways(pointer):
    return assemble(THREE_WAYS.replace(";", "\n").replace("POINTER", pointer))


def test_a_case_may_break_continue_or_leave_the_loop(gpu):
    assert switches_left(gpu, three_ways("%cell")) == []
    assert gpu.check(three_ways("%cell"), passes="switch-to-if").verdict == "same"


def test_a_pointer_that_outlives_its_case_keeps_a_switch_with_only_a_default(gpu):
    assert switches_left(gpu, three_ways("%own")) == [2]


def test_a_switch_that_always_continues_leaves_no_site_that_cannot_run(gpu):
    body = "for (uint i = 0u; i < 3u; i++) switch (r[g] & 1u) { case 0u: r[g] += 3u; continue; default: continue; }"
    binary = compile_glsl(f"{HEAD} void main() {{ uint g = gl_GlobalInvocationID.x; {body} }}", "comp")
    assert gpu.check(binary, passes="switch-to-if").verdict == "same"
