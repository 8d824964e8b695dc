#version 450
layout(local_size_x = 64) in;
layout(binding = 0) buffer Data { float a[]; };
#ifdef MENDED
shared float tile[65];
#else
shared float tile[64];
#endif
void main() {
    uint l = gl_LocalInvocationID.x;
    if (l == 0) tile[0] = 0.0;
    tile[l + 1] = a[gl_GlobalInvocationID.x];  // undefined
    barrier();
    a[gl_GlobalInvocationID.x] = tile[l];
}
