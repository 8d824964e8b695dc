#version 450
layout(local_size_x=8, local_size_y=8) in;
layout(std430, binding=0) readonly buffer B0 { int a[]; };
layout(std430, binding=1) readonly buffer B1 { int b[]; };
layout(std430, binding=2) buffer B2 { int c[]; };

layout(push_constant) uniform P { uint M, N, K, lda, ldb, ldc; } p;
void main() {
  uint col = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
  int acc = 0;
  if (row >= p.M || col >= p.N) return;
  for (uint k = 0; k < p.K; k++) acc += a[row * p.lda + k] * b[k * p.ldb + col];
  c[row * p.ldc + col] = acc;
}
