#version 450
layout(local_size_x=16) in;
layout(std430, binding=0) readonly buffer B0 { uint ptr[]; };
layout(std430, binding=1) readonly buffer B1 { uint col[]; };
layout(std430, binding=2) readonly buffer B2 { int val[]; };
layout(std430, binding=3) readonly buffer B3 { int x[]; };
layout(std430, binding=4) buffer B4 { int y[]; };

shared int part[16];
void main() {
  uint row = gl_WorkGroupID.x, t = gl_LocalInvocationID.x;
  int acc = 0;
  for (uint j = ptr[row] + t; j < ptr[row + 1]; j += 16) acc += val[j] * x[col[j]];
  part[t] = acc; barrier();
  for (uint d = 8; d > 0; d >>= 1) { if (t < d) part[t] += part[t + d]; barrier(); }
  if (t == 0) y[row] = part[0];
}
