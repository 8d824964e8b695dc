#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { uint count; float sums[]; };
void main() {
    float sum = subgroupAdd(a[gl_GlobalInvocationID.x]);
    if (subgroupElect()) sums[atomicAdd(count, 1)] = sum;
}
