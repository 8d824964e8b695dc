#version 450
layout(local_size_x=32) in;
layout(std430, binding=0) readonly buffer S1 { float s1[]; };
layout(std430, binding=0) readonly buffer S4 { vec4 s4[]; };
layout(std430, binding=1) writeonly buffer D { float d[]; };
layout(push_constant) uniform P { uint cols, rows, srcPitch, dstPitch, srcOff; } p;
void main() {
  uint c = gl_GlobalInvocationID.x * 4, r = gl_GlobalInvocationID.y;
  if (c >= p.cols || r >= p.rows) return;
  uint s = p.srcOff + r * p.srcPitch + c, o = r * p.dstPitch + c;
  if (((p.srcOff | p.dstPitch | p.cols) & 3u) == 0) {
    vec4 v = s4[s / 4];
    d[o] = v.x; d[o + 1] = v.y; d[o + 2] = v.z; d[o + 3] = v.w;
  } else {
    for (uint j = 0; j < 4 && c + j < p.cols; j++) d[o + j] = s1[s + j];
  }
}
