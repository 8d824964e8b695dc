#version 450
layout(location = 0) out vec4 colour;
layout(location = 1) out vec4 normal;
void main() {
    colour = vec4(1.0);
#ifdef MENDED
    normal = vec4(0.0);
#endif
}  // undefined
