#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Data { float a[]; };
layout(push_constant) uniform P { uint count; } p;
shared float first;
void main() {
    uint i = gl_GlobalInvocationID.x;
#ifndef MENDED
    if (i >= p.count) return;
#endif
    if (gl_LocalInvocationID.x == 0) first = a[i];
    barrier();  // race
    if (i < p.count) a[i] -= first;
}
