#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { uvec2 u[8]; int s[8]; };
layout(binding = 1) writeonly buffer Out { bvec4 result[8]; };
void main() {
    uint i = gl_LocalInvocationIndex;
    result[i] = bvec4(equal(u[i], uvec2(0u)), 0u != u[i].x, s[i] == 0);
}
