#version 450
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(binding = 0) uniform U { float opacity; } u;
void main() {
#ifdef MENDED
    colour = vec4(0.0);
#endif
    if (u.opacity == 0.0)
        return;
    colour = vec4(uv, 0.0, u.opacity);  // undefined
}
