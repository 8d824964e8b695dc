"""Small kernels whose integer inputs must fit together."""

from gpuval.harness.job_builder import JobBuilder, flow_of, runnable_entries
from gpuval.harness.options import DispatchOptions
from gpuval.spirv.edit.context import Context
from gpuval.spirv.ir.binary import read_module
from gpuval.spirv.tools.glsl import GlslSource
from tests.check.pairs import binary

KERNEL = """#version 460
layout(local_size_x = 8, local_size_y = 4) in;
layout(binding = 0) readonly buffer Source {{ float src[]; }};
layout(binding = 1) buffer Target {{ float dst[]; }};
layout(binding = 2) readonly buffer Rows {{ uint starts[]; }};
layout(push_constant) uniform Params {{ uint a, b, c, d; }};
{declarations}
void main() {{
    uint x = gl_GlobalInvocationID.x, y = gl_GlobalInvocationID.y;
    {body}
}}
"""


def kernel(body, declarations=""):
    return GlslSource(KERNEL.format(body=body, declarations=declarations), "comp", "vulkan1.1")


def builder_for(source, uneven=1):
    ctx = Context(read_module(binary(source)))
    return JobBuilder(flow_of(ctx, runnable_entries(ctx)[0]), options=DispatchOptions(uneven=uneven))
