#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { float b[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
#ifdef MENDED
    if (i >= a.length()) return;
#else
    if (i > a.length()) return;
#endif
    b[i] = a[i];  // undefined
}
