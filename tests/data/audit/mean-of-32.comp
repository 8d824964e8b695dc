#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(local_size_x = 128) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { float means[]; };
void main() {
#ifdef MENDED
    float mean = subgroupAdd(a[gl_GlobalInvocationID.x]) / gl_SubgroupSize;
#else
    float mean = subgroupAdd(a[gl_GlobalInvocationID.x]) / 32.0;  // subgroup
#endif
    if (subgroupElect()) means[gl_GlobalInvocationID.x / gl_SubgroupSize] = mean;
}
