#version 310 es
precision mediump float;
layout(local_size_x = 32) in;
layout(std430, binding = 0) buffer Data { float a[]; };
void main() {
    float x = a[gl_GlobalInvocationID.x];
#ifdef MENDED
    highp
#endif
    float sum = 0.0;
    for (int i = 0; i < 3000; i++)
        sum += x;  // precision
    a[gl_GlobalInvocationID.x] = sum;
}
