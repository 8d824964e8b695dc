#version 450
layout(local_size_x=32) in;
layout(std430, binding=0) readonly buffer B0 { uint v[]; };
layout(std430, binding=1) buffer B1 { uint hist[]; };

layout(push_constant) uniform P { uint cols, pitch; } p;
void main() {
  uint row = gl_WorkGroupID.x;
  uvec4 n = uvec4(0);
  for (uint i = gl_LocalInvocationID.x; i < p.cols; i += 32) { uint b = v[row * p.pitch + i] & 3u; n[b] += 1; }
  for (uint b = 0; b < 4; b++) atomicAdd(hist[row * 4 + b], n[b]);
}
