#version 450
#extension GL_KHR_shader_subgroup_clustered : require
layout(local_size_x = 64) in;
layout(binding = 0) buffer Data { float a[]; };
#ifdef MENDED
const uint CLUSTER = 4;
#else
const uint CLUSTER = 8;
#endif
void main() {
    a[gl_GlobalInvocationID.x] = subgroupClusteredAdd(a[gl_GlobalInvocationID.x], CLUSTER);  // subgroup
}
