#version 450
layout(local_size_x = 64) in;
layout(binding = 0) readonly buffer In { float a[]; };
layout(binding = 1) buffer Out { float sums[]; };
layout(push_constant) uniform P { uint n; } p;
shared float s[64];
void main() {
    uint l = gl_LocalInvocationID.x, i = gl_GlobalInvocationID.x;
    s[l] = i < p.n ? a[i] : 0.0;
    barrier();
    for (uint step = 32; step > 0; step /= 2) {
        if (l < step) s[l] += s[l + step];  // race
#ifdef MENDED
        barrier();
#endif
    }
    if (l == 0) sums[gl_WorkGroupID.x] = s[0];
}
