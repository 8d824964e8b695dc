#version 450
layout(local_size_x=8, local_size_y=8) in;
layout(binding=0, r32f) readonly uniform image2D src;
layout(binding=1, r32f) writeonly uniform image2D dst;
void main() {
  ivec2 q = ivec2(gl_GlobalInvocationID.xy), ds = imageSize(dst), ss = imageSize(src);
  if (any(greaterThanEqual(q, ds))) return;
  ivec2 n = ivec2(2) + ivec2(equal(ss, ds * 2 + 1).x);
  float m = 0;
  for (int y = 0; y < n.y; y++) for (int x = 0; x < n.x; x++) {
    float v = imageLoad(src, min(q * 2 + ivec2(x, y), ss - 1)).r;
    if (v > m) m = v;
  }
  imageStore(dst, q, vec4(m));
}
