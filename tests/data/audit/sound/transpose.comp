#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0) readonly buffer A { float a[]; };
layout(binding = 1) buffer B { float b[]; };
layout(push_constant) uniform P { uint rows, columns, pitch; } p;
void main() {
    uvec2 g = gl_GlobalInvocationID.xy;
    if (g.x < p.columns && g.y < p.rows) b[g.x * p.pitch + g.y] = a[g.y * p.columns + g.x];
}
