#version 450
#extension GL_KHR_shader_subgroup_ballot : require
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { uint counts[]; };
void main() {
    uvec4 votes = subgroupBallot(a[gl_GlobalInvocationID.x] > 0.5);  // subgroup
#ifdef MENDED
    uint count = subgroupBallotBitCount(votes);
#else
    uint count = bitCount(votes.x);
#endif
    if (subgroupElect()) counts[gl_WorkGroupID.x * gl_NumSubgroups + gl_SubgroupID] = count;
}
