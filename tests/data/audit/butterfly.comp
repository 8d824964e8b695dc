#version 450
#extension GL_KHR_shader_subgroup_shuffle : require
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer In { uint a[]; };
layout(binding = 1) buffer Out { uint total; };
void main() {
    uint v = a[gl_GlobalInvocationID.x];
#ifdef MENDED
    uint width = gl_SubgroupSize;
#else
    uint width = 32;
#endif
    for (uint step = width / 2; step > 0; step /= 2)
        v += subgroupShuffleXor(v, step);  // subgroup
    if (gl_LocalInvocationID.x % width == 0) atomicAdd(total, v);
}
