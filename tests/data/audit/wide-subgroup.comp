#version 450
#extension GL_KHR_shader_subgroup_basic : require
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { float b[]; };
#ifdef MENDED
const uint TILE = 128;
#else
const uint TILE = 64;
#endif
void main() {
    uint l = gl_LocalInvocationID.x, base = gl_WorkGroupID.x * 128u;
    uint teamsPerTile = TILE / gl_SubgroupSize;
    uint team = l / gl_SubgroupSize, lane = l % gl_SubgroupSize;
    uint at = (team / teamsPerTile) * TILE + (team % teamsPerTile) * gl_SubgroupSize + lane;  // subgroup
    b[base + l] = 2.0 * a[base + at];
}
