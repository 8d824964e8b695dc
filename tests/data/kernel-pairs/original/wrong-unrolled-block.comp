#version 450
layout(local_size_x=32) in;
layout(std430, binding=0) readonly buffer B0 { int a[]; };
layout(std430, binding=1) readonly buffer B1 { int x[]; };
layout(std430, binding=2) buffer B2 { int y[]; };

layout(push_constant) uniform P { uint rows, cols, lda, incx, off; } p;
void main() {
  uint r = gl_GlobalInvocationID.x;
  if (r >= p.rows) return;
  int acc = 0;
  for (uint k = 0; k < p.cols; k++) acc += a[p.off + r * p.lda + k] * x[k * p.incx];
  y[r] = acc;
}
