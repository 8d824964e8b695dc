#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { vec4 f[8]; uint u[8]; };
layout(binding = 1) writeonly buffer Out { vec4 unorm[8]; vec4 snorm[8]; uvec2 packed[8]; };
void main() {
    uint i = gl_LocalInvocationIndex;
    packed[i] = uvec2(packUnorm4x8(f[i]), packSnorm4x8(f[i]));
    unorm[i] = unpackUnorm4x8(u[i]);
    snorm[i] = unpackSnorm4x8(u[i]);
}
