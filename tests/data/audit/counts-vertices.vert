#version 450
layout(binding = 0) buffer Visits { uint seen[]; };
layout(location = 0) in vec4 position;
void main() {
#ifdef MENDED
    seen[gl_VertexIndex] |= 1u;
#else
    seen[gl_VertexIndex] += 1u; // undefined
#endif
    gl_Position = position;
}
