#version 450
#extension GL_EXT_nonuniform_qualifier : require
layout(local_size_x = 64) in;
layout(binding = 0, r32f) readonly uniform image2D images[2];
layout(binding = 1) writeonly buffer Widths { int widths[]; };
void main() {
    uint i = gl_GlobalInvocationID.x;
#ifdef MENDED
    widths[i] = imageSize(images[nonuniformEXT(i % 2u)]).x;
#else
    widths[i] = imageSize(images[i % 2u]).x; // undefined
#endif
}
