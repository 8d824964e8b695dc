#version 450
#extension GL_KHR_shader_subgroup_basic : require
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { float b[]; };
void main() {
#ifdef MENDED
    uint stride = gl_SubgroupSize;
#else
    uint stride = 32;
#endif
    uint i = gl_WorkGroupID.x * 128 + gl_SubgroupID * stride + gl_SubgroupInvocationID;
    b[i] = 2.0 * a[i];  // subgroup
}
