#version 450
layout(local_size_x = 8) in;
layout(binding = 0) readonly buffer In { float x[]; };
layout(binding = 1) writeonly buffer Out { float y[]; };
layout(push_constant) uniform Push { int level; };
void main() {
    uint i = gl_GlobalInvocationID.x;
    y[i] = x[i] * (level < 700 ? 0.5 : 2.0);
}
