#version 450
#extension GL_KHR_shader_subgroup_basic : require
layout(local_size_x = 64) in;
layout(binding = 0) buffer Data { float a[]; };
shared float s[64];
void main() {
    uint l = gl_LocalInvocationID.x;
    s[l] = a[gl_GlobalInvocationID.x];  // subgroup
#ifdef MENDED
    barrier();
#else
    subgroupBarrier();
#endif
    a[gl_GlobalInvocationID.x] = s[l ^ 16];
}
