#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { float b[]; };
layout(push_constant) uniform P { uint count; } p;
void main() {
    int i = int(gl_GlobalInvocationID.x), before = i - 1;
#ifdef MENDED
    before = max(before, 0);
#endif
    if (i < p.count)
        b[i] = a[i] - a[before];  // undefined
}
