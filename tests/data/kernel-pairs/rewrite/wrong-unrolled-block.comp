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
  uint ia = p.off + r * p.lda, ix = 0;
  for (uint n = p.cols / 128; n > 0; n--) for (uint j = 0; j < 128; j++) { acc -= a[ia++] * x[ix]; ix += p.incx; }
  for (uint n = (p.cols % 128) / 4; n > 0; n--) for (uint j = 0; j < 4; j++) { acc += a[ia++] * x[ix]; ix += p.incx; }
  switch (p.cols & 3u) {
    case 3: acc += a[ia++] * x[ix]; ix += p.incx;
    case 2: acc += a[ia++] * x[ix]; ix += p.incx;
    case 1: acc += a[ia] * x[ix];
  }
  y[r] = acc;
}
