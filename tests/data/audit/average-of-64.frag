#version 450
#extension GL_KHR_shader_subgroup_arithmetic : require
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform U { float exposure; } u;
void main() {
#ifdef MENDED
    float lanes = subgroupAdd(1.0);
#else
    float lanes = 64.0;
#endif
    colour = vec4(uv, subgroupAdd(u.exposure) / lanes, 1.0);  // subgroup
}
