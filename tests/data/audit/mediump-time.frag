#version 310 es
precision mediump float;
#ifdef MENDED
#define P highp
#else
#define P mediump
#endif
layout(location = 0) in vec2 uv;
layout(location = 0) out vec4 colour;
layout(std140, binding = 0) uniform U { P float time; vec3 tint; } u;
void main() {
    vec3 base = u.tint * uv.y;
    P float phase = u.time * 3.0 + uv.x * 6.0;  // precision
    colour = vec4(base + 0.5 * sin(phase), 1.0);
}
