#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { float sums[]; };
shared float partial[32];
void main() {
    float sum = subgroupAdd(a[gl_GlobalInvocationID.x]);
    if (subgroupElect()) partial[gl_SubgroupID] = sum;
    barrier();
    if (gl_SubgroupID == 0) {
        sum = 0.0;
#ifdef MENDED
        for (uint i = gl_SubgroupInvocationID; i < gl_NumSubgroups; i += gl_SubgroupSize) sum += partial[i];
#else
        if (gl_SubgroupInvocationID < gl_NumSubgroups) sum = partial[gl_SubgroupInvocationID];
#endif
        sum = subgroupAdd(sum);  // subgroup
        if (subgroupElect()) sums[gl_WorkGroupID.x] = sum;
    }
}
