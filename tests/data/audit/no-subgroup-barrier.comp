#version 450
#extension GL_KHR_shader_subgroup_basic : require
layout(local_size_x = 32) in;
layout(binding = 0) buffer Values { uint values[]; };
shared uint firsts[32];
void main() {
    uint at = gl_GlobalInvocationID.x;
    subgroupBarrier();
    if (gl_LocalInvocationIndex % 2u == 0u) firsts[gl_LocalInvocationIndex / 2u] = values[at]; // race
#ifdef MENDED
    subgroupBarrier();
#endif
    values[at] = firsts[gl_LocalInvocationIndex / 2u];
}
