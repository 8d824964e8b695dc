#version 450
layout(local_size_x=8, local_size_y=8) in;
layout(std430, binding=0) readonly buffer B0 { float src[]; };
layout(std430, binding=1) buffer B1 { float dst[]; };

layout(push_constant) uniform P { uint rows, cols; } p;
void main() {
  uint tm = (p.rows + 7) / 8, tn = (p.cols + 7) / 8, pid = gl_WorkGroupID.x;
  if (pid >= tm * tn) return;
  uint per = 8 * tn, first = (pid / per) * 8;
  uint h = min(tm, 8u);
  uint r = (first + (pid % per) % h) * 8 + gl_LocalInvocationID.y;
  uint c = ((pid % per) / h) * 8 + gl_LocalInvocationID.x;
  if (r < p.rows && c < p.cols) dst[c * p.rows + r] = src[r * p.cols + c];
}
