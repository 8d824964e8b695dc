#version 450
layout(location = 0) in vec3 a;
layout(location = 1) in vec3 b;
layout(location = 0) out vec4 colour;
void main() {
    float facing = dot(normalize(a), normalize(b));
#ifdef MENDED
    facing = max(facing, 0.0);
#endif
    colour = vec4(pow(facing, 32.0));  // undefined
}
