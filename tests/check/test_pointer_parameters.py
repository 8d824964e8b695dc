"""The access log follows workgroup memory that a function is handed by pointer, which GLSL cannot express."""

from gpuval.pairs.modules import paired
from gpuval.spirv.tools.sources import load_shader
from tests.check.pairs import examine

KERNEL = """
OpCapability Shader
OpMemoryModel Logical GLSL450
OpEntryPoint GLCompute %main "main" %index_input
OpExecutionMode %main LocalSize 4 1 1
OpDecorate %index_input BuiltIn LocalInvocationIndex
OpDecorate %words ArrayStride 4
OpDecorate %block BufferBlock
OpMemberDecorate %block 0 Offset 0
OpDecorate %buffer DescriptorSet 0
OpDecorate %buffer Binding 0
%void = OpTypeVoid
%uint = OpTypeInt 32 0
%zero = OpConstant %uint 0
%one = OpConstant %uint 1
%workgroup = OpConstant %uint 2
%four = OpConstant %uint 4
%semantics = OpConstant %uint 0x108
%array = OpTypeArray %uint %four
%words = OpTypeRuntimeArray %uint
%block = OpTypeStruct %words
%input_pointer = OpTypePointer Input %uint
%tile_pointer = OpTypePointer Workgroup %array
%cell_pointer = OpTypePointer Workgroup %uint
%block_pointer = OpTypePointer Uniform %block
%word_pointer = OpTypePointer Uniform %uint
%index_input = OpVariable %input_pointer Input
%tile = OpVariable %tile_pointer Workgroup
%buffer = OpVariable %block_pointer Uniform
%main_type = OpTypeFunction %void
%read_type = OpTypeFunction %uint %tile_pointer %uint

%main = OpFunction %void None %main_type
%start = OpLabel
%index = OpLoad %uint %index_input
%own = OpAccessChain %cell_pointer %tile %index
OpStore %own %index
{barrier}
%neighbour = OpBitwiseXor %uint %index %one
%value = OpFunctionCall %uint %read %tile %neighbour
%result = OpAccessChain %word_pointer %buffer %zero %index
OpStore %result %value
OpReturn
OpFunctionEnd

%read = OpFunction %uint None %read_type
%memory = OpFunctionParameter %tile_pointer
%at = OpFunctionParameter %uint
%body = OpLabel
%cell = OpAccessChain %cell_pointer %memory %at
%loaded = OpLoad %uint %cell
OpReturnValue %loaded
OpFunctionEnd
"""
BARRIER = "OpControlBarrier %workgroup %workgroup %semantics"


def test_a_race_through_a_parameter_is_found(pool, tmp_path):
    def assemble(barrier):
        (tmp_path / "kernel.spvasm").write_text(KERNEL.format(barrier=barrier))
        return load_shader(tmp_path / "kernel.spvasm")

    def verdict(barrier):
        return examine(paired("kernel", assemble(BARRIER), assemble(barrier), ("original", "rewrite")), pool)[0].verdict

    assert verdict("") == "differs"
    assert verdict(f"{BARRIER}\n{BARRIER}") == "same"
