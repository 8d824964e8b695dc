#version 450
layout(local_size_x = 8, local_size_y = 8) in;
layout(binding = 0, rgba8) readonly uniform image2D source;
layout(binding = 1, rgba8) writeonly uniform image2D result;
void main() {
    ivec2 p = ivec2(gl_GlobalInvocationID.xy), left = p - ivec2(1, 0);
#ifdef MENDED
    left = max(left, 0);
#endif
    imageStore(result, p, imageLoad(source, left));  // undefined
}
