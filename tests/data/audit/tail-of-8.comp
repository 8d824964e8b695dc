#version 450
#extension GL_KHR_shader_subgroup_basic : require
#ifdef MENDED
#define TAIL 4u
#else
#define TAIL 8u
#endif
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer In { float src[]; };
layout(binding = 1) writeonly buffer Out { float dst[]; };
shared float s[128];
void main() {
    uint t = gl_LocalInvocationID.x;
    s[t] = src[gl_GlobalInvocationID.x];
    barrier();
    for (uint k = 64u; k > TAIL; k >>= 1) {
        if (t < k) s[t] += s[t + k];
        barrier();
    }
    for (uint k = TAIL; k > 0u; k >>= 1) {
        if (t < k) s[t] += s[t + k];  // subgroup
        subgroupBarrier();
    }
    if (t == 0u) dst[gl_WorkGroupID.x] = s[0];
}
