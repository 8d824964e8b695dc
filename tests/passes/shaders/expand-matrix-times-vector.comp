#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { mat4 square; layout(row_major) mat3x2 wide; vec4 v[8]; };
layout(binding = 1) writeonly buffer Out { vec4 a[8]; vec2 b[8]; };
void main() {
    uint i = gl_LocalInvocationIndex;
    a[i] = square * v[i];
    precise vec2 kept = wide * v[i].xyz;
    b[i] = kept;
}
