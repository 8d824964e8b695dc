#version 450
layout(local_size_x = 8) in;
struct Light { vec3 colour; float power; };
layout(binding = 0) uniform Scene { vec4 tint; Light lights[2]; layout(row_major) mat3 turn; };
layout(binding = 1) buffer Data { vec4 data[8]; };
void main() {
    uint i = gl_LocalInvocationIndex;
    data[i] = vec4(tint[i & 3u], lights[i & 1u].colour.y, turn[1].z, i < 4u ? lights[1].power : data[i].x);
}
