#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { vec4 f[8]; ivec4 s[8]; uvec4 u[8]; };
layout(binding = 1) writeonly buffer Out { vec4 fo[8]; ivec4 so[8]; uvec4 uo[8]; };
void main() {
    uint i = gl_LocalInvocationIndex, j = i ^ 1u;
    fo[i] = vec4(clamp(f[i].xy, -0.5, 2.0), min(f[i].z, f[j].z), max(f[i], f[j]).w);
    so[i] = min(s[i], s[j]) ^ clamp(s[i], -3, 100);
    uo[i] = uvec4(max(u[i].xyz, u[j].xyz), 0u);
}
