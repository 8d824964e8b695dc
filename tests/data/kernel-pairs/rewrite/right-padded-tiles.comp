#version 450
layout(local_size_x=8, local_size_y=8) in;
layout(std430, binding=0) readonly buffer B0 { int a[]; };
layout(std430, binding=1) readonly buffer B1 { int b[]; };
layout(std430, binding=2) buffer B2 { int c[]; };

layout(push_constant) uniform P { uint M, N, K, lda, ldb, ldc; } p;
shared int ta[8][9], tb[8][9];
void main() {
  uint col = gl_GlobalInvocationID.x, row = gl_GlobalInvocationID.y;
  int acc = 0;
  uint x = gl_LocalInvocationID.x, y = gl_LocalInvocationID.y;
  if (row - y >= p.M || col - x >= p.N) return;
  uint tiles = p.K / 8 + uint(p.K % 8 != 0);
  for (uint t = 0; t < tiles; t++) {
    uint k0 = t * 8;
    ta[y][x] = (row < p.M && k0 + x < p.K) ? a[row * p.lda + k0 + x] : 0;
    tb[y][x] = (col < p.N && k0 + y < p.K) ? b[(k0 + y) * p.ldb + col] : 0;
    barrier();
    for (uint k = 0; k < 8; k++) acc += ta[y][k] * tb[k][x];
    barrier();
  }
  if (row < p.M && col < p.N) c[row * p.ldc + col] = acc;
}
