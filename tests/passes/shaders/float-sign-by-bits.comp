#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { vec4 f[8]; };
layout(binding = 1) writeonly buffer Out { vec4 result[8]; };
void main() {
    uint i = gl_LocalInvocationIndex;
    mediump float low = f[i].w;
    precise float kept = -f[i].z;
    result[i] = vec4(abs(f[i].xy), kept, -low);
}
