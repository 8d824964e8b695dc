#version 450
layout(local_size_x=64) in;
layout(std430, binding=0) readonly buffer B0 { float ring[]; };
layout(std430, binding=1) readonly buffer B1 { float gain[]; };
layout(std430, binding=2) buffer B2 { float outp[]; };

layout(push_constant) uniform P { uint head; } p;
void main() {
  uint i = gl_GlobalInvocationID.x, cap = uint(ring.length());
  if (i >= uint(outp.length())) return;
  uint j = (p.head % cap + i) % cap;
  outp[i] = ring[j] * gain[i % uint(gain.length())];
}
