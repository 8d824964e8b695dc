#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { uvec4 u[8]; ivec2 s[8]; };
layout(binding = 1) writeonly buffer Out { uvec4 uo[8]; ivec2 so[8]; };
void main() {
    uint i = gl_LocalInvocationIndex, j = i ^ 1u;
    uo[i] = u[i] & u[j];
    so[i] = (s[i] | 5) ^ s[j];
}
