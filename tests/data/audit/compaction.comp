#version 450
#extension GL_KHR_shader_subgroup_ballot : require
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { uint count; uint kept[]; };
void main() {
    bool keep = a[gl_GlobalInvocationID.x] > 0.5;
    uvec4 votes = subgroupBallot(keep);
    uint base = 0;
    if (subgroupElect()) base = atomicAdd(count, subgroupBallotBitCount(votes));
#ifdef MENDED
    uint before = subgroupBallotExclusiveBitCount(votes);
#else
    uint before = bitCount(votes.x & ((1u << gl_SubgroupInvocationID) - 1u));  // subgroup
#endif
    base = subgroupBroadcastFirst(base);
    if (keep) kept[base + before] = gl_GlobalInvocationID.x;
}
